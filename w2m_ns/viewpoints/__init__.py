"""Cameras for a scene that came without any, from its geometry alone."""

from __future__ import annotations

import math

import numpy as np

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.render import frame_shares
from w2m_ns.viewpoints.sketch import Sight, Sketch
from w2m_ns.viewpoints.stations import Kind, Stations, all_round, best, find_stations, nudged, within

__all__ = ["focus_distance", "scene_kind", "search_sets", "survey"]

SEARCH_VIEWS = 10


def scene_kind(gaussians: Gaussians) -> Kind:
    """Whether `survey` goes all round an "object", inside a "room" (or any surroundings), or stands "facing" it."""
    return find_stations(Sketch(gaussians)).kind


def survey(gaussians: Gaussians, count: int, seed: int = 0, size: int = 800) -> list[Camera]:
    """Random square views of the kind that people would take. Seeds differ in the draw, not in the distribution."""
    sketch = Sketch(gaussians)
    stations = find_stations(sketch)
    rng = np.random.default_rng(seed)
    up = _up(stations)
    sights = (_draw(sketch, stations, rng) for _ in range(count))
    return [sketch.camera(sight, rng.normal(size=3) if up is None else up, size) for sight in sights]


def search_sets(gaussians: Gaussians, size: int) -> list[list[Camera]]:
    """Three sets of views in which to look for a mark, the likeliest first.

    A trimmed file is framed more tightly than the whole was, and may seem to be another kind of scene. So the first
    set is followed by the same views from farther off (or all round), and by views from within.
    """
    sketch = Sketch(gaussians)
    stations = find_stations(sketch)
    subject = stations.subject
    sets = [
        stations.sights,
        all_round(sketch, subject, 24, farther=1.4 if stations.kind == "object" else 1.0),
        within(sketch, subject, 4 * SEARCH_VIEWS, np.random.default_rng(1)),
    ]
    up = np.array([0.0, -1, 0])
    return [[sketch.camera(sight, up, size) for sight in _varied(sights)] for sights in sets]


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
            enough = 0.5 * float(np.median([sight.score for sight in stations.sights]))
        else:
            station = stations.sights[rng.integers(len(stations.sights))]
            tries.append(nudged(sketch, station, 0.06 if stations.kind == "facing" else 0.1, rng))
            enough = 0.85 * station.score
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
