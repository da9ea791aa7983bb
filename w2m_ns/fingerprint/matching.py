"""From a picture's keypoints to the landmark views that look like it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2m_ns.fingerprint.keypoints import Keypoints
from w2m_ns.fingerprint.landmarks import Landmarks, closest_words
from w2m_ns.fingerprint.tuning import LOCATING
from w2m_ns.kernels import matching, simd


@dataclass(frozen=True, eq=False)
class Matches:
    """Several landmarks for each keypoint, by view and then best first. Most are wrong."""

    landmarks: Landmarks
    rows: np.ndarray  # [M], of the landmarks
    frames: np.ndarray  # [M, 4], in the picture
    weights: np.ndarray  # [M]

    def select(self, kept: np.ndarray) -> Matches:
        return Matches(self.landmarks, self.rows[kept], self.frames[kept], self.weights[kept])

    @cached_property
    def points(self) -> np.ndarray:
        return self.landmarks.points[self.rows].astype(np.float64)

    @cached_property
    def places(self) -> np.ndarray:
        """[M]: numbers the patches of the picture, so that a cluster of keypoints can count once."""
        return _places(self.frames)

    def by_view(self) -> list[tuple[float, int, np.ndarray]]:
        """Each view's score, its number and the matches that agree in it; best first."""
        ours, count = self.landmarks.frames[self.rows], len(self.landmarks.views)
        starts = np.searchsorted(self.landmarks.view_of[self.rows], np.arange(count + 1))
        agreeing, scores = np.zeros(len(self.rows), bool), np.zeros(count)
        places = np.c_[_places(ours), self.places]
        matching.consensus(ours, self.frames, self.weights, places, starts, LOCATING.slack, agreeing, scores)
        members = np.split(np.arange(len(self.rows)), starts[1:-1])
        return [
            (scores[view], view, members[view][agreeing[members[view]]]) for view in np.argsort(-scores) if scores[view]
        ]


def match(found: Keypoints, landmarks: Landmarks) -> Matches:
    """A match weighs by how much nearer it is than the last neighbour, which stands for chance (Lowe's ratio test,
    made fit for landmarks that many views repeat)."""
    simd.workers()
    shape, far = (len(found.frames), LOCATING.neighbours + 1), np.iinfo(np.int32).max
    rows, distances = np.zeros(shape, np.int64), np.full(shape, far, np.int32)
    words = closest_words(found.descriptors, landmarks.words, LOCATING.words)
    matching.nearest(found.descriptors, words, landmarks.descriptors, landmarks.starts, rows, distances)
    weights = np.sqrt(1 - distances / np.maximum(distances[:, -1:], 1))
    keypoint, rank = np.nonzero((weights > LOCATING.least_weight) & (distances < far))
    rows, weights = rows[keypoint, rank], weights[keypoint, rank]
    order = np.lexsort((-weights, landmarks.view_of[rows]))
    return Matches(landmarks, rows[order], found.frames[keypoint[order]], weights[order])


def _places(frames: np.ndarray) -> np.ndarray:
    return np.unique((frames[:, :2] // 6).astype(np.int64) @ (1, 1 << 16), return_inverse=True)[1]
