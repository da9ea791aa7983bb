"""Coordinates: other axes, node transforms, and positions too far from zero for float32."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch

from w2m_ns.files.splats.limits import FormatError
from w2m_ns.gaussians import Gaussians

FAR = 1000.0
"""Nearer zero than this, float32 has steps under 0.0001 units and positions are left as they are."""
TOLERANCE = 1 / 8
"""How far rounding may move a Gaussian, in units of the median Gaussian's longest axis."""


def local_origin(means: np.ndarray, log_scales: np.ndarray) -> tuple[float, ...]:
    """Whole units near the middle of a scene that lies too far out to be drawn in float32; zero for any other."""
    finite = np.isfinite(means).all(axis=1) & np.isfinite(log_scales.max(axis=1))
    if finite.any():
        middle = np.rint(np.median(means[finite], axis=0))
        distance = float(np.abs(middle).max())
        # Drawing needs ten times the precision that storing does: a view subtracts the camera's position.
        if FAR < distance < 1e15 and math.log(distance * 2**-23 * 10 / TOLERANCE) > _size(log_scales[finite]):
            return tuple(middle.tolist())
    return 0.0, 0.0, 0.0


def about_zero(gaussians: Gaussians, origin: tuple[float, ...], logarithmic: bool = False) -> Gaussians:
    """At their true positions, for a format whose viewers hold them, or their logarithms, in float32."""
    if not any(origin):
        return gaussians
    true = gaussians.means.double() + torch.tensor(origin, dtype=torch.float64)
    error = float((true.float() - true).abs().max())
    if logarithmic:
        distance = float(true.abs().max())
        error += distance * float(np.spacing(np.float32(math.log1p(distance)))) / 2
    if error and math.log(error / TOLERANCE) > _size(gaussians.log_scales.numpy()):
        place = ", ".join(f"{value:.0f}" for value in origin)
        raise FormatError(
            f"cannot hold this scene: it lies at ({place}), where this format would move its Gaussians by "
            f"{error:.2g} units. Write .ply or .glb instead"
        )
    return replace(gaussians, means=true.float())


def _size(log_scales: np.ndarray) -> float:
    return float(np.median(log_scales.max(axis=1)))


def transformed(gaussians: Gaussians, linear: np.ndarray) -> Gaussians:
    """Under x -> ``linear`` x, for a rotation or a reflection times a number."""
    from scipy.spatial.transform import Rotation

    determinant = float(np.linalg.det(linear))
    scale = abs(determinant) ** (1 / 3)
    turn = linear / scale
    x, y, z, w = Rotation.from_matrix(turn * np.sign(determinant)).as_quat()  # an ellipsoid is the same under -1
    product = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
    # The new colour in direction d is the old one in turn^T d. Each degree is closed under that, so the fit is exact.
    directions = np.random.default_rng(0).normal(size=(64, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    mixing = np.linalg.lstsq(_harmonics(directions), _harmonics(directions @ turn), rcond=None)[0].round(9)
    count = gaussians.sh_rest.shape[1]
    return replace(
        gaussians,
        means=gaussians.means @ torch.from_numpy(linear.T).float(),
        log_scales=gaussians.log_scales + math.log(scale),
        quats=gaussians.quats @ torch.from_numpy(product.T).float(),
        sh_rest=torch.from_numpy(mixing[:count, :count]).float() @ gaussians.sh_rest,
    )


def _harmonics(directions: np.ndarray) -> np.ndarray:
    """The real spherical harmonics of degrees 1 to 3, with the Condon-Shortley phase, as splats use them."""
    from scipy.special import lpmv

    x, y, z = directions.T
    columns = []
    for degree in 1, 2, 3:
        for order in range(-degree, degree + 1):
            m = abs(order)
            norm = (2 * degree + 1) / (4 * math.pi) * math.factorial(degree - m) / math.factorial(degree + m)
            wave = (np.sin if order < 0 else np.cos)(m * np.arctan2(y, x))
            columns.append(math.sqrt(norm * (2 if m else 1)) * lpmv(m, degree, z.clip(-1, 1)) * wave)
    return np.column_stack(columns)
