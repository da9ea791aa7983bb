"""A scene's appearance: a compact index that tells in milliseconds whether a picture or a file may show it.

A score depends on that scene alone, so that similar scenes take no votes from each other.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from w2m_ns.gaussians import Gaussians
from w2m_ns.kernels import matching, signatures, simd
from w2m_ns.locate.features import Scales
from w2m_ns.locate.landmarks import Landmarks
from w2m_ns.locate.retrieval.vocabulary import WORDS, Vocabulary
from w2m_ns.locate.twins import looks

# Tuned on edited screenshots of six scenes, for the most found in about 2 ms a scene.
_PER_WORD, _CROWDED = 160, 2
"""A word keeps so many landmarks, or so many times the mean. Crowded words are mostly edges, which any scene has."""
_PIXELS = 3e5, 9.3e5
_KEYPOINTS, _FEWEST_KEYPOINTS, _REDUCTION = 2400, 600, 2.5
_PIXELS_PER_KEYPOINT = 150
_FIRST_WORDS, _NEAREST_WORDS, _NEIGHBOURS, _VIEWS, _SLACK = 2, 5, 6, 4, 0.15
_LIMIT = 36
_BY_DISTANCE = np.r_[np.exp(-((np.arange(_LIMIT) / 30) ** 2)), 0].astype(np.float32)
"""A match's weight by its Hamming distance."""

_SAMPLE = 4096
_STEPS = np.array([8, 8, 2048, 2048], np.float32)
"""Of a stored frame, to a pixel or a radian."""
_HEAD = WORDS + 1 + 6 * _SAMPLE


class Appearance:
    """Views into one uint64 array, which may be mapped from a file. A landmark takes 26 bytes."""

    def __init__(self, block: np.ndarray) -> None:
        self.block = block = np.asarray(block).view()
        block.flags.writeable = False
        self.starts, count = block[: WORDS + 1], int(block[WORDS])
        self.sample = block[WORDS + 1 : _HEAD].view(np.float32).reshape(_SAMPLE, 12)
        self.signatures = block[_HEAD : _HEAD + 2 * count].reshape(count, 2)
        self.frames = block[_HEAD + 2 * count : _HEAD + 3 * count].view(np.uint16).reshape(count, 4)
        self.view_of = block[_HEAD + 3 * count :].view(np.uint16)[:count]
        if block.dtype != np.uint64 or len(self.view_of) != count or (self.starts[1:] < self.starts[:-1]).any():
            raise ValueError("not an appearance")

    @staticmethod
    def of(scene: Gaussians, landmarks: Landmarks, vocabulary: Vocabulary) -> Appearance:
        words, signs = vocabulary.embed(landmarks.descriptors, 1)
        return Appearance.packed(scene, words[:, 0], signs[:, 0], landmarks.frames, landmarks.view_of)

    @staticmethod
    def packed(
        scene: Gaussians, words: np.ndarray, signs: np.ndarray, frames: np.ndarray, view_of: np.ndarray
    ) -> Appearance:
        """Large landmarks are kept by preference, since they outlast shrinking."""
        rng = np.random.default_rng(0)
        order = np.argsort(64.0 * words - frames[:, 2] + rng.random(len(words)))
        most = max(_PER_WORD, _CROWDED * len(words) / WORDS)
        kept = order[np.arange(len(order)) - np.searchsorted(words[order], words[order]) < most]
        sample, rows = np.full((_SAMPLE, 12), np.nan, np.float32), rng.permutation(len(scene))[:_SAMPLE]
        sample[: len(rows), :11] = _traits(scene)[rows]
        parts = (
            np.searchsorted(words[kept], np.arange(WORDS + 1)).astype(np.uint64),
            sample,
            signs[kept],
            (frames[kept] * _STEPS).round().clip(0, 65535).astype(np.uint16),
            np.pad(view_of[kept], (0, -len(kept) % 4)).astype(np.uint16),
        )
        return Appearance(np.concatenate([part.ravel().view(np.uint64) for part in parts]))


