"""Finding where a picture shows the scene, and from which camera."""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import copy

import numpy as np

from w2m_ns.fingerprint.checking import Box, Location, checked, widened
from w2m_ns.fingerprint.drawing import in_view, resized
from w2m_ns.fingerprint.guessing import Guess, Guesser
from w2m_ns.fingerprint.keypoints import at_two_scales
from w2m_ns.fingerprint.landmarks import Landmarks, landmarks_near
from w2m_ns.fingerprint.matching import match
from w2m_ns.fingerprint.tuning import LOCATING
from w2m_ns.gaussians import Gaussians


def locate(grey: np.ndarray, scene: Gaussians, landmarks: Landmarks) -> Iterator[Location]:
    """Each place where the picture shows the scene, the best supported first."""
    whole, least = _Search(grey, (0, 0, grey.shape[1], grey.shape[0]), scene), 0.0
    whole.match(landmarks)
    found: list[Location] = []
    while len(found) < LOCATING.instances:
        best = whole.best(least, LOCATING.checks)
        if best is not None and any(_overlap(best, earlier) for earlier in found):
            return
        if whole.top_support > LOCATING.ample_support and (best is None or not best.holds):
            best = whole.best(least, LOCATING.checks, best, thorough=True)
        least = max(least, 0.3 * whole.top_score, LOCATING.further_score)
        supported = whole.top_support > 2 * LOCATING.ample_support
        if best is not None and best.share < (LOCATING.fair_share if supported else LOCATING.ample_share):
            best = _looked_at_again(best, whole, landmarks)
        if best is None or not best.holds or any(_overlap(best, earlier) for earlier in found):
            return
        found.append(best)
        yield best
        whole.leave_out(best.unmirrored_box())


