"""What any matcher hands to `pose`: weighted 2D-3D matches, and groups of them that agree."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from w2m_ns.cameras import Camera


@dataclass(frozen=True, eq=False)
class Matches:
    """A pixel may have several. Most are wrong."""

    pixels: np.ndarray  # [M, 2]
    points: np.ndarray  # [M, 3]
    weights: np.ndarray  # [M]
    sizes: np.ndarray  # [M]: of the patch that was matched, in pixels
    directions: np.ndarray  # [M, 3]: along which the point looks like that patch
    magnifications: np.ndarray  # [M]: the log of focal length over distance at which it does

    @cached_property
    def places(self) -> np.ndarray:
        return places(self.pixels)


class Cluster(NamedTuple):
    score: float
    members: np.ndarray
    """Rows of the matches."""
    camera: Camera
    """A first guess."""


class Matched(Protocol):
    """One picture against one scene."""

    @property
    def matches(self) -> Matches: ...

    def clusters(self, count: int) -> list[Cluster]:
        """The best first."""

    def select(self, kept: np.ndarray) -> Matched: ...


def places(pixels: np.ndarray) -> np.ndarray:
    """[M]: numbers the patches of a picture, so that a crowd of keypoints can count once."""
    return np.unique((pixels // 6).astype(np.int64) @ (1, 1 << 16), return_inverse=True)[1]
