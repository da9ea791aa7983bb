"""Dense alignment: moving a camera until its render lies on the picture to a small part of a pixel.

Both are reduced to a band of detail at even contrast, which no tone curve, filter or background changes much. Points of
the render are lifted by its depth, and the camera is fitted so that the picture has their values where they land.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from w2m_ns.cameras import Camera
from w2m_ns.imaging.planes import blur
from w2m_ns.locate import tuning
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.pinhole import fit


def band(grey: np.ndarray, sigma: float) -> np.ndarray:
    smooth = cv2.GaussianBlur(grey, (0, 0), sigma) if sigma < 4 else blur(grey, sigma)
    detail = smooth - blur(smooth, 2.5 * sigma)
    return detail / np.sqrt(blur(detail * detail, 5 * sigma) + tuning.NOISE**2)


def behind(drawing: Drawing, grey: np.ndarray) -> np.ndarray:
    """The picture's background: the picture itself where the render is empty, spread inwards from there."""
    empty = (drawing.alpha < tuning.EMPTY_ALPHA).astype(np.float32)
    spread = (blur(grey * empty, 6.0) + 1e-3 * backdrop(drawing, grey)) / (blur(empty, 6.0) + 1e-3)
    return np.where(empty > 0, grey, spread)


def backdrop(drawing: Drawing, grey: np.ndarray) -> float:
    """The usual level of that."""
    empty = drawing.alpha[::4, ::4] < tuning.EMPTY_ALPHA
    return float(np.median(grey[::4, ::4][empty])) if empty.any() else 0.3


class Agreement(NamedTuple):
    """Planes [H, W] that are 0 where the scene is absent."""

    likeness: np.ndarray
    """The local correlation of picture and render."""
    detail: np.ndarray
    """How much the render has to correlate: about 1 on texture, and near 0 where a mark or rounding outweighs it."""

    @staticmethod
    def of(drawing: Drawing, grey: np.ndarray) -> Agreement:
        inside = cv2.GaussianBlur(drawing.alpha, (0, 0), 2.0) > 0.5
        ours, theirs = band(drawing.grey(backdrop(drawing, grey)), 1.0) * inside, band(grey, 1.0) * inside
        shared, first, second = (blur(product, 8.0) for product in (ours * theirs, ours * ours, theirs * theirs))
        likeness = inside * shared / np.sqrt((first + tuning.LEAST_POWER) * (second + tuning.LEAST_POWER))
        return Agreement(likeness, first * (np.abs(likeness) > tuning.DETAILED))

    @property
    def agreeing(self) -> np.ndarray:
        return self.likeness > tuning.AGREEING

    @property
    def trusted(self) -> np.ndarray:
        return np.maximum(self.likeness, 0) ** 2

    def share(self, within: tuple[slice, slice] = np.s_[:, :]) -> float:
        """Of the detail, that agrees."""
        return float((self.detail * self.agreeing)[within].sum() / (self.detail[within].sum() + 1e-9))


def align(
    drawing: Drawing, grey: np.ndarray, sigmas: tuple[float, ...], trusted: np.ndarray, count: int = 4000
) -> Camera:
    """From coarse bands to fine. `trusted` [H, W] weights the places from which `count` points are drawn."""
    camera, rng = drawing.camera, np.random.default_rng(0)
    shown = drawing.grey(backdrop(drawing, grey))
    for sigma in sigmas:
        ours, theirs = band(shown, sigma), band(grey, sigma)
        odds = np.hypot(*slopes(ours)) * (drawing.alpha > tuning.SAMPLED_ALPHA) * trusted
        total = np.cumsum(odds.ravel(), dtype=np.float64)
        if not total[-1] > 0:
            break
        chosen = np.unique(np.searchsorted(total, rng.uniform(0, total[-1], count)))
        points = drawing.lifted(np.c_[chosen % camera.width, chosen // camera.width] + 0.5)
        planes = cv2.merge([theirs, *slopes(theirs), np.ones_like(theirs)])
        errors = partial(
            _errors, planes, ours.ravel()[chosen], chosen % camera.width // 32 + chosen // camera.width // 32 * 512
        )
        camera = fit(camera, points, errors, 6)
    return camera


def slopes(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Sobel(plane, -1, 1, 0, ksize=1, scale=0.5), cv2.Sobel(plane, -1, 0, 1, ksize=1, scale=0.5)


def _errors(
    planes: np.ndarray, wanted: np.ndarray, patches: np.ndarray, pixels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A point weighs by how well its patch agrees, so that captions and other windows drop out."""
    x, y = (pixels.T[:, None] - 0.5).clip(-9, 30_000).astype(np.float32)
    value, dx, dy, inside = cv2.remap(planes, x, y, cv2.INTER_LINEAR)[0].T.astype(np.float64)
    error = value - wanted
    misfit = (np.bincount(patches, error**2) + 1)[patches] / (np.bincount(patches) + 2)[patches]
    return error[:, None], np.c_[dx, dy][:, None], (inside > 0.99) * 0.1 / (0.02 + misfit**2 + 0.3 * error**2)
