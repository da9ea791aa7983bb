"""Pinhole cameras, and photos taken with them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Camera:
    """OpenCV axes: x right, y down, z forward. Pixel centres lie at +0.5."""

    world_to_camera: np.ndarray  # [4, 4] float64, rigid but for any `skew`
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    near: float = 0.01
    """Gaussians whose centre is closer than this, in the scene's units, are not drawn."""

    @property
    def position(self) -> np.ndarray:
        pose = self.skewed_pose(0.0)
        return -pose[:3, :3].T @ pose[:3, 3]

    @property
    def skew(self) -> float:
        """The share of y that is added to x. A photo of a screen, taken at an angle, is such a camera's picture."""
        return float(self.world_to_camera[0, :3] @ self.world_to_camera[1, :3])

    def skewed_pose(self, skew: float) -> np.ndarray:
        pose = self.world_to_camera.copy()
        pose[0] += (skew - self.skew) * pose[1]
        return pose

    @property
    def forward(self) -> np.ndarray:
        return self.world_to_camera[2, :3]

    @property
    def up(self) -> np.ndarray:
        return -self.world_to_camera[1, :3]

    def plain(self) -> dict[str, Any]:
        """As records, runs and cases store it."""
        return {name: np.asarray(value).tolist() for name, value in asdict(self).items()}

    @staticmethod
    def of_plain(stored: Mapping[str, Any]) -> Camera:
        return replace(Camera(**stored), world_to_camera=np.array(stored["world_to_camera"], float).reshape(4, 4))

    def resized(self, width: int, height: int) -> Camera:
        """The same view on another pixel grid."""
        sx, sy = width / self.width, height / self.height
        return replace(
            self, fx=self.fx * sx, fy=self.fy * sy, cx=self.cx * sx, cy=self.cy * sy, width=width, height=height
        )

    def sized(self, size: int) -> Camera:
        """Scaled so that the root of the picture's area is `size`."""
        return self.scaled(size / math.sqrt(self.width * self.height))

    def scaled(self, factor: float) -> Camera:
        return self.resized(max(1, round(self.width * factor)), max(1, round(self.height * factor)))

    def cropped(self, left: int, top: int, width: int, height: int) -> Camera:
        """A window on this camera's pixel grid; it may reach past the edges."""
        return replace(self, cx=self.cx - left, cy=self.cy - top, width=width, height=height)

    def aimed(self, position: ArrayLike, target: ArrayLike, up: ArrayLike) -> Camera:
        """The same lens at another place."""
        eye = np.asarray(position, dtype=np.float64)
        forward = np.asarray(target, dtype=np.float64) - eye
        forward /= np.linalg.norm(forward)
        right = np.cross(forward, np.asarray(up, dtype=np.float64))
        if np.linalg.norm(right) < 1e-9:
            right = np.cross(forward, np.eye(3)[np.abs(forward).argmin()])
        right /= np.linalg.norm(right)
        pose = np.eye(4)
        pose[:3, :3] = right, np.cross(forward, right), forward
        pose[:3, 3] = -pose[:3, :3] @ eye
        return replace(self, world_to_camera=pose)

    @staticmethod
    def look_at(
        position: ArrayLike, target: ArrayLike, up: ArrayLike, width: int, height: int, fov_x_degrees: float = 50.0
    ) -> Camera:
        focal = width / 2 / math.tan(math.radians(fov_x_degrees) / 2)
        near = 0.01 * float(np.linalg.norm(np.asarray(target, dtype=np.float64) - np.asarray(position)))
        return Camera(np.eye(4), focal, focal, width / 2, height / 2, width, height, near).aimed(position, target, up)


def meeting_point(cameras: Sequence[Camera]) -> tuple[np.ndarray, np.ndarray]:
    """The point x nearest to all optical axes, Σ (I - forward forwardᵀ) (x - position) = 0; and its depth in each."""
    eyes, axes = np.array([each.position for each in cameras]), np.array([each.forward for each in cameras])
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    point = np.linalg.lstsq(across.sum(0), np.einsum("nij,nj->i", across, eyes), rcond=None)[0]
    return point, ((point - eyes) * axes).sum(1)


@dataclass(frozen=True, eq=False)
class View:
    """An undistorted photo with its camera."""

    camera: Camera
    pixels: Tensor  # [3 or 4, H, W] uint8; a fourth channel is straight alpha
    mask: Tensor | None = None  # [H, W] bool, False where the photo is to be ignored
