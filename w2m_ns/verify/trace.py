"""Test whatever turned up (pictures, videos, splat files, ZIP files, folders of them) against one record or many."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record import Record
from w2m_ns.mark.timestamps import covered_since
from w2m_ns.mark.tokens import Timestamp, read_trust
from w2m_ns.mark.verdict import Match, Verdict
from w2m_ns.progress import Progress, silent
from w2m_ns.verify.catalogue import Catalogue, Examined, Search
from w2m_ns.verify.observation import Observation
from w2m_ns.verify.walk import walk

StrPath = str | os.PathLike[str]
MAX_JOBS = 256
_Place = tuple[int, int]
"""The index of an input, and of an entry."""


@dataclass(frozen=True)
class Finding:
    """The verdict on one input, or on all of them pooled; or else why the input could not be tested."""

    inputs: tuple[Path, ...]
    """A ZIP file's member is named as if the ZIP were a folder."""
    verdict: Verdict | None = None
    record: Path | None = None
    """The record that matched best."""
    error: str | None = None
    others: Mapping[Path, Verdict] = field(default_factory=dict)
    """The verdicts of any other records in which a message was found."""
    files: tuple[Path, ...] = ()
    """What holds the inputs on disk."""
    passed_over: int = 0
    """How many records' fingerprints were not looked for, because the input does not look like their scenes."""
    assets: Mapping[Path, str] = field(default_factory=dict)
    """The asset's name in ``record`` and in each of ``others``."""
    covered: Mapping[tuple[Path, Message], Timestamp] = field(default_factory=dict)
    """By record and message, the timestamp since which each of the ``matches`` is covered, if there is one."""

    @property
    def name(self) -> str:
        return ", ".join(map(str, self.inputs))

    @property
    def found(self) -> bool:
        return self.verdict is not None and self.verdict.found

    @property
    def message(self) -> str | None:
        """The best message, if it was found."""
        return None if self.verdict is None else self.verdict.message

    @property
    def located(self) -> bool | None:
        """Whether the input shows the record's scene; None if that was not looked for."""
        return None if self.verdict is None else self.verdict.located

    @property
    def matches(self) -> list[tuple[Path, Match]]:
        """Everyone who passes, with their record, best first."""
        verdicts = {self.record: self.verdict, **self.others} if self.record and self.verdict else {}
        pairs = ((record, match) for record, verdict in verdicts.items() for match in verdict.matches)
        return sorted(pairs, key=lambda pair: pair[1].p_value)


@dataclass(frozen=True)
class Trace:
    findings: tuple[Finding, ...]
    records: Mapping[Path, Record]
    """The records that were tested."""
    skipped: tuple[str, ...] = ()
    """Why the other records of a folder were not."""
    unlisted: tuple[Message, ...] = ()
    """The messages given to test that none of the records lists."""
    search: Search | None = None
    """Where the keys are, for a report that draws a recipient's copy."""

    @property
    def found(self) -> bool:
        return any(finding.found for finding in self.findings)

    @property
    def complete(self) -> bool:
        """Whether every input was tested, and every record could be used."""
        return not self.skipped and all(finding.error is None for finding in self.findings)


def verify(
    inputs: StrPath | Sequence[StrPath],
    record: StrPath,
    messages: str | Message | Sequence[str | Message] | None = None,
    *,
    key_file: StrPath | Sequence[StrPath] | None = None,
    pool: bool = False,
    digest: str | None = None,
    decoder_file: StrPath | None = None,
    device: str = "auto",
    jobs: int = 1,
    ray: str | None = None,
    search_all: bool = False,
    trust: StrPath | Sequence[StrPath] | None = None,
    progress: Progress = silent,
    on_finding: Callable[[Finding], object] = lambda finding: None,
) -> Trace:
    """Test pictures, videos, splat files, ZIP files and folders of them against a record, or a folder of records.

    The record's messages are tested unless ``messages`` is given; with ``digest``, only those that it listed when it
    had that digest. An input that cannot be tested becomes a finding with an ``error`` and does not stop the others.
    ``on_finding`` gets each finding as soon as it is made; the trace has them in the order of the inputs.
    Among many records, only those that an input looks like are searched for a fingerprint, unless ``search_all``.
    ``trust`` names timestamp authorities' certificates, to trust beside the system's.
    """
    paths = _paths(inputs)
    if not paths:
        raise W2MError("Name at least one picture, video, splat file or folder to verify.")
    if not 1 <= jobs <= MAX_JOBS:
        raise W2MError(f"The number of jobs must be from 1 to {MAX_JOBS}, not {jobs}.")
    if device != "auto":
        from w2m_ns.render.device import choose_device

        choose_device(device)
    tested = (messages,) if isinstance(messages, str | Message) else None if messages is None else tuple(messages)
    moved = None if decoder_file is None else Path(decoder_file)
    if trusted := _paths(trust):
        read_trust(trusted)
    search = Search(Path(record), _paths(key_file) or (None,), tested, digest, moved, device, search_all)
    catalogue = Catalogue(search, progress)

    findings: list[tuple[_Place, Finding]] = []
    gathered: list[tuple[_Place, Examined]] = []
    skipped = dict.fromkeys(catalogue.skipped)
    for place, examined in _examined(paths, catalogue, jobs, ray, progress):
        skipped |= dict.fromkeys(examined.faults)
        if pool and not examined.error:
            gathered.append((place, examined))
        else:
            findings.append((place, _finding([examined], examined.observations, catalogue, trusted)))
            on_finding(findings[-1][1])
    ordered = [finding for _, finding in sorted(findings, key=lambda pair: pair[0])]
    if gathered:
        parts = [examined for _, examined in sorted(gathered, key=lambda pair: pair[0])]
        ordered.append(_pooled([*catalogue.completed(parts)], catalogue, trusted))
        on_finding(ordered[-1])
    records = {path: verifier.record for path, verifier in catalogue.verifiers.items()}
    unlisted = () if tested is None else _unlisted(catalogue)
    return Trace(tuple(ordered), records, tuple(skipped), unlisted, catalogue.search)


