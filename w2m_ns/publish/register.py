"""The user's private list of the copies that they issued, by which embed knows them again under any name.

It only guards against mistakes. Nothing needs it, so where it cannot be read or written, work goes on without it.
"""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from w2m_ns.errors import W2MError
from w2m_ns.files.splats import is_streamed, open_streamed
from w2m_ns.publish.original import Original

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS copies (sha256 TEXT, path BLOB, message TEXT, record BLOB, PRIMARY KEY (sha256, path));
CREATE TABLE IF NOT EXISTS records (path BLOB PRIMARY KEY, outline TEXT);
"""


class Entry(NamedTuple):
    sha256: str
    path: Path
    message: str
    record: Path


def register_path() -> Path:
    folder = Path(os.environ.get("XDG_DATA_HOME", ""))
    return (folder if folder.is_absolute() else Path.home() / ".local/share") / "w2m" / "issued.sqlite"


def checksum(path: Path) -> str:
    """A file's SHA-256; for a streamed scene, that of the lines `sha256sum` prints for its files, sorted by name."""
    try:
        if is_streamed(path):
            files = open_streamed(path).files()
            return _sha256(f"{_sha256([files[name]])}  {name}\n".encode() for name in sorted(files))
        if path.is_file():
            with path.open("rb") as file:
                return _sha256(iter(lambda: file.read(1 << 20), b""))
    except OSError as error:
        raise W2MError(f"Cannot read {path}: {error.strerror}.") from None
    return ""


def note(entry: Entry, original: Original) -> None:
    copy, record = _name(entry.path), _name(entry.record)
    _run("INSERT OR REPLACE INTO copies VALUES (?, ?, ?, ?)", entry.sha256, copy, entry.message, record)
    _run("INSERT OR REPLACE INTO records VALUES (?, ?)", record, json.dumps(original.outline))


def copy_with(sha256: str) -> Entry | None:
    return next(iter(_entries("sha256 = ?", sha256)), None)


def copies_under(record: Path) -> list[Entry]:
    return _entries("record = ?", _name(record))


def outlines() -> dict[Path, list[float]]:
    """Each known record's ``Original.outline``."""
    return {Path(os.fsdecode(path)): json.loads(outline) for path, outline in _run("SELECT * FROM records")}


def _entries(condition: str, value: object) -> list[Entry]:
    rows = _run(f"SELECT * FROM copies WHERE {condition} ORDER BY rowid DESC", value)
    return [Entry(sha, Path(os.fsdecode(path)), text, Path(os.fsdecode(record))) for sha, path, text, record in rows]


def _run(statement: str, *values: object) -> list[Any]:
    with suppress(OSError, RuntimeError, sqlite3.Error):  # RuntimeError: the user has no home folder
        path = register_path()
        if not path.exists():
            if statement.startswith("SELECT"):
                return []
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
            connection.executescript(_SCHEMA)
            return connection.execute(statement, values).fetchall()
    return []


def _name(path: Path) -> bytes:
    return os.fsencode(path.resolve())


def _sha256(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