def _looked_at_again(best: Location, whole: _Search, landmarks: Landmarks) -> Location:
    """A doubtful place may be small, crowded out by the rest of a page, or seen from where no landmark view stands.

    So its part of the picture is searched alone, and then matched with a render of the best camera so far.
    """
    grey, scene = whole.grey, whole.scene
    box = widened(best.unmirrored_box(), 0.25 if best.holds else 0.8, *grey.shape[::-1])
    alone = box[2] * box[3] < 0.6 * grey.size
    search = _Search(grey, box, scene) if alone else copy(whole)
    if alone:
        search.match(landmarks)
        best = search.best(0.0, LOCATING.checks // 2, best) or best
    for _ in range(2):
        if best.share >= LOCATING.ample_share:
            break
        left, top, width, height = widened(best.box, 0.4, *grey.shape[::-1])
        camera = best.camera.cropped(left, top, width, height)
        camera = camera.scaled(min(LOCATING.view_size / math.sqrt(width * height), 2.0))
        search.match(landmarks_near(scene, camera, float(np.median(grey[::8, ::8]))))
        before, best = best, search.best(0.0, 2, best) or best
        if best.information < 1.2 * before.information:
            break
    return best


class _Search:
    """The keypoints of one box of a picture, matched as they are and mirrored."""

    def __init__(self, grey: np.ndarray, box: Box, scene: Gaussians) -> None:
        self.grey, self.box, self.scene, self.top_score, self.top_support = grey, box, scene, 0.0, 0.0
        left, top, width, height = box
        self.factor = min(float(np.clip(1, *np.sqrt(np.array(LOCATING.pixels) / (width * height)))), 2.5)
        self.size = max(8, round(width * self.factor)), max(8, round(height * self.factor))
        self.found = at_two_scales(resized(grey[top : top + height, left : left + width], *self.size))

    def match(self, landmarks: Landmarks) -> None:
        self.sides = [match(self.found, landmarks), match(self.found.mirrored(self.size[0]), landmarks)]

    def leave_out(self, box: Box) -> None:
        left, top, width, height = (np.array(box) - (*self.box[:2], 0, 0)) * self.factor
        for mirrored, matches in enumerate(self.sides):
            x, y = matches.frames[:, :2].T
            x = self.size[0] - x if mirrored else x
            self.sides[mirrored] = matches.select((x < left) | (x > left + width) | (y < top) | (y > top + height))

    def best(self, least: float, checks: int, known: Location | None = None, thorough: bool = False) -> Location | None:
        """Views that score under `least` are not tried. What is returned may only be a lead that does not hold."""
        best, tried = known, list[tuple[Guess, bool]]()
        for guess, mirrored in self._guesses(least, thorough):
            if any(side == mirrored and _alike(guess, other) for other, side in tried):
                continue
            if tried and best is not None and best.holds:
                rivalry = 0.7 if best.share >= LOCATING.ample_share else 0.4
                if best.share > LOCATING.fair_share and guess.support < rivalry * tried[0][0].support:
                    break
            if len(tried) == checks:
                break
            tried.append((guess, mirrored))
            best = max(filter(None, (best, self._checked(guess, mirrored, best))), key=_rank, default=None)
        return best

    def _guesses(self, least: float, thorough: bool) -> list[tuple[Guess, bool]]:
        """Unless `thorough`, the first well-supported guess on each side is the last."""
        views = [(*scored, mirrored) for mirrored, matches in enumerate(self.sides) for scored in matches.by_view()]
        views = sorted((view for view in views if view[0] > least and len(view[2]) >= 3), key=lambda view: -view[0])
        self.top_score = views[0][0] if views else 0.0
        guessers, guesses = [Guesser(matches, *self.size) for matches in self.sides], list[tuple[Guess, bool]]()
        for score, view, members, mirrored in views[: LOCATING.guesses]:
            ample = [side for guess, side in guesses if guess.support > LOCATING.ample_support]
            if thorough or not ample or (mirrored not in ample and score > 0.5 * self.top_score):
                guesses.append((guessers[mirrored].guess(view, members), bool(mirrored)))
        if guesses:
            first, side = guesses[best := max(range(len(guesses)), key=lambda index: guesses[index][0].support)]
            agreeing = [members for _, _, members, mirrored in views[: 2 * LOCATING.guesses] if mirrored == side]
            guesses[best] = guessers[side].widened(first, np.concatenate(agreeing)), side
            if thorough:
                guesses += [(guess, side) for guess in guessers[side].slid(guesses[best][0])]
        self.top_support = max((guess.support for guess, _ in guesses), default=0.0)
        return sorted((pair for pair in guesses if len(pair[0].pixels) >= 3), key=lambda pair: -pair[0].support)

    def _checked(self, guess: Guess, mirrored: bool, rival: Location | None) -> Location | None:
        (left, top, width, height), grey = self.box, self.grey[:, ::-1] if mirrored else self.grey
        left = grey.shape[1] - left - width if mirrored else left
        camera = guess.camera.resized(width, height).cropped(-left, -top, *grey.shape[::-1])
        scene = self.scene.select(in_view(self.scene, camera, 0.25))
        rough, fine = LOCATING.check_sizes
        everywhere, matched = (0, 0, camera.width, camera.height), guess.pixels / self.factor + (left, top)
        location = checked(grey, scene, camera, mirrored, rough, everywhere, matched)
        if location is None or location.area < 0.7 * LOCATING.least_area:
            return None
        if rival is not None and rival.holds and location.information < 0.7 * rival.information:
            return None
        return checked(grey, scene, location.camera, mirrored, fine, location.box)


def _overlap(first: Location, second: Location) -> bool:
    """Whether half of the smaller box lies in the larger."""
    boxes = np.array([first.unmirrored_box(), second.unmirrored_box()])
    shared = ((boxes[:, :2] + boxes[:, 2:]).min(0) - boxes[:, :2].max(0)).clip(min=0)
    return bool(shared.prod() > 0.5 * boxes[:, 2:].prod(1).min())


def _rank(location: Location) -> tuple[bool, float]:
    return location.holds, location.information


def _alike(first: Guess, second: Guess) -> bool:
    shared = (first.pixels[:, None] == second.pixels[None, :200]).all(2).any(1).mean()
    zoom = abs(math.log(first.camera.fx / second.camera.fx))
    return bool(shared > 0.5 and zoom < 0.08 and first.camera.forward @ second.camera.forward > 0.98)
