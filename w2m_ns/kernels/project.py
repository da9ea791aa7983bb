"""Gaussians in space to ellipses on the screen, eight at a time, and the gradient of that.

A projected row holds x, y, the inverse covariance (a, b, c), the opacity's base-2 logarithm, the sort key and ac - bb.
A camera row holds the camera's 3 x 4 pose, then fx, fy, cx, cy, width, height and the near distance, then the
viewer's style: blur, compensation (0 or 1), sorting by distance (0 or 1), the cutoff in halvings, a gain on the
opacity's logarithm, and the least variance. Only gsplat's style has a gradient.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import prange

from w2m_ns.kernels.simd import (
    WIDTH,
    absolute,
    clamp,
    exp,
    gather,
    inline,
    lanes,
    log2,
    maximum,
    minimum,
    scatter,
    serial,
    some,
    sqrt,
    threaded,
    where,
)

ROW = 8
GRADIENT_ROW = 12
"""By x, y, a, b, c and ln(opacity); the absolute absgrad on x and y; a spare; by red, green and blue; a spare."""
FAINTEST = -7.994353436858858
"""log2(1 / 255): anything fainter is not drawn."""
CHUNK = 2048


@inline
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def mix(s: Any, a: Any, t: Any, b: Any) -> Any:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inline
def gather3(array: Any, row: int, count: int) -> Any:
    return gather(array, 3 * row, 3, count), gather(array, 3 * row + 1, 3, count), gather(array, 3 * row + 2, 3, count)


@inline
def scatter3(array: Any, row: int, count: int, value: Any) -> None:
    scatter(array, 3 * row, 3, count, value[0])
    scatter(array, 3 * row + 1, 3, count, value[1])
    scatter(array, 3 * row + 2, 3, count, value[2])


@inline
def _camera_axes(camera_row: Any) -> Any:
    return (
        (camera_row[0], camera_row[1], camera_row[2]),
        (camera_row[4], camera_row[5], camera_row[6]),
        (camera_row[8], camera_row[9], camera_row[10]),
    )


@inline
def _place(means: Any, camera_row: Any, i: int, n: int) -> Any:
    """Depth, the two slopes, and the slopes held to 1.3 times the field of view as gsplat holds them."""
    mean = gather3(means, i, n)
    right, down, ahead = _camera_axes(camera_row)
    z = dot(mean, ahead) + camera_row[11]
    u, v = (dot(mean, right) + camera_row[3]) / z, (dot(mean, down) + camera_row[7]) / z
    fx, fy, cx, cy, width, height = (
        camera_row[12],
        camera_row[13],
        camera_row[14],
        camera_row[15],
        camera_row[16],
        camera_row[17],
    )
    held_u = clamp(u, (-0.15 * width - cx) / fx, (1.15 * width - cx) / fx)
    held_v = clamp(v, (-0.15 * height - cy) / fy, (1.15 * height - cy) / fy)
    return z, u, v, held_u, held_v


@inline
def _orientation(quats: Any, i: int, n: int) -> Any:
    """The unit quaternion, its former inverse length, and the Gaussian's three axes."""
    w, x = gather(quats, 4 * i, 4, n), gather(quats, 4 * i + 1, 4, n)
    y, z = gather(quats, 4 * i + 2, 4, n), gather(quats, 4 * i + 3, 4, n)
    shrink = 1.0 / sqrt(w * w + x * x + y * y + z * z + 1e-30)
    w, x, y, z = w * shrink, x * shrink, y * shrink, z * shrink
    first = (1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y))
    second = (2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x))
    third = (2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y))
    return (w, x, y, z), shrink, (first, second, third)


@inline
def _footprint(camera_row: Any, z: Any, held_u: Any, held_v: Any, axes: Any, logs: Any) -> Any:
    """The projection's two rows, the scales, and the scaled axes' lengths along the screen's x and y."""
    right, down, ahead = _camera_axes(camera_row)
    zoom_x, zoom_y = camera_row[12] / z, camera_row[13] / z
    to_x, to_y = mix(zoom_x, right, 0.0 - zoom_x * held_u, ahead), mix(zoom_y, down, 0.0 - zoom_y * held_v, ahead)
    s = exp(logs[0]), exp(logs[1]), exp(logs[2])
    p = dot(to_x, axes[0]) * s[0], dot(to_x, axes[1]) * s[1], dot(to_x, axes[2]) * s[2]
    q = dot(to_y, axes[0]) * s[0], dot(to_y, axes[1]) * s[1], dot(to_y, axes[2]) * s[2]
    return to_x, to_y, s, p, q


