"""Georeferenced captures, which lie so far from zero that float32 would snap them to a grid."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError


def local_origin(path: Path, cameras: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A round position among the cameras [N, 3] of such a capture, and zero for any other.

    float32 has steps of up to 2^-23 of a coordinate. At 1000 radii out they are 1/8000 of the radius, a pixel of a
    large photo. A survey in metres resolves far less than its radius, so past 100 km ten radii are enough.
    """
    centre = np.median(cameras, axis=0)
    reach = np.median(np.abs(points - centre).max(1)) if len(points) else 0
    distance, spread = np.abs(centre).max(), np.abs(cameras - centre).max()
    radius = max(spread, reach) if reach < distance / 2 else spread
    if radius <= 1e-12 * distance or distance < (10 if distance > 1e5 else 1000) * radius:
        return np.zeros(3)
    step = float(np.spacing(np.float32(distance)))
    for what, positions, tolerance in ("camera positions", cameras, 1e-3), ("seed points", points, 1e-2):
        if step > tolerance * radius and _were_float32(positions):
            raise W2MError(
                f"{path}: its {what} were saved in single precision {distance:,.0f} units from zero, which snapped "
                f"them to steps of {step:g}. Export them again in a local coordinate system."
            )
    unit = 10.0 ** np.floor(np.log10(radius))
    return np.round(centre / unit) * unit + 0.0


def shifted(camera: Camera, origin: np.ndarray) -> Camera:
    """The same camera in coordinates whose zero is at ``origin``."""
    pose = camera.world_to_camera.copy()
    pose[:3, 3] += pose[:3, :3] @ origin
    return replace(camera, world_to_camera=pose)


def _were_float32(positions: np.ndarray) -> bool:
    """Whether every number is a float32, and not just because all are round."""
    exact = np.abs(positions - positions.astype(np.float32)) < 1e-7
    return bool(exact.all() and (np.abs(4 * positions - np.round(4 * positions)) > 1e-6).any())
