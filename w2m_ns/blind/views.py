"""Views for calibration and marking: near the given cameras, but never the same twice."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from w2m_ns.blind import tuning
from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.viewpoints import focus_distance

_MAX_CAMERAS = 160


class ViewSampler:
    """Draws cameras at the working scale. A decoder searches scales, so a camera that moves back zooms in to match."""

    def __init__(self, gaussians: Gaussians, cameras: Sequence[Camera], size: int, crop: bool = True) -> None:
        self.crop = crop
        chosen = np.linspace(0, len(cameras) - 1, min(len(cameras), _MAX_CAMERAS)).round().astype(int)
        self.cameras = [cameras[i].sized(size) for i in chosen]
        few = gaussians.map(lambda value: value[:: -(-len(value) // 20_000)].contiguous())
        self.points = few.means[few.opacity_logits >= few.opacity_logits.median()].double().cpu().numpy().T.copy()
        self.distances = np.array([focus_distance(few, camera) for camera in self.cameras])
        magnification = np.array([camera.fx for camera in self.cameras]) / self.distances
        self.zooms = np.clip(np.median(magnification) / magnification, 0.75, 1.33)

    def draw(self, rng: np.random.Generator) -> Camera:
        return self.near(int(rng.integers(len(self.cameras))), rng)

    def near(self, index: int, rng: np.random.Generator) -> Camera:
        camera, distance = self.cameras[index], self.distances[index]
        jitter = rng.choice([0.3, 1.0, 1.6])
        dolly = math.exp(np.clip(jitter * 0.2 * rng.normal(), -0.55, 0.5))
        back = jitter * 0.12 * rng.normal(size=3) - camera.forward
        focus = camera.position + distance * camera.forward
        eye = focus + back / np.linalg.norm(back) * distance * dolly
        moved = camera.aimed(eye, focus + 0.03 * distance * rng.normal(size=3), camera.up + 0.1 * rng.normal(size=3))
        zoom = self.zooms[index] * dolly * math.exp(rng.uniform(-0.12, 0.12))
        moved = replace(moved, fx=camera.fx * zoom, fy=camera.fy * zoom)
        return self._cropped(moved) if self.crop else moved

    def _cropped(self, camera: Camera) -> Camera:
        """Without the empty margins, which cost time and teach nothing. Sides are multiples of 16."""
        x, y, z = camera.world_to_camera[:3, :3] @ self.points + camera.world_to_camera[:3, 3:]
        ahead = z > camera.near
        u, v = x[ahead] / z[ahead] * camera.fx + camera.cx, y[ahead] / z[ahead] * camera.fy + camera.cy
        spans = []
        for pixels, side in ((u, camera.width), (v, camera.height)):
            low, high = (max(0, pixels.min() - 16), min(side, pixels.max() + 16)) if len(pixels) else (0, side)
            low, high = (low, high) if high - low >= 32 else (0, side)
            length = max(2, round((high - low) / 16)) * 16
            spans.append((round((low + high - length) / 2), length))
        return camera.cropped(spans[0][0], spans[1][0], spans[0][1], spans[1][1])


class HardViewMiner:
    """Picks cameras with odds 1 / score², so more often from the side where the mark reads worst."""

    def __init__(self, cameras: Sequence[Camera]) -> None:
        forwards = torch.tensor(np.array([camera.forward for camera in cameras]), dtype=torch.float64)
        self.similarity = ((forwards @ forwards.T - 1) / tuning.VIEW_KERNEL).exp()
        self.tally = forwards.new_zeros(2, len(cameras))  # Recent scores near each camera, and how many there were.

    def note(self, index: int, score: float) -> None:
        """`score` is the view's SNR over the usual."""
        self.tally.mul_(tuning.VIEW_MEMORY).addr_(self.tally.new_tensor([score, 1.0]), self.similarity[index])

    def pick(self, rng: np.random.Generator) -> int:
        scores, counts = self.tally.numpy() + 1
        odds = np.clip(scores / counts, *tuning.VIEW_SCORES) ** -2
        return int(rng.choice(len(odds), p=odds / odds.sum()))
