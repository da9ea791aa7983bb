"""The fingerprint's detector: from pictures, frames or a stolen file to evidence. It never sees a message."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.fingerprint.carrier import Reference
from w2m_ns.fingerprint.reading import Sighting, read, sums, twin_evidence
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.planes import luma
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.landmarks import Landmarks, build_landmarks, cached_landmarks
from w2m_ns.locate.search import locate
from w2m_ns.locate.tuning import BACKDROP
from w2m_ns.mark.chips import CHIPS
from w2m_ns.progress import Progress, silent
from w2m_ns.viewpoints import Viewpoints

_ENOUGH_VIEWS = 8
"""Of a video or a file. Further ones show much the same Gaussians."""
_FILE_VIEWS = 16
_LANDMARK_LEVELS = 3
_GOLDEN = 0.618


@dataclass(frozen=True, eq=False)
class Evidence:
    sums: np.ndarray = field(default_factory=lambda: np.zeros(CHIPS))
    """[CHIPS]: for a recipient's copy, it leans towards their chips. Only its direction counts."""
    located: bool = False
    sightings: tuple[Sighting, ...] = ()

    @staticmethod
    def pool(parts: Iterable[Evidence]) -> Evidence:
        """Each located part gets an equal say."""
        located = [part for part in parts if part.located]
        total = sum((part.sums / (np.linalg.norm(part.sums) + 1e-300) for part in located), np.zeros(CHIPS))
        return Evidence(total, bool(located), tuple(sighting for part in located for sighting in part.sightings))


class FingerprintDetector:
    """`levels` are the original's levels of detail, finest first. Pictures are [3, H, W] in 0..1.

    Without `cache`, landmarks are learnt afresh and left nowhere.
    """

    def __init__(self, levels: Sequence[Reference], progress: Progress = silent, cache: bool = True) -> None:
        self.levels, self._progress, self._cache = levels, progress, cache

    @cached_property
    def landmarks(self) -> Landmarks:
        learn = cached_landmarks if self._cache else build_landmarks
        return learn([level.gaussians for level in self.levels[:_LANDMARK_LEVELS]], self._progress)

    def picture(self, image: Tensor) -> Evidence:
        return self._grey(_grey(image))

    def frames(self, images: Iterable[Tensor]) -> Evidence:
        greys = [(255 * _grey(image)).astype(np.float16) for image in images]
        spread = np.argsort(np.arange(len(greys)) * _GOLDEN % 1)  # Any first few are far apart.
        return self._views(greys[index].astype(np.float32) / 255 for index in spread)

    def scene(self, gaussians: Gaussians) -> Evidence:
        """By the Gaussians' twins if it has any; else, as for a retrained or merged file, by locating renders of it."""
        suspect = gaussians.to("cpu")
        for level in sorted(self.levels, key=lambda level: abs(len(level.gaussians) - len(suspect))):
            if (found := twin_evidence(suspect, level)) is not None:
                return Evidence(found, located=True)
        cameras = Viewpoints(suspect).visitors(_FILE_VIEWS, size=720)
        return self._views(Drawing(suspect, camera).grey(BACKDROP) for camera in cameras)

    def view(self, image: Tensor, camera: Camera, level: int = 0) -> Evidence:
        """For W2M's own render from a known camera."""
        reference = self.levels[level]
        return Evidence(sums(Drawing(reference.gaussians, camera), _grey(image), reference.carrier), located=True)

    def _grey(self, grey: np.ndarray) -> Evidence:
        locations = locate(grey, self.levels[0].gaussians, self.landmarks)
        readings = (read(grey, location, self.levels) for location in locations)
        return Evidence.pool(Evidence(found, True, (sighting,)) for found, sighting in readings)

    def _views(self, greys: Iterable[np.ndarray]) -> Evidence:
        parts = []
        for grey in greys:
            parts.append(self._grey(grey))
            if sum(part.located for part in parts) == _ENOUGH_VIEWS:
                break
        return Evidence.pool(parts)


def _grey(image: Tensor) -> np.ndarray:
    return luma(image.detach().to("cpu", torch.float32).numpy())
