"""Records on disk. Version 1 is a JSON file, and version 2 an SQLite file that holds the original too."""

from __future__ import annotations

import json
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.mark.chain import DECODER, Link
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.contents import (
    FORMAT,
    MAX_BLIND_MESSAGES,
    Part,
    Record,
    Recordable,
    check_messages,
    decoder_fields,
    new_salt,
    scene_digest,
    stored_message,
)
from w2m_ns.mark.database import MALFORMED, VERSION, Database, check_size, damaged, is_database, read_start
from w2m_ns.mark.ledger import read_note, write_note

__all__ = [
    "Part",
    "Record",
    "Recordable",
    "check_messages",
    "describe",
    "dump_record",
    "enlist",
    "is_record",
    "load_record",
    "locked",
    "new_salt",
    "read_record",
    "scene_digest",
    "write_record",
]

MAX_RECORD_BYTES = 64 << 20
"""For version 1."""

_START = 4096


def is_record(path: Path | str) -> bool:
    """By its first bytes, whatever its name."""
    try:
        start = read_start(Path(path), _START) if Path(path).is_file() else b""
    except (W2MError, OSError):
        return False
    return is_database(start) or (b"{" in start[:8] and f'"{FORMAT}"'.encode() in start)


def read_record(path: Path | str) -> Record:
    """All but the bulk, checked against the digest. It needs no key."""
    path = Path(path)
    if is_database(read_start(path, _START)):
        return _from_database(Database(path))
    return _from_json(read_start(path, MAX_RECORD_BYTES + 1), path)


def write_record(path: Path | str, record: Record) -> None:
    """Write atomically and for the owner's eyes only, replacing any file there."""
    with replacing(path, private=True) as draft:
        if record.database is None:
            draft.write_bytes(_to_json(record, path))
            return
        draft.touch()
        record.database.copy_to(database := Database(draft))
        write_note(database, "name", record.name)
        write_note(database, "owner", record.owner)
        with database.transaction(write=True) as connection:
            stored = connection.execute("SELECT kind, content, commitment FROM links ORDER BY number").fetchall()
            differing = (index for index, (a, b) in enumerate(zip(stored, record.links, strict=False)) if a != b)
            shared = next(differing, min(len(stored), len(record.links)))
            connection.execute("DELETE FROM links WHERE number > ?", (shared,))
            connection.execute("DELETE FROM copies WHERE link > ?", (shared,))
            connection.execute("DELETE FROM record")
            connection.execute("INSERT INTO record VALUES (?, '')", (record.head,))
            _append(connection, record, shared, str(path))
        Path(f"{path}-journal").unlink(
            missing_ok=True
        )  # SQLite would play an earlier file's journal back into this one


def dump_record(record: Record) -> bytes:
    """The bytes of its file, for a checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        write_record(Path(folder) / "record", record)
        return (Path(folder) / "record").read_bytes()


def load_record(content: bytes) -> Record:
    if not is_database(content[:_START]):
        return _from_json(content, "in the checkpoint")
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "record").write_bytes(content)
        Database(Path(folder) / "record").copy_to(database := Database())
    return _from_database(database)


@contextmanager
def locked(record: Path) -> Iterator[None]:
    """Take a turn at making this record or handing out a copy. The thread that holds the lock may take it again."""
    record = record.resolve()
    lock = FileLock(record.with_name(f".{record.name}.lock"), mode=0o666, is_singleton=True)  # for colleagues too
    try:
        record.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise W2MError(f"Cannot write the record {record}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def enlist(path: Path | str, record: Record) -> Record:
    """Make sure that the file lists all that this record does, keeping what others have added. Returns the file's."""
    path = Path(path)
    another = W2MError(f"{path} is now the record of another mark, and is never replaced. Name another --record.")
    if record.database is None or not path.exists():
        with locked(path):
            if not path.exists():
                write_record(path.resolve(), record)
                return record if record.database is None else replace(record, database=Database(path))
            stored = read_record(path)
            if stored.digests[0] != record.digests[0]:
                raise another
            if record.database is None:
                merged = stored.adding(record.messages)
                if merged.messages != stored.messages:
                    write_record(path.resolve(), merged)
                return merged
    if not is_database(read_start(path, _START)):
        raise another
    database = Database(path)
    with database.transaction(write=True) as connection:
        (digest,) = connection.execute("SELECT digest FROM record").fetchone() or (None,)
        if digest in record.chain:  # nobody else has added anything
            merged, count = replace(record, database=database), record.chain.index(digest)
        else:
            stored = _parsed(connection, database, record.name, record.owner)
            if stored.head != record.head:
                raise another
            known = set(stored.links)
            merged, count = stored.linking(link for link in record.links if link not in known), len(stored.links)
            check_messages(merged.messages, None)
        if count < len(merged.links):
            _append(connection, merged, count, str(path))
            with suppress(OSError):  # a backup may come back readable by all; sharing with a group is left alone
                if path.stat().st_mode & 0o007:
                    path.chmod(0o600)
    return merged


