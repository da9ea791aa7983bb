"""Where the viewer opens. The scene keeps its own axes and units, so the viewer has to adapt to it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from w2m_ns.cameras import Camera, meeting_point

_CONVERGING = 0.02
"""The least mean sin^2 of the angle between the optical axes and any one direction: a spread of about 8 degrees."""


def up_direction(cameras: Sequence[Camera]) -> np.ndarray:
    up = np.mean([camera.up for camera in cameras], 0)
    return up / np.linalg.norm(up) if np.linalg.norm(up) > 0.1 else cameras[0].up


def subject_centre(cameras: Sequence[Camera]) -> np.ndarray | None:
    """None if the photos do not surround a subject: they look the same way, or outwards."""
    forwards, (centre, depths) = np.array([camera.forward for camera in cameras]), meeting_point(cameras)
    converging = 1 - np.linalg.eigvalsh(forwards.T @ forwards / len(forwards))[-1] >= _CONVERGING
    return centre if converging and np.mean(depths > 0) > 0.9 else None
