"""A separable symmetric filter with mirrored borders. As a matrix it is symmetric, so it is its own gradient."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import prange

from w2m_ns.kernels.simd import WIDTH, inline, load, serial, store, threaded


@inline
def _mirror(i: int, n: int) -> int:
    if 0 <= i < n:
        return i
    i %= 2 * n
    return i if i < n else 2 * n - 1 - i


@serial
def filter_rows(source: Any, taps: Any, out: Any, start: int, stop: int) -> None:
    """Filters rows `start` to `stop`, counted through all planes. `taps` runs from the centre outward."""
    _, height, width = source.shape
    radius, flat, result = len(taps) - 1, source.reshape(-1), out.reshape(-1)
    line, done = np.zeros(width + 2 * radius + 4 * WIDTH, np.float32), np.empty(width + 4 * WIDTH, np.float32)
    above, below = np.empty(radius + 1, np.int64), np.empty(radius + 1, np.int64)
    for row in range(start, stop):
        y = row % height
        for k in range(radius + 1):
            above[k], below[k] = (row - y + _mirror(y - k, height)) * width, (row - y + _mirror(y + k, height)) * width
        if width >= 2 * WIDTH:
            for step in range(0, width, 2 * WIDTH):
                x = min(step, width - 2 * WIDTH)
                a, b = taps[0] * load(flat, above[0] + x), taps[0] * load(flat, above[0] + x + 8)
                for k in range(1, radius + 1):
                    a += taps[k] * (load(flat, above[k] + x) + load(flat, below[k] + x))
                    b += taps[k] * (load(flat, above[k] + x + 8) + load(flat, below[k] + x + 8))
                store(line, radius + x, a)
                store(line, radius + x + 8, b)
        else:
            for x in range(width):
                line[radius + x] = taps[0] * flat[above[0] + x]
                for k in range(1, radius + 1):
                    line[radius + x] += taps[k] * (flat[above[k] + x] + flat[below[k] + x])
        for k in range(1, radius + 1):
            line[radius - k] = line[radius + _mirror(-k, width)]
            line[radius + width - 1 + k] = line[radius + _mirror(width - 1 + k, width)]
        for x in range(0, width, 2 * WIDTH):
            at = radius + x
            a, b = taps[0] * load(line, at), taps[0] * load(line, at + 8)
            for k in range(1, radius + 1):
                a += taps[k] * (load(line, at - k) + load(line, at + k))
                b += taps[k] * (load(line, at + 8 - k) + load(line, at + 8 + k))
            if x + 2 * WIDTH <= width:
                store(result, row * width + x, a)
                store(result, row * width + x + 8, b)
            else:
                store(done, 0, a)
                store(done, 8, b)
                for k in range(width - x):
                    result[row * width + x + k] = done[k]


@threaded
def smooth(source: Any, taps: Any, out: Any, threads: int) -> None:
    """Fills `out` from `source`, both [planes, H, W]."""
    rows = source.shape[0] * source.shape[1]
    for worker in prange(threads):
        filter_rows(source, taps, out, rows * np.int64(worker) // threads, rows * (np.int64(worker) + 1) // threads)
