"""Which of the user's records are of a scene that a new input may have come from.

It is verify's shortlist, by Gaussians' shapes and by renders. A record's own few views stand in for its landmarks,
which take minutes to learn.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.fingerprint.design import HELD_OUT
from w2m_ns.gaussians import Gaussians
from w2m_ns.locate import tuning
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.landmarks import landmarks_in
from w2m_ns.locate.retrieval.appearance import Appearance
from w2m_ns.locate.retrieval.gallery import Gallery
from w2m_ns.locate.retrieval.vocabulary import Vocabulary
from w2m_ns.locate.twins import find_twins
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Record
from w2m_ns.progress import Progress
from w2m_ns.viewpoints import survey

_ALIKE = 1.5
"""Cropped, decimated and moved copies of seven real scenes scored 2.5 or more, and unrelated scenes 1.1 at most."""
_SMALL = 0.01
"""So small a part of a scene has only 40 of the 4,096 Gaussians that are indexed, and is compared with all of them."""


def lookalikes(scene: Gaussians, records: Mapping[Path, tuple[Record, Key]], progress: Progress) -> Iterator[Path]:
    """Of these version 2 records; the most alike first."""
    gallery, names = Gallery(), dict[Path, list[str]]()
    for done, (path, (record, key)) in enumerate(records.items()):
        with suppress(W2MError):  # verify could not use a damaged record either
            by_level = {level: f"{record.digests[0]} level {level}" for level in record.levels}
            for level, name in by_level.items():
                if not gallery.has(name):
                    progress("Indexing earlier records (once)", done, len(records))
                    gallery.add(name, partial(_appearance, record, key, level))
            names[path] = list(by_level.values())
    progress("Comparing the input with earlier records", 0, 1)
    scores = gallery.scene(scene).scores
    best = {path: max(scores[name] for name in each) for path, each in names.items()}
    for path in sorted(best, key=best.__getitem__, reverse=True):
        if best[path] >= _ALIKE or _is_small_part(scene, *records[path]):
            yield path


def _is_small_part(scene: Gaussians, record: Record, key: Key) -> bool:
    large = (level for level in record.levels if len(scene) < _SMALL * record.count(level))
    with suppress(W2MError):
        return any(find_twins(scene, _level(record, key, level)) for level in large)
    return False


def _level(record: Record, key: Key, level: int) -> Gaussians:
    return Gaussians.cat([part.gaussians for part in record.parts(key, level, sh=False)])


def _appearance(record: Record, key: Key, level: int, vocabulary: Vocabulary) -> Appearance:
    """Coarser levels look like the finest, so they add one view and their own Gaussians."""
    scene = _level(record, key, level)
    cameras = (record.cameras or survey(scene, HELD_OUT))[: None if level == record.levels[0] else 1]
    drawings = (Drawing(scene, camera.sized(tuning.VIEW_SIZE)) for camera in cameras)
    return Appearance.of(scene, landmarks_in(drawings, tuning.BACKDROP, tuning.PER_VIEW), vocabulary)
