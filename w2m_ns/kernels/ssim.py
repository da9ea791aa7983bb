"""SSIM and its gradient, a band of rows at a time, so that the seven filtered planes stay in the cache.

`imaging.filters.ssim_by_planes` is its twin, and has the equations.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import prange

from w2m_ns.kernels.blur import filter_rows
from w2m_ns.kernels.simd import serial, take_ticket, threaded

_BAND = 96
_C1, _C2 = np.float32(0.01**2), np.float32(0.03**2)
_TWO = np.float32(2)


@serial
def _moments(a: Any, b: Any, product: Any, squares: Any) -> None:
    for i in range(len(a)):
        product[i], squares[i] = a[i] * b[i], a[i] * a[i] + b[i] * b[i]


@serial
def _score(mean_a: Any, mean_b: Any, mean_product: Any, mean_squares: Any, out: Any) -> None:
    """`out` gets the score, and its derivatives by the means of a, of a b and of (a a + b b) / 2."""
    score, d_mean, d_product, d_squares = out[0], out[1], out[2], out[3]
    for i in range(len(mean_a)):
        p, q = mean_a[i], mean_b[i]
        level, energy = _TWO * p * q + _C1, p * p + q * q + _C1
        covariance, variances = _TWO * (mean_product[i] - p * q) + _C2, mean_squares[i] - (p * p + q * q) + _C2
        factor = _TWO / (energy * variances)
        twice = level * covariance * factor
        score[i], d_product[i], d_squares[i] = twice / _TWO, level * factor, -twice / variances
        d_mean[i] = (covariance - level) * factor * q + (twice / variances - twice / energy) * p


@serial
def _chain(a: Any, b: Any, d_mean: Any, d_product: Any, d_squares: Any, gradient: Any) -> None:
    for i in range(len(a)):
        gradient[i] = d_mean[i] + b[i] * d_product[i] + a[i] * d_squares[i]


@serial
def _bands(a: Any, b: Any, taps: Any, counter: Any, sums: Any, gradient: Any) -> None:
    _, height, width = a.shape
    radius, bands = len(taps) - 1, sums.shape[1]
    while True:
        plane, band = divmod(take_ticket(counter), bands)
        if plane >= len(a):
            break
        # Two filters in a row reach twice the radius. Their mirrors at a cut spoil only rows that are thrown away.
        first, last = band * _BAND, min(height, band * _BAND + _BAND)
        top, bottom = max(0, first - 2 * radius), min(height, last + 2 * radius)
        rows, start, stop = bottom - top, first - top, last - top
        low, high = max(0, start - radius), min(rows, stop + radius)
        x, y = a[plane, top:bottom], b[plane, top:bottom]
        raw, means = np.empty((4, 1, rows, width), np.float32), np.empty((4, 1, rows, width), np.float32)
        _moments(x.reshape(-1), y.reshape(-1), raw[2].reshape(-1), raw[3].reshape(-1))
        for k, source in enumerate((x.reshape(raw[0].shape), y.reshape(raw[0].shape), raw[2], raw[3])):
            filter_rows(source, taps, means[k], low, high)
        r, m, wide = raw.reshape(4, -1), means.reshape(4, -1), slice(low * width, high * width)
        _score(m[0][wide], m[1][wide], m[2][wide], m[3][wide], (r[0][wide], r[1][wide], r[2][wide], r[3][wide]))
        for k in range(1, 4):
            filter_rows(raw[k], taps, means[k], start, stop)
        own, columns = slice(start * width, stop * width), sums[plane, band]
        out = gradient[plane, first:last].reshape(-1)
        _chain(x.reshape(-1)[own], y.reshape(-1)[own], m[1][own], m[2][own], m[3][own], out)
        for row in range(start, stop):
            columns += raw[0, 0, row]


@threaded
def _all_bands(a: Any, b: Any, taps: Any, counter: Any, sums: Any, gradient: Any, threads: int) -> None:
    for _ in prange(threads):
        _bands(a, b, taps, counter, sums, gradient)


def ssim(a: np.ndarray, b: np.ndarray, taps: np.ndarray, threads: int) -> tuple[float, np.ndarray]:
    """The sum of the scores of two [planes, H, W] arrays, and its gradient by `a`."""
    sums, gradient = np.zeros((len(a), -(-a.shape[1] // _BAND), a.shape[2]), np.float32), np.empty_like(a)
    _all_bands(a, b, taps, np.zeros(1, np.int64), sums, gradient, threads)
    return float(sums.sum(dtype=np.float64)), gradient