@dataclass(frozen=True, eq=False)
class PictureQuery:
    frames: np.ndarray  # [2, n, 4]: as they are, and mirrored
    words: np.ndarray  # [m], in order
    signs: np.ndarray  # [m, 2]
    owners: np.ndarray  # [m], into 2 n
    ranks: np.ndarray  # [m]: 0 for the owner's nearest word

    @staticmethod
    def of(grey: np.ndarray, vocabulary: Vocabulary) -> PictureQuery:
        count = min(_KEYPOINTS, max(grey.size // _PIXELS_PER_KEYPOINT, _FEWEST_KEYPOINTS))
        found, (width, _), _ = Scales(_PIXELS, {1: count, _REDUCTION: count // 4}).keypoints(grey)
        mirrored = found.mirrored(width)
        words, signs = vocabulary.embed(np.r_[found.descriptors, mirrored.descriptors], _NEAREST_WORDS)
        order = np.argsort(words.ravel())
        sides = np.stack([found.frames, mirrored.frames])
        return PictureQuery(sides, words.ravel()[order], signs.reshape(-1, 2)[order], *divmod(order, _NEAREST_WORDS))

    def quick(self) -> PictureQuery:
        """With each keypoint in its nearest words only."""
        kept = self.ranks < _FIRST_WORDS
        return PictureQuery(self.frames, self.words[kept], self.signs[kept], self.owners[kept], self.ranks[kept])

    def score(self, scene: Appearance) -> float:
        """The summed weight of the matches that agree on one similarity, in the best of the views with most votes."""
        if not len(self.words) or not len(scene.frames):
            return 0.0
        simd.workers()
        shape = 2, self.frames.shape[1], _NEIGHBOURS
        rows, distances = np.zeros(shape, np.int32), np.full(shape, _LIMIT, np.uint8)
        flat = rows.reshape(-1, _NEIGHBOURS), distances.reshape(-1, _NEIGHBOURS)
        signatures.neighbours(self.words, self.signs, self.owners, scene.starts, scene.signatures, *flat)
        return max(_consensus(scene, *side) for side in zip(self.frames, rows, distances, strict=True))


def _consensus(scene: Appearance, frames: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> float:
    matched = np.flatnonzero(distances.ravel() < _LIMIT)
    if not len(matched):
        return 0.0
    weights = np.zeros(rows.shape, np.float32)
    signatures.weigh(rows, distances, _BY_DISTANCE, len(scene.frames), weights)
    rows, weights = rows.take(matched), weights.take(matched)
    ours, theirs = scene.frames.take(rows, 0) / _STEPS, frames.take(matched // _NEIGHBOURS, 0)
    view_of = scene.view_of.take(rows)
    votes = np.zeros((int(view_of.max()) + 1, 64), np.float32)
    signatures.vote(ours, theirs, weights, view_of, votes)
    runs = [np.flatnonzero(view_of == view) for view in np.argsort(-votes.max(1))[:_VIEWS]]
    kept = np.concatenate([run[np.argsort(-weights[run])] for run in runs])
    ours, theirs, starts, scores = ours[kept], theirs[kept], np.cumsum([0, *map(len, runs)]), np.zeros(len(runs))
    places = np.stack([(side[:, :2] // 6).astype(np.int64) @ (1, 97) % 2039 for side in (ours, theirs)], 1)
    agreeing = np.empty(len(kept), bool)
    matching.consensus(ours, theirs, weights[kept].astype(np.float64), places, starts, _SLACK, agreeing, scores)
    return float(scores.max())


class FileQuery:
    """A stolen part may be hidden in every view of the scene that it was pasted into, but its Gaussians have twins."""

    def __init__(self, suspect: Gaussians) -> None:
        traits = _traits(suspect)
        self._traits = traits[np.isfinite(traits).all(1)]
        self._tree = cKDTree(self._traits[:, :6], balanced_tree=False)

    def score(self, scene: Appearance) -> float:
        """How many of the scene's sample have a look-alike under one and the same turn and zoom."""
        ours = scene.sample[np.isfinite(scene.sample[:, :11]).all(1)]
        distances, nearest = self._tree.query(ours[:, :6], eps=0.5, distance_upper_bound=3.0)
        ours, theirs = ours[np.isfinite(distances)], self._traits[nearest[np.isfinite(distances)]]
        if not len(ours):
            return 0.0
        turns = (Rotation.from_quat(ours[:, 6:10]) * Rotation.from_quat(theirs[:, 6:10]).inv()).as_matrix()
        cells = np.round(np.c_[turns[:, :2].reshape(-1, 6), ours[:, 10] - theirs[:, 10]] / 0.1).astype(np.int64)
        return float(np.unique(cells @ 32 ** np.arange(7), return_counts=True)[1].max())


def _traits(gaussians: Gaussians) -> np.ndarray:
    """[N, 11]: what moving a Gaussian leaves alone, then its orientation as x, y, z, w, and its log length."""
    quats = gaussians.quats.numpy()[:, [1, 2, 3, 0]]
    quats = np.where(np.abs(quats).sum(1, keepdims=True) > 1e-9, quats, np.nan)
    return np.c_[looks(gaussians), quats, gaussians.log_scales.numpy().max(1)].astype(np.float32)
