"""The scene as some viewer would draw it: its colour, coverage and depth."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.planes import blur, luma, resized
from w2m_ns.locate import tuning
from w2m_ns.locate.pinhole import project
from w2m_ns.render import lay_out
from w2m_ns.render.styles import GSPLAT, Style

_LEVEL = 0.005
"""About one of a screen's 255."""
_GAMMA = 2.2


class Drawing:
    """One view. `zoom` is the viewer's canvas over the camera's picture, which may have been resized since.

    The caller packs the Gaussians if the style says so. A linear style is exact only over its `background`.
    """

    def __init__(
        self, gaussians: Gaussians, camera: Camera, style: Style = GSPLAT, zoom: float = 1.0, background: float = 0.0
    ) -> None:
        self.camera, fine = camera, 2 if zoom > tuning.SUPERSAMPLED_FROM else 1
        scale, self._style = (fine / zoom) ** 2, style
        style = replace(style, blur=style.blur * scale, least_variance=style.least_variance * scale)
        gaussians = gaussians if style.harmonics else replace(gaussians, sh_rest=gaussians.sh_rest[:, :0])
        self._layout = lay_out(gaussians, camera.scaled(fine), style)
        self._colours = self._layout.colours(low=0.0).clamp_(max=style.brightest)
        row = gaussians.means.new_tensor(camera.world_to_camera[2])
        values = gaussians.means.new_zeros(len(gaussians), 6)
        values[:, :3] = self._colours**_GAMMA if style.linear else self._colours
        values[:, 3] = torch.addmv(row[3], gaussians.means, row[:3]).clamp_(min=camera.near).reciprocal_()
        planes = self._layout.paint(values).cpu().numpy()
        if style.linear:
            self._shown = (planes[:3] + planes[6] * background**_GAMMA + 1e-6) ** (1 / _GAMMA)
            planes[:3] = self._shown - planes[6] * background
        red, green, blue, inverse, light = (resized(planes[k], camera.width, camera.height) for k in (0, 1, 2, 3, 6))
        self.rgb = np.stack([red, green, blue])
        """[3, H, W], over black and not clamped."""
        self.alpha: np.ndarray = 1 - light
        self._nearness = inverse

    def grey(self, background: np.ndarray | float) -> np.ndarray:
        """The luma that a screen shows."""
        return luma(self.over(background))

    def over(self, background: np.ndarray | float) -> np.ndarray:
        return np.minimum(self.rgb + (1 - self.alpha) * background, 1)

    def lifted(self, pixels: np.ndarray, spread: float = 0.0) -> np.ndarray:
        """[n, 2] places in the picture to [n, 3] points, by the harmonic mean depth; NaN where nothing is drawn.

        With `spread`, the depth is that of the surface within so many pixels.
        """
        camera, planes = self.camera, (self.alpha, self._nearness)
        x, y = np.clip(pixels.astype(int), 0, (camera.width - 1, camera.height - 1)).T
        alpha, nearness = ((blur(plane, spread) if spread else plane)[y, x].astype(np.float64) for plane in planes)
        depth = np.where(alpha > tuning.LIFTED_ALPHA, alpha / np.maximum(nearness, 1e-30), np.nan)
        rays = np.c_[(pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy), np.ones(len(pixels))]
        return camera.position + (rays * depth[:, None]) @ np.linalg.inv(camera.world_to_camera[:3, :3]).T

    def shift_to(self, camera: Camera, weights: np.ndarray) -> float:
        """How many pixels the scene would move, as a root mean square with these weights [H, W]."""
        y, x = 8 * np.argwhere(self.alpha[::8, ::8] > tuning.SAMPLED_ALPHA).T
        squares = np.square(project(camera, self.lifted(pixels := np.c_[x, y] + 0.5))[0] - pixels).sum(1)
        return float(np.sqrt(squares @ weights[y, x] / (weights[y, x].sum() + 1e-9)))

    def unpaint(self, plane: np.ndarray) -> np.ndarray:
        """[H, W] to [N]: the transpose of drawing a change of brightness. What is clamped carries nothing."""
        colours, planes = self._colours.numpy(), self._enlarged(plane * (self.rgb < 1 + _LEVEL))
        slopes = ((colours > 0) & (colours < self._style.brightest)).astype(np.float32)
        if self._style.linear:
            planes, slopes = planes / np.maximum(self._shown, 0.05) ** (_GAMMA - 1), slopes * colours ** (_GAMMA - 1)
        return luma((self._gathered(planes) * slopes).T)

    def gather(self, planes: Sequence[np.ndarray]) -> np.ndarray:
        """[N, C]: each plane summed over the pixels that each Gaussian shows in."""
        fine = self._enlarged(planes)
        return np.hstack([self._gathered(fine[start : start + 4]) for start in range(0, len(fine), 4)])

    def _enlarged(self, planes: Iterable[np.ndarray]) -> np.ndarray:
        return np.stack([resized(plane, self._layout.camera.width, self._layout.camera.height) for plane in planes])

    def _gathered(self, planes: np.ndarray) -> np.ndarray:
        four = np.zeros((4, *planes.shape[1:]), np.float32)
        four[: len(planes)] = planes
        return self._layout.unpaint(torch.from_numpy(four)).numpy()[:, : len(planes)]


def in_view(gaussians: Gaussians, camera: Camera, margin: float = 0.1) -> torch.Tensor:
    """The rows that reach the picture, or its margin."""
    small = camera.scaled(64 / max(camera.width, camera.height))
    pad = round(64 * margin)
    layout = lay_out(gaussians, small.cropped(-pad, -pad, small.width + 2 * pad, small.height + 2 * pad))
    return layout.drawn().nonzero()[:, 0]
