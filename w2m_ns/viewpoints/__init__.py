"""Cameras for a scene that came without any, from its geometry alone."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.render import frame_shares
from w2m_ns.viewpoints import tuning
from w2m_ns.viewpoints.sketch import Sight, Sketch
from w2m_ns.viewpoints.stations import Kind, Stations, all_round, best, find_stations, nudged, within
from w2m_ns.viewpoints.tour import WIDE, Tour

__all__ = ["Viewpoints", "focus_distance", "scene_kind", "search_sets", "survey"]

SEARCH_VIEWS = 10
_OWN_SEED = 104_729
_MANY, _FLAT = 200_000, 0.2
"""With more Gaussians than an outside view can resolve, and this flat or long, a scene is terrain or a street."""


def scene_kind(gaussians: Gaussians) -> Kind:
    """Whether the scene is an "object" seen from outside, a "room" (or any surroundings), or forward-"facing"."""
    return find_stations(Sketch(gaussians)).kind


class Viewpoints:
    """A scene, scouted once. All its cameras are square, and `size` is their side."""

    def __init__(self, gaussians: Gaussians) -> None:
        self.gaussians, self.sketch = gaussians, Sketch(gaussians)
        self.stations = find_stations(self.sketch)
        spans = np.sqrt(np.linalg.eigvalsh(np.cov(self.stations.subject.points.T)))
        self._spread_out = len(gaussians) > _MANY and spans[0] < _FLAT * spans[2]
        self.is_place = self.stations.kind == "room" or (self.stations.kind == "object" and self._spread_out)
        """People move about in it: a room, a street or an aerial scan."""

    @cached_property
    def _tour(self) -> Tour:
        return Tour(self.gaussians)

    @cached_property
    def _toured(self) -> bool:
        """Whether visitors go on the tour. A room that was captured round one thing is best seen from its stations,
        but those of a whole flat mostly stand outside it."""
        if self.stations.kind != "room" or self.stations.two_sided:
            return self.is_place and not self.stations.two_sided
        sights = self.stations.sights[:: 1 + len(self.stations.sights) // 12]
        outside = np.median([self.sketch.enclosure(sight.eye) for sight in sights]) < tuning.OUTSIDE_ENCLOSURE
        return bool(outside and (self._spread_out or self._tour.indoors))

    def visitors(self, count: int, seed: int = 0, size: int = 800) -> list[Camera]:
        """Random views of the kind that people take. Seeds differ in the draw, not in the distribution."""
        rng = np.random.default_rng(seed)
        if self._toured:
            return [self._tour.sketch.camera(spot, self._tour.up, size, 60) for spot in self._tour.visit(count, rng)]
        up = _up(self.stations)
        sights = (_draw(self.sketch, self.stations, rng) for _ in range(count))
        return [self.sketch.camera(sight, rng.normal(size=3) if up is None else up, size) for sight in sights]

    def close_ups(self, count: int, seed: int = 0, size: int = 800) -> list[Camera]:
        """Such views after a move towards a random point that they show, to between 0.3 and 0.6 of its distance."""
        rng, cameras = np.random.default_rng([seed, 1]), []
        sketch = self._tour.sketch if self._toured else self.sketch
        for camera in self.visitors(count, int(rng.integers(2**31)), size):
            eye = (camera.position - sketch.origin) / sketch.unit
            odds = np.sqrt(sketch.look(eye, eye + camera.forward).shares * sketch.mass) + 1e-12
            target = sketch.origin + sketch.unit * sketch.places[rng.choice(len(odds), p=odds / odds.sum())]
            nearer = target + rng.uniform(*tuning.CLOSE_UP) * (camera.position - target)
            cameras.append(camera.aimed(nearer, target, camera.up))
        return cameras

    def covering(self, count: int, size: int = 800) -> list[Camera]:
        """Views that between them show every surface from every open side, both near and far."""
        if self.stations.kind == "facing":
            return self.visitors(count - count // 2, _OWN_SEED, size) + self.close_ups(count // 2, _OWN_SEED, size)
        around = count // 12 if self.is_place else 3 * count // 5
        sights = all_round(self.sketch, self.stations.subject, around, tuning.COVERING_FARTHER)
        cameras = [self.sketch.camera(sight, np.array([0.0, -1, 0]), size) for sight in sights]
        if not self.is_place:
            return cameras + self.close_ups(count - around, _OWN_SEED, size)
        if not self._toured:
            cameras += self.visitors(count // 4, _OWN_SEED, size) + self.close_ups(count // 6, _OWN_SEED, size)
        spots = self._tour.covering(count - len(cameras))
        return cameras + [self._tour.sketch.camera(spot, self._tour.up, size, WIDE) for spot in spots]


def survey(gaussians: Gaussians, count: int, seed: int = 0, size: int = 800) -> list[Camera]:
    """`Viewpoints.visitors`, for a caller that needs nothing else."""
    return Viewpoints(gaussians).visitors(count, seed, size)


def search_sets(gaussians: Gaussians, size: int) -> list[list[Camera]]:
    """Sets of views in which to look for a blind mark.

    A trimmed file is framed more tightly than the whole was, and may seem to be another kind of scene. So the first
    set is followed by the same views from farther off (or all round), and by views from within; a place gets its
    visitors' views too.
    """
    scouted = Viewpoints(gaussians)
    sketch, stations = scouted.sketch, scouted.stations
    subject = stations.subject
    sets = [
        stations.sights,
        all_round(sketch, subject, 24, tuning.SEARCH_FARTHER if stations.kind == "object" else 1.0),
        within(sketch, subject, 4 * SEARCH_VIEWS, np.random.default_rng(1)),
    ]
    up = np.array([0.0, -1, 0])
    cameras = [[sketch.camera(sight, up, size) for sight in _varied(sights)] for sights in sets]
    return cameras + ([scouted.visitors(SEARCH_VIEWS, _OWN_SEED, size)] if scouted.is_place else [])


def focus_distance(gaussians: Gaussians, camera: Camera) -> float:
    """The depth of what the camera is looking at. Fine detail counts for more than sky or fog of the same area."""
    offsets = gaussians.means.detach().cpu().numpy() - camera.position
    weights = np.sqrt(frame_shares(gaussians, camera.scaled(128 / max(camera.width, camera.height))))
    seen = weights > 0
    if not seen.any():
        return float(np.nanmedian(np.linalg.norm(offsets, axis=1)))
    depths = offsets[seen] @ camera.forward
    order = np.argsort(depths)
    running = np.cumsum(weights[seen][order], dtype=np.float64)
    return float(depths[order[np.searchsorted(running, running[-1] / 2)]])


def _draw(sketch: Sketch, stations: Stations, rng: np.random.Generator) -> Sight:
    """A random view, drawn again if something stands in its way."""
    subject, tries = stations.subject, []
    for _ in range(6):
        if stations.kind == "object":
            side, aim = rng.normal(size=(2, 3))
            side *= subject.distance * math.exp(rng.uniform(-0.1, 0.2)) / np.linalg.norm(side)
            tries.append(sketch.look(subject.centre + side, subject.centre + 0.015 * subject.distance * aim))
            enough = tuning.ENOUGH["object"] * float(np.median([sight.score for sight in stations.sights]))
        else:
            station = stations.sights[rng.integers(len(stations.sights))]
            tries.append(nudged(sketch, station, tuning.NUDGES[stations.kind], rng))
            enough = tuning.ENOUGH["station"] * station.score
        if tries[-1].score >= enough:
            return tries[-1]
    return best(tries, 1)[0]


def _up(stations: Stations) -> np.ndarray | None:
    """Cameras mostly look level or down, so up is the axis along which their headings differ least."""
    if stations.kind == "object":
        return None
    headings = np.array([sight.forward for sight in stations.sights])
    if stations.kind == "facing":  # no cue here: take the usual axis of PLY files, or Z if that is the heading
        return np.array([0.0, -1, 0] if abs(headings[0, 1]) < 0.7 else [0.0, 0, 1])
    axis = np.linalg.eigh(np.cov(headings.T))[1][:, 0]
    return -axis if headings.mean(axis=0) @ axis > 0 else axis


def _varied(sights: list[Sight]) -> list[Sight]:
    """Good views that between them show as much as possible."""
    rest, chosen, seen = list(sights), list[Sight](), 0.0
    while rest and len(chosen) < SEARCH_VIEWS:
        chosen.append(max(rest, key=lambda sight: np.sqrt(seen + sight.score**2 * sight.shares).sum()))
        rest.remove(chosen[-1])
        seen = seen + chosen[-1].score ** 2 * chosen[-1].shares
    return chosen
