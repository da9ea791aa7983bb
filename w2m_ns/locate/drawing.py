"""The scene as some viewer would draw it: its colour, coverage and depth."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.planes import blur, luma, resized
from w2m_ns.locate import tuning
from w2m_ns.render import lay_out
from w2m_ns.render.styles import GSPLAT, Style

_LEVEL = 0.005
"""About one of a screen's 255."""


class Drawing:
    """One view. `zoom` is the viewer's canvas over the camera's picture, which may have been resized since.

    The caller packs the Gaussians if the style says so.
    """

    def __init__(self, gaussians: Gaussians, camera: Camera, style: Style = GSPLAT, zoom: float = 1.0) -> None:
        self.camera, fine = camera, 2 if zoom > tuning.SUPERSAMPLED_FROM else 1
        scale = (fine / zoom) ** 2
        style = replace(style, blur=style.blur * scale, least_variance=style.least_variance * scale)
        self._layout = lay_out(gaussians, camera.scaled(fine), style)
        colours = self._layout.colours(low=0.0).clamp_(max=style.brightest)
        self._colours, self._brightest = colours.numpy(), style.brightest
        row = torch.tensor(camera.world_to_camera[2], dtype=torch.float32)
        nearness = torch.addmv(row[3], gaussians.means, row[:3]).clamp_(min=camera.near).reciprocal_()
        planes = self._layout.paint(torch.cat([colours, nearness[:, None].expand(-1, 3)], 1)).numpy()
        red, green, blue, inverse, light = (resized(planes[k], camera.width, camera.height) for k in (0, 1, 2, 3, 6))
        self.rgb = np.stack([red, green, blue])
        """[3, H, W], over black and not clamped."""
        self.alpha: np.ndarray = 1 - light
        self._nearness = inverse

    def grey(self, background: np.ndarray | float) -> np.ndarray:
        """The luma that a screen shows."""
        return luma(np.minimum(self.rgb + (1 - self.alpha) * background, 1))

    def lifted(self, pixels: np.ndarray, spread: float = 0.0) -> np.ndarray:
        """[n, 2] places in the picture to [n, 3] points, by the harmonic mean depth; NaN where nothing is drawn.

        With `spread`, the depth is that of the surface within so many pixels.
        """
        camera, planes = self.camera, (self.alpha, self._nearness)
        x, y = np.clip(pixels.astype(int), 0, (camera.width - 1, camera.height - 1)).T
        alpha, nearness = ((blur(plane, spread) if spread else plane)[y, x].astype(np.float64) for plane in planes)
        depth = np.where(alpha > tuning.LIFTED_ALPHA, alpha / np.maximum(nearness, 1e-30), np.nan)
        rays = np.c_[(pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy), np.ones(len(pixels))]
        return camera.position + (rays * depth[:, None]) @ camera.world_to_camera[:3, :3]

    def unpaint(self, plane: np.ndarray) -> np.ndarray:
        """[H, W] to [N]: the transpose of drawing a change of brightness. What is clamped carries nothing."""
        fine = self._layout.camera
        planes = np.zeros((4, fine.height, fine.width), np.float32)
        planes[0] = resized(plane * luma((self.rgb < 1 + _LEVEL).astype(np.float32)), fine.width, fine.height)
        values = self._layout.unpaint(torch.from_numpy(planes)).numpy()[:, 0]
        return values * luma(((self._colours > 0) & (self._colours < self._brightest)).T.astype(np.float32))


def in_view(gaussians: Gaussians, camera: Camera, margin: float = 0.1) -> torch.Tensor:
    """The rows that reach the picture, or its margin."""
    small = camera.scaled(64 / max(camera.width, camera.height))
    pad = round(64 * margin)
    layout = lay_out(gaussians, small.cropped(-pad, -pad, small.width + 2 * pad, small.height + 2 * pad))
    return layout.drawn().nonzero()[:, 0]
