"""The fingerprint's detector: from pictures, frames or a stolen file to evidence. It never sees a message."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.fingerprint.carrier import Reference
from w2m_ns.fingerprint.evidence import Evidence
from w2m_ns.fingerprint.reading import Sighting, read, sums
from w2m_ns.fingerprint.tuning import RIGID_SHARE
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.panoramas import faces, flat_view, may_be_panorama
from w2m_ns.imaging.planes import luma
from w2m_ns.kernels.cores import side_by_side
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.landmarks import Landmarks, build_landmarks, cached_landmarks, extend_landmarks
from w2m_ns.locate.search import locate
from w2m_ns.locate.verification import covered
from w2m_ns.progress import Progress, silent
from w2m_ns.render.device import choose_device

_ENOUGH_VIEWS = 8
"""Of a video or a file. Further ones show much the same Gaussians."""
_LANDMARK_LEVELS = 3
_GOLDEN = 0.618
_BENT_FIT = 0.7


class FingerprintDetector:
    """`levels` are the original's levels of detail, finest first. Pictures are [3, H, W] in 0..1.

    Without `cache`, landmarks are learnt afresh and left nowhere. `device` draws their views. The rest is drawn on
    the CPU, whose rasterizer alone has every viewer's style.
    """

    def __init__(
        self, levels: Sequence[Reference], progress: Progress = silent, cache: bool = True, device: str = "auto"
    ) -> None:
        self.levels, self._progress, self._cache, self._device = levels, progress, cache, device

    @cached_property
    def first_landmarks(self) -> Landmarks:
        return self._learnt("first", lambda levels: build_landmarks(levels, self._progress))

    @cached_property
    def landmarks(self) -> Landmarks:
        """All of them."""
        return self._learnt("all", lambda levels: extend_landmarks(levels, self.first_landmarks, self._progress))

    def picture(self, image: Tensor) -> Evidence:
        return self._picture(_planes(image))

    def pictures(self, images: Sequence[Tensor]) -> list[Evidence]:
        """`picture` of each, on all cores."""
        _ = self.landmarks  # Among many pictures some need them all, and one thread would learn them alone.
        return [*side_by_side(lambda index: self.picture(images[index]), len(images), len(self.levels[0].gaussians))]

    def frames(self, images: Iterable[Tensor]) -> Evidence:
        pictures = [(255 * _planes(image)).round().astype(np.uint8) for image in images]
        spread = np.argsort(np.arange(len(pictures)) * _GOLDEN % 1)  # Any first few are far apart.
        return self._views(pictures[index].astype(np.float32) / 255 for index in spread)

    def scene(self, gaussians: Gaussians) -> Evidence:
        from w2m_ns.fingerprint.stolen import file_evidence  # SciPy takes a quarter of a second to load.

        return file_evidence(gaussians.to("cpu"), self.levels, self._views)

    def view(self, image: Tensor, camera: Camera, level: int = 0) -> Evidence:
        """For W2M's own render from a known camera."""
        reference = self.levels[level]
        left, top, width, height = box = covered(reference.gaussians, camera) or (0, 0, camera.width, camera.height)
        drawing, rgb = Drawing(reference.gaussians, camera.cropped(*box)), _planes(image)
        return Evidence(sums(drawing, rgb[:, top : top + height, left : left + width], reference.carrier), located=True)

    def _learnt(self, stage: str, learn: Callable[[list[Gaussians]], Landmarks]) -> Landmarks:
        levels = [level.gaussians for level in self.levels[:_LANDMARK_LEVELS]]

        def build() -> Landmarks:
            return learn([level.to(choose_device(self._device)) for level in levels])

        return cached_landmarks(levels, stage, build) if self._cache else build()

    def _picture(self, rgb: np.ndarray) -> Evidence:
        """If no pinhole explains it well and it may be a panorama, it is read as one too. The better fit is kept."""
        flat = self._flat(rgb)
        if _fit(flat) >= RIGID_SHARE or not may_be_panorama(luma(rgb)):
            return flat
        return max(self._round(rgb), flat, key=_fit)

    def _flat(self, rgb: np.ndarray) -> Evidence:
        return Evidence.pool(Evidence(found, True, (sighting,)) for found, sighting in self._readings(rgb))

    def _round(self, rgb: np.ndarray) -> Evidence:
        """The faces are parts of one picture, so their sums add up as they are."""
        parts = [(*each, face) for face in faces(luma(rgb)) for each in self._readings(flat_view(rgb, face))]
        sightings = tuple(replace(sighting, face=face) for _, sighting, face in parts)
        return Evidence(np.sum([found for found, _, _ in parts], 0), True, sightings) if parts else Evidence()

    def _readings(self, rgb: np.ndarray) -> list[tuple[np.ndarray, Sighting]]:
        locations = locate(luma(rgb), self.levels[0].gaussians, self.first_landmarks, lambda: self.landmarks)
        return [read(rgb, location, self.levels) for location in locations]

    def _views(self, pictures: Iterable[np.ndarray]) -> Evidence:
        parts = []
        for rgb in pictures:
            parts.append(self._picture(rgb))
            if sum(len(part.sightings) for part in parts) >= _ENOUGH_VIEWS:
                break
        return Evidence.pool(parts)


def _fit(evidence: Evidence) -> float:
    """The share of the picture's detail that agrees, on average. What needed bending counts for less."""
    places = [each.location for each in evidence.sightings]
    shares = [place.share * (_BENT_FIT if place.bent else 1) for place in places]
    return float(np.average(shares, weights=[place.support for place in places])) if places else 0.0


def _planes(image: Tensor) -> np.ndarray:
    return image.detach().to("cpu", torch.float32).numpy()
