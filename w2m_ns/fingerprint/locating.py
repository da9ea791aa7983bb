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
from w2m_ns.fingerprint.matching import match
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
    """The share of the checked window that does."""
    share: float
    """The share of the render's detail within the box that does."""
    information: float
    """The mean of -log(1 - correlation^2) over the window, by which rival cameras are compared."""

    @property
    def holds(self) -> bool:
        return self.area >= LOCATING.least_area and self.share >= LOCATING.least_share

    def unmirrored_box(self) -> Box:
        left, top, width, height = self.box
        return self.camera.width - left - width if self.mirrored else left, top, width, height


def locate(grey: np.ndarray, scene: Gaussians, landmarks: Landmarks) -> Iterator[Location]:
    """Each place where the picture shows the scene, the best supported first."""
    whole, least = _Search(grey, (0, 0, *grey.shape[::-1]), scene, landmarks), 0.0
    for _ in range(LOCATING.instances):
        best = whole.best(least)
        if best is None:
            return
        left, top, width, height = best.unmirrored_box()
        if best.share < LOCATING.ample_share and (not best.holds or width * height < 0.5 * grey.size):
            # In doubt: look again at that part alone, which may be small, or crowded out by the rest of a page.
            pad = round((0.15 if best.holds else 0.8) * max(width, height))
            x, y = max(left - pad, 0), max(top - pad, 0)
            near = x, y, min(left + width + pad, grey.shape[1]) - x, min(top + height + pad, grey.shape[0]) - y
            if near[2] * near[3] < 0.7 * grey.size:
                best = _Search(grey, near, scene, landmarks).best(0.0, best) or best
        if not best.holds:
            return
        yield best
        least = max(least, 0.3 * whole.top_score, LOCATING.further_score)
        whole.leave_out(best.unmirrored_box())


class _Search:
    """The keypoints of one box of a picture, matched as they are and mirrored."""

    def __init__(self, grey: np.ndarray, box: Box, scene: Gaussians, landmarks: Landmarks) -> None:
        self.grey, self.box, self.scene, self.top_score = grey, box, scene, 0.0
        left, top, width, height = box
        self.factor = min(float(np.clip(1, *np.sqrt(np.array(LOCATING.pixels) / (width * height)))), 2.5)
        self.size = max(8, round(width * self.factor)), max(8, round(height * self.factor))
        found = keypoints(resized(grey[top : top + height, left : left + width], *self.size), LOCATING.keypoints)
        self.sides = [match(found, landmarks), match(found.mirrored(self.size[0]), landmarks)]

    def leave_out(self, box: Box) -> None:
        left, top, width, height = (np.array(box) - (*self.box[:2], 0, 0)) * self.factor
        for mirrored, matches in enumerate(self.sides):
            x, y = matches.frames[:, :2].T
            x = self.size[0] - x if mirrored else x
            self.sides[mirrored] = matches.select((x < left) | (x > left + width) | (y < top) | (y > top + height))

    def best(self, least: float, known: Location | None = None) -> Location | None:
        """Views that score under `least` are not tried. What is returned may only be a lead that does not hold."""
        best, tried = known, list[tuple[Guess, bool]]()
        for guess, mirrored in self._guesses(least):
            if any(side == mirrored and _alike(guess, other) for other, side in tried):
                continue
            if tried and best is not None and best.holds:
                rivalry = 0.7 if best.share >= LOCATING.ample_share else 0.4
                if best.share > 0.6 and guess.support < rivalry * tried[0][0].support:
                    break
            if len(tried) == LOCATING.checks:
                break
            tried.append((guess, mirrored))
            best = max(filter(None, (best, self._checked(guess, mirrored, best))), key=_rank, default=None)
        return best

    def _guesses(self, least: float) -> list[tuple[Guess, bool]]:
        views = [(*scored, mirrored) for mirrored, matches in enumerate(self.sides) for scored in matches.by_view()]
        views = sorted((view for view in views if view[0] > least and len(view[2]) >= 3), key=lambda view: -view[0])
        self.top_score = views[0][0] if views else 0.0
        guessers, guesses = [Guesser(matches, *self.size) for matches in self.sides], list[tuple[Guess, bool]]()
        for score, view, members, mirrored in views[: LOCATING.guesses]:
            ample = [side for guess, side in guesses if guess.support > LOCATING.ample_support]
            if not ample or (mirrored not in ample and score > 0.5 * self.top_score):
                guesses.append((guessers[mirrored].guess(view, members), bool(mirrored)))
        return sorted((pair for pair in guesses if len(pair[0].pixels) >= 3), key=lambda pair: -pair[0].support)

    def _checked(self, guess: Guess, mirrored: bool, rival: Location | None) -> Location | None:
        (left, top, width, height), grey = self.box, self.grey[:, ::-1] if mirrored else self.grey
        left = grey.shape[1] - left - width if mirrored else left
        camera = guess.camera.resized(width, height).cropped(-left, -top, *grey.shape[::-1])
        scene = self.scene.select(in_view(self.scene, camera, 0.25))
        rough, fine = LOCATING.check_sizes
        location = _aligned(grey, scene, camera, mirrored, rough, guess.pixels / self.factor + (left, top))
        if location is None or location.area < 0.7 * LOCATING.least_area:
            return None
        if rival is not None and rival.holds and location.information < 0.7 * rival.information:
            return None
        return _aligned(grey, scene, location.camera, mirrored, fine)


