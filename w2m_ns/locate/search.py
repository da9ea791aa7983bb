"""Finding where a picture shows the scene, and from which camera."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from w2m_ns.gaussians import Gaussians
from w2m_ns.locate import pose, tuning
from w2m_ns.locate.drawing import in_view
from w2m_ns.locate.features import Scales
from w2m_ns.locate.landmarks import Landmarks, landmarks_near
from w2m_ns.locate.matches import Matched
from w2m_ns.locate.matching import match
from w2m_ns.locate.panels import content, panels
from w2m_ns.locate.pose import Hypothesis
from w2m_ns.locate.verification import Box, Location, verified, widened

_GLANCE, _SCRUTINY = Scales(*tuning.GLANCE), Scales(*tuning.SCRUTINY)

Sides = Sequence[Matched]
"""Of a picture as it is, and mirrored."""


class Proposal(NamedTuple):
    hypotheses: list[tuple[Hypothesis, int]]
    """Each with its side; the best supported first."""
    score: float
    """The best cluster's."""
    support: float
    """The best hypothesis's."""


def locate(grey: np.ndarray, scene: Gaussians, first: Landmarks, everything: Callable[[], Landmarks]) -> list[Location]:
    """Each place where the picture shows the scene, the best supported first.

    `everything` is asked for unless the `first` landmarks leave no doubt, so the result never depends on a cache.
    """
    box, best = content(grey), None
    for scales, boxes in (_GLANCE, [box, *panels(grey)]), (_SCRUTINY, [box]):
        looks = [(query, query.match(first)) for query in (Query(grey, each, scene, scales) for each in boxes)]
        proposals = [(propose(sides, most=tuning.FIRST_HYPOTHESES), query, sides) for query, sides in looks]
        proposal, query, sides = max(proposals, key=lambda each: each[0].support)
        if proposal.support > tuning.FIRST_SUPPORT:
            best = query.verify(proposal, 2, best)
        if scales is _SCRUTINY:
            best = _or_bent(best, query, sides, proposal)
        if best and _certain(best, proposal) and all(_alone(best, *look, proposal) for look in looks):
            return [best]
    return [*_searched(query, everything(), best)]


def _certain(best: Location, proposal: Proposal) -> bool:
    """A symmetric part of a scene agrees well when mirrored, so that takes many matches too."""
    supported = not best.mirrored or proposal.support > 2 * tuning.AMPLE_SUPPORT
    return best.holds and supported and _agrees_enough(best, proposal)


def _alone(best: Location, whole: Query, sides: Sides, proposal: Proposal) -> bool:
    """Whether nothing hints at another place in the picture."""
    rest = [*whole.outside(sides, best.unmirrored_box())]
    further = whole.verify(propose(rest, _least_further(proposal), most=tuning.FIRST_HYPOTHESES), 1)
    return further is None or _overlap(further, best)


def _searched(whole: Query, landmarks: Landmarks, lead: Location | None) -> Iterator[Location]:
    sides, least, found = whole.match(landmarks), 0.0, list[Location]()
    while len(found) < tuning.INSTANCES:
        best = whole.verify(proposal := propose(sides, least), tuning.CHECKS, None if found else lead)
        best = _or_bent(best, whole, sides, proposal)
        if best is not None and any(_overlap(best, earlier) for earlier in found):
            return
        if proposal.support > tuning.AMPLE_SUPPORT and (best is None or not best.holds):
            best = whole.verify(proposal := propose(sides, least, thorough=True), tuning.CHECKS, best)
        least = max(least, _least_further(proposal))
        if best is not None and not _agrees_enough(best, proposal):
            best = _looked_at_again(best, whole, landmarks)
        if best is None or not best.holds or any(_overlap(best, earlier) for earlier in found):
            return
        found.append(best)
        yield best
        sides = list(whole.outside(sides, best.unmirrored_box()))


