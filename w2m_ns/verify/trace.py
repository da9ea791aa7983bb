"""Test whatever turned up (pictures, videos, splat files, folders of them) against one record or many."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from w2m_ns.blind.search import colour_sharpened
from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import is_picture, read_picture
from w2m_ns.files.splats import is_splat, read_splat
from w2m_ns.files.video import is_video, read_frames
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key, load_key
from w2m_ns.mark.reading import Reading, pool
from w2m_ns.mark.record import Record, read_record
from w2m_ns.mark.verdict import Verdict
from w2m_ns.progress import Progress, silent
from w2m_ns.verify.verifier import Verifier, screenshots

VIDEO_FRAMES = 16
_LEAST_VIEW = 400

StrPath = str | os.PathLike[str]
Readings = dict[Path, list[Reading]]
"""By record: an input's readings. A picture has one, a video two, and a splat file one per set of cameras."""


@dataclass(frozen=True)
class Finding:
    """The verdict on one input, or on all of them pooled; or else why the input could not be read."""

    inputs: tuple[Path, ...]
    verdict: Verdict | None = None
    record: Path | None = None
    """The record that matched best."""
    error: str | None = None

    @property
    def name(self) -> str:
        return ", ".join(map(str, self.inputs))

    @property
    def found(self) -> bool:
        return self.verdict is not None and self.verdict.found

    @property
    def message(self) -> str | None:
        """The message, if it was found."""
        return None if self.verdict is None else self.verdict.message


@dataclass(frozen=True)
class Trace:
    findings: tuple[Finding, ...]
    records: Mapping[Path, Record]
    """The records that were tested."""
    skipped: tuple[str, ...] = ()
    """Why the other records of a folder were not."""

    @property
    def found(self) -> bool:
        return any(finding.found for finding in self.findings)

    @property
    def complete(self) -> bool:
        """Whether every input was tested against every record."""
        return not self.skipped and all(finding.error is None for finding in self.findings)


def verify(
    inputs: StrPath | Sequence[StrPath],
    record: StrPath,
    messages: str | Message | Sequence[str | Message] | None = None,
    *,
    key_file: StrPath | None = None,
    pool: bool = False,
    digest: str | None = None,
    decoder_file: StrPath | None = None,
    progress: Progress = silent,
) -> Trace:
    """Test pictures, videos, splat files and folders of them against a record, or a folder of records.

    The record's messages are tested unless ``messages`` is given; with ``digest``, only those that it listed when it
    had that digest. An unreadable input becomes a finding with an ``error`` and does not stop the others.
    """
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [*map(Path, inputs)]
    if not paths:
        raise W2MError("Name at least one picture, video, splat file or folder to verify.")
    tested = [messages] if isinstance(messages, str | Message) else messages
    key = load_key(None if key_file is None else Path(key_file))
    moved = None if decoder_file is None else Path(decoder_file)
    verifiers, skipped = open_records(Path(record), key, tested, digest, moved)
    records = {path: verifier.record for path, verifier in verifiers.items()}
    return Trace(trace(paths, verifiers, pool, progress), records, tuple(skipped))


def open_records(
    path: Path,
    key: Key,
    messages: Sequence[Message | str] | None = None,
    digest: str | None = None,
    decoder_file: Path | None = None,
) -> tuple[dict[Path, Verifier], list[str]]:
    """A verifier for the record, or for each usable one in a folder, and why the others are not usable."""
    try:
        files = [file for file in _walk(path) if file.suffix.lower() == ".w2m"] if path.is_dir() else [path]
    except OSError as error:
        raise W2MError(f"Cannot read {error.filename}: {error.strerror}.") from None
    verifiers, skipped = {}, []
    for file in files:
        try:
            record: Record | None = read_record(file)
            if record and digest is not None:
                record = record.as_of(digest)
            if record:
                verifiers[file] = Verifier(record, key, messages, decoder_file=decoder_file)
        except W2MError as error:
            skipped.append(_naming(file, error))
    if verifiers:
        return verifiers, skipped
    if skipped:
        raise W2MError(skipped[0])
    raise W2MError(f"No record at {path} ever had the digest {digest}." if files else f"{path} holds no .w2m record.")