@inline
def _covariance(p: Any, q: Any, blur: Any) -> Any:
    """xx, xy, yy, and the determinant with and without the blur: sums of squares, which needles do not cancel."""
    cross = p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0]
    pp, qq, sharp = dot(p, p), dot(q, q), dot(cross, cross)
    return pp + blur, dot(p, q), qq + blur, sharp + blur * (pp + qq + blur), sharp


@serial
def _forward(
    means: Any,
    log_scales: Any,
    quats: Any,
    logits: Any,
    camera_row: Any,
    projected: Any,
    radii: Any,
    start: int,
    stop: int,
) -> None:
    for i in range(start, stop, WIDTH):
        n = min(WIDTH, stop - i)
        z, u, v, held_u, held_v = _place(means, camera_row, i, n)
        reach_x = reach_y = lanes(0.0)
        if some(z > camera_row[18]):
            _, _, axes = _orientation(quats, i, n)
            logs, logit = gather3(log_scales, i, n), gather(logits, i, 1, n)
            _, _, _, p, q = _footprint(camera_row, z, held_u, held_v, axes, logs)
            xx, xy, yy, det, sharp = _covariance(p, q, camera_row[19])
            level = camera_row[23] - log2(1.0 + exp(0.0 - logit))
            if camera_row[20]:
                level += 0.5 * log2(sharp / det + 1e-12)
            if camera_row[24]:
                widest = 0.5 * (xx + yy) + sqrt(0.25 * (xx - yy) * (xx - yy) + xy * xy) - camera_row[19]
                level = where(widest < camera_row[24], -100.0, level)
            spread = minimum(level - FAINTEST, camera_row[22]) * 1.3862944
            x, y, rx, ry = (
                u * camera_row[12] + camera_row[14],
                v * camera_row[13] + camera_row[15],
                sqrt(spread * xx),
                sqrt(spread * yy),
            )
            sound = (det < 1e30) & (logit > -6.0) & (logs[0] + logs[1] + logs[2] < 1e3)  # False for any NaN
            seen = (
                sound
                & (z > camera_row[18])
                & (x + rx > 0.0)
                & (x - rx < camera_row[16])
                & (y + ry > 0.0)
                & (y - ry < camera_row[17])
            )
            reach_x, reach_y = where(seen, rx, 0.0), where(seen, ry, 0.0)
            if some(seen):
                scatter(projected, ROW * i, ROW, n, x)
                scatter(projected, ROW * i + 1, ROW, n, y)
                scatter(projected, ROW * i + 2, ROW, n, yy / det)
                scatter(projected, ROW * i + 3, ROW, n, (0.0 - xy) / det)
                scatter(projected, ROW * i + 4, ROW, n, xx / det)
                scatter(projected, ROW * i + 5, ROW, n, level)
                scatter(projected, ROW * i + 6, ROW, n, z * sqrt(1.0 + u * u + v * v) if camera_row[21] else z)
                scatter(projected, ROW * i + 7, ROW, n, 1.0 / det)
        scatter(radii, 2 * i, 2, n, reach_x)
        scatter(radii, 2 * i + 1, 2, n, reach_y)


@threaded
def forward(
    means: Any, log_scales: Any, quats: Any, logits: Any, camera_row: Any, projected: Any, radii: Any, threads: int
) -> None:
    """Fills `projected` [N, ROW], and `radii` [N, 2]: half the ellipse's width and height, 0 if it is not drawn."""
    for worker in prange(threads):
        for start in range(np.int64(worker) * CHUNK, len(means), threads * CHUNK):
            _forward(
                means, log_scales, quats, logits, camera_row, projected, radii, start, min(start + CHUNK, len(means))
            )


@inline
def _quaternion_gradient(unit: Any, shrink: Any, d0: Any, d1: Any, d2: Any) -> Any:
    """From the gradients by the three axes to that by the quaternion before it was normalised."""
    w, x, y, z = unit
    dw = x * (d1[2] - d2[1]) + y * (d2[0] - d0[2]) + z * (d0[1] - d1[0])
    dx = w * (d1[2] - d2[1]) + y * (d0[1] + d1[0]) + z * (d0[2] + d2[0]) - 2.0 * x * (d1[1] + d2[2])
    dy = w * (d2[0] - d0[2]) + x * (d0[1] + d1[0]) + z * (d1[2] + d2[1]) - 2.0 * y * (d0[0] + d2[2])
    dz = w * (d0[1] - d1[0]) + x * (d0[2] + d2[0]) + y * (d1[2] + d2[1]) - 2.0 * z * (d0[0] + d1[1])
    along, k = dw * w + dx * x + dy * y + dz * z, 2.0 * shrink
    return (dw - along * w) * k, (dx - along * x) * k, (dy - along * y) * k, (dz - along * z) * k


