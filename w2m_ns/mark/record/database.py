"""The SQLite file of a version 2 record: its tables and limits, and one line for whatever goes wrong with it."""

from __future__ import annotations

import os
import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from w2m_ns.errors import W2MError

VERSION = 2
MAX_LINKS = 1_000_001
"""A million recipients and a decoder."""
MAX_TEXT_BYTES = 256 << 20
"""For the head and the links together."""
MAX_TOKENS, MAX_TOKEN_TABLE = 20_000, 256 << 20
"""One timestamp a day for fifty years, and the bytes of them all."""
TokenRow = tuple[str, str, bytes]
"""The digest, the authority's URL and the token."""

_APPLICATION = b"W2MR"
_WAIT_SECONDS = 600
_TURN = threading.RLock()
"""One thread at a time: POSIX drops all of a process's locks on a file when any of its threads closes that file."""
if hasattr(os, "register_at_fork"):  # SQLite forbids carrying an open connection across a fork
    os.register_at_fork(before=_TURN.acquire, after_in_parent=_TURN.release, after_in_child=_TURN.release)
_DAMAGE = re.compile("no such|malformed|unsupported file format|Could not decode|SQL logic")
"""SQLite's operational errors that a file's content causes. The others come from the disk or the network."""
_SCHEMA = (
    "CREATE TABLE record (head TEXT NOT NULL, digest TEXT NOT NULL)",
    "CREATE TABLE links (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, content TEXT NOT NULL, commitment BLOB)",
    "CREATE TABLE blocks (name TEXT NOT NULL, number INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE UNIQUE INDEX blocks_by_name ON blocks (name, number)",
    "CREATE TABLE copies (link INTEGER NOT NULL, sha256 TEXT NOT NULL, facts TEXT NOT NULL)",
    "CREATE INDEX copies_by_link ON copies (link)",
    "CREATE TABLE notes (name TEXT NOT NULL, value TEXT NOT NULL)",
    "CREATE TABLE timestamps (digest TEXT NOT NULL, authority TEXT NOT NULL, token BLOB NOT NULL)",
)
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
"""What parsing raises on values of the wrong kind."""


def is_database(start: bytes) -> bool:
    """Whether a file's first bytes are a version 2 or later record's."""
    return start.startswith(b"SQLite format 3\0") and start[68:72] == _APPLICATION


def read_start(path: Path, count: int) -> bytes:
    try:
        with _TURN, open(path, "rb") as file:
            return file.read(count)
    except OSError as error:
        raise W2MError(f"Cannot read the record {path}: {error.strerror}.") from None


def damaged(path: Path | str) -> W2MError:
    return W2MError(f"The record {path} is damaged or was edited. Restore it from your backup.")


class Database:
    """A record's file, opened anew for each transaction; or without a path, a draft that ends with the process."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = None if path is None else path.resolve()
        self.label = "in the making" if path is None else str(path)
        if path is None:  # SQLite keeps a nameless database in a file that it has already unlinked
            self._draft = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            pragmas = "page_size = 8192", f"application_id = {int.from_bytes(_APPLICATION, 'big')}"
            for statement in (*(f"PRAGMA {each}" for each in (*pragmas, f"user_version = {VERSION}")), *_SCHEMA):
                self._draft.execute(statement)

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """All or nothing, even under kill -9. Writers wait for each other."""
        with self._connected("write" if write else "read") as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with connection:
                self._check_schema(connection)
                yield connection

    def compact(self) -> None:
        with self._connected("write") as connection:
            connection.execute("VACUUM")

    def copy_to(self, other: Database) -> None:
        with self._connected("copy") as source, other._connected("write") as target:
            source.backup(target)

    @contextmanager
    def _connected(self, verb: str) -> Iterator[sqlite3.Connection]:
        try:
            with _TURN, nullcontext(self._draft) if self.path is None else closing(_open(self.path)) as connection:
                connection.execute("PRAGMA trusted_schema = OFF")
                connection.execute("PRAGMA cell_size_check = ON")
                yield connection
        except sqlite3.OperationalError as error:
            if _DAMAGE.search(str(error)):
                raise damaged(self.label) from None
            raise W2MError(f"Cannot {verb} the record {self.label}: {error}.") from None
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            raise damaged(self.label) from None

    def _check_schema(self, connection: sqlite3.Connection) -> None:
        """Anything but our own tables, such as a view or a trigger, could run a stranger's SQL."""
        if connection.execute("PRAGMA user_version").fetchone()[0] > VERSION:
            raise W2MError(f"The record {self.label} was made by a newer W2M. Upgrade to use it.")
        if {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master LIMIT 100")} != set(_SCHEMA):
            raise damaged(self.label)


def check_size(connection: sqlite3.Connection, label: str) -> None:
    """Refuse, before reading them, more links or text than a record may hold."""
    sizes = f"SELECT length(CAST(content AS BLOB)) AS size FROM links LIMIT {MAX_LINKS + 1}"
    count, size = connection.execute(f"SELECT count(*), total(size) FROM ({sizes})").fetchone()
    size += connection.execute("SELECT total(length(head)) FROM record").fetchone()[0]
    if count > MAX_LINKS or size > MAX_TEXT_BYTES:
        raise W2MError(
            f"The record {label} passes the limit of {MAX_LINKS - 1:,} recipients or {MAX_TEXT_BYTES >> 20} MB of text."
        )


def _open(path: Path) -> sqlite3.Connection:
    """Even a reader asks to write, to roll back what a killed writer left. SQLite does without, if that is denied."""
    uri = re.sub("^file://(?!/)", "file:////", path.as_uri())  # SQLite takes a network drive's host only in the path
    return sqlite3.connect(f"{uri}?mode=rw", _WAIT_SECONDS, isolation_level=None, uri=True)