def trace(
    inputs: Sequence[Path], verifiers: Mapping[Path, Verifier], pooled: bool = False, progress: Progress = silent
) -> tuple[Finding, ...]:
    """A finding per input, or with ``pooled`` one for all that could be read, after those that could not."""
    paths = list(dict.fromkeys(file for path in inputs for file in _suspects(path)))
    findings, gathered = [], {}
    for done, path in enumerate(paths):
        progress("Reading", done, len(paths))
        try:
            readings = _read(path, verifiers)
        except (W2MError, OSError) as error:
            findings.append(Finding((path,), error=_naming(path, error)))
            continue
        if pooled:
            gathered[path] = readings
        else:
            findings.append(_best((path,), readings, verifiers))
    if gathered:
        together = {record: [pool([pool(each[record]) for each in gathered.values()])] for record in verifiers}
        findings.append(_best(tuple(gathered), together, verifiers))
    progress("Reading", len(paths), len(paths))
    return tuple(findings)


def _naming(path: Path, error: Exception) -> str:
    return str(error) if str(path) in str(error) else f"{path}: {error}"


def _best(inputs: tuple[Path, ...], readings: Readings, verifiers: Mapping[Path, Verifier]) -> Finding:
    """Each reading of each record gets an equal share of the error rate."""
    tries = sum(map(len, readings.values()))
    verdicts = [(verifiers[path].judge(reading, tries), path) for path, each in readings.items() for reading in each]
    verdict, record = min(verdicts, key=lambda pair: (pair[0].p_value, -pair[0].bit_accuracy))
    return Finding(inputs, verdict, record)


def _read(path: Path, verifiers: Mapping[Path, Verifier]) -> Readings:
    readings: Readings = {record: [] for record in verifiers}
    for pictures in _picture_sets(path, max(verifier.reader.size for verifier in verifiers.values())):
        rows = [[verifier.read(picture) for verifier in verifiers.values()] for picture in pictures]
        for record, column in zip(verifiers, zip(*rows, strict=True), strict=True):
            readings[record].append(pool(column))
    return readings


def _picture_sets(path: Path, size: int) -> Iterator[Iterable[Tensor]]:
    """The groups of pictures that are each pooled into one reading. A splat is drawn at `size` or more."""
    if not path.exists():
        raise W2MError(f"{path} does not exist.")
    if is_splat(path):
        from w2m_ns.render.device import default_device
        from w2m_ns.viewpoints import search_sets

        splat = read_splat(path)
        gaussians = splat.gaussians.select(splat.usable)
        sets = search_sets(gaussians, max(size, _LEAST_VIEW))
        gaussians = gaussians.to(default_device())
        for cameras in sets:
            yield (image for image, _ in screenshots(gaussians, cameras))
    elif path.is_dir():
        list(_walk(path))  # raises if it is only that the folder cannot be listed
        raise W2MError(f"{path} holds no picture, video or splat file.")
    elif is_video(path):
        yield read_frames(path, VIDEO_FRAMES)
        yield map(colour_sharpened, read_frames(path, VIDEO_FRAMES))
    else:
        yield [read_picture(path)]


def _suspects(path: Path) -> list[Path]:
    """The input itself, or what a folder holds. A folder that is empty or closed to us stays, to be reported."""
    try:
        if not path.is_dir() or is_splat(path):
            return [path]
        return [file for file in _walk(path) if is_picture(file) or is_video(file) or is_splat(file)] or [path]
    except OSError:
        return [path]


def _walk(folder: Path) -> Iterator[Path]:
    """Visible files at any depth, in order. A SOG folder counts as a file, and links to folders are not followed."""
    for entry in sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".")):
        if not entry.is_dir() or is_splat(entry):
            yield entry
        elif not entry.is_symlink():
            yield from _walk(entry)