@inline
def _kept(seen: Any, value: Any) -> Any:
    return where(seen, value[0], 0.0), where(seen, value[1], 0.0), where(seen, value[2], 0.0)


@serial
def _backward(shape: Any, camera_row: Any, d_projected: Any, d_shape: Any, start: int, stop: int) -> None:
    means, log_scales, quats, logits = shape
    d_means, d_log_scales, d_quats, d_logits = d_shape
    right, down, ahead = _camera_axes(camera_row)
    d_means[start:stop], d_log_scales[start:stop], d_quats[start:stop], d_logits[start:stop] = 0, 0, 0, 0
    for i in range(start, stop, WIDTH):
        n, at = min(WIDTH, stop - i), GRADIENT_ROW * i
        d_level = gather(d_projected, at + 5, GRADIENT_ROW, n)
        seen = maximum(absolute(d_level), gather(d_projected, at + 6, GRADIENT_ROW, n)) > 0.0
        if not some(seen):
            continue
        d_x, d_y = gather(d_projected, at, GRADIENT_ROW, n), gather(d_projected, at + 1, GRADIENT_ROW, n)
        d_a, d_c = gather(d_projected, at + 2, GRADIENT_ROW, n), gather(d_projected, at + 4, GRADIENT_ROW, n)
        d_b = 0.5 * gather(d_projected, at + 3, GRADIENT_ROW, n)
        z, u, v, held_u, held_v = _place(means, camera_row, i, n)
        unit, shrink, axes = _orientation(quats, i, n)
        to_x, to_y, s, p, q = _footprint(camera_row, z, held_u, held_v, axes, gather3(log_scales, i, n))
        xx, xy, yy, det, _ = _covariance(p, q, camera_row[19])
        a, b, c = yy / det, (0.0 - xy) / det, xx / det

        # Through the inverse: twice -C dC C, which then multiplies the rows p and q.
        e, f, g, h = a * d_a + b * d_b, a * d_b + b * d_c, b * d_a + c * d_b, b * d_b + c * d_c
        d_xx, d_xy, d_yy = -2.0 * (e * a + f * b), -2.0 * (e * b + f * c), -2.0 * (g * b + h * c)
        d_p, d_q = mix(d_xx, p, d_xy, q), mix(d_xy, p, d_yy, q)
        d_logs = d_p[0] * p[0] + d_q[0] * q[0], d_p[1] * p[1] + d_q[1] * q[1], d_p[2] * p[2] + d_q[2] * q[2]
        scatter3(d_log_scales, i, n, _kept(seen, d_logs))

        d_p, d_q = (d_p[0] * s[0], d_p[1] * s[1], d_p[2] * s[2]), (d_q[0] * s[0], d_q[1] * s[1], d_q[2] * s[2])
        d0, d1, d2 = mix(d_p[0], to_x, d_q[0], to_y), mix(d_p[1], to_x, d_q[1], to_y), mix(d_p[2], to_x, d_q[2], to_y)
        d_quat = _quaternion_gradient(unit, shrink, d0, d1, d2)
        for k in range(4):
            scatter(d_quats, 4 * i + k, 4, n, where(seen, d_quat[k], 0.0))

        tilt = dot(axes[0], ahead), dot(axes[1], ahead), dot(axes[2], ahead)
        d_u = camera_row[12] * (d_x - where(absolute(u - held_u) > 0.0, 0.0, dot(d_p, tilt) / z))
        d_v = camera_row[13] * (d_y - where(absolute(v - held_v) > 0.0, 0.0, dot(d_q, tilt) / z))
        d_z = (0.0 - d_logs[0] - d_logs[1] - d_logs[2] - d_u * u - d_v * v) / z
        scatter3(d_means, i, n, _kept(seen, mix(1.0, mix(d_u / z, right, d_v / z, down), d_z, ahead)))
        scatter(d_logits, i, 1, n, where(seen, d_level / (1.0 + exp(gather(logits, i, 1, n))), 0.0))


@threaded
def backward(
    means: Any,
    log_scales: Any,
    quats: Any,
    logits: Any,
    camera_row: Any,
    d_projected: Any,
    d_means: Any,
    d_log_scales: Any,
    d_quats: Any,
    d_logits: Any,
    threads: int,
) -> None:
    """Fills the four `d_` arrays from `d_projected` [N, GRADIENT_ROW]."""
    for worker in prange(threads):
        for start in range(np.int64(worker) * CHUNK, len(means), threads * CHUNK):
            shape, d_shape = (means, log_scales, quats, logits), (d_means, d_log_scales, d_quats, d_logits)
            _backward(shape, camera_row, d_projected, d_shape, start, min(start + CHUNK, len(means)))
