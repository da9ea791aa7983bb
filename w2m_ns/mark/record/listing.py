"""Who got what, and when: the ledger of a record, or of each in a folder. It needs no key, and loads no torch."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record import read_record
from w2m_ns.mark.record.ledger import Issued
from w2m_ns.mark.record.timestamps import Timestamps
from w2m_ns.mark.rfc3161 import Timestamp, Trust, read_trust


@dataclass(frozen=True)
class Row:
    """One order of a copy; or a recipient who has none, and then ``date`` to ``blind`` are None."""

    message: Message
    covered_since: Timestamp | None
    date: str | None = None
    format: str | None = None
    sha256: str | None = None
    blind: bool | None = None
    columns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Ledger:
    path: Path
    version: int
    name: str
    owner: str
    digest: str
    rows: tuple[Row, ...]
    """By recipient, in the order added, and then by date."""
    timestamps: tuple[Timestamp, ...]
    """The valid ones, earliest first."""


@dataclass(frozen=True)
class Listing:
    ledgers: tuple[Ledger, ...]
    faults: tuple[str, ...]
    """What could not be read: records of the folder, its subfolders, or tokens."""


def list_records(path: str | os.PathLike[str], *, trust: Trust = ()) -> Listing:
    """The ledger of a record, or of each ``.w2m`` file in and under a folder."""
    path, ledgers, faults = Path(path), [], list[str]()
    read_trust(trust)
    if not path.is_dir():
        return Listing((_ledger(path, trust, faults),), tuple(faults))
    for file in _records(path, faults):
        try:
            ledgers.append(_ledger(file, trust, faults))
        except W2MError as error:
            faults.append(str(error) if str(file) in str(error) else f"{file}: {error}")
    if not ledgers and not faults:
        raise W2MError(f"{path} holds no .w2m record.")
    return Listing(tuple(ledgers), tuple(faults))


def _records(root: Path, faults: list[str]) -> Iterator[Path]:
    """Links are followed, and each record comes once. Hidden names are passed over."""

    def note(error: OSError) -> None:
        faults.append(f"Cannot read {error.filename}: {error.strerror}.")

    seen = {os.path.realpath(root)}
    for folder, folders, files in os.walk(root, onerror=note, followlinks=True):
        records = [name for name in files if name.lower().endswith(".w2m")]
        for names in (records, folders):
            visible, names[:] = sorted(name for name in names if not name.startswith(".")), []
            for name in visible:
                if (real := os.path.realpath(os.path.join(folder, name))) not in seen:
                    seen.add(real)
                    names.append(name)
        yield from (Path(folder, name) for name in records)


def _ledger(path: Path, trust: Trust, faults: list[str]) -> Ledger:
    if path.exists() and not path.is_file():
        raise W2MError(f"{path} is not a regular file.")
    record, copies = read_record(path), dict[Message, list[Issued]]()
    for copy in record.copies():
        copies.setdefault(copy.message, []).append(copy)
    stamps, rows = Timestamps(path, record, trust), []
    for message in record.messages:
        since = stamps.since(message)
        rows += [_row(copy, since) for copy in copies.get(message, ())] or [Row(message, since)]
    valid = tuple(stamps.covering())
    faults += [f"{path}: {fault}" for fault in stamps.faults]
    return Ledger(path, record.version, record.name, record.owner, record.digest, tuple(rows), valid)


def _row(copy: Issued, since: Timestamp | None) -> Row:
    columns = {heading: str(value) for heading, value in copy.columns.items()}
    return Row(copy.message, since, str(copy.date), str(copy.format), str(copy.sha256), copy.blind, columns)
