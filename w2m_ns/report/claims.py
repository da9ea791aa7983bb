"""What a report says about one recipient's copy of one asset."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record import Record
from w2m_ns.mark.verdict import Scores, Verdict
from w2m_ns.verify.clip import Clip
from w2m_ns.verify.finding import Finding
from w2m_ns.verify.suspects import LEAST_SIDE, suspects
from w2m_ns.verify.trace import Trace
from w2m_ns.verify.verifier import Suspect, Verifier
from w2m_ns.verify.walk import Entry

if TYPE_CHECKING:
    from w2m_ns.mark.rfc3161 import Timestamp
    from w2m_ns.report.exhibits import Exhibit


@dataclass
class Claim:
    file: Path
    record: Record
    message: Message
    p_value: float
    """Of the best finding, paid for every input that it was the best of."""
    findings: list[Finding] = field(default_factory=list)
    """The best first."""
    stamp: Timestamp | None = None
    exhibit: Exhibit | None = None

    @property
    def verdict(self) -> Verdict:
        best = self.findings[0]
        verdict = best.others.get(self.file, best.verdict)
        assert verdict is not None
        return verdict

    @property
    def scores(self) -> Scores | None:
        """None if the finding rests on the blind mark."""
        return self.verdict.scores if self.verdict.by_fingerprint(self.message) else None

    @property
    def bar(self) -> float:
        """The lowest z that the fingerprint would have named, to a tenth."""
        scores = self.scores
        assert scores is not None
        return next(float(z) for z in np.arange(40, 400) / 10 if scores.passes(z))

    @property
    def file_name(self) -> str:
        """The record's, unless it may be another recipient's: a record is often called after its first copy."""
        folded = "".join(filter(str.isalnum, self.file.stem.casefold()))
        for other in self.record.messages:
            theirs = "".join(filter(str.isalnum, other.text.casefold()))
            shorter, longer = sorted((folded, theirs), key=len)
            if other != self.message and (shorter == longer or (len(shorter) > 2 and shorter in longer)):
                return ""
        return self.file.name

    def illustrate(self, verifier_for: Callable[[Claim], Verifier]) -> None:
        """Opens the best finding's inputs again. If they or the key have gone, the report does without pictures."""
        from w2m_ns.report.exhibits import fingerprint_exhibit, plain_exhibit

        best = self.findings[0]
        pooled = len(best.inputs) > 1
        with suppress(W2MError, MemoryError, OSError):
            verifier = verifier_for(self)
            if self.scores:
                self.exhibit = fingerprint_exhibit(_opened(best), verifier, self.message, pooled)
            for name, suspect in () if self.exhibit or pooled else _opened(best):
                if not (self.scores and isinstance(suspect, Clip)):  # No mark says which of its frames to show.
                    self.exhibit = plain_exhibit(name, suspect, verifier, self.message)
                break


def claims_of(trace: Trace) -> list[Claim]:
    """One for each copy, however many records list it. The surest first."""
    tested = [finding for finding in trace.findings if finding.verdict is not None]
    matches = [(match, file, finding) for finding in tested for file, match in finding.matches]
    claims: dict[tuple[str, bytes, Message], Claim] = {}
    for match, file, finding in sorted(matches, key=lambda each: each[0].p_value):
        record = trace.records[file]
        first = Claim(file, record, match.message, min(1.0, match.p_value * len(tested)))
        claims.setdefault((record.key_id, record.salt, match.message), first).findings.append(finding)
    return list(claims.values())


def _opened(finding: Finding) -> Iterator[tuple[Path, Suspect]]:
    wanted = set(finding.inputs)
    for file in finding.files:
        for name, suspect in suspects(Entry(file), LEAST_SIDE, "auto"):
            if name in wanted and not isinstance(suspect, str):
                wanted.remove(name)
                yield name, suspect
            if not wanted:
                return