def describe(record: Record, name: str | None = None, owner: str | None = None) -> Record:
    """State the asset's name or owner in a version 2 record's file. None keeps what it says."""
    for note, value in {"name": name, "owner": owner}.items():
        if value is not None and value != getattr(record, note) and record.database is not None:
            write_note(record.database, note, value)
    return replace(record, name=record.name if name is None else name, owner=record.owner if owner is None else owner)


def _append(connection: sqlite3.Connection, record: Record, count: int, label: str) -> None:
    """Store the links after the first ``count``."""
    rows = ((number, *link) for number, link in enumerate(record.links[count:], count + 1))
    connection.executemany("INSERT INTO links VALUES (?, ?, ?, ?)", rows)
    connection.execute("UPDATE record SET digest = ?", (record.digest,))
    check_size(connection, label)


def _from_database(database: Database) -> Record:
    name, owner = (str(read_note(database, note) or "") for note in ("name", "owner"))
    with database.transaction() as connection:
        return _parsed(connection, database, name, owner)


def _parsed(connection: sqlite3.Connection, database: Database, name: str, owner: str) -> Record:
    check_size(connection, database.label)
    heads = connection.execute("SELECT head, digest FROM record LIMIT 2").fetchall()
    rows = connection.execute("SELECT number, kind, content, commitment FROM links ORDER BY number").fetchall()
    try:
        ((head, digest),) = heads
        record = Record.headed(head, database, name).linking(Link(*row[1:]) for row in rows)
        texts = [link.content for link in record.links if link.kind != DECODER]
        if record.digest != digest or [*map(str, record.messages)] != texts or (rows and rows[-1][0] != len(rows)):
            raise ValueError
        if not record.levels:
            raise ValueError
    except (*MALFORMED, W2MError):
        raise damaged(database.label) from None
    return replace(record, owner=owner)


def _to_json(record: Record, path: Path | str) -> bytes:
    fixed = record.fixed_part()
    arrays, messages = fixed.pop("arrays"), [*map(stored_message, record.messages)]
    document = {**fixed, "digest": record.digest, "messages": messages, "arrays": arrays}
    content = (json.dumps(document, indent=1, ensure_ascii=False) + "\n").encode()
    if len(content) > MAX_RECORD_BYTES:
        raise W2MError(f"The record {path} would pass the limit of {MAX_RECORD_BYTES >> 20} MB. Start another.")
    return content


def _from_json(content: bytes, path: Path | str) -> Record:
    if len(content) > MAX_RECORD_BYTES:
        raise W2MError(f"{path} is not a W2M record: a JSON record has at most {MAX_RECORD_BYTES >> 20} MB.")
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise ValueError
        if document["version"] >= VERSION:
            raise W2MError(f"The record {path} was made by a newer W2M. Upgrade to use it.")
        key, salt, scene, listed = (document[name] for name in ("key", "salt", "scene", "messages"))
        if document["version"] != 1 or {type(key), type(scene)} != {str} or len(listed) > MAX_BLIND_MESSAGES:
            raise ValueError
        try:
            messages = tuple(Message(m["bits"], literal=True) if "bits" in m else Message(m["text"]) for m in listed)
        except W2MError:
            raise ValueError from None
        record = Record(key, bytes.fromhex(salt), scene=scene, messages=messages, **decoder_fields(document))
        if record.digest != document["digest"]:
            raise ValueError
    except MALFORMED:
        raise (
            damaged(path) if FORMAT.encode() in content[:_START] else W2MError(f"{path} is not a W2M record.")
        ) from None
    return record
