"""Scoring a picture against one scene's inverted file of 128-bit signatures."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba.extending import intrinsic

from w2m_ns.kernels.simd import serial

_BINS = 8


@intrinsic
def _ones(context: Any, value: Any) -> Any:
    return value(value), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@serial
def neighbours(words: Any, queries: Any, owners: Any, starts: Any, signatures: Any, rows: Any, distances: Any) -> None:
    """Sorts the nearest signatures of each query's word into its owner's `rows` and Hamming `distances`.

    Those come filled with the limit. Queries in the order of their words read `signatures` from front to back.
    """
    last = rows.shape[1] - 1
    for index in range(len(words)):
        owner, low, high = owners[index], queries[index, 0], queries[index, 1]
        limit = distances[owner, last]
        for row in range(np.uint64(starts[words[index]]), np.uint64(starts[words[index] + 1])):
            distance = np.int64(_ones(low ^ signatures[row, 0]) + _ones(high ^ signatures[row, 1]))  # type: ignore[call-arg]
            if distance < limit:
                at = last
                while at and distance < distances[owner, at - 1]:
                    rows[owner, at], distances[owner, at] = rows[owner, at - 1], distances[owner, at - 1]
                    at -= 1
                rows[owner, at], distances[owner, at] = row, distance
                limit = distances[owner, last]


@serial
def weigh(rows: Any, distances: Any, by_distance: Any, landmarks: int, weights: Any) -> None:
    """w (w / the keypoint's sum)^(1/4) (w / the landmark's sum)^(1/2), so that text and tiles, which repeat, count for
    little (Jegou, Douze and Schmid 2009)."""
    taken, given = np.zeros(landmarks, np.float32), np.zeros(len(rows), np.float32)
    for point in range(len(rows)):
        for rank in range(rows.shape[1]):
            taken[rows[point, rank]] += by_distance[distances[point, rank]]
            given[point] += by_distance[distances[point, rank]]
    for point in range(len(rows)):
        for rank in range(rows.shape[1]):
            own = by_distance[distances[point, rank]]
            if own > 0:
                weights[point, rank] = own * math.sqrt(math.sqrt(own / given[point]) * own / taken[rows[point, rank]])


@serial
def vote(ours: Any, theirs: Any, weights: Any, view_of: Any, votes: Any) -> None:
    """Each match adds to its view's two nearest bins of turn and of log zoom in `votes` [V, 8 * 8]."""
    for match in range(len(weights)):
        turn = math.floor((theirs[match, 3] - ours[match, 3]) * _BINS / math.tau)
        zoom = math.floor((theirs[match, 2] - ours[match, 2]) * 2)
        for corner in range(4):
            votes[view_of[match], (turn + corner // 2) % _BINS * _BINS + (zoom + corner % 2) % _BINS] += weights[match]
