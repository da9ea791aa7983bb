"""What happens to the Gaussians themselves. Every function draws the same on every device."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from w2m_ns.gaussians import SH_C0, Gaussians, rotation_matrices

NEIGHBOURS = 8


def remove(gaussians: Gaussians, fraction: float, seed: int) -> Gaussians:
    """Drop a random share of the rows; the rest keep their order."""
    return gaussians.select(~_chosen(gaussians, fraction, seed))


def clone(gaussians: Gaussians, fraction: float, seed: int) -> Gaussians:
    """Append exact copies of a random share of the rows."""
    return Gaussians.cat([gaussians, gaussians.select(_chosen(gaussians, fraction, seed))])


def perturb(gaussians: Gaussians, std: float, seed: int, geometry: bool = False) -> Gaussians:
    """Add Gaussian noise to the base colour (`f_dc`).

    With `geometry`, also to the opacity logit, the log scales and the position. A position moves by `std` times the
    Gaussian's own extent along each of its axes, so the damage does not depend on the scene's units.
    """
    generator = torch.Generator().manual_seed(seed)

    def draw(like: Tensor) -> Tensor:
        return std * torch.randn(like.shape, generator=generator).to(like)

    noisy = replace(gaussians, sh0=gaussians.sh0 + draw(gaussians.sh0))
    if not geometry:
        return noisy
    along_axes = draw(gaussians.means) * gaussians.log_scales.detach().exp()
    return replace(
        noisy,
        means=gaussians.means + (rotation_matrices(gaussians.quats.detach()) * along_axes[:, None]).sum(-1),
        log_scales=gaussians.log_scales + draw(gaussians.log_scales),
        opacity_logits=gaussians.opacity_logits + draw(gaussians.opacity_logits),
    )


def flicker(gaussians: Gaussians, std: float, seed: int) -> Gaussians:
    """Add Gaussian noise to the brightness, where the fingerprint lies. `std` is in units of colour."""
    noise = torch.randn(len(gaussians), 1, generator=torch.Generator().manual_seed(seed))
    return replace(gaussians, sh0=gaussians.sh0 + std / SH_C0 * noise.to(gaussians.sh0))


def smooth(gaussians: Gaussians, rounds: float) -> Gaussians:
    """Replace each base colour by the mean of it and its nearest neighbours'. Half a round goes half way."""
    from scipy.spatial import cKDTree

    means, colours = gaussians.means.cpu().numpy(), gaussians.sh0
    nearest = torch.from_numpy(cKDTree(means).query(means, min(NEIGHBOURS + 1, len(means)))[1]).to(gaussians.device)
    for done in range(math.ceil(rounds)):
        colours = colours.lerp(torch.nn.functional.embedding_bag(nearest, colours), min(1.0, rounds - done))
    return replace(gaussians, sh0=colours)


def cut(gaussians: Gaussians, fraction: float, seed: int) -> Gaussians:
    """Drop the share of the rows that lies beyond a plane of random direction; the rest keep their order."""
    normal = torch.randn(3, generator=torch.Generator().manual_seed(seed)).to(gaussians.means)
    kept = (gaussians.means.detach() @ normal).argsort()[: len(gaussians) - round(fraction * len(gaussians))]
    return gaussians.select(kept.sort().values)


def _chosen(gaussians: Gaussians, fraction: float, seed: int) -> Tensor:
    ranks = torch.randperm(len(gaussians), generator=torch.Generator().manual_seed(seed))
    return (ranks < round(fraction * len(gaussians))).to(gaussians.device)
