"""Which of many records are worth their fingerprint's detector, by what a suspect looks like."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import from_bytes
from w2m_ns.imaging.planes import luma
from w2m_ns.locate.retrieval.appearance import Appearance
from w2m_ns.locate.retrieval.gallery import Gallery, Likeness
from w2m_ns.locate.retrieval.vocabulary import Vocabulary
from w2m_ns.progress import Progress
from w2m_ns.verify.clip import Clip
from w2m_ns.verify.verifier import Scene, Suspect, Verifier

_EVERY = 4
"""Of a shot's frames, one in so many is scored."""


@dataclass(frozen=True)
class Ranking:
    """The records by how much one suspect looks like their scenes."""

    names: Mapping[Path, str]
    likeness: Likeness

    @property
    def order(self) -> list[Path]:
        """All of them, the likeliest first."""
        return sorted(self.names, key=lambda path: -self.likeness.scores.get(self.names[path], math.inf))

    @property
    def shortlist(self) -> list[Path]:
        listed = self.likeness.shortlist()
        return [path for path, name in self.names.items() if name in listed or name not in self.likeness.scores]

    def rivals(self, located: Iterable[Path]) -> list[Path]:
        """What else to try, once these of the shortlist were located."""
        listed = self.likeness.shortlist()
        rivals = self.likeness.rivals(listed.intersection(map(self.names.__getitem__, located)), listed)
        return [path for path, name in self.names.items() if name in rivals]


class Screen:
    """A record's appearance is cached under its first digest, which fixes the original and needs no decrypting."""

    def __init__(self, verifiers: Mapping[Path, Verifier], progress: Progress) -> None:
        self._gallery = Gallery()
        self._names = {path: verifier.record.digests[0] for path, verifier in verifiers.items()}
        missing = [verifiers[path] for path, name in self._names.items() if not self._gallery.has(name)]
        for done, verifier in enumerate(missing):
            progress(f"Indexing record {done + 1} of {len(missing)} (once)", 0, 1)
            with suppress(W2MError):  # It stays on every shortlist, and is reported when a suspect is tested.
                self._gallery.add(verifier.record.digests[0], partial(_appearance, verifier))
            verifier.release()

    def ranked(self, suspect: Suspect) -> Ranking:
        return Ranking(self._names, self._likeness(suspect))

    def _likeness(self, suspect: Suspect) -> Likeness:
        if isinstance(suspect, Scene):
            return self._gallery.scene(suspect.gaussians)
        if isinstance(suspect, Clip):
            frames = (frame for shot in suspect.shots for frame in shot[min(1, len(shot) - 1) :: _EVERY])
            return self._gallery.pictures(luma(from_bytes(frame).numpy()) for frame in frames)
        return self._gallery.picture(luma(suspect.float().cpu().numpy()))


def _appearance(verifier: Verifier, vocabulary: Vocabulary) -> Appearance:
    detector = verifier.fingerprint
    return Appearance.of(detector.levels[0].gaussians, detector.landmarks, vocabulary)
