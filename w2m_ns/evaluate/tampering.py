"""What happens to the Gaussians themselves. Every function draws the same on every device."""

from __future__ import annotations

import math
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.gaussians import SH_C0, Gaussians, rotation_matrices
from w2m_ns.imaging.distortions import LUMA

NEIGHBOURS = 8
_GUIDES, _RIDGE, _OPACITY_WEIGHT = 16, 1e-3, 0.1
"""Of `smooth_brightness`. Twice the neighbours, or a tenth of the ridge, cost a thief the same on a statue's scan."""
_WAVES, _DECOY, _LEVELS_TRIED = 1.5, 3000, 16
"""A bend's waves in one radius; a decoy's Gaussians; and the levels that are tried on either side of a colour."""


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
    """Add Gaussian noise to the brightness, where most of the fingerprint lies. `std` is in units of colour."""
    noise = torch.randn(len(gaussians), 1, generator=torch.Generator().manual_seed(seed))
    return replace(gaussians, sh0=gaussians.sh0 + std / SH_C0 * noise.to(gaussians.sh0))


def smooth(gaussians: Gaussians, rounds: float) -> Gaussians:
    """Replace each base colour by the mean of it and its nearest neighbours'. Half a round goes half way."""
    nearest, colours = _nearest(gaussians, NEIGHBOURS), gaussians.sh0
    for done in range(math.ceil(rounds)):
        colours = colours.lerp(torch.nn.functional.embedding_bag(nearest, colours), min(1.0, rounds - done))
    return replace(gaussians, sh0=colours)


def smooth_brightness(gaussians: Gaussians, share: float) -> Gaussians:
    """Move each Gaussian's brightness this share of the way to what its neighbours predict for its hue and opacity.

    The fingerprint changes hue little, so hue can guide the filter across real edges (He, Sun and Tang 2010). Each
    neighbourhood then keeps its mean, by the area that its Gaussians cover, so that the picture changes little.
    """
    nearest, opacity = _nearest(gaussians, _GUIDES), gaussians.opacity_logits.sigmoid()
    brightness = gaussians.sh0 @ gaussians.sh0.new_tensor(LUMA)
    guide = torch.cat([gaussians.sh0[:, ::2] - brightness[:, None], _OPACITY_WEIGHT * opacity[:, None]], 1)
    ridge, predicted = torch.diag(guide.new_tensor([_RIDGE] * 3 + [0])), []
    for own, others in zip(guide.split(2**16), nearest[:, 1:].split(2**16), strict=True):
        offsets = guide[others] - own[:, None]
        terms = torch.nn.functional.pad(offsets, (0, 1), value=1.0)
        weights = torch.nn.functional.normalize(1 / (offsets.square().sum(2) + _RIDGE), p=1)
        weighted = (terms * weights[..., None]).mT
        predicted.append(torch.linalg.solve(weighted @ terms + ridge, weighted @ brightness[others, None])[:, 3, 0])
    change = torch.cat(predicted) - brightness
    areas = (opacity * gaussians.log_scales.sort(1).values[:, 1:].sum(1).exp())[nearest] + 1e-30
    change -= (areas * change[nearest]).sum(1) / areas.sum(1)
    return replace(gaussians, sh0=gaussians.sh0 + share * change[:, None])


def smooth_hue(gaussians: Gaussians) -> Gaussians:
    """Give each Gaussian its neighbours' hue, and keep its luma."""
    change = smooth(gaussians, 2).sh0 - gaussians.sh0
    return replace(gaussians, sh0=gaussians.sh0 + change - (change @ change.new_tensor(LUMA))[:, None])


def _nearest(gaussians: Gaussians, count: int) -> Tensor:
    """[N, count + 1]: each Gaussian itself, and then its neighbours."""
    from scipy.spatial import cKDTree

    means = gaussians.means.cpu().numpy()
    return torch.from_numpy(cKDTree(means).query(means, min(count + 1, len(means)))[1]).to(gaussians.device)


def cut(gaussians: Gaussians, fraction: float, seed: int) -> Gaussians:
    """Drop the share of the rows that lies beyond a plane of random direction; the rest keep their order."""
    normal = torch.randn(3, generator=torch.Generator().manual_seed(seed)).to(gaussians.means)
    kept = (gaussians.means.detach() @ normal).argsort()[: len(gaussians) - round(fraction * len(gaussians))]
    return gaussians.select(kept.sort().values)