def _or_bent(rigid: Location | None, whole: Query, sides: Sides, proposal: Proposal) -> Location | None:
    """Clusters allow for perspective, so they outlast a bend that leaves any one camera with few matches."""
    if proposal.score < tuning.BENT_SCORE or (rigid is not None and rigid.holds and rigid.share >= tuning.AMPLE_SHARE):
        return rigid
    clusters = [matched.clusters(tuning.FIRST_HYPOTHESES) for matched in sides]
    alike = (side for side, each in enumerate(clusters) if each and each[0].score > tuning.PROMISING * proposal.score)
    best, least = rigid, tuning.BENT_GAIN * rigid.information if rigid is not None and rigid.holds else 0.0
    for side in alike:  # All clusters together; then, for a bend that is large beside the view, the best ones alone.
        for group in [clusters[side], *([each] for each in clusters[side][: tuning.BENT_ALONE])]:
            if (loose := pose.loosely(sides[side].matches, group)).support > tuning.BENT_SUPPORT:
                found = whole.verified(loose, bool(side), bent=True)
                if found is not None and found.holds and found.information > least:
                    best, least = found, found.information
            if best is not None and best.holds and best.share > tuning.FAIR_SHARE and best.mirrored == side:
                break
    return best


def _agrees_enough(best: Location, proposal: Proposal) -> bool:
    """Whether it ends the search for a better one. Bending can hide a camera that is too near or too far."""
    supported = proposal.support > 2 * tuning.AMPLE_SUPPORT and not best.bent
    return best.share >= (tuning.FAIR_SHARE if supported else tuning.AMPLE_SHARE)


def _least_further(proposal: Proposal) -> float:
    return max(tuning.FURTHER_SHARE * proposal.score, tuning.FURTHER_SCORE)


def propose(sides: Sides, least: float = 0.0, thorough: bool = False, most: int = tuning.HYPOTHESES) -> Proposal:
    """From the clusters that score over `least`. Unless `thorough`, each side's first ample hypothesis is its last."""
    clusters = [(each, side) for side, matched in enumerate(sides) for each in matched.clusters(2 * most)]
    clusters = sorted((pair for pair in clusters if pair[0].score > least), key=lambda pair: -pair[0].score)
    if not clusters:
        return Proposal([], 0.0, 0.0)
    made, top = list[tuple[Hypothesis, int]](), clusters[0][0].score
    for cluster, side in clusters[:most]:
        ample = [other for each, other in made if each.support > tuning.AMPLE_SUPPORT]
        if thorough or not ample or (side not in ample and cluster.score > top / 2):
            made.append((pose.from_cluster(sides[side].matches, cluster), side))
    first, side = made[best := max(range(len(made)), key=lambda index: made[index][0].support)]
    agreeing = [each.members for each, other in clusters[: 2 * most] if other == side]
    made[best] = (first := pose.refitted(sides[side].matches, first, np.concatenate(agreeing))), side
    made += [(each, side) for each in pose.slid(sides[side].matches, first)] if thorough else []
    usable = (pair for pair in made if len(pair[0].pixels) >= 3)
    return Proposal(sorted(usable, key=lambda pair: -pair[0].support), top, first.support)


