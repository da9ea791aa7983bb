"""Where in a picture a scene may be: within its plain margins, or in one of the pictures on a page."""

from __future__ import annotations

import cv2
import numpy as np

from w2m_ns.imaging.planes import resized
from w2m_ns.locate.verification import Box, widened

# Tuned on generated pages and feeds.
_STEP, _PLAIN = 4, 2.5 / 255
_LEAST_GROUND, _LEAST_AREA, _SOLID = 0.15, 0.03, 0.85
_LEAST_OBJECT, _OBJECT_MARGIN = 0.003, 0.4
"""Of a thing that is shown on the page's own ground: its solid part's area, and room for the rest of it."""
_MOST = 5


def content(grey: np.ndarray) -> Box:
    small = resized(grey, *(max(1, side // _STEP) for side in grey.shape[::-1]))
    edges = np.abs(cv2.Laplacian(small, -1)) > _PLAIN
    left, top, width, height = (_STEP * each for each in cv2.boundingRect(edges.astype(np.uint8)))
    return widened((left, top, width or grey.shape[1], height or len(grey)), 0.05, *grey.shape[::-1])


def panels(grey: np.ndarray) -> list[Box]:
    """Solid patches, where text and rules are thin; the largest first. None, unless a plain ground has a rectangle."""
    small = grey[::_STEP, ::_STEP]
    levels = np.bincount((small * 255).round().astype(np.uint8).ravel())
    if levels.max() < _LEAST_GROUND * small.size:  # Of one exact level, as a page is and a wall is not.
        return []
    figure = np.abs(small - levels.argmax() / 255) > _PLAIN
    solid = cv2.morphologyEx(figure.astype(np.uint8), cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    parts = cv2.connectedComponentsWithStats(solid, connectivity=4)[2][1:]
    parts = parts[np.argsort(-parts[:, 4])[:_MOST]]
    framed = (parts[:, 4] > _LEAST_AREA * small.size) & (parts[:, 4] > _SOLID * parts[:, 2] * parts[:, 3])
    return [
        widened(tuple((_STEP * part[:4]).tolist()), _OBJECT_MARGIN * (not frame), *grey.shape[::-1])
        for part, frame in zip(parts, framed, strict=True)
        if framed.any() and part[4] > _LEAST_OBJECT * small.size
    ]