def _paths(paths: StrPath | Sequence[StrPath] | None) -> tuple[Path, ...]:
    return (Path(paths),) if isinstance(paths, str | os.PathLike) else tuple(map(Path, paths or ()))


def _examined(
    paths: Sequence[Path], catalogue: Catalogue, jobs: int, ray: str | None, progress: Progress
) -> Iterator[tuple[_Place, Examined]]:
    """Each suspect, after its place. A folder without any is an error, and so is a search without any."""
    entries = walk(paths)
    results: Iterable[tuple[int, Iterable[Examined]]] = enumerate(map(catalogue.examine, entries))
    if ray is not None:
        from w2m_ns.verify.cluster import examine_on_cluster

        results = examine_on_cluster(catalogue, entries, ray, jobs)
    elif jobs > 1 and len(entries) > 1:
        from w2m_ns.verify.workers import examine_in_processes

        catalogue.learn_landmarks()
        results = examine_in_processes(catalogue.search, entries, jobs)
    fruitful: set[Path] = set()
    progress("Reading", 0, len(entries))
    for done, (index, batch) in enumerate(results, 1):
        for examined in batch:
            folder = Path(os.path.realpath(examined.file.parent))
            fruitful |= {examined.file, *examined.file.parents, folder / examined.file.name, folder, *folder.parents}
            yield (entries[index].root, index), examined
        progress("Reading", done, len(entries))
    for root, path in enumerate(paths):
        if not fruitful or (os.path.isdir(path) and not {path, Path(os.path.realpath(path))} & fruitful):
            yield (root, 0), Examined(path, path, error=f"{path} holds no picture, video or splat file.")


def _pooled(parts: Sequence[Examined], catalogue: Catalogue, trust: Sequence[Path]) -> Finding:
    seen = {path: [p.observations[path] for p in parts if path in p.observations] for path in catalogue.verifiers}
    return _finding(parts, {path: Observation.pool(each) for path, each in seen.items() if each}, catalogue, trust)


def _finding(
    parts: Sequence[Examined], observations: Mapping[Path, Observation], catalogue: Catalogue, trust: Sequence[Path]
) -> Finding:
    """Each record gets an equal share of the error rate, shortlisted or not."""
    names, files = tuple(part.name for part in parts), tuple(dict.fromkeys(part.file for part in parts))
    if not observations:
        return Finding(names, error=parts[0].error, files=files)
    passed_over, verdicts = frozenset.intersection(*(part.passed_over for part in parts)), {}
    judged = [path for path, seen in observations.items() if path not in passed_over or seen.reading is not None]
    for path in judged or [next(iter(observations))]:
        verdicts[path] = catalogue.verifiers[path].judge(observations[path], len(catalogue.verifiers))
        if catalogue.crowded:
            catalogue.verifiers[path].release()

    def rank(path: Path) -> tuple[float, ...]:
        verdict = verdicts[path]
        return not verdict.found, not (verdict.found or verdict.located), verdict.p_value, -(verdict.bit_accuracy or 0)

    best = min(verdicts, key=rank)
    others = {path: verdict for path, verdict in verdicts.items() if verdict.found and path != best}
    assets = {path: catalogue.verifiers[path].record.name for path in (best, *others)}
    stamps = {
        (path, match.message): covered_since(path, match.message, trust, blind=not verdicts[path].located)
        for path in assets
        for match in verdicts[path].matches
    }
    covered = {named: stamp for named, stamp in stamps.items() if stamp is not None}
    return Finding(names, verdicts[best], best, None, others, files, len(passed_over), assets, covered)


def _unlisted(catalogue: Catalogue) -> tuple[Message, ...]:
    verifiers = catalogue.verifiers.values()
    listed = {message.text for verifier in verifiers for message in verifier.record.messages}
    return tuple(message for message in next(iter(verifiers)).messages if message.text not in listed)
