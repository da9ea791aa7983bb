"""Spherical harmonics to colour, eight Gaussians at a time, and the gradient of that."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import prange

from w2m_ns.gaussians import SH_C0
from w2m_ns.kernels.project import CHUNK, GRADIENT_ROW, dot, gather3, mix, scatter3
from w2m_ns.kernels.simd import (
    WIDTH,
    absolute,
    gather,
    inline,
    lanes,
    load,
    maximum,
    scatter,
    serial,
    some,
    sqrt,
    store,
    threaded,
    where,
)


@inline
def _direction(means: Any, eye: Any, i: int, n: int) -> Any:
    mean = gather3(means, i, n)
    ray = mean[0] - eye[0], mean[1] - eye[1], mean[2] - eye[2]
    shrink = 1.0 / sqrt(dot(ray, ray) + 1e-30)
    return (ray[0] * shrink, ray[1] * shrink, ray[2] * shrink), shrink


@inline
def _basis(direction: Any, count: int, out: Any) -> None:
    """The real harmonics above degree 0, in the order and with the signs of the INRIA layout."""
    x, y, z = direction
    store(out, 0, -0.48860251 * y)
    store(out, 8, 0.48860251 * z)
    store(out, 16, -0.48860251 * x)
    if count > 3:
        store(out, 24, 1.09254843 * x * y)
        store(out, 32, -1.09254843 * y * z)
        store(out, 40, 0.94617470 * z * z - 0.31539157)
        store(out, 48, -1.09254843 * x * z)
        store(out, 56, 0.54627422 * (x * x - y * y))
    if count > 8:
        store(out, 64, -0.59004359 * y * (3.0 * x * x - y * y))
        store(out, 72, 2.89061144 * x * y * z)
        store(out, 80, -0.45704580 * y * (5.0 * z * z - 1.0))
        store(out, 88, 0.37317633 * z * (5.0 * z * z - 3.0))
        store(out, 96, -0.45704580 * x * (5.0 * z * z - 1.0))
        store(out, 104, 1.44530572 * z * (x * x - y * y))
        store(out, 112, -0.59004359 * x * (x * x - 3.0 * y * y))


@inline
def _basis_gradient(direction: Any, count: int, d: Any) -> Any:
    """From the gradients `d` by the harmonics to that by the direction."""
    x, y, z = direction
    dx, dy, dz = -0.48860251 * load(d, 16), -0.48860251 * load(d, 0), 0.48860251 * load(d, 8)
    if count > 3:
        xy, yz, xz, flat = load(d, 24), load(d, 32), load(d, 48), load(d, 56)
        dx += 1.09254843 * (y * xy - z * xz + x * flat)
        dy += 1.09254843 * (x * xy - z * yz - y * flat)
        dz += 1.89234939 * z * load(d, 40) - 1.09254843 * (y * yz + x * xz)
    if count > 8:
        k0, k1, k2 = -1.77013077 * load(d, 64), 2.89061144 * load(d, 72), -0.45704580 * load(d, 80)
        k4, k5, k6 = -0.45704580 * load(d, 96), 1.44530572 * load(d, 104), -1.77013077 * load(d, 112)
        square, tall = x * x - y * y, 5.0 * z * z - 1.0
        dx += 2.0 * x * (k0 * y + k5 * z) + k1 * y * z + k4 * tall + k6 * square
        dy += k0 * square + k1 * x * z + k2 * tall - 2.0 * y * (k5 * z + k6 * x)
        dz += k1 * x * y + 10.0 * z * (k2 * y + k4 * x) + 1.11952900 * load(d, 88) * tall + k5 * square
    return dx, dy, dz


@serial
def _forward(means: Any, sh0: Any, rest: Any, eye: Any, radii: Any, low: Any, out: Any, start: int, stop: int) -> None:
    count, basis = rest.shape[1], np.empty(15 * WIDTH, np.float32)
    out[start:stop] = 0
    for i in range(start, stop, WIDTH):
        n = min(WIDTH, stop - i)
        if not some(gather(radii, 2 * i, 2, n) > 0.0):
            continue
        if count:
            _basis(_direction(means, eye, i, n)[0], count, basis)
        for channel in range(3):
            value = SH_C0 * gather(sh0, 3 * i + channel, 3, n) + 0.5
            for k in range(count):
                value += load(basis, WIDTH * k) * gather(rest, 3 * (count * i + k) + channel, 3 * count, n)
            scatter(out, 3 * i + channel, 3, n, where(absolute(value) < 1e30, maximum(value, low), 0.0))


@threaded
def forward(means: Any, sh0: Any, rest: Any, eye: Any, radii: Any, low: Any, colours: Any, threads: int) -> None:
    """Fills `colours` [N, 3], held above `low`, for the Gaussians that are drawn."""
    for worker in prange(threads):
        for start in range(np.int64(worker) * CHUNK, len(means), threads * CHUNK):
            _forward(means, sh0, rest, eye, radii, low, colours, start, min(start + CHUNK, len(means)))


@serial
def _backward(
    means: Any, rest: Any, eye: Any, colours: Any, d_projected: Any, grads: Any, start: int, stop: int
) -> None:
    d_means, d_sh0, d_rest = grads
    count, basis, d_basis = rest.shape[1], np.empty(15 * WIDTH, np.float32), np.empty(15 * WIDTH, np.float32)
    d_sh0[start:stop] = 0
    d_rest.reshape(-1)[3 * count * start : 3 * count * stop] = 0
    for i in range(start, stop, WIDTH):
        n, at = min(WIDTH, stop - i), GRADIENT_ROW * i + 8
        colour = gather3(colours, i, n)
        d = (
            where(colour[0] > 0.0, gather(d_projected, at, GRADIENT_ROW, n), 0.0),
            where(colour[1] > 0.0, gather(d_projected, at + 1, GRADIENT_ROW, n), 0.0),
            where(colour[2] > 0.0, gather(d_projected, at + 2, GRADIENT_ROW, n), 0.0),
        )
        seen = absolute(d[0]) + absolute(d[1]) + absolute(d[2]) > 0.0
        if not some(seen):
            continue
        scatter3(d_sh0, i, n, (SH_C0 * d[0], SH_C0 * d[1], SH_C0 * d[2]))
        if count == 0:
            continue
        direction, shrink = _direction(means, eye, i, n)
        _basis(direction, count, basis)
        for k in range(count):
            total, harmonic = lanes(0.0), where(seen, load(basis, WIDTH * k), 0.0)
            for channel in range(3):
                cell = 3 * (count * i + k) + channel
                total += d[channel] * gather(rest, cell, 3 * count, n)
                scatter(d_rest, cell, 3 * count, n, d[channel] * harmonic)
            store(d_basis, WIDTH * k, total)
        turn = _basis_gradient(direction, count, d_basis)
        turn = mix(shrink, turn, 0.0 - shrink * dot(turn, direction), direction)
        turn = where(seen, turn[0], 0.0), where(seen, turn[1], 0.0), where(seen, turn[2], 0.0)
        scatter3(d_means, i, n, mix(1.0, gather3(d_means, i, n), 1.0, turn))


@threaded
def backward(
    means: Any, rest: Any, eye: Any, colours: Any, d_projected: Any, d_means: Any, d_sh0: Any, d_rest: Any, threads: int
) -> None:
    """Fills `d_sh0` and `d_rest`, and adds to `d_means`."""
    for worker in prange(threads):
        for start in range(np.int64(worker) * CHUNK, len(means), threads * CHUNK):
            stop = min(start + CHUNK, len(means))
            _backward(means, rest, eye, colours, d_projected, (d_means, d_sh0, d_rest), start, stop)
