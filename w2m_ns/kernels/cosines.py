"""The keyed reader's inner sum and its gradient, a cell at a time so that nothing leaves the cache.

For values v [D, h, w], the feature (d, j) of a cell is the sum over it of v[first + d] * cos(W[j] . v[:C] + phase[j]),
where W is [J, C] and d runs from 0 to C - first. J must be a multiple of 4, and C - first of 3.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import prange

from w2m_ns.kernels.simd import absolute, inline, lanes, load, nearest, serial, store, store_four, threaded, totals

_TURNS = 0.15915494309189535


@inline
def _cos(turns: Any) -> Any:
    """cos(2 pi turns), to an error of 1e-6."""
    x = 0.25 - absolute(turns - nearest(turns))
    s = x * x
    return x * (6.2831853 + s * (-41.341680 + s * (81.602481 + s * (-76.581396 + s * 39.761621))))


@serial
def _multiply(matrix: Any, planes: Any, out: Any) -> None:
    """out[r] = sum over c of matrix[r, c] * planes[c], for planes whose length is a multiple of 32."""
    n = planes.shape[1]
    for p in range(0, n, 32):
        for r in range(matrix.shape[0]):
            a = b = c = d = lanes(0.0)
            for k in range(matrix.shape[1]):
                factor, at = matrix[r, k], k * n + p
                a, b = a + factor * load(planes, at), b + factor * load(planes, at + 8)
                c, d = c + factor * load(planes, at + 16), d + factor * load(planes, at + 24)
            store(out, r * n + p, a)
            store(out, r * n + p + 8, b)
            store(out, r * n + p + 16, c)
            store(out, r * n + p + 24, d)


@serial
def _inner(values: Any, waves: Any, out: Any) -> None:
    """out[d, j] = values[d] . waves[j]"""
    n = values.shape[1]
    for d in range(0, len(values), 3):
        for j in range(0, len(waves), 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = lanes(0.0)
            for p in range(0, n, 8):
                a, b, c = load(values, d * n + p), load(values, (d + 1) * n + p), load(values, (d + 2) * n + p)
                wave = load(waves, j * n + p)
                a0, b0, c0 = a0 + a * wave, b0 + b * wave, c0 + c * wave
                wave = load(waves, (j + 1) * n + p)
                a1, b1, c1 = a1 + a * wave, b1 + b * wave, c1 + c * wave
                wave = load(waves, (j + 2) * n + p)
                a2, b2, c2 = a2 + a * wave, b2 + b * wave, c2 + c * wave
                wave = load(waves, (j + 3) * n + p)
                a3, b3, c3 = a3 + a * wave, b3 + b * wave, c3 + c * wave
            store_four(out, d * len(waves) + j, totals(a0, a1, a2, a3))
            store_four(out, (d + 1) * len(waves) + j, totals(b0, b1, b2, b3))
            store_four(out, (d + 2) * len(waves) + j, totals(c0, c1, c2, c3))


@serial
def _fetch(values: Any, top: int, left: int, height: int, width: int, cell: Any) -> None:
    """Copies a cell's values together, with zeros past the picture's edge."""
    cell[:] = 0
    columns = min(width, values.shape[2] - left)
    for d in range(len(cell)):
        for y in range(min(height, values.shape[1] - top)):
            source, target = (d * values.shape[1] + top + y) * values.shape[2] + left, d * cell.shape[1] + y * width
            for x in range(0, columns - 7, 8):
                store(cell, target + x, load(values, source + x))
            for x in range(columns // 8 * 8, columns):
                cell[d, y * width + x] = values[d, top + y, left + x]


@serial
def _cells(values: Any, bank: Any, busy: Any, sums: Any, d_values: Any, worker: int, threads: int) -> None:
    """With `d_values` empty, fills `sums`; otherwise reads their gradients and fills `d_values`."""
    frequencies, phases, first, height, width = bank
    count, depth = frequencies.shape
    n = (height * width + 31) // 32 * 32
    cell, d_cell, d_own = (
        np.empty((depth, n), np.float32),
        np.empty((depth, n), np.float32),
        np.empty((depth, n), np.float32),
    )
    waves, slopes = np.empty((count, n), np.float32), np.empty((count, n), np.float32)
    for index in range(worker, len(busy), threads):
        row, column = busy[index]
        top, left, own = row * height, column * width, sums[row, column]
        _fetch(values, top, left, height, width, cell)
        _multiply(frequencies, cell, waves)
        if len(d_values):
            _multiply(own.T, cell[first:], slopes)
        for j in range(count):
            for p in range(j * n, j * n + n, 8):
                turns = (load(waves, p) + phases[j]) * _TURNS
                store(waves, p, _cos(turns))
                if len(d_values):
                    store(slopes, p, load(slopes, p) * _cos(turns + 0.25))
        if not len(d_values):
            _inner(cell[first:], waves, own)
            continue
        _multiply(frequencies.T, slopes, d_cell)
        _multiply(own, waves, d_own)
        for p in range(0, (depth - first) * n, 8):
            store(d_cell, first * n + p, load(d_cell, first * n + p) + load(d_own, p))
        for d in range(depth):
            for y in range(min(height, values.shape[1] - top)):
                for x in range(min(width, values.shape[2] - left)):
                    d_values[d, top + y, left + x] = d_cell[d, y * width + x]


@threaded
def run(
    values: Any, frequencies: Any, phases: Any, cell: Any, busy: Any, sums: Any, d_values: Any, threads: int
) -> None:
    """`cell` is (first, height, width); `busy` [n, 2] lists the cells to visit; `sums` is [rows, columns, D, J]."""
    for worker in prange(threads):
        bank = frequencies, phases, cell[0], cell[1], cell[2]
        _cells(values, bank, busy, sums, d_values, np.int64(worker), threads)
