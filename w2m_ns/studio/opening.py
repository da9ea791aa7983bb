"""Where the viewer opens. The scene keeps its own axes and units, so the viewer has to adapt to it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from w2m_ns.cameras import Camera

_CONVERGING = 0.02
"""The least mean sin^2 of the angle between the optical axes and any one direction: a spread of about 8 degrees."""


def up_direction(cameras: Sequence[Camera]) -> np.ndarray:
    up = np.mean([camera.up for camera in cameras], 0)
    return up / np.linalg.norm(up) if np.linalg.norm(up) > 0.1 else cameras[0].up


def subject_centre(cameras: Sequence[Camera]) -> np.ndarray | None:
    """The point nearest to all optical axes: sum_i P_i (x - position_i) = 0, with P_i = I - forward_i forward_i^T.

    None if the photos do not surround a subject: they look the same way, or outwards.
    """
    positions, forwards = (np.array([getattr(camera, name) for camera in cameras]) for name in ("position", "forward"))
    across = np.eye(3) - forwards[:, :, None] * forwards[:, None]
    if np.linalg.eigvalsh(across.mean(0))[0] < _CONVERGING:
        return None
    centre = np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, positions))
    return centre if np.mean(((centre - positions) * forwards).sum(1) > 0) > 0.9 else None
