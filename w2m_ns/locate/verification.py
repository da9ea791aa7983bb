"""Verifying a hypothesis: render it, align it, and measure how much of the picture agrees."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.planes import blur, resized
from w2m_ns.locate import tuning
from w2m_ns.locate.bending import pulled, searched
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.pinhole import fit_points
from w2m_ns.locate.refinement import Agreement, align, band

Box = tuple[int, int, int, int]
"""Left, top, width and height, in pixels."""


@dataclass(frozen=True, eq=False)
class Location:
    camera: Camera
    """Of the whole picture, after it is mirrored if need be."""
    mirrored: bool
    box: Box
    """The part of that picture which agrees with the render."""
    area: float
    """The share of the checked window that does."""
    share: float
    """The share of the render's detail within the box that does."""
    information: float
    """The mean of -log(1 - correlation^2) over the picture, by which rival cameras are compared."""

    support: float = math.inf
    """Its sum over the pixels that were checked. A few that agree by chance, or one straight edge, give little."""
    bent: bool = False
    """All this is so only after optical flow."""

    @property
    def holds(self) -> bool:
        least = tuning.LEAST_BENT_SHARE if self.bent else tuning.LEAST_SHARE
        return self.support >= tuning.LEAST_SUPPORT and self.area >= tuning.LEAST_AREA and self.share >= least

    def unmirrored_box(self) -> Box:
        left, top, width, height = self.box
        return self.camera.width - left - width if self.mirrored else left, top, width, height


