"""Which checks a copy gets: every held-out view for the first of its kind, and a glance for those that follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from w2m_ns.cameras import Camera
from w2m_ns.files.splats import read_splat
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.ledger import read_note, write_note
from w2m_ns.mark.record import Record
from w2m_ns.progress import Progress
from w2m_ns.publish.check import Judge, Reader, Shot, Watch, photograph, views_to_watch
from w2m_ns.publish.editions import Edition
from w2m_ns.publish.export import Summary
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.masters import Master
from w2m_ns.publish.original import MIN_GAUSSIANS, Original

if TYPE_CHECKING:
    from w2m_ns.fingerprint.detector import FingerprintDetector


@dataclass(frozen=True)
class BlindCheck:
    read: Reader
    cameras: Sequence[Camera]
    """Like those that the mark was trained on, and none of them."""


Inspection = tuple[Summary, list[Shot]]
"""The shots are those of a full check, and have pictures."""


class Inspector:
    def __init__(self, original: Original, fingerprints: Fingerprints | None) -> None:
        self._original, self._fingerprints = original, fingerprints
        self._watches: dict[str, list[Watch]] = {}

    def blind_only(self, path: Path, judge: Judge, blind: BlindCheck, progress: Progress) -> Inspection:
        """Under a version 1 record, whose copies may have their rows in any order."""
        shots = self._shots(read_splat(path).usable_rows(), blind.cameras, blind.read, progress)
        return judge.summary(shots), shots

    def inspect(
        self, path: Path, master: Master, edition: Edition, judge: Judge, blind: BlindCheck | None, progress: Progress
    ) -> Inspection:
        assert self._fingerprints is not None and judge.record.database is not None
        record, added, carriers = judge.record, master.read(path), self._fingerprints.carriers
        levels = self._fingerprints.fold(added - edition.blind["sh0"] if edition.blind else added)
        large = (sums for sums, each in zip(levels, carriers, strict=True) if len(each) >= MIN_GAUSSIANS)
        present = all(judge(sums).found for sums in (levels[0], *large))
        kind = f"views {edition.ending} {edition.gain!r}"
        if blind is None and (watches := self._watching(kind, record, master)):
            finest = added[: len(carriers[0])]
            glance = judge.summary([each.shot(finest, carriers[0]) for each in watches])
            if glance.traceable or not present:  # otherwise the two views may be poor ones, and all of them decide
                return replace(glance, readable=present), []

        scene = master.scene(path, added)
        standing = self._shots(scene, record.cameras, None, progress)
        own = [] if blind is None else self._shots(scene, blind.cameras, blind.read, progress)
        summary = judge.summary(own, standing) if own else judge.summary(standing)
        if blind is None and present and summary.traceable:
            write_note(judge.record.database, kind, views_to_watch(standing))
        return replace(summary, readable=summary.readable and present), standing + own

    def _watching(self, kind: str, record: Record, master: Master) -> list[Watch]:
        """No views, until a copy of this kind has passed the full check."""
        if not self._watches.get(kind) and record.database is not None:
            chosen, original = read_note(record.database, kind) or [], self._original.gaussians
            views = ((camera, float(index % 2 == 0)) for index, camera in enumerate(record.cameras) if index in chosen)
            self._watches[kind] = [Watch(master.gaussians, original, *view) for view in views]
        return self._watches[kind]

    def _shots(self, copy: Gaussians, cameras: Sequence[Camera], read: Reader | None, progress: Progress) -> list[Shot]:
        detector, shots = self._detector, list[Shot]()
        detect = None if detector is None else lambda image, camera: detector.view(image, camera).sums
        for shot in photograph(copy, self._original.gaussians, cameras, detect, read):
            shots.append(shot)
            progress("Checking the file", len(shots), len(cameras))
        return shots

    @cached_property
    def _detector(self) -> FingerprintDetector | None:
        if self._fingerprints is None:
            return None
        from w2m_ns.fingerprint.detector import FingerprintDetector, Reference

        return FingerprintDetector([Reference(self._original.gaussians, self._fingerprints.carriers[0])])
