"""The user's private list of the copies that they issued, by which embed knows them again under any name.

It only guards against mistakes. Nothing needs it, so where it cannot be read or written, work goes on without it.
"""

from __future__ import annotations

import hashlib
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from w2m_ns.errors import W2MError
from w2m_ns.files import file_sha256
from w2m_ns.files.splats import is_streamed, open_streamed

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS copies (sha256 TEXT, path BLOB, message TEXT, record BLOB, PRIMARY KEY (sha256, path));
CREATE TABLE IF NOT EXISTS strengths (recipient BLOB PRIMARY KEY, strength REAL, psnr REAL);
CREATE TABLE IF NOT EXISTS keys (path BLOB PRIMARY KEY);
"""


class Entry(NamedTuple):
    sha256: str
    path: Path
    message: str
    record: Path


def private_folder() -> Path:
    """Where this list and the proof sheets are."""
    folder = Path(os.environ.get("XDG_DATA_HOME", ""))
    return (folder if folder.is_absolute() else Path.home() / ".local/share") / "w2m"


def index_path() -> Path:
    return private_folder() / "issued.sqlite"


def checksum(path: Path) -> str:
    """A file's SHA-256; for a streamed scene, that of the lines `sha256sum` prints for its files, sorted by name."""
    try:
        if is_streamed(path):
            files = open_streamed(path).files()
            lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
            return hashlib.sha256("".join(lines).encode()).hexdigest()
        return file_sha256(path) if path.is_file() else ""
    except OSError as error:
        raise W2MError(f"Cannot read {path}: {error.strerror}.") from None


def note(entry: Entry) -> None:
    copy, record = _name(entry.path), _name(entry.record)
    _run("INSERT OR REPLACE INTO copies VALUES (?, ?, ?, ?)", entry.sha256, copy, entry.message, record)


def copy_with(sha256: str) -> Entry | None:
    return next(iter(_entries("sha256 = ?", sha256)), None)


def copies_under(record: Path) -> list[Entry]:
    return _entries("record = ?", _name(record))


def records() -> list[Path]:
    """Those that copies were issued under, the latest first."""
    return _paths("SELECT record FROM copies GROUP BY record ORDER BY max(rowid) DESC")


def note_key_file(path: Path) -> None:
    _run("INSERT OR IGNORE INTO keys VALUES (?)", _name(path))


def key_files() -> list[Path]:
    return _paths("SELECT path FROM keys")


def note_strength(recipient: bytes, strength: float, psnr: float | None) -> None:
    _run("INSERT OR IGNORE INTO strengths VALUES (?, ?, ?)", recipient, strength, psnr)


def strength(recipient: bytes) -> tuple[float, float | None] | None:
    """Of their first copy, with the PSNR that was asked for."""
    return next(iter(_run("SELECT strength, psnr FROM strengths WHERE recipient = ?", recipient)), None)


def _paths(query: str) -> list[Path]:
    return [Path(os.fsdecode(path)) for (path,) in _run(query)]


def _entries(condition: str, value: object) -> list[Entry]:
    rows = _run(f"SELECT * FROM copies WHERE {condition} ORDER BY rowid DESC", value)
    return [Entry(sha, Path(os.fsdecode(path)), text, Path(os.fsdecode(record))) for sha, path, text, record in rows]


def _run(statement: str, *values: object) -> list[Any]:
    with suppress(OSError, RuntimeError, sqlite3.Error):  # RuntimeError: the user has no home folder
        path = index_path()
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
