"""The original as some viewer would draw it, in the planes that the fingerprint works on."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
import torch

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.distortions import LUMA
from w2m_ns.render.cpu import Layout
from w2m_ns.render.styles import GSPLAT, Style


def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur. A wide one is done on a smaller grid."""
    factor = int(sigma // 2)
    if factor < 2 or min(plane.shape[:2]) < 4 * factor:
        return cv2.GaussianBlur(plane, (0, 0), sigma)
    small = resized(plane, plane.shape[1] // factor, plane.shape[0] // factor)
    return resized(cv2.GaussianBlur(small, (0, 0), sigma / factor), plane.shape[1], plane.shape[0])


def resized(plane: np.ndarray, width: int, height: int) -> np.ndarray:
    if plane.shape[:2] == (height, width):
        return plane
    return cv2.resize(
        plane, (width, height), interpolation=cv2.INTER_AREA if width < plane.shape[1] else cv2.INTER_LINEAR
    )


def luma(rgb: np.ndarray) -> np.ndarray:
    """[3, H, W] to [H, W]."""
    return np.tensordot(np.array(LUMA, np.float32), rgb, 1)


class Drawing:
    """One view. `zoom` is the viewer's canvas over the camera's picture, which may have been resized since.

    The caller packs the Gaussians if the style says so.
    """

    def __init__(self, gaussians: Gaussians, camera: Camera, style: Style = GSPLAT, zoom: float = 1.0) -> None:
        self.camera, fine = camera, 2 if zoom > 1.2 else 1
        scale = (fine / zoom) ** 2
        style = replace(style, blur=style.blur * scale, least_variance=style.least_variance * scale)
        self._layout = Layout(gaussians, camera.scaled(fine), style)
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
        depth = np.where(alpha > 0.02, alpha / np.maximum(nearness, 1e-30), np.nan)
        rays = np.c_[(pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy), np.ones(len(pixels))]
        return camera.position + (rays * depth[:, None]) @ camera.world_to_camera[:3, :3]

    def unpaint(self, plane: np.ndarray) -> np.ndarray:
        """[H, W] to [N]: the transpose of drawing a change of brightness. What is clamped carries nothing."""
        fine = self._layout.camera
        planes = np.zeros((4, fine.height, fine.width), np.float32)
        planes[0] = resized(plane * luma((self.rgb < 1.005).astype(np.float32)), fine.width, fine.height)
        values = self._layout.unpaint(torch.from_numpy(planes)).numpy()[:, 0]
        return values * luma(((self._colours > 0) & (self._colours < self._brightest)).T.astype(np.float32))


def in_view(gaussians: Gaussians, camera: Camera, margin: float = 0.1) -> torch.Tensor:
    """The rows that reach the picture, or its margin."""
    small = camera.scaled(64 / max(camera.width, camera.height))
    pad = round(64 * margin)
    layout = Layout(gaussians, small.cropped(-pad, -pad, small.width + 2 * pad, small.height + 2 * pad))
    return torch.from_numpy(np.flatnonzero(layout.reach[:, 0] > 0))
