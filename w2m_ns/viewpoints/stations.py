"""Where a scene is meant to be seen from: all round it, inside it, or in front of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from w2m_ns.viewpoints.sketch import FOV, Sight, Sketch

Kind = Literal["object", "room", "facing"]


@dataclass(frozen=True, eq=False)
class Subject:
    """What is left without floaters and sky."""

    points: np.ndarray
    reach: float
    """How far from the sketch's origin it extends."""
    centre: np.ndarray
    distance: float
    """From the centre to where it just fills the frame."""


@dataclass(frozen=True, eq=False)
class Stations:
    kind: Kind
    subject: Subject
    sights: list[Sight]
    """Good views. For an object they are only examples: every direction will do."""


def directions(count: int) -> np.ndarray:
    """Evenly spread over the sphere."""
    z = 1 - (2 * np.arange(count) + 1) / count
    turn = np.arange(count) * math.pi * (3 - math.sqrt(5))
    return np.c_[np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z]


def find_subject(sketch: Sketch) -> Subject:
    radii = np.linalg.norm(sketch.points, axis=1)
    ordered = np.sort(radii)
    # The subject ends at the first gap: where twice the radius would take in hardly anything more.
    within = np.arange(1, len(ordered) + 1)
    gap = (np.searchsorted(ordered, 2 * ordered) <= 1.03 * within) & (within > 0.25 * len(ordered))
    reach = 1.5 * ordered[gap.argmax()]
    points = sketch.points[radii <= reach]
    axes = np.linalg.eigh(np.cov(points.T))[1]
    centre = axes @ np.quantile(points @ axes, [0.01, 0.99], axis=0).mean(axis=0)
    offsets, sides = points - centre, directions(48)
    along, lengths = offsets @ sides.T, np.linalg.norm(offsets, axis=1, keepdims=True)
    across = np.sqrt(np.maximum(lengths**2 - along**2, 0))
    fitting = np.quantile(along + across / math.tan(math.radians(FOV / 2)), 0.98, axis=0)
    return Subject(points, reach, centre, max(float(np.median(fitting)), 1.0))


def all_round(sketch: Sketch, subject: Subject, count: int, farther: float = 1.0) -> list[Sight]:
    return [sketch.look(subject.centre + farther * subject.distance * d, subject.centre) for d in directions(count)]


def among(sketch: Sketch, subject: Subject, count: int, rng: np.random.Generator) -> list[Sight]:
    """Views from within the subject's bounds: half of them towards its densest part, half towards any part."""
    radii = np.linalg.norm(subject.points, axis=1)
    near, far = np.log(np.maximum(np.quantile(radii, [0.3, 0.9]), 0.1))
    sights = [sketch.look(d * math.exp(rng.uniform(near, far)), np.zeros(3)) for d in directions(count // 2)]
    for first, second, *targets in rng.choice(subject.points, (count // 2, 4)):
        eye = first + rng.uniform(0.2, 0.8) * (second - first) + rng.normal(0, 0.01, 3)
        sights.append(sketch.look(eye, max(targets, key=lambda target: np.linalg.norm(target - eye))))
    return sights


def nudged(sketch: Sketch, sight: Sight, amount: float, rng: np.random.Generator) -> Sight:
    """A view nearby; ``amount`` is the typical move as a part of the viewing distance."""
    moves = rng.normal(0, amount * sight.distance, (2, 3))
    return sketch.look(sight.eye + moves[0], sight.target + 0.4 * moves[1])


def best(sights: Sequence[Sight], count: int) -> list[Sight]:
    return sorted(sights, key=lambda sight: -sight.score)[:count]


def find_stations(sketch: Sketch) -> Stations:
    rng = np.random.default_rng(0)
    subject = find_subject(sketch)
    outer, inner = all_round(sketch, subject, 24), among(sketch, subject, 64, rng)
    top = best(outer + inner, 1)[0]
    for amount in np.geomspace(0.3, 0.06, 40):
        top = best([top, nudged(sketch, top, amount, rng)], 1)[0]
    behind = sketch.look(2 * subject.centre - top.eye, 2 * subject.centre - top.target)
    outside, inside = _evenness(sketch, subject, outer), _evenness(sketch, subject, best(inner, 24))
    if top.score > 0.6 and top.shares.sum() > 0.9 and behind.score < 0.75 * top.score:
        near_top = [nudged(sketch, top, amount, rng) for amount in np.linspace(0.05, 0.3, 48)]
        return Stations("facing", subject, [top, *(sight for sight in near_top if sight.score > 0.85 * top.score)])
    if inside > 1.1 * outside:
        return Stations("room", subject, best(inner + among(sketch, subject, 128, rng), 64))
    closed = np.median([sight.shares.sum() for sight in inner]) > 0.9
    if closed and inside > 0.85 * outside and _flatness(subject.points) > 0.15:
        # Bare, thin walls look the same from both sides: this is a room or a box, so serve both.
        return Stations("room", subject, best(inner + among(sketch, subject, 64, rng), 48) + outer)
    return Stations("object", subject, outer)


def _evenness(sketch: Sketch, subject: Subject, sights: Sequence[Sight]) -> float:
    """The score of several views together, over the subject alone and without counting empty background."""
    part = np.linalg.norm(sketch.places, axis=1) <= subject.reach
    shares, mass = sum(sight.shares[part] for sight in sights), sketch.mass[part]
    return float(np.sqrt(shares * mass).sum() / math.sqrt(np.sum(shares) * mass.sum() + 1e-12))


def _flatness(points: np.ndarray) -> float:
    """The chance that the surface faces the same way at two random places: a third for a box, near 0 for a ball."""
    from scipy.spatial import cKDTree

    patches = points[cKDTree(points).query(points[:300], k=24)[1]]
    normals = np.linalg.svd(patches - patches.mean(axis=1, keepdims=True), full_matrices=False)[2][:, 2]
    return float((np.abs(normals @ normals.T) > 0.97).mean())
