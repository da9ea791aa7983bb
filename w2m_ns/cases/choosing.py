"""Which leaks go into a case, and whom it names.

With the reference, anyone can lift the fingerprint from a leak and put it on the scene again. So a leak goes in only if
it carries no fingerprint but those of the recipients who are accused. One of those whose match is too faint for proof
is not named.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from w2m_ns.cases.archive import MAX_LEAKS, MAX_NAMED
from w2m_ns.cases.leaks import opened
from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Erased, Message
from w2m_ns.mark.proof import PROOF_Z
from w2m_ns.mark.record import Record
from w2m_ns.mark.verdict import THRESHOLD, Verdict
from w2m_ns.progress import Progress
from w2m_ns.report.misses import explain_miss
from w2m_ns.report.odds import too_faint
from w2m_ns.verify.clip import Clip
from w2m_ns.verify.faults import failure
from w2m_ns.verify.verifier import Verifier, evidence_in
from w2m_ns.verify.walk import Entry

NEEDED_Z = PROOF_Z + 0.4
"""A check finds its cameras afresh, on another machine, and may score a little lower."""
ERASED = "A case cannot name someone who was erased. The report of `w2m verify` can."
NEEDS_KEY = "cannot be read without the key, and a case never holds that. Send the report of `w2m verify` instead"


@dataclass(frozen=True)
class Leak:
    name: Path
    """Among the inputs."""
    path: Path
    verdict: Verdict
    cameras: list[dict[str, object]]

    @property
    def names(self) -> dict[Message, float]:
        """An erased recipient's name is gone, so no case can open their link, or be forged against them."""
        return {each.message: each.p_value for each in self.verdict.matches if not isinstance(each.message, Erased)}

    @property
    def scores(self) -> Mapping[Message, float]:
        assert self.verdict.scores is not None
        return {message: self.verdict.scores.named[message] for message in self.names}

    def naming(self, messages: Container[Message]) -> Leak:
        """With no match but theirs, of which it must have one."""
        best, *rest = (match for match in self.verdict.matches if match.message in messages)
        verdict = replace(self.verdict, closest=best.message, p_value=best.p_value, runners_up=tuple(rest))
        return replace(self, verdict=replace(verdict, z=self.scores[best.message]))


def examined(
    entries: Sequence[tuple[Path, Entry]], verifier: Verifier, whole: Record, progress: Progress
) -> tuple[list[Leak], list[str]]:
    """The leaks in which a fingerprint is found, surest first; and why the others cannot go into a case."""
    found, reasons, blind = [], [], cache(lambda: Verifier(whole, verifier.key, verifier.messages))
    verifier.load()
    for done, (name, entry) in enumerate(entries):
        progress("Reading", done, len(entries))
        try:
            if (suspect := opened(entry)) is None:
                continue
            evidence = evidence_in(suspect, verifier.fingerprint)
        except Exception as error:
            reasons.append(failure(entry.path, error))
            continue
        verdict = verifier.judge(evidence, 1 if whole.bits is None else 2)  # As verify does, for both kinds of mark.
        if verdict.found and all(isinstance(match.message, Erased) for match in verdict.matches):
            reasons.insert(0, f"{entry.path.name} is traced to {verdict.closest}. {ERASED}")
            continue
        if verdict.found:
            cameras = [s.location.camera.plain() | {"mirrored": s.location.mirrored} for s in evidence.sightings]
            found.append(Leak(name, entry.path, verdict, cameras))
            continue
        miss = explain_miss(verdict.located, video=isinstance(suspect, Clip))
        reason = f"is not found by itself: {miss.known}. {miss.outlook}"
        with suppress(W2MError):  # The decoder's file may have moved.
            if whole.bits is not None and blind().judge(blind().observe(suspect, fingerprint=False)).found:
                reason = f"is found by the blind mark alone. That {NEEDS_KEY}."
        reasons.append(f"{entry.path.name} {reason}")
    return sorted(found, key=lambda leak: (leak.verdict.p_value, -(leak.verdict.z or 0))), reasons


def chosen(
    found: Sequence[Leak], wanted: tuple[Message, ...], least_z: float, reasons: list[str]
) -> tuple[tuple[Message, ...], list[Leak]]:
    """Who is named, and the leaks that go in. Adds to ``reasons``."""
    accused, theirs, urgent = wanted or tuple(found[0].names if found else ()), [], []
    for leak in found:
        if others := [f'"{message}"' for message in leak.names if message not in accused]:
            whose = f"{leak.path.name} carries the fingerprint of {', '.join(others)}"
            urgent.append(f"{whose}, which a case would let anyone forge. To name them in it, add --message.")
        elif (z := max(leak.scores.values())) < least_z:
            advice = "Try a larger or less edited picture, a video, or the splat file itself."
            urgent.insert(0, f"{leak.path.name} is traced, but {too_faint(z, least_z)}. {advice}")
        else:
            theirs.append(leak)
    kept = [leak for rank, leak in enumerate(theirs[:MAX_LEAKS], 1) if rank * leak.verdict.p_value <= THRESHOLD]
    reasons[:0] = urgent
    reasons += [f"{leak.path.name} is too faint to count among so many leaks." for leak in theirs[len(kept) :]]
    if not kept:
        raise W2MError(
            f"There is nothing to prove: {reasons[0] if reasons else 'no picture, video or splat was given.'}"
        )
    named = []
    for message in accused:
        if weakest([message], kept) > THRESHOLD:
            raise W2MError(f'No leak is found surely enough to be of the copy for "{message}", so no case was written.')
        if (z := max(leak.scores.get(message, 0.0) for leak in kept)) >= least_z:
            named.append(message)
        else:
            reasons.append(f'"{message}", whose best match {too_faint(z, least_z)}.')
    if len(named) > MAX_NAMED:
        raise W2MError(f"A case names at most {MAX_NAMED} recipients.")
    return tuple(named), [leak.naming([m for m in named if leak.scores.get(m, -1.0) >= least_z]) for leak in kept]


def weakest(named: Sequence[Message], kept: Sequence[Leak]) -> float:
    return len(kept) * max(min(leak.names.get(message, 1.0) for leak in kept) for message in named)
