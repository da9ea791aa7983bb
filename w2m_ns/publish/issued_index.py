"""The user's private list of the copies that they issued, by which embed knows them again under any name.

It only guards against mistakes. Nothing needs it, so where it cannot be read or written, work goes on without it.
A copy's message and path are sealed under the key that it was issued with.
"""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from w2m_ns.errors import W2MError
from w2m_ns.files import file_sha256
from w2m_ns.mark.key import Key, load_key
from w2m_ns.mark.record.cipher import Cipher

_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS issued (sha256 TEXT, record BLOB, key TEXT, sealed BLOB);
CREATE TABLE IF NOT EXISTS strengths (recipient BLOB PRIMARY KEY, strength REAL, psnr REAL);
CREATE TABLE IF NOT EXISTS keys (path BLOB PRIMARY KEY);
"""
_PLAIN = "copies"
"""The table of earlier releases: sha256, path, message and record, in plain text."""


class Entry(NamedTuple):
    sha256: str
    path: Path | None
    message: str
    """Both are unknown where the key is gone."""
    record: Path


def private_folder() -> Path:
    """Where this list and the proof sheets are."""
    folder = Path(os.environ.get("XDG_DATA_HOME", ""))
    return (folder if folder.is_absolute() else Path.home() / ".local/share") / "w2m"


def index_path() -> Path:
    return private_folder() / "issued.sqlite"


def checksum(path: Path) -> str:
    """A file's SHA-256; for a streamed scene, that of the lines `sha256sum` prints for its files, sorted by name."""
    from w2m_ns.files.splats import is_streamed, open_streamed

    try:
        if is_streamed(path):
            files = open_streamed(path).files()
            lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
            return hashlib.sha256("".join(lines).encode()).hexdigest()
        return file_sha256(path) if path.is_file() else ""
    except OSError as error:
        raise W2MError(f"Cannot read {path}: {error.strerror}.") from None


def note(entry: Entry, key: Key) -> None:
    with suppress(W2MError), _opened() as connection:
        _seal_plain(connection, key)
        _insert(connection, entry, key)


def rewrite(change: Callable[[Entry], Entry], key: Key) -> None:
    """Change any of the entries, and leave no trace of what they said."""
    if index_path().exists():
        keys = known_keys(key)
        with _opened() as connection:
            _seal_plain(connection, key)
            for number, *row in connection.execute("SELECT rowid, * FROM issued").fetchall():
                if (after := change(before := _entry(keys, *row))) != before:
                    _insert(connection, after, keys.get(row[2], key), number)
            connection.execute("VACUUM")


def copy_with(sha256: str, key: Key | None = None) -> Entry | None:
    return next(iter(_entries("sha256 = ?", sha256, key)), None)


def copies_under(record: Path) -> list[Entry]:
    return _entries("record = ?", _name(record), None)


def records() -> list[Path]:
    """Those that copies were issued under, the latest first."""
    query = "SELECT record FROM {} GROUP BY record ORDER BY max(rowid) DESC"
    return _paths(query.format("issued")) + _paths(query.format(_PLAIN))


def note_key_file(path: Path) -> None:
    _run("INSERT OR IGNORE INTO keys VALUES (?)", _name(path))


def known_keys(key: Key | None) -> dict[str, Key]:
    """By their ids: this one, the default one, and those that embed has been given before."""
    keys = [key] if key else []
    for path in (None, *_paths("SELECT path FROM keys")):
        with suppress(W2MError, RuntimeError):  # RuntimeError: the user has no home folder
            keys.append(load_key(path))
    return {each.key_id: each for each in keys}


def note_strength(recipient: bytes, strength: float, psnr: float | None) -> None:
    _run("INSERT OR IGNORE INTO strengths VALUES (?, ?, ?)", recipient, strength, psnr)


def strength(recipient: bytes) -> tuple[float, float | None] | None:
    """Of their first copy, with the PSNR that was asked for."""
    return next(iter(_run("SELECT strength, psnr FROM strengths WHERE recipient = ?", recipient)), None)


def _paths(query: str) -> list[Path]:
    return [_path(path) for (path,) in _run(query)]


def _entries(condition: str, value: object, key: Key | None) -> list[Entry]:
    query = f"SELECT * FROM {{}} WHERE {condition} ORDER BY rowid DESC"
    rows, plain = _run(query.format("issued"), value), _run(query.format(_PLAIN), value)
    keys = known_keys(key) if rows else {}
    return [_entry(keys, *row) for row in rows] + [_plain_entry(*row) for row in plain]


def _entry(keys: dict[str, Key], sha256: str, record: bytes, key_id: str, sealed: bytes) -> Entry:
    with suppress(KeyError, ValueError):
        path, message = json.loads(Cipher(keys[key_id], b"").opened(sha256.encode(), sealed))
        return Entry(sha256, path and Path(path), message, _path(record))
    return Entry(sha256, None, "", _path(record))


def _plain_entry(sha256: str, path: bytes, message: str, record: bytes) -> Entry:
    return Entry(sha256, _path(path), message, _path(record))


def _insert(connection: sqlite3.Connection, entry: Entry, key: Key, number: int | None = None) -> None:
    private = json.dumps([entry.path and str(entry.path.resolve()), entry.message]).encode()
    row = number, entry.sha256, _name(entry.record), key.key_id, Cipher(key, b"").sealed(entry.sha256.encode(), private)
    connection.execute("REPLACE INTO issued (rowid, sha256, record, key, sealed) VALUES (?, ?, ?, ?, ?)", row)


def _seal_plain(connection: sqlite3.Connection, key: Key) -> None:
    """Whichever key they were issued with, since this is the one at hand."""
    if connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (_PLAIN,)).fetchone():
        connection.execute("VACUUM")
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            for row in connection.execute(f"SELECT * FROM {_PLAIN} ORDER BY rowid").fetchall():
                _insert(connection, _plain_entry(*row), key)
            connection.execute(f"DROP TABLE {_PLAIN}")


def _run(statement: str, *values: object) -> list[Any]:
    with suppress(W2MError, RuntimeError):  # RuntimeError: the user has no home folder
        if not statement.startswith("SELECT") or os.path.exists(index_path()):
            with _opened() as connection:
                return connection.execute(statement, values).fetchall()
    return []


@contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    try:
        if not (path := index_path()).exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
            connection.executescript(_SCHEMA)
            yield connection
    except (OSError, RuntimeError, sqlite3.Error) as error:
        raise W2MError(f"Cannot change the index of issued copies, which may be deleted: {error}.") from None


def _path(name: bytes) -> Path:
    return Path(os.fsdecode(name))


def _name(path: Path) -> bytes:
    return os.fsencode(path.resolve())
