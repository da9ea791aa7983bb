"""Matching a picture's keypoints with landmarks: nearest descriptors, and agreement on one similarity.

A frame is a keypoint's x, y, log size and angle in radians.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import prange

from w2m_ns.kernels.simd import serial, threaded


@serial
def _nearest(query: Any, words: Any, descriptors: Any, starts: Any, rows: Any, distances: Any) -> None:
    for word in words:
        for row in range(starts[word], starts[word + 1]):
            total, other = np.int32(0), descriptors[row]
            for k in range(128):
                step = np.int32(np.int16(query[k]) - np.int16(other[k]))
                total = np.int32(total + step * step)
            at = len(rows) - 1
            if total < distances[at]:
                while at and total < distances[at - 1]:
                    rows[at], distances[at] = rows[at - 1], distances[at - 1]
                    at -= 1
                rows[at], distances[at] = row, total


@threaded
def nearest(queries: Any, words: Any, descriptors: Any, starts: Any, rows: Any, distances: Any) -> None:
    """For each query [Q, 128], sorts the nearest descriptors of its `words` into `rows` and squared `distances`."""
    for index in prange(len(queries)):
        _nearest(queries[index], words[index], descriptors, starts, rows[index], distances[index])


@serial
def _consensus(ours: Any, theirs: Any, weights: Any, places: Any, slack: float, agreeing: Any) -> float:
    count, best = len(weights), 0.0
    zoom, turn = theirs[:, 2] - ours[:, 2], theirs[:, 3] - ours[:, 3]
    cos, sin = np.cos(turn), np.sin(turn)
    taken, members = np.full((2, places.max() + 1), -1, np.int32), np.empty(count, np.int32)
    for a in range(min(count, 200)):
        scale, score, found = math.exp(zoom[a]), 0.0, 0
        for b in range(count):
            if abs(zoom[b] - zoom[a]) > 0.55 or cos[a] * cos[b] + sin[a] * sin[b] < 0.85:
                continue
            dx, dy = scale * (ours[b, 0] - ours[a, 0]), scale * (ours[b, 1] - ours[a, 1])
            ex = theirs[b, 0] - theirs[a, 0] - (cos[a] * dx - sin[a] * dy)
            ey = theirs[b, 1] - theirs[a, 1] - (sin[a] * dx + cos[a] * dy)
            fresh = taken[0, places[b, 0]] != a and taken[1, places[b, 1]] != a
            if fresh and ex * ex + ey * ey <= slack * slack * (dx * dx + dy * dy) + 25.0:
                taken[0, places[b, 0]] = taken[1, places[b, 1]] = a
                members[found], found, score = b, found + 1, score + weights[b]
        if score > best:
            best, agreeing[:] = score, False
            agreeing[members[:found]] = True
    return best


@threaded
def consensus(
    ours: Any, theirs: Any, weights: Any, places: Any, starts: Any, slack: float, agreeing: Any, scores: Any
) -> None:
    """Fast spatial matching (Philbin et al. 2007) within each view's run of matches, which come best first.

    One match of two frames fixes a similarity. The others agree with it if they land within `slack` of their distance
    from it, and each of the `places` [M, 2] on either side counts once. Fills the views' `scores` and `agreeing` [M].
    """
    for view in prange(len(scores)):
        a, b = starts[view], starts[view + 1]
        scores[view] = (
            _consensus(ours[a:b], theirs[a:b], weights[a:b], places[a:b], slack, agreeing[a:b]) if b > a else 0.0
        )
