"""Test pictures, clips and scenes against one record, for each kind of mark that it has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind.decoders import Decoder, open_decoder
from w2m_ns.blind.detector import BlindDetector
from w2m_ns.blind.search import colour_sharpened
from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import from_bytes
from w2m_ns.fingerprint.carrier import Reference
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.distortions import quantise
from w2m_ns.mark.chips import chance
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import Reading, pool
from w2m_ns.mark.record import Record
from w2m_ns.mark.shortlist import Shortlist
from w2m_ns.mark.verdict import THRESHOLD, Candidates, Scores, Verdict, accuracies, blind_chances, decide, with_bits
from w2m_ns.progress import Progress, silent
from w2m_ns.verify.clip import Clip
from w2m_ns.verify.observation import Observation

if TYPE_CHECKING:
    from w2m_ns.fingerprint.detector import FingerprintDetector
    from w2m_ns.fingerprint.evidence import Evidence

_LEAST_VIEW = 400
_LEAST_SCORE = 4.0
"""No lower z can pass, so only the best of those is given a p-value."""


@dataclass(frozen=True)
class Scene:
    """A suspect splat. Its screenshots are kept, to serve every record."""

    gaussians: Gaussians
    device: torch.device | str = "auto"
    _views: dict[int, list[list[Tensor]]] = field(default_factory=dict)

    def views(self, size: int) -> list[list[Tensor]]:
        """For the blind detector: a group of screenshots for each guess at how the scene was framed."""
        from w2m_ns.render import render
        from w2m_ns.render.device import choose_device
        from w2m_ns.viewpoints import search_sets

        if size not in self._views:
            scene = self.gaussians.map(Tensor.detach).to(choose_device(self.device))
            self._views[size] = [  # On white and black in turn.
                [quantise(render(scene, camera, float(index % 2 == 0)).rgb) for index, camera in enumerate(cameras)]
                for cameras in search_sets(self.gaussians, size)
            ]
        return self._views[size]


Suspect = Tensor | Clip | Scene


class Verifier:
    """Tests the record's messages, or those given. Pictures are [3, H, W] in 0..1, of any size.

    ``reader`` and ``fingerprint`` are the record's blind decoder and fingerprint detector, for a caller that has them.
    ``issued`` is the record's whole list, where ``record`` is an earlier state of it.
    """

    def __init__(
        self,
        record: Record,
        key: Key,
        messages: Sequence[Message | str] | None = None,
        *,
        reader: Decoder | None = None,
        fingerprint: FingerprintDetector | None = None,
        issued: Sequence[Message] | None = None,
        progress: Progress = silent,
        device: str = "auto",
    ) -> None:
        record = record.unlocked(key)
        self.record, self.key, self._progress, self._device = record, key, progress, device
        self.has_blind, self.has_fingerprint = record.bits is not None, record.has_fingerprint
        self._reader = open_decoder(record, key) if reader is None and self.has_blind else reader
        self._fingerprint = fingerprint
        self._issued = record.messages if issued is None else issued
        self.messages = record.messages
        if messages is not None:
            tested = (record.find(each) or (Message(each) if isinstance(each, str) else each) for each in messages)
            self.messages = tuple(dict.fromkeys(tested))
            for message in self.messages if record.bits else ():
                message.check(self.reader.bits)
        if not self.messages:
            raise W2MError("There is no message to test: the record lists none, and none was given.")

    def take(self, record: Record) -> None:
        """Go on with the same record as its forks know it, where more recipients may be erased."""
        if record.erased:
            erased = {each.handle: each for each in record.erased.values()}
            self.messages, self._issued = (
                tuple(erased.get(record.handle(each), each) for each in some) for some in (self.messages, self._issued)
            )
            for cached in ("candidates", "_codebook"):
                vars(self).pop(cached, None)
        self.record = record

    @property
    def reader(self) -> Decoder:
        if self._reader is None:
            raise W2MError("The record has no blind mark.")
        return self._reader

    @property
    def fingerprint(self) -> FingerprintDetector:
        """Decrypts the original on first use."""
        if self._fingerprint is None:
            self._fingerprint = open_fingerprint(self.record, self.key, self._progress, self._device)
        return self._fingerprint

    @property
    def untested(self) -> frozenset[Message]:
        """The recipients whom the whole record lists, and who are not under test."""
        return frozenset(() if self.messages is self._issued else set(self._issued).difference(self.messages))

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.key, self.record.salt, self.reader.bits, self.messages, self._issued)

    @cached_property
    def _codebook(self) -> Shortlist:
        return Shortlist([self.record.seed(self.key, message) for message in self.messages])

    def load(self) -> None:
        """Decrypt the original now, if there is one, so that a damaged record is not taken for a faulty suspect."""
        if self.has_fingerprint:
            self._fingerprint = self.fingerprint

    def release(self) -> None:
        """Free the original and the chips, which are loaded again when needed."""
        self._fingerprint = None
        vars(self).pop("_codebook", None)

    def picture(self, image: Tensor) -> Verdict:
        return self.judge(self.observe(image))

    def pooled(self, images: Iterable[Tensor]) -> Verdict:
        """One verdict on several views of the same copy."""
        observations = [self.observe(image) for image in images]
        if not observations:
            raise W2MError("There are no pictures to pool.")
        return self.judge(Observation.pool(observations))

    def scene(self, gaussians: Gaussians) -> Verdict:
        return self.judge(self.observe(Scene(gaussians)))

    def read(self, image: Tensor) -> Reading:
        """The blind mark alone."""
        return BlindDetector(self.reader).read(image)

    def observe(self, suspect: Suspect, fingerprint: bool = True) -> Observation:
        """Without ``fingerprint``, the blind mark alone is read, and nothing is decrypted."""
        blind = self._read_all(suspect) if self.has_blind else Observation()
        wanted = fingerprint and self.has_fingerprint
        return replace(blind, evidence=evidence_in(suspect, self.fingerprint)) if wanted else blind

    def judge(self, seen: Observation | Reading | Evidence, tries: int = 1) -> Verdict:
        """A reading or evidence alone gives that mark's verdict. Together, each has half of the error rate.

        ``tries`` counts the verdicts that the caller will choose the best from.
        """
        if not isinstance(seen, Observation):
            seen = Observation(reading=seen) if isinstance(seen, Reading) else Observation(evidence=seen)
        readings, evidence = seen.priced_readings(), seen.evidence
        chances, likeness = np.full(len(self.messages), np.inf), np.zeros(len(self.messages))
        if readings:
            blind = np.array([price * blind_chances(reading, self.candidates) for reading, price in readings])
            chances, likeness = blind.min(0), accuracies(readings[0][0], self.candidates)
            if evidence is not None and self.candidates.several_literals:
                chances[self.candidates.literal] = np.inf  # Their chips are independent, and their signs are not.
        marks = bool(readings) + (evidence is not None)
        price = tries * marks * len(self.messages)
        if evidence is not None and evidence.located:
            likeness = self._codebook.scores(evidence.sums, lambda z: price * chance(z) <= THRESHOLD)
            for index in np.flatnonzero(likeness >= min(_LEAST_SCORE, likeness.max())):
                chances[index] = min(chances[index], chance(likeness[index]))
        comparisons = sum(1 + len(reading.trials) for reading, _ in readings) + (evidence is not None)
        verdict = decide(self.messages, tries * marks * chances, likeness, tries * comparisons)
        best = self.messages.index(verdict.closest)
        if readings:
            verdict = with_bits(verdict, readings[blind[:, best].argmin()][0], self.candidates)
        if evidence is not None:
            verdict = replace(verdict, located=bool(evidence.located), z=float(likeness[best] * evidence.located))
        if verdict.found and verdict.located:
            verdict = replace(verdict, scores=Scores.of(self.messages, likeness, verdict.matches, price))
        return verdict

    def _read_all(self, suspect: Suspect) -> Observation:
        if isinstance(suspect, Scene):
            sets = suspect.views(max(self.reader.size, _LEAST_VIEW))
            first, *others = (pool(map(self.read, views)) for views in sets)
            return Observation(first, alternatives=tuple(others))
        if isinstance(suspect, Clip):
            plain = [pool(self.read(from_bytes(frame)) for frame in shot) for shot in suspect.shots]
            sharp = [pool(self.read(colour_sharpened(from_bytes(frame))) for frame in shot) for shot in suspect.shots]
            whole = pool(plain)
            excerpts = () if all(_alike(shot, whole) for shot in plain) else (*plain, *sharp)
            return Observation(whole, alternatives=(pool(sharp),), excerpts=excerpts)
        return Observation(self.read(suspect))


def _alike(shot: Reading, whole: Reading) -> bool:
    """Whether a shot says what the whole video does, and needs no try of its own. One of two unrelated gives 0.71."""
    return bool(shot.logits @ whole.logits >= 0.85 * np.linalg.norm(shot.logits) * np.linalg.norm(whole.logits))


def open_fingerprint(
    record: Record, key: Key, progress: Progress = silent, device: str = "auto"
) -> FingerprintDetector:
    """The detector that compares with the record's original, at each level of detail."""
    if not record.has_fingerprint:
        raise W2MError("The record has no fingerprint.")
    from w2m_ns.fingerprint.detector import FingerprintDetector

    return FingerprintDetector(
        [Reference.of(record.parts(key, level)) for level in record.levels], progress, device=device
    )


def evidence_in(suspect: Suspect, detector: FingerprintDetector) -> Evidence:
    if isinstance(suspect, Scene):
        return detector.scene(suspect.gaussians)
    if isinstance(suspect, Clip):
        return detector.frames(suspect.images())
    return detector.picture(suspect)