def _chosen(gaussians: Gaussians, fraction: float, seed: int) -> Tensor:
    ranks = torch.randperm(len(gaussians), generator=torch.Generator().manual_seed(seed))
    return (ranks < round(fraction * len(gaussians))).to(gaussians.device)


def jitter(gaussians: Gaussians, std: float, seed: int) -> Gaussians:
    """Add Gaussian noise to each log scale, and three times as much to the opacity's logit."""
    noise = std * torch.randn(len(gaussians), 4, generator=torch.Generator().manual_seed(seed)).to(gaussians.means)
    scales, logits = gaussians.log_scales + noise[:, :3], gaussians.opacity_logits + 3 * noise[:, 3]
    return replace(gaussians, log_scales=scales, opacity_logits=logits)


def bend(gaussians: Gaussians, share: float, seed: int) -> Gaussians:
    """Move the centres along a dozen random waves, by this share of the scene's radius on each axis."""
    directions, pushes, phases = torch.randn(3, 12, 3, generator=torch.Generator().manual_seed(seed)).to(
        gaussians.means
    )
    offsets = gaussians.means - gaussians.means.median(0).values
    radius = offsets.norm(dim=1).kthvalue(1 + 9 * (len(offsets) - 1) // 10).values
    waves = 2 * math.pi * _WAVES * torch.nn.functional.normalize(directions) / radius
    heights = torch.sin(offsets @ waves.T + 100 * phases[:, 0]) * math.sqrt(2 / len(waves))
    return replace(gaussians, means=gaussians.means + share * radius * heights @ pushes)


def hide_decoy(gaussians: Gaussians, seed: int) -> Gaussians:
    """Add a speck: some of the Gaussians, a thousand times smaller, whose colours say nothing. The rest turn a little,
    so that the speck is the better match."""
    speck, middle = remove(gaussians, 1 - min(1, _DECOY / len(gaussians)), seed), gaussians.means.median(0).values
    speck = replace(speck, means=middle + (speck.means - middle) / 1000, log_scales=speck.log_scales - math.log(1000))
    turns = 0.003 * torch.randn(len(gaussians), 4, generator=torch.Generator().manual_seed(seed)).to(middle)
    quats = torch.nn.functional.normalize(gaussians.quats) + turns
    return Gaussians.cat([replace(gaussians, quats=quats), flicker(speck, 0.05, seed)])


def round_back(gaussians: Gaussians, levels: Tensor) -> Gaussians:
    """Give each colour the change of brightness that puts its three channels nearest to these rising levels."""
    colours, edges = gaussians.sh0, (levels[1:] + levels[:-1]) / 2
    best, least, green = (
        colours,
        colours.new_full((len(colours), 1), math.inf),
        torch.bucketize(colours[:, 1].contiguous(), edges),
    )
    for step in sorted(range(-_LEVELS_TRIED, _LEVELS_TRIED + 1), key=abs):
        shifted = colours + (levels[(green + step).clamp(0, len(edges))] - colours[:, 1])[:, None]
        rounded = levels[torch.bucketize(shifted, edges)]
        error = (rounded - shifted).abs().amax(1, keepdim=True) + 1e-5 * (shifted - colours).abs()[:, :1]
        best, least = torch.where(error < least, rounded, best), least.minimum(error)
    return replace(gaussians, sh0=best)


def decimate(gaussians: Gaussians, share: float) -> Gaussians:
    """By PlayCanvas's splat-transform, which merges Gaussians until this share is left."""
    if not (program := shutil.which("splat-transform")):
        raise W2MError("splat-transform is not installed")
    with tempfile.TemporaryDirectory() as folder:
        write_splat(source := Path(folder, "in.ply"), gaussians.to("cpu"))
        options = "-q", "-g", "cpu", str(source), "--decimate", f"{100 * share:g}%"
        if subprocess.run([program, *options, target := Path(folder, "out.ply")], capture_output=True).returncode:
            raise W2MError("splat-transform could not decimate the scene")
        return read_splat(target).usable_rows().to(gaussians.device)
