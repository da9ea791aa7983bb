"""Fitting a camera of which nothing is known: pose, focal length, principal point (a crop moves it), aspect and skew.

For a small subject, focal length trades against distance and the principal point against rotation. The parameters
are ones that do not: the subject's rotation about its centre (3), where that centre falls in the picture (2),
its magnification (1), its distance (1) and bearing from the axis (2) with all those held, the aspect and the skew.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from w2m_ns.cameras import Camera

Errors = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""From projected points [n, 2] to errors [n, k], their derivatives by the projection [n, k, 2], and weights [n]."""

_DAMPING, _LONGEST = 1e-4, 0.3
"""Of the normal equations; and the longest step in any parameter."""
_FOCAL, _SPREADS = 0.85, np.array([0.6, 0.2, 0.2, 0.015, 0.015])
"""What is expected before any data: the focal length over the longer side; then the spreads of its logarithm, of the
principal point about the middle in units of that side, of the aspect's logarithm, and of the skew."""


def project(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pixels [n, 2] and depths [n]."""
    matrix = _matrix(camera)
    homogeneous = points @ matrix[:, :3].T + matrix[:, 3]
    depths = homogeneous[:, 2]
    return homogeneous[:, :2] / np.where(depths > 1e-12, depths, 1e-12)[:, None], depths


def fit(camera: Camera, points: np.ndarray, errors: Errors, steps: int) -> Camera:
    """Damped Gauss-Newton with reweighting. The weighted errors should be of about unit size."""
    centre, extended = np.median(points, 0), np.c_[points - np.median(points, 0), np.ones(len(points))]
    shift = np.eye(4)
    shift[:3, 3] = centre
    for _ in range(steps):
        if project(camera, centre[None])[1][0] <= 0:
            break
        matrix, (slopes, by_prior) = _matrix(camera) @ shift, _derivatives(camera, centre)
        homogeneous = extended @ matrix.T
        ahead = homogeneous[:, 2] > 0.02 * matrix[2, 3]
        depths = np.where(ahead, homogeneous[:, 2], 1.0)[:, None]
        pixels = homogeneous[:, :2] / depths
        error, by_pixel, weights = errors(pixels)
        by_homogeneous = np.concatenate([by_pixel, -(by_pixel @ pixels[:, :, None])], 2) / depths[:, :, None]
        root = np.sqrt(weights * ahead)[:, None]
        by_matrix = (by_homogeneous * root[:, :, None])[..., None] * extended[:, None, None]
        jacobian = by_matrix.reshape(-1, 12) @ slopes.reshape(-1, 12).T
        prior = _prior_residuals(camera)
        normal = jacobian.T @ jacobian + by_prior.T @ by_prior
        normal += np.diag(_DAMPING * normal.diagonal() + 1e-6)
        step = -np.linalg.solve(normal, jacobian.T @ (error * root).ravel() + by_prior.T @ prior)
        if not np.isfinite(step).all():
            break
        camera = _moved(camera, centre, step / max(1.0, np.abs(step).max() / _LONGEST))
        if step @ normal @ step < 0.5:
            break
    return camera


def fit_points(camera: Camera, points: np.ndarray, pixels: np.ndarray, scale: float, steps: int) -> Camera:
    """To correspondences, under a Cauchy loss of this scale in pixels."""
    by_pixel = np.broadcast_to(np.eye(2), (len(points), 2, 2))

    def errors(projected: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        error = projected - pixels
        return error, by_pixel, 2 / (scale**2 + np.square(error).sum(1))

    return fit(camera, points, errors, steps)


def dollied(camera: Camera, points: np.ndarray, factor: float) -> Camera:
    """From this many times as far, and zoomed so that the points keep their size."""
    return _moved(camera, np.median(points, 0), math.log(factor) * np.eye(11)[6])


def _matrix(camera: Camera) -> np.ndarray:
    return _intrinsics(camera) @ camera.skewed_pose(0.0)[:3]


def _intrinsics(camera: Camera) -> np.ndarray:
    return np.array([[camera.fx, camera.fx * camera.skew, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])


def _prior_residuals(camera: Camera) -> np.ndarray:
    side = max(camera.width, camera.height)
    off_centre = (camera.cx - camera.width / 2) / side, (camera.cy - camera.height / 2) / side
    aspect = math.log(camera.fy / camera.fx)
    return np.array([math.log(camera.fx / side / _FOCAL), *off_centre, aspect, camera.skew]) / _SPREADS


def _derivatives(camera: Camera, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By the step of `_moved`: of the matrix that projects offsets from the centre [11, 3, 4], and of the prior."""
    rigid, fx, fy, skew = camera.skewed_pose(0.0)[:3], camera.fx, camera.fy, camera.skew
    rotation, place = rigid[:, :3], rigid @ (*centre, 1)
    x, y, _ = bearing = place / place[2]
    turns, lens, pose = np.zeros((11, 3)), np.zeros((11, 3, 3)), np.zeros((11, 3, 4))
    turns[:3], turns[7:9] = np.eye(3), np.array([[0, 1, -y], [-1, 0, x]]) / (bearing @ bearing)
    pose[:, :, :3] = rotation[[2, 0, 1]] * turns[:, [1, 2, 0], None] - rotation[[1, 2, 0]] * turns[:, [2, 0, 1], None]
    pose[6, :, 3], pose[(7, 8), (0, 1), 3] = place, place[2]
    lens[(3, 7, 8), 0, 2], lens[(4, 8), 1, 2], lens[10, 0] = (fx, -fx, -fx * skew), (fy, -fy), (0, fx, -fx * y)
    lens[(5, 6), 0], lens[(5, 6, 9), 1] = (fx, fx * skew, -fx * (x + skew * y)), (0, fy, -fy * y)
    side, zoom = max(camera.width, camera.height), lens[:, 0, 0] / fx
    by_prior = np.array([zoom, lens[:, 0, 2] / side, lens[:, 1, 2] / side, lens[:, 1, 1] / fy - zoom, np.eye(11)[10]])
    return lens @ np.column_stack([rotation, place]) + _intrinsics(camera) @ pose, by_prior / _SPREADS[:, None]


def _moved(camera: Camera, centre: np.ndarray, step: np.ndarray) -> Camera:
    rigid, skew = camera.skewed_pose(0.0)[:3], camera.skew + step[10]
    rotation, (x, y, z) = rigid[:, :3], rigid @ (*centre, 1)
    before, after = np.array([x / z, y / z, 1.0]), np.array([x / z + step[7], y / z + step[8], 1.0])
    swing = np.array([-step[8], step[7], before[0] * step[8] - before[1] * step[7]]) / (before @ before)
    pose = np.eye(4)
    pose[:3, :3] = cv2.Rodrigues(swing + step[:3])[0] @ rotation  # The subject turns with the line of sight.
    pose[:3, 3] = z * math.exp(step[6]) * after - pose[:3, :3] @ centre
    pose[0] += skew * pose[1]
    zoom = math.exp(step[5] + step[6])
    fx, fy = camera.fx * zoom, camera.fy * zoom * math.exp(step[9])
    cx = camera.cx + camera.fx * (before[0] + camera.skew * before[1] + step[3]) - fx * (after[0] + skew * after[1])
    cy = camera.cy + camera.fy * (before[1] + step[4]) - fy * after[1]
    return replace(camera, world_to_camera=pose, fx=fx, fy=fy, cx=cx, cy=cy)
