"""Finding where a picture shows the scene, and from which camera."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from w2m_ns.cameras import Camera
from w2m_ns.fingerprint.aligning import agreement, align
from w2m_ns.fingerprint.drawing import Drawing, blur, in_view, resized
from w2m_ns.fingerprint.guessing import Guess, Guesser
from w2m_ns.fingerprint.keypoints import keypoints
from w2m_ns.fingerprint.landmarks import Landmarks
from w2m_ns.fingerprint.matching import Matches, match
from w2m_ns.fingerprint.tuning import LOCATING
from w2m_ns.gaussians import Gaussians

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
    """How much of it does, in pixels at the size where that was checked."""
    share: float
    """The same, as a share of the detail that the render has within the box."""


def locate(grey: np.ndarray, scene: Gaussians, landmarks: Landmarks) -> Iterator[Location]:
    """Each place where the picture shows the scene, the best supported first."""
    factor = float(np.clip(1, *np.sqrt(np.array(LOCATING.pixels) / grey.size)))
    width, height = (max(8, round(side * min(factor, 2.5))) for side in grey.shape[::-1])
    found = keypoints(resized(grey, width, height), LOCATING.keypoints)
    sides = [match(found, landmarks), match(found.mirrored(width), landmarks)]
    least = 0.0
    for _ in range(LOCATING.instances):
        location, least = _best(grey, scene, sides, width, height, least)
        if location is None:
            return
        yield location
        left, top, across, down = np.array(location.box) * width / grey.shape[1]
        for mirrored, matches in enumerate(sides):
            x, y = matches.frames[:, :2].T
            x = x if mirrored == location.mirrored else width - x
            sides[mirrored] = matches.select((x < left) | (x > left + across) | (y < top) | (y > top + down))


def _best(
    grey: np.ndarray, scene: Gaussians, sides: list[Matches], width: int, height: int, least: float
) -> tuple[Location | None, float]:
    """Views that score under `least` are not tried. Also returns that limit for a further place in the picture."""
    views = [(*scored, mirrored) for mirrored, matches in enumerate(sides) for scored in matches.by_view()]
    views = sorted((view for view in views if view[0] > least and len(view[2]) >= 3), key=lambda view: -view[0])
    guessers = [Guesser(matches, width, height) for matches in sides]
    guesses: list[tuple[Guess, bool]] = []
    for _, view, members, mirrored in views[: LOCATING.guesses]:
        guesses.append((guessers[mirrored].guess(view, members), bool(mirrored)))
        if len(guesses) >= 2 and max(guess.support for guess, _ in guesses) > LOCATING.ample_support:
            break
    best, tried = None, list[tuple[Guess, bool]]()
    for guess, mirrored in sorted(guesses, key=lambda pair: -pair[0].support):
        if len(guess.pixels) < 4 or any(side == mirrored and _alike(guess, other) for other, side in tried):
            continue
        tried.append((guess, mirrored))
        facing = np.ascontiguousarray(grey[:, ::-1]) if mirrored else grey
        location = checked(
            facing, scene, guess.camera.resized(*grey.shape[::-1]), mirrored, guess.pixels * grey.shape[1] / width
        )
        if location and (best is None or location.area * location.share > best.area * best.share):
            best = location
        if (best and best.share > LOCATING.ample_share) or len(tried) == LOCATING.checks:
            break
    return best, max(least, 0.3 * views[0][0], LOCATING.further_score) if views else least


def checked(
    grey: np.ndarray, scene: Gaussians, camera: Camera, mirrored: bool, near: np.ndarray | None = None
) -> Location | None:
    """Aligns a rough camera at a modest size, starting from the pixels `near`. None unless the render then agrees."""
    scene = scene.select(in_view(scene, camera, 0.2))
    covered = Drawing(scene, camera.sized(64)).alpha > 0.3 if len(scene) else np.zeros((1, 1), bool)
    if covered.sum() < 4:
        return None
    left, top, width, height = _bounds(covered, camera, 0.08)
    factor = min(LOCATING.check_size / math.sqrt(width * height), 1.5)
    size = max(8, round(width * factor)), max(8, round(height * factor))
    picture = resized(grey[top : top + height, left : left + width], *size)
    window, trusted = camera.cropped(left, top, width, height).resized(*size), None
    if near is not None:
        x, y = np.clip((near - (left, top)) * factor, 0, np.array(size) - 1).astype(int).T
        trusted = np.zeros_like(picture)
        trusted[y, x] = 1
        trusted = np.minimum(blur(trusted, 30.0) * 5000, 1) + 0.02
    area = 0.0
    for turn, sigmas in enumerate([(5.0, 2.5, 1.2), (3.0, 1.2), (3.0, 1.2), (2.0, 1.2), ()]):
        drawing = Drawing(scene, window, zoom=min(1 / factor, 1.2))
        likeness = agreement(drawing, picture)
        before, area = area, float((likeness > LOCATING.agreeing).sum())
        if turn and area < (0.2 * LOCATING.least_area if turn == 1 else 1.1 * before):
            break
        if turn:
            trusted = blur(np.maximum(likeness, 0) ** 2, 16.0) + 0.02
        window = align(drawing, picture, sigmas, trusted)
        if area > 0.75 * (np.abs(likeness) > 0.05).sum():
            break
    if area < LOCATING.least_area:
        return None
    agreeing = cv2.morphologyEx(
        (likeness > LOCATING.agreeing).astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)
    )
    x, y, across, down = _bounds(agreeing > 0 if agreeing.any() else likeness > LOCATING.agreeing, window, 0.03)
    share = area / max(area, (np.abs(likeness[y : y + down, x : x + across]) > 0.05).sum())
    box = left + int(x / factor), top + int(y / factor), int(across / factor), int(down / factor)
    whole = window.resized(width, height).cropped(-left, -top, camera.width, camera.height)
    return Location(whole, mirrored, box, area, share) if share > LOCATING.least_share else None


def _bounds(mask: np.ndarray, camera: Camera, margin: float) -> Box:
    """Of a mask over the camera's picture at any size, with a margin, on the camera's own grid."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    pad, scale = margin * max(width, height) + 1, np.array([camera.width, camera.height]) / mask.shape[::-1]
    low = np.maximum((np.array([x, y]) - pad) * scale, 0).astype(int)
    high = np.minimum((np.array([x + width, y + height]) + pad) * scale, (camera.width, camera.height)).astype(int)
    return int(low[0]), int(low[1]), int(high[0] - low[0]), int(high[1] - low[1])


def _alike(first: Guess, second: Guess) -> bool:
    shared = (first.pixels[:, None] == second.pixels[None, :200]).all(2).any(1).mean()
    return bool(shared > 0.5 and first.camera.forward @ second.camera.forward > 0.98)
