"""Visual words that all scenes share, and Hamming embedding within them (Jegou, Douze and Schmid 2008).

The words are learned from generated pictures, so that they depend on no scene and no record's index on another's.
"""

from __future__ import annotations

import hashlib
from functools import cached_property

import cv2
import numpy as np

from w2m_ns.imaging.planes import blur, resized
from w2m_ns.locate.features import closest_words, k_means, keypoints

WORDS = 2048
_PICTURES, _SIDE = 40, 320


class Vocabulary:
    """`table` is [WORDS + 128, 128] float32: the mean descriptor of each word, then a random rotation."""

    def __init__(self, table: np.ndarray) -> None:
        self.table, self._rotation = table, table[-128:]
        self._words = table[:-128] / np.linalg.norm(table[:-128], axis=1, keepdims=True)
        self._origins = table[:-128] @ self._rotation

    @cached_property
    def name(self) -> str:
        return hashlib.sha256(self.table.tobytes()).hexdigest()

    def embed(self, descriptors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each descriptor's nearest words [n, count], and in each its signature [n, count, 2] uint64.

        That is the 128 signs of (descriptor - word) @ rotation. Two differ in 128 / pi bits for each radian.
        """
        words, turned = closest_words(descriptors, self._words, count), descriptors.astype(np.float32) @ self._rotation
        return words, np.packbits(turned[:, None] > self._origins[words], axis=2).view(np.uint64)


def learn_table() -> np.ndarray:
    rng = np.random.default_rng(0)
    sample = np.concatenate([keypoints(_dead_leaves(rng), 1500).descriptors for _ in range(_PICTURES)])
    means = k_means(sample, rng.permutation(len(sample))[:WORDS], 4)
    return np.r_[means, np.linalg.qr(rng.normal(size=(128, 128)))[0]].astype(np.float32)


def _dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Ellipses and bars of all sizes that hide each other, which gives edges and corners as in photographs
    (Lee, Mumford and Huang 2001), with some grain."""
    side = 2 * _SIDE
    canvas, smallest = np.full((side, side), rng.random(), np.float32), rng.uniform(8, 30)
    for _ in range(round(rng.uniform(0.3, 1) * (side / smallest) ** 2)):
        length = min(smallest / rng.uniform(1e-3, 1) ** 0.6, side)
        box = tuple(rng.uniform(0, side, 2)), (length, length * rng.uniform(0.25, 1) ** 2), rng.uniform(0, 180)
        if rng.random() < 0.5:
            cv2.ellipse(canvas, box, [rng.random()], -1)
        else:
            cv2.fillConvexPoly(canvas, cv2.boxPoints(box).astype(np.int32), [rng.random()])
    grain = blur(rng.normal(0, rng.uniform(0, 0.3), (_SIDE, _SIDE)).astype(np.float32), rng.uniform(1, 3))
    return blur(resized(canvas, _SIDE, _SIDE), 0.7) + grain