class Query:
    """One box of a picture, with its keypoints."""

    def __init__(self, grey: np.ndarray, box: Box, scene: Gaussians, scales: Scales) -> None:
        self.grey, self.box, self.scene, (left, top, width, height) = grey, box, scene, box
        self.found, self.size, self.factor = scales.keypoints(grey[top : top + height, left : left + width])

    def match(self, landmarks: Landmarks) -> Sides:
        return [match(found, self.size, landmarks) for found in (self.found, self.found.mirrored(self.size[0]))]

    def outside(self, sides: Sides, box: Box) -> Iterator[Matched]:
        left, top, width, height = (np.array(box) - (*self.box[:2], 0, 0)) * self.factor
        for mirrored, matched in enumerate(sides):
            x, y = matched.matches.pixels.T
            x = self.size[0] - x if mirrored else x
            yield matched.select((x < left) | (x > left + width) | (y < top) | (y > top + height))

    def verify(self, proposal: Proposal, checks: int, best: Location | None = None) -> Location | None:
        """The best of these and the one that is known. It may only be a lead that does not hold."""
        tried = list[tuple[Hypothesis, int]]()
        for hypothesis, side in proposal.hypotheses:
            if any(side == other and _alike(hypothesis, each) for each, other in tried):
                continue
            rivalry = 0.0
            if tried and best is not None and best.holds and best.share > tuning.FAIR_SHARE:
                rivalry = tuning.RIVALRY[best.share >= tuning.AMPLE_SHARE] * tried[0][0].support
            if len(tried) == checks or hypothesis.support < rivalry:
                break
            tried.append((hypothesis, side))
            locations = filter(None, (best, self.verified(hypothesis, bool(side), best)))
            best = max(locations, key=lambda each: (each.holds, each.information), default=None)
        return best

    def verified(
        self, hypothesis: Hypothesis, mirrored: bool, rival: Location | None = None, bent: bool = False
    ) -> Location | None:
        (left, top, width, height), grey = self.box, self.grey[:, ::-1] if mirrored else self.grey
        left = grey.shape[1] - left - width if mirrored else left
        camera = hypothesis.camera.resized(width, height).cropped(-left, -top, *grey.shape[::-1])
        scene, (rough, fine) = self.scene.select(in_view(self.scene, camera, 0.25)), tuning.CHECK_SIZES
        everywhere, matched = (0, 0, camera.width, camera.height), hypothesis.pixels / self.factor + (left, top)
        location = verified(grey, scene, camera, mirrored, rough, everywhere, matched, bent)
        if location is None or location.area < tuning.PROMISING * tuning.LEAST_AREA:
            return None
        if rival is not None and rival.holds and location.information < tuning.PROMISING * rival.information:
            return None
        closer = verified(grey, scene, location.camera, mirrored, fine, location.box, bent=bent)
        # Noise and blur spoil only the fine detail, where a wrong camera is wrong at any size.
        return closer and replace(closer, share=max(closer.share, location.share * closer.holds))


def _looked_at_again(best: Location, query: Query, landmarks: Landmarks) -> Location:
    """A doubtful place may be small, crowded out by the rest of a page, or seen from where no landmark view stands.

    So its part of the picture is searched alone, and then matched with a render of the best camera so far.
    """
    grey, scene = query.grey, query.scene
    box = widened(best.unmirrored_box(), tuning.MARGINS[best.holds], *grey.shape[::-1])
    if box[2] * box[3] < tuning.ALONE_BELOW * grey.size:
        query = Query(grey, box, scene, _SCRUTINY)
        best = query.verify(propose(query.match(landmarks)), tuning.CHECKS // 2, best) or best
    for _ in range(2):
        if best.share >= tuning.AMPLE_SHARE:
            break
        camera = best.camera.cropped(*widened(best.box, tuning.NEAR_MARGIN, *grey.shape[::-1]))
        camera = camera.scaled(min(tuning.VIEW_SIZE / math.sqrt(camera.width * camera.height), 2.0))
        sides = query.match(landmarks_near(scene, camera, float(np.median(grey[::8, ::8]))))
        before, best = best, query.verify(propose(sides), 2, best) or best
        if best.information < tuning.WORTH_REPEATING * before.information:
            break
    return best


def _overlap(first: Location, second: Location) -> bool:
    """Whether half of the smaller box lies in the larger."""
    boxes = np.array([first.unmirrored_box(), second.unmirrored_box()])
    shared = ((boxes[:, :2] + boxes[:, 2:]).min(0) - boxes[:, :2].max(0)).clip(min=0)
    return bool(shared.prod() > 0.5 * boxes[:, 2:].prod(1).min())


def _alike(first: Hypothesis, second: Hypothesis) -> bool:
    """Whether they share half of their inliers, and are within 8% in zoom and 11 degrees in heading."""
    shared = (first.pixels[:, None] == second.pixels[None, :200]).all(2).any(1).mean()
    zoom = abs(math.log(first.camera.fx / second.camera.fx))
    return bool(shared > 0.5 and zoom < 0.08 and first.camera.forward @ second.camera.forward > 0.98)
