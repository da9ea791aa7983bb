"""The pictures on a page: large solid patches on a plain ground, where text and rules are thin."""

from __future__ import annotations

import cv2
import numpy as np

from w2m_ns.locate.verification import Box

# Tuned on generated pages and feeds.
_STEP, _PLAIN = 4, 2.5 / 255
_LEAST_GROUND, _LEAST_AREA, _SOLID = 0.15, 0.03, 0.85
_MOST = 4


def panels(grey: np.ndarray) -> list[Box]:
    """The largest first. None, unless the picture has a plain ground with rectangles on it."""
    small = grey[::_STEP, ::_STEP]
    levels = np.bincount((small * 255).round().astype(np.uint8).ravel())
    if levels.max() < _LEAST_GROUND * small.size:  # Of one exact level, as a page is and a wall is not.
        return []
    figure = np.abs(small - levels.argmax() / 255) > _PLAIN
    solid = cv2.morphologyEx(figure.astype(np.uint8), cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    parts = cv2.connectedComponentsWithStats(solid, connectivity=4)[2][1:]
    parts = parts[np.argsort(-parts[:, 4])]
    parts = parts[(parts[:, 4] > _LEAST_AREA * small.size)][:_MOST]
    if not (parts[:, 4] > _SOLID * parts[:, 2] * parts[:, 3]).any():
        return []
    return [(left, top, width, height) for left, top, width, height in (_STEP * parts[:, :4]).tolist()]