def _rank(location: Location) -> tuple[bool, float]:
    return location.holds, location.information


def _aligned(
    grey: np.ndarray, scene: Gaussians, camera: Camera, mirrored: bool, side: int, near: np.ndarray | None = None
) -> Location | None:
    """In a window round the scene, of about `side` squared. A rough camera comes with the pixels that it explains."""
    covered = Drawing(scene, camera.sized(48)).alpha > 0.2 if len(scene) else np.zeros((1, 1), bool)
    if covered.sum() < 3:
        return None
    left, top, width, height = _bounds(covered, camera, 0.1)
    factor = min(side / math.sqrt(width * height), 2.0)
    size = max(8, round(width * factor)), max(8, round(height * factor))
    picture = resized(np.ascontiguousarray(grey[top : top + height, left : left + width]), *size)
    window, area = camera.cropped(left, top, width, height).resized(*size), 0.0
    for turn in range(6):
        drawing = Drawing(scene, window, zoom=min(1 / factor, 1.2))
        likeness = agreement(drawing, picture)
        before, area = area, float((likeness > LOCATING.agreeing).mean())
        stuck = turn > 0 and (area < 1.08 * before or area < 0.3 * LOCATING.least_area)
        if stuck or turn == 5 or area > 0.93 * (np.abs(likeness) > 0.05).mean():
            break
        trusted = blur(np.maximum(likeness, 0) ** 2, side / 20) + 0.05
        if near is not None and turn == 0:
            x, y = np.clip((near - (left, top)) * factor, 0, np.array(size) - 1).astype(int).T
            trusted = np.zeros_like(picture)
            trusted[y, x] = 1
            trusted = np.minimum(blur(trusted, side / 12) * side**2 / 30, 1) + 0.05
        window = align(drawing, picture, (2.0, 1.0) if near is None else (4.0, 2.0, 1.0), trusted, 5 * side)
    agreeing = (likeness > LOCATING.agreeing).astype(np.uint8)
    if not agreeing.any():
        return None
    solid = cv2.morphologyEx(agreeing, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    x, y, across, down = _bounds(solid if solid.any() else agreeing, window, 0.04)
    share = agreeing.sum() / max(agreeing.sum(), (np.abs(likeness[y : y + down, x : x + across]) > 0.05).sum())
    box = left + int(x / factor), top + int(y / factor), max(1, int(across / factor)), max(1, int(down / factor))
    whole = window.resized(width, height).cropped(-left, -top, camera.width, camera.height)
    information = -np.log(1.02 - np.maximum(likeness, 0) ** 2).clip(max=0).mean()
    return Location(whole, mirrored, box, area, float(share), float(information))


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