def verified(
    grey: np.ndarray,
    scene: Gaussians,
    camera: Camera,
    mirrored: bool,
    side: int,
    box: Box,
    matched: np.ndarray | None = None,
    bent: bool = False,
) -> Location | None:
    """In a window round the scene, of about `side` squared.

    The scene is looked for in and round `box`. A rough camera comes with the `matched` pixels that it explains.
    A `bent` picture need agree only after optical flow.
    """
    rough, within = matched is not None, widened(box, 0.25, *grey.shape[::-1])
    if (bounds := covered(scene, camera.cropped(*within), 0.1)) is None:
        return None
    left, top, width, height = bounds
    left, top = left + within[0], top + within[1]
    factor = min(side / math.sqrt(width * height), tuning.MOST_ENLARGING)
    size = max(8, round(width * factor)), max(8, round(height * factor))
    picture = resized(np.ascontiguousarray(grey[top : top + height, left : left + width]), *size)
    window = camera.cropped(left, top, width, height).resized(*size)
    if bent:
        window, agreement = _followed(scene, window, picture)
    else:
        window, agreement = _aligned(
            scene, window, picture, None if matched is None else (matched - (left, top)) * factor
        )
        if rough and agreement.share() < tuning.AMPLE_SHARE and agreement.agreeing.mean() > tuning.WORTH_FOLLOWING:
            # Aligning can settle on one plane or corner. Flow reaches the rest.
            further = _aligned(scene, _followed(scene, window, picture)[0], picture, None)
            window, agreement = max((window, agreement), further, key=lambda pair: pair[1].trusted.sum())
    agreeing = agreement.agreeing.astype(np.uint8)
    if not agreeing.any():
        return None
    solid = cv2.morphologyEx(agreeing, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    x, y, across, down = _bounds(solid if solid.any() else agreeing, window, 0.04)
    share = agreement.share(np.s_[y : y + down, x : x + across])
    box = left + int(x / factor), top + int(y / factor), max(1, int(across / factor)), max(1, int(down / factor))
    whole = window.resized(width, height).cropped(-left, -top, camera.width, camera.height)
    information = -np.log(1.02 - agreement.trusted).clip(max=0).sum() / factor**2
    support = information * min(factor, 1) ** 2 * min(1.0, _isotropy(picture, agreeing > 0) / tuning.ONE_EDGE)
    if not rough and agreement.share() < tuning.LEAST_SHARE:
        support = 0.0  # A strip agrees, and all round it does not.
    return Location(
        whole, mirrored, box, float(agreeing.mean()), share, float(information / grey.size), float(support), bent
    )


def covered(scene: Gaussians, camera: Camera, margin: float = 0.02) -> Box | None:
    """The part of the picture that the scene shows in, if any."""
    mask = Drawing(scene, camera.sized(48)).alpha > 0.2 if len(scene) else np.zeros((1, 1), bool)
    return _bounds(mask, camera, margin) if mask.sum() >= 3 else None


def _aligned(
    scene: Gaussians, window: Camera, picture: np.ndarray, matched: np.ndarray | None
) -> tuple[Camera, Agreement]:
    """The camera, once aligning gains no more, and its agreement."""
    area, side = 0.0, math.sqrt(picture.size)
    for turn in range(6):
        agreement = Agreement.of(drawing := Drawing(scene, window, zoom=tuning.SUPERSAMPLED_FROM), picture)
        before, area = area, float(agreement.agreeing.mean())
        stuck = turn > 0 and (area < tuning.LEAST_PROGRESS * before or area < 0.3 * tuning.LEAST_AREA)
        if stuck or turn == 5 or agreement.share() > tuning.NEARLY_ALL:
            break
        trusted = blur(agreement.trusted, side / 20) + 0.05
        if matched is not None and turn == 0:
            x, y = np.clip(matched, 0, np.array(picture.shape[::-1]) - 1).astype(int).T
            trusted = np.zeros_like(picture)
            trusted[y, x] = 1
            trusted = np.minimum(blur(trusted, side / 12) * side**2 / 30, 1) + 0.05
        window = align(drawing, picture, (2.0, 1.0) if matched is None else (4.0, 2.0, 1.0), trusted, round(5 * side))
    return window, agreement


def _followed(scene: Gaussians, window: Camera, picture: np.ndarray) -> tuple[Camera, Agreement]:
    """The camera that leaves least optical flow, and its agreement with the picture once that flow is undone."""
    area = 0
    for turn in range(tuning.FLOW_TURNS):
        flow = blur(
            searched(drawing := Drawing(scene, window, zoom=tuning.SUPERSAMPLED_FROM), picture), tuning.FLOW_SMOOTHING
        )
        agreement = Agreement.of(drawing, pulled(picture, flow))
        y, x = np.nonzero(agreement.agreeing & (drawing.alpha > tuning.SAMPLED_ALPHA))
        before, area = area, len(x)
        if area < max(100, tuning.LEAST_FOLLOWED * before) or turn + 1 == tuning.FLOW_TURNS:
            break
        x, y = x[:: 1 + len(x) // 1000], y[:: 1 + len(y) // 1000]
        pixels = np.c_[x, y] + 0.5
        window = fit_points(window, drawing.lifted(pixels), pixels + flow[y, x], math.sqrt(picture.size) / 40, 4)
    return window, agreement


def _isotropy(grey: np.ndarray, where: np.ndarray) -> float:
    """The structure tensor's smaller eigenvalue over its larger: 0 for one straight edge, 1 for texture."""
    slopes = np.stack(np.gradient(band(grey, 1.0)))[:, where].astype(np.float64)
    smaller, larger = np.linalg.eigvalsh(slopes @ slopes.T)
    return float(smaller / (larger + 1e-12))


def _bounds(mask: np.ndarray, camera: Camera, margin: float) -> Box:
    """Of a mask over the camera's picture at any size, with a margin, on the camera's own grid."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    pad, scale = margin * max(width, height) + 1, np.array([camera.width, camera.height]) / mask.shape[::-1]
    low = np.maximum((np.array([x, y]) - pad) * scale, 0).astype(int)
    high = np.minimum((np.array([x + width, y + height]) + pad) * scale, (camera.width, camera.height)).astype(int)
    return int(low[0]), int(low[1]), int(high[0] - low[0]), int(high[1] - low[1])


def widened(box: Box, margin: float, width: int, height: int) -> Box:
    """By a share of its longer side all round, within a picture of this size."""
    pad = round(margin * max(box[2:]))
    left, top = max(box[0] - pad, 0), max(box[1] - pad, 0)
    return left, top, min(box[0] + box[2] + pad, width) - left, min(box[1] + box[3] + pad, height) - top
