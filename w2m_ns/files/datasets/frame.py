"""One photo of a capture: where it was taken from, and how it becomes an undistorted view."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from w2m_ns.cameras import Camera, View
from w2m_ns.errors import W2MError


@dataclass(frozen=True, eq=False)
class Frame:
    """A photo with its pose and lens."""

    path: Path
    raw: Camera
    """The pinhole part of the lens that took the photo."""
    distortion: tuple[float, ...] = ()
    """In OpenCV's order: k1 k2 p1 p2 k3 k4 k5 k6, or k1 k2 k3 k4 for a fisheye."""
    fisheye: bool = False
    mask_path: Path | None = None

    @property
    def distorted(self) -> bool:
        return self.fisheye or any(self.distortion)

    @cached_property
    def camera(self) -> Camera:
        """The widest pinhole camera, at the photo's size, whose every pixel the photo covers."""
        if not self.distorted:
            return self.raw
        lens, size = (_matrix(self.raw), np.array(self.distortion)), (self.raw.width, self.raw.height)
        if self.fisheye:
            k = cv2.fisheye.estimateNewCameraMatrixForUndistortRectify(*lens, size, np.eye(3), balance=0)
            if not min(k[0, 0] / self.raw.fx, k[1, 1] / self.raw.fy) > 0.4:  # No pinhole spans half a sphere.
                return replace(self.raw, fx=0.4 * self.raw.fx, fy=0.4 * self.raw.fy)
        else:
            k = cv2.getOptimalNewCameraMatrix(*lens, size, 0)[0]
        return replace(self.raw, fx=float(k[0, 0]), fy=float(k[1, 1]), cx=float(k[0, 2]) + 0.5, cy=float(k[1, 2]) + 0.5)

    def load(self, scale: float = 1.0) -> View:
        """The undistorted photo, `scale` times its own size."""
        camera = self.camera.scaled(scale)
        with _opened(self.path) as photo:
            photo.draft("RGB", (2 * camera.width, 2 * camera.height))
            pixels = np.array(photo.convert("RGBA" if photo.has_transparency_data else "RGB"))
        if pixels.shape[2] == 4 and pixels[..., 3].min() < 255:
            colour = pixels.astype(np.float32)
            colour[..., :3] *= colour[..., 3:] / 255  # Or hidden colours would bleed into the outline.
            colour = self._resample(colour, camera)
            colour[..., :3] *= 255 / colour[..., 3:].clip(min=1e-3)
            pixels = colour.round().clip(0, 255).astype(np.uint8)
        else:
            pixels = self._resample(pixels[..., :3], camera)
        mask = None
        if self.mask_path:
            with _opened(self.mask_path) as picture:
                keep = np.array(picture.convert("L")) > 0
            mask = torch.from_numpy(self._resample(keep.astype(np.float32), camera) > 0.99)
        return View(camera, torch.from_numpy(pixels).permute(2, 0, 1).contiguous(), mask)

    def _resample(self, pixels: np.ndarray, camera: Camera) -> np.ndarray:
        if self.distorted:
            size = pixels.shape[1], pixels.shape[0]
            source, target = _matrix(self.raw.resized(*size)), _matrix(self.camera.resized(*size))
            make_maps = cv2.fisheye.initUndistortRectifyMap if self.fisheye else cv2.initUndistortRectifyMap
            x, y = make_maps(source, np.array(self.distortion), np.eye(3), target, size, cv2.CV_32FC1)
            pixels = cv2.remap(pixels, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.resize(pixels, (camera.width, camera.height), interpolation=cv2.INTER_AREA)


@dataclass
class Listing:
    """What a dataset's own files say, before its photos are checked and split."""

    kind: str
    frames: list[Frame]
    train: set[Path] | None = None
    """The photos named for training, where the dataset names them."""
    held_out: set[Path] = field(default_factory=set)
    points_file: Path | None = None
    points_transform: np.ndarray = field(default_factory=lambda: np.eye(4)[:3])
    unsized: int = 0
    """Frames left out because neither a photo nor a stated size exists."""


def locate(folder: Path, name: str) -> Path:
    """A listed picture: the name may be from Windows, lack its ending, or exist only in a reduced `images_N`."""
    first, slash, rest = name.replace("\\", "/").removeprefix("./").partition("/")
    names = [first + reduced + slash + rest for reduced in ("", "_2", "_4", "_8") if slash or not reduced]
    options = [folder / (each + ending) for each in names for ending in ("", ".png", ".jpg", ".jpeg")]
    return next((path for path in options if path.is_file()), options[0])


def photo_size(path: Path) -> tuple[int, int]:
    """Width and height as stored. Like COLMAP, this ignores EXIF rotation."""
    with _opened(path) as photo:
        return photo.size


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as picture:
            yield picture
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise W2MError(f"{path} cannot be read as a picture: {error}") from error


def _matrix(camera: Camera) -> np.ndarray:
    """OpenCV puts pixel centres on whole numbers."""
    return np.array([[camera.fx, 0, camera.cx - 0.5], [0, camera.fy, camera.cy - 0.5], [0, 0, 1]])
