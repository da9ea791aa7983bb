"""How visible an error e is: a squared error with contrast masking, which costs most as a new hue on a flat surface.

    Σ_x cost(x) = Σ_x PLAIN_COST |e|² + 3 w_grey g² + 3 w_tint |c|² - 3 w_along (u · c)²

g and c are e's grey and colour parts, scaled by √AXIS_COSTS; c is blurred by a pixel, as the eye resolves colour less
finely. u is the surface's own hue. The weights come from the clean picture, by masking terms m(v, t) = t² / (v + t²).
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from w2m_ns.blind import tuning
from w2m_ns.imaging.filters import blur
from w2m_ns.render.transfers import constant

_DIRECTIONS = ((1.0, 1.0, 1.0), (1.3734, -0.8440, 0.7449), (0.0, 0.3302, -1.7003))
"""Grey, then magenta against green and yellow against blue at constant luma. Each has a mean square of 1."""
_AXES = torch.tensor(_DIRECTIONS).T / torch.tensor(tuning.AXIS_COSTS).sqrt()
_TO_AXES = tuple(map(tuple, torch.linalg.inv(_AXES).tolist()))
_GREY_COST, _MAGENTA_COST, _ = tuning.AXIS_COSTS


def in_basis(basis: Tensor, image: Tensor) -> Tensor:
    return (basis @ image.flatten(1)).view(-1, *image.shape[1:])


def _masking(variance: Tensor, contrast: float) -> Tensor:
    return (variance + contrast**2).reciprocal_().mul_(contrast**2)


def _surfaces(parts: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Local luma, colour and luma variance; then the masking of a grey change, and of a tint."""
    level = blur(parts, 1.5)
    variance = blur((parts[0] - level[0]).square_(), 1.5).div_(_GREY_COST)
    # Texture hides a tint and a lone edge does not, so flatness is taken over a wider patch for it.
    flat = blur(_masking(variance, tuning.TINT_MASKING), 4.0).mul_(1 - tuning.TINT_FLOOR).add_(tuning.TINT_FLOOR)
    grey = _masking(variance, tuning.GREY_MASKING).add_(tuning.GREY_FLOOR)
    return level[0] * _GREY_COST**-0.5, level[1:], variance, grey, flat


def _tint_cost(luma: Tensor, saturation: Tensor, hue_variance: Tensor, relaxation: float) -> Tensor:
    """The factor on any tint: high on a surface that is dark, or pale and all of one hue."""
    darkness = (tuning.DARK_LUMA / (luma + 0.02)).clamp_(1, tuning.MAX_DARKNESS)
    uniform = _masking(hue_variance, tuning.HUE_VARIETY).mul_(_masking(saturation.square(), tuning.VIVID))
    uniform.mul_(tuning.UNIFORM_HUE_COST).add_(tuning.BASE_TINT_COST)
    # relaxation^power: on a dark surface the cost rises almost as fast as the limit is relaxed.
    power = (darkness - 1).mul_(tuning.DARK_SLOPE).clamp_(max=tuning.MAX_DARK_POWER)
    return torch.maximum(uniform, power.mul_(math.log(relaxation)).exp_().mul_(tuning.BASE_TINT_COST)).mul_(darkness)


class Visibility:
    """The metric's weights for one clean picture. A relaxed limit allows no more tint on smooth surfaces."""

    def __init__(self, clean: Tensor, relaxation: float = 1.0) -> None:
        self.to_axes = constant(_TO_AXES, clean)
        parts = in_basis(self.to_axes, clean)
        luma, colour, variance, self.grey, flat = _surfaces(parts)
        smooth = _masking(blur(variance, 2.0), tuning.SMOOTH_CONTRAST)
        # Where there is grain, a relaxed limit is better spent on shading than on tints.
        self.grey *= relaxation**-0.5 + (1 - relaxation**-0.5) * smooth
        saturation = torch.addcmul(colour[0].square(), colour[1], colour[1]).add_(1e-12).sqrt_()
        self.hue = colour / saturation
        hue_variance = blur(torch.addcmul(parts[1] * self.hue[1], parts[2], self.hue[0], value=-1).square_(), 4.0)
        any_tint = _tint_cost(luma, saturation, hue_variance, relaxation)
        any_hue = any_tint / (1 + saturation / tuning.HUE_MASKING)
        new_hue = flat * any_hue
        self.tint = torch.addcmul(new_hue, smooth, any_hue, value=tuning.SMOOTH_COST * relaxation - 1)
        # A tint along the surface's own colour passes for shading, so it costs less.
        self.along = new_hue - flat * any_tint / (1 + saturation / tuning.SATURATION_MASKING)

    def max_cost(self) -> Tensor:
        """[H, W]: about the most that a unit of squared error can cost at each pixel."""
        return torch.maximum(self.tint * _MAGENTA_COST, self.grey * _GREY_COST).add_(tuning.PLAIN_COST)

    def measure(self, error: Tensor) -> tuple[Tensor, Tensor]:
        """Each pixel's cost e · Qe [H, W], and Qe [3, H, W]. Q is symmetric, so 2 Qe is the gradient of their sum."""
        parts = in_basis(self.to_axes, error)
        tint = blur(parts[1:], 1.0)  # The eye resolves colour less finely than brightness.
        along = torch.addcmul(tint[0] * self.hue[0], tint[1], self.hue[1]).mul_(self.along)
        parts[0] *= self.grey
        parts[1:] = blur(tint.mul_(self.tint).addcmul_(self.hue, along, value=-1), 1.0)
        weighted = in_basis(3 * self.to_axes.T, parts).add_(error, alpha=tuning.PLAIN_COST)
        return (error * weighted).sum(0), weighted


def masked_noise(noise: Tensor, clean: Tensor) -> Tensor:
    """`noise` [3, H, W] over the root of a simpler cost, in which saturation hides both axes of colour alike."""
    costs = constant(tuning.AXIS_COSTS, clean)[:, None, None]
    luma, colour, _, grey, flat = _surfaces(in_basis(constant(_TO_AXES, clean), clean))
    darkness = (tuning.PROBE_DARK_LUMA / (luma + 0.15)).clamp_(1, tuning.PROBE_MAX_DARKNESS)
    tint = flat * darkness / (1 + torch.hypot(*(colour / costs[1:].sqrt())) / tuning.PROBE_SATURATION_MASKING)
    weights = costs * torch.stack([grey, tint, tint]) + tuning.PLAIN_COST
    return in_basis(constant(_DIRECTIONS, clean).T, noise * weights.rsqrt_())


def pooled(costs: Tensor) -> tuple[Tensor, Tensor]:
    """With b the blurred cost per value: the visible error V = Σb² / Σb, which untouched surfaces do not dilute, and
    each pixel's prominence b / V."""
    patches = blur(costs, 2.0).clamp_(min=0).div_(3)
    visible = patches.flatten().dot(patches.flatten()) / (patches.sum() + 1e-12)
    return visible, patches.div_(visible + 1e-12)
