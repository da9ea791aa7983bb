"""Other places to look from. `distance` is how far ahead of the camera its subject lies."""

from __future__ import annotations

import math

import numpy as np

from w2m_ns.cameras import Camera


def framed(camera: Camera, width: int, height: int) -> Camera:
    """The view in a window of another shape. The vertical field of view is kept, as viewers keep it."""
    tall = camera.scaled(height / camera.height)
    return tall.cropped((tall.width - width) // 2, 0, width, height)


def dolly(camera: Camera, distance: float, factor: float) -> Camera:
    """Move along the line of sight, to `factor` times the distance."""
    target = camera.position + distance * camera.forward
    return camera.aimed(target - factor * distance * camera.forward, target, camera.up)


def swing(camera: Camera, distance: float, degrees: float, heading: float = 0.0, roll: float = 0.0) -> Camera:
    """Orbit the subject by `degrees`: to the right at a `heading` of 0 degrees, upwards at 90. Then roll."""
    angle, heading, roll = math.radians(degrees), math.radians(heading), math.radians(roll)
    right = np.cross(camera.forward, camera.up)
    aside = math.cos(heading) * right + math.sin(heading) * camera.up
    target = camera.position + distance * camera.forward
    position = target + distance * (math.sin(angle) * aside - math.cos(angle) * camera.forward)
    return camera.aimed(position, target, math.cos(roll) * camera.up + math.sin(roll) * right)
