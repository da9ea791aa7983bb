"""The SQLite record, which holds the original too. Version 3 has its names sealed; version 2 is read as it lies."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from w2m_ns.errors import W2MError
from w2m_ns.mark.key import Key
from w2m_ns.mark.record.capacity import check_messages
from w2m_ns.mark.record.chain import DECODER, first_digest
from w2m_ns.mark.record.database import (
    MALFORMED,
    MAX_TOKEN_TABLE,
    MAX_TOKENS,
    Database,
    TokenRow,
    check_limits,
    check_size,
    damaged,
)
from w2m_ns.mark.record.ledger import read_note, write_note
from w2m_ns.mark.record.record import FORMAT, HEAD_VERSIONS, Part, Record, canonical, scene_digest
from w2m_ns.mark.record.tables import Tables
from w2m_ns.mark.record.vault import Vault

if TYPE_CHECKING:
    from w2m_ns.cameras import Camera


def new_record(
    key: Key,
    salt: bytes,
    parts: Iterable[Part],
    files: Mapping[str, bytes] | None = None,
    cameras: Sequence[Camera] = (),
    name: str = "",
) -> Record:
    """One that is not on disk yet. ``files`` are the original's; ``cameras`` check its copies."""
    database, stored, scene = Database(), list[dict[str, Any]](), ""
    vault = Vault(database, key, salt)
    for part in parts:
        arrays = {field: tensor.detach().cpu().numpy() for field, tensor in part.gaussians.tensors().items()}
        usable = None if part.usable is None or part.usable.all() else vault.put(part.usable)
        entries = {"gaussians": vault.put_all(arrays), "carrier": vault.put_all(part.carrier), "usable": usable}
        scene = "" if stored else scene_digest(part.gaussians)
        stored.append({"level": part.level, **entries})
    head = {"format": FORMAT, "version": HEAD_VERSIONS[-1], "key": key.key_id, "salt": salt.hex(), "scene": scene}
    head |= {"parts": stored, "files": vault.put_all(files or {}), "cameras": [view.plain() for view in cameras]}
    record = replace(_from_head(canonical(head), database), name=name, key=key)
    with record.book.writing() as tables:
        tables.start(record.head)
    return record


def read_head(database: Database, key: Key | None = None) -> Record:
    """Without its links."""
    name, owner, revision = (read_note(database, note) for note in ("name", "owner", "revision"))
    try:
        with database.transaction() as connection:
            check_limits(0, connection.execute("SELECT total(length(head)) FROM record").fetchone()[0], database.label)
            ((head,),) = connection.execute("SELECT head FROM record LIMIT 2")
        record = replace(
            _from_head(head, database), name=str(name or ""), owner=str(owner or ""), revision=int(revision or 1)
        )
        if not record.levels:
            raise ValueError
    except MALFORMED:
        raise damaged(database.label) from None
    return record if key is None else record.unlocked(key)


def read(database: Database, key: Key | None = None) -> Record:
    try:
        head = read_head(database, key)
    except W2MError:
        if key is not None:  # a damaged head is not to be taken for another key's
            read(database)
        raise
    with head.book.stored() as tables:
        check_size(tables.connection, database.label)
        return _caught_up(head, tables)


def write(record: Record, database: Database) -> None:
    """Into an empty file."""
    record.database.copy_to(database)
    for note in ("name", "owner", "revision"):
        write_note(database, note, getattr(record, note))
    book = replace(record, database=database).book
    with book.stored() as tables:
        if tables.digest == record.digest:
            return
    with book.writing() as tables:
        shared = tables.shared(record.chain)
        tables.truncate(shared, record.chain[shared])
        tables.append(record.links[shared:])


def extend(record: Record, path: Path) -> Record | None:
    """The file's record, once it has these links too. None if it is of another mark.

    Only the links that differ are read or written, so this is quick however many the two share.
    """
    record = replace(record, database=Database(path))
    with record.book.stored() as tables:
        if tables.sql("SELECT head FROM record").fetchone() != (record.head,):
            return None
        if tables.digest == record.digest:
            return record
    with record.book.writing() as tables:
        shared = tables.shared(record.chain)
        stored = _caught_up(record.upto(shared), tables)
        new = [link for link in record.links[shared:] if tables.number(link.leaf) is None]
        if stored.bits is not None and any(link.kind == DECODER for link in new):
            raise W2MError("The record already has another blind decoder.")
        tables.append(new)
        check_messages((longer := stored.linking(new)).messages, None, len(stored.messages))
    return longer


def read_tokens(record: Path) -> list[TokenRow]:
    with Database(record).transaction() as connection:
        count, size = connection.execute("SELECT count(*), total(length(token)) FROM timestamps").fetchone()
        if count > 2 * MAX_TOKENS or size > MAX_TOKEN_TABLE:
            raise damaged(record)
        columns = "CAST(digest AS TEXT), CAST(authority AS TEXT), CAST(token AS BLOB)"
        return connection.execute(f"SELECT {columns} FROM timestamps ORDER BY rowid").fetchall()


def add_token(record: Path, row: TokenRow) -> None:
    with Database(record).transaction(write=True) as connection:
        connection.execute("INSERT INTO timestamps VALUES (?, ?, ?)", row)


def _from_head(head: str, database: Database) -> Record:
    fields = json.loads(head)
    key, scene = fields["key"], fields["scene"]
    if (fields["format"], type(key), type(scene)) != (FORMAT, str, str) or fields["version"] not in HEAD_VERSIONS:
        raise ValueError
    salt, chain = bytes.fromhex(fields["salt"]), (first_digest(head),)
    return Record(key, salt, scene=scene, head=head, chain=chain, database=database)


def _caught_up(record: Record, tables: Tables) -> Record:
    """An earlier state of the file, with the links that have come since."""
    if (record := record.linking(tables.links(len(record.links)))).digest != tables.digest:
        raise ValueError
    return record
