"""How visible a mark is. Renders are on white and rounded to 8 bits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import Camera, View
from w2m_ns.errors import W2MError
from w2m_ns.evaluate.results import Example, PhotoFit, Quality
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging import metrics
from w2m_ns.imaging.distortions import quantise
from w2m_ns.progress import Progress, silent
from w2m_ns.render import paint, render
from w2m_ns.sampling import spread
from w2m_ns.scene.scoring import on_white, photo_psnr

HEAT = ((0.27, 0.0, 0.33), (0.23, 0.32, 0.55), (0.13, 0.57, 0.55), (0.37, 0.79, 0.38), (0.99, 0.91, 0.14))
"""Evenly spaced colours of the policy map, from violet to yellow."""


def far_apart(cameras: Sequence[Camera], count: int) -> list[int]:
    """The indices of at most `count` cameras, each the farthest from those before it, so any first few are spread too.

    Even steps through a list would not do: a capture that circles twice comes back to the same place half way.
    """
    positions = np.array([camera.position for camera in cameras])
    positions = (positions - positions.mean(0)) / max(np.linalg.norm(positions.std(0)), 1e-30)
    poses = np.hstack([positions, [camera.forward for camera in cameras]])
    chosen, gaps = [len(cameras) // 2], np.full(len(cameras), np.inf)
    while len(chosen) < min(count, len(cameras)):
        gaps = np.minimum(gaps, np.linalg.norm(poses - poses[chosen[-1]], axis=1))
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
    return chosen


@torch.no_grad()
def photograph(gaussians: Gaussians, camera: Camera) -> Tensor:
    return quantise(render(gaussians, camera, 1.0).rgb)


@torch.no_grad()
def measure_quality(
    original: Gaussians, marked: Gaussians, cameras: Sequence[Camera], lpips_views: int = 0, progress: Progress = silent
) -> Quality:
    """Views that do not show the scene are left out, since they would count as perfect."""
    figures, perceived, with_lpips = {}, [], spread(range(len(cameras)), lpips_views)
    for index, camera in enumerate(cameras):
        clean = render(original, camera, 1.0)
        if (clean.alpha > metrics.COVERED).any():
            a, b = quantise(clean.rgb), photograph(marked, camera)
            whole, covered = metrics.psnr(a, b), metrics.covered_psnr(a, b, clean.alpha)
            figures[index] = whole, covered, metrics.ssim(a, b), *metrics.colour_difference(a, b, clean.alpha)
            if index in with_lpips:
                perceived.append(metrics.lpips(a, b))
        progress("Comparing renders", index + 1, len(cameras))
    if not figures:
        raise W2MError("None of the cameras shows the original scene: they belong to another scene or other units.")
    whole, covered, ssim, mean, p99 = np.mean([*figures.values()], axis=0).tolist()
    lpips, worst = fmean(perceived) if perceived else None, max(figures, key=lambda index: figures[index][-1])
    lowest = min(each[1] for each in figures.values())
    return Quality(whole, covered, ssim, mean, p99, lpips, len(perceived), lowest, figures[worst][-1], worst)


@torch.no_grad()
def cost_psnr(before: Gaussians, after: Gaussians, cameras: Sequence[Camera]) -> float:
    """`Quality.covered_psnr` alone."""
    views = ((render(before, camera, 1.0), photograph(after, camera)) for camera in cameras)
    shown = [metrics.covered_psnr(quantise(a.rgb), b, a.alpha) for a, b in views if (a.alpha > metrics.COVERED).any()]
    return fmean(shown or [metrics.MAX_PSNR])


def photo_fit(original: Gaussians, marked: Gaussians, photos: Iterable[View]) -> PhotoFit:
    figures = []
    for view in photos:
        pictures = (photograph(scene, view.camera).cpu() for scene in (original, marked))
        figures.append([photo_psnr(picture, on_white(view), view.mask) for picture in pictures])
    return PhotoFit(*np.mean(figures, axis=0).tolist())


def heat(shares: Tensor) -> Tensor:
    """[..., 3] colours for values in 0..1."""
    stops = np.linspace(0, 1, len(HEAT))
    colours = np.stack([np.interp(shares.cpu().numpy(), stops, channel) for channel in zip(*HEAT, strict=True)], -1)
    return torch.from_numpy(colours).to(shares)


def weight_range(weights: Tensor) -> tuple[float, float]:
    """The weights at the two ends of the policy map. A learned policy uses only a narrow part of 0..1."""
    low, high = np.percentile(weights.cpu().numpy(), (5, 95)).tolist()
    return low, high


@torch.no_grad()
def policy_map(
    scene: Gaussians, weights: Tensor, camera: Camera, ends: tuple[float, float], background: Tensor | float = 1.0
) -> Tensor:
    """[3, H, W]: the mean weight behind each pixel, stretched between the two `ends`."""
    low, high = ends
    weights = weights.to(scene.means)
    total, alpha, _ = paint(scene, camera, torch.stack([weights, *[torch.ones_like(weights)] * 2], 1))
    shares = (total / alpha.clamp_min(1e-6) - low) / (high - low) if high > low else torch.full_like(total, 0.5)
    return (heat(shares) * alpha[..., None] + (1 - alpha[..., None]) * background).permute(2, 0, 1)


def example(original: Gaussians, marked: Gaussians, weights: Tensor | None, camera: Camera) -> Example:
    """`weights` has one value per Gaussian of the original."""
    pair = photograph(original, camera).cpu(), photograph(marked, camera).cpu()
    if weights is None:
        return Example(*pair)
    ends = weight_range(weights)
    return Example(*pair, policy_map(original, weights, camera, ends).cpu(), ends)
