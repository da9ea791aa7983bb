"""A prior for what photos cannot place: where a photo is plain, the scene should be one flat surface.

Otherwise a bare wall is fitted as a cloud, whose pieces float into other views. With d the inverse depth, which is
linear over a plane, m and v its mean and variance along a pixel's ray, and e the photo's detail round that pixel,

    loss = mean of exp(-e / PLAIN) (THINNESS sqrt(v) + FLATNESS (|∂²m/∂x²| + |∂²m/∂y²|)) / m

The first term is like Mip-NeRF 360's distortion loss, and the second is second-order smoothness, as in stereo.
It holds only while the photos are coarse, which is when surfaces take their places.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.cameras import View
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.render import Rasterizer
from w2m_ns.sampling import spread
from w2m_ns.scene import tuning
from w2m_ns.scene.config import detail

_NEAREST = 20.0
"""The most inverse depth, over its median."""


def interval(views: Sequence[View]) -> float:
    """The steps from one use of the prior to the next. Where most has detail it gains nothing, and is never used."""
    sample = [views[index] for index in spread(range(len(views)), 6)]
    shown = sum(
        view.pixels[0].numel() if len(view.pixels) == 3 else int(view.pixels[3].count_nonzero()) for view in sample
    )
    return (
        max(3, len(views) // tuning.FLATTENINGS) if sum(map(detail, sample)) < tuning.MOST_DETAIL * shown else math.inf
    )


def roughness(gaussians: Gaussians, ahead: Tensor, photo: Tensor, draw: Rasterizer) -> Tensor:
    """`ahead` [4] gives a point's depth. `draw` is aimed at the photo's view, at a small size."""
    depths = gaussians.means @ ahead[:3] + ahead[3]
    usual = depths.detach()[::16].abs().nan_to_num(0.0).sort().values[len(depths) // 32] + 1e-20
    inverse = usual / torch.fmax(depths, usual / _NEAREST)
    moments = torch.stack([inverse, inverse * inverse, torch.zeros_like(inverse)], 1)
    drawn = draw(replace(gaussians, sh0=(moments - 0.5) / SH_C0, sh_rest=gaussians.sh_rest[:, :0]), None)
    alpha = 1 - drawn[3]
    mean, square = drawn[:2] / (alpha + 1e-3)
    scale = mean.detach() + 1e-2

    grey = functional.adaptive_avg_pool2d(photo.mean(0)[None, None], (3 * len(mean), 3 * mean.shape[1]))
    texture = functional.avg_pool2d((grey - _smoothed(grey)).abs(), 3)
    weights = (_smoothed(texture)[0, 0] / -tuning.PLAIN).exp() * alpha.detach() ** 4
    loss = tuning.THINNESS * (weights * ((square - mean * mean).clamp(min=0) / scale**2 + 1e-3).sqrt()).sum()
    for along, weight in (mean, weights / scale), (mean.T, (weights / scale).T):
        loss = loss + tuning.FLATNESS * (weight[1:-1] * (along[2:] - 2 * along[1:-1] + along[:-2]).abs()).sum()
    return loss / mean.numel()


def _smoothed(planes: Tensor) -> Tensor:
    return functional.avg_pool2d(functional.pad(planes, (2, 2, 2, 2), "replicate"), 5, 1)
