"""Quantisers for SOG's tables."""

from __future__ import annotations

import warnings

import numpy as np

LEVELS = 256
MAX_PALETTE = 65_536


def codebook(values: np.ndarray) -> tuple[list[float], np.ndarray]:
    """256 rising levels with a small squared error over ``values``, and the index of each value's level."""
    ordered = np.sort(values, axis=None).astype(np.float64)
    distinct = ordered[np.r_[True, np.diff(ordered) > 0]]
    if len(distinct) <= LEVELS:
        levels = np.pad(distinct, (0, LEVELS - len(distinct)), mode="edge")
    else:
        # The best levels have a density that goes with the cube root of the values' own; Lloyd's steps finish it.
        knots = ordered[np.linspace(0, len(ordered) - 1, 16 * LEVELS).astype(int)]
        knots[[0, -1]] = knots[[1, -2]]  # a stray extreme would otherwise draw levels into empty space
        effort = np.r_[0, np.cumsum(np.diff(knots) ** (2 / 3))]
        levels = np.r_[ordered[0], np.interp(np.linspace(0, effort[-1], LEVELS - 2), effort, knots), ordered[-1]]
        sums = np.r_[0, np.cumsum(ordered)]
        for _ in range(30):
            cuts = np.r_[0, np.searchsorted(ordered, (levels[1:] + levels[:-1]) / 2), len(ordered)]
            counts = np.diff(cuts)
            levels = np.sort(np.where(counts > 0, np.diff(sums[cuts]) / np.maximum(counts, 1), levels))
    return levels.tolist(), np.searchsorted((levels[1:] + levels[:-1]) / 2, values).astype(np.uint8)


def palette(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Up to 65,536 centres for [N, D] vectors, and each vector's label.

    K-means in two levels, so a vector meets some hundreds of centres instead of all of them.
    """
    share = min(0.5, (MAX_PALETTE - LEVELS) / len(vectors))
    coarse = _cluster(vectors, min(LEVELS, 1 + len(vectors) // 256))[1]
    order = np.argsort(coarse, kind="stable")
    labels, centres, used = np.empty(len(vectors), np.int64), [], 0
    for rows in np.split(order, np.flatnonzero(np.diff(coarse[order])) + 1):
        fine, label = _cluster(vectors[rows], min(1 + int(share * len(rows)), 4 * LEVELS))
        labels[rows] = used + label
        centres.append(fine)
        used += len(fine)
    return np.concatenate(centres), labels


def _cluster(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    from scipy.cluster.vq import kmeans2, vq

    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[: 16 * count]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an empty cluster only leaves an entry unused
        centres = kmeans2(sample, sample[:count], iter=4, minit="matrix")[0]
    blocks = np.array_split(vectors, 1 + len(vectors) // 8192)
    return centres, np.concatenate([vq(block, centres)[0] for block in blocks])
