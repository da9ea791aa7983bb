"""What a version 2 record notes beside its digest: the copies that were made, and notes by name."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record.chain import spelled
from w2m_ns.mark.record.database import MALFORMED, Database, damaged
from w2m_ns.mark.record.vault import Entry


@dataclass(frozen=True)
class Issued:
    """A copy, and all that it takes to make it again. A copy that was ordered again has an entry for each order."""

    message: Message
    sha256: str
    date: str
    """ISO 8601, in UTC, by the clock of the machine that made it."""
    format: str
    gain: float
    """The fingerprint's."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """The options that it was made with."""
    change: Mapping[str, Entry] = field(default_factory=dict)
    """Where the vault has what its blind mark adds to each field."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The order: the rest of the recipient's row in a table."""
    seal: str = ""
    """Empty in an entry from before there were seals."""

    @property
    def blind(self) -> bool:
        return bool(self.change)

    def sealed(self, key: Key, salt: bytes) -> Issued:
        """With a MAC of all that decides the copy's bytes. This is part of the record format."""
        facts = [*spelled(self.message), self.sha256, self.format, self.gain, self.recipe, self.change]
        return replace(self, seal=key.stream(salt, f"copy seal {json.dumps(facts, sort_keys=True)}", 16).hex())


_FACTS = [each.name for each in fields(Issued)][2:]
_NUMBER = "(SELECT number FROM links WHERE kind = ? AND content = ? ORDER BY number DESC LIMIT 1)"
"""Of a recipient's link in the file, where other processes may have added theirs first."""


def read_copies(database: Database, message: Message | None = None) -> list[Issued]:
    """Everyone's entries or one recipient's, oldest first."""
    whose, values = ("", ()) if message is None else (f"WHERE link = {_NUMBER}", spelled(message))
    query = f"SELECT kind, content, sha256, facts FROM copies JOIN links ON number = link {whose} ORDER BY copies.rowid"
    with database.transaction() as connection:
        rows = connection.execute(query, values).fetchall()
    try:
        return [_issued(Message(text, kind == "bits"), sha256, json.loads(facts)) for kind, text, sha256, facts in rows]
    except (*MALFORMED, W2MError):
        raise damaged(database.label) from None


def write_copy(database: Database, copy: Issued) -> None:
    """Add an entry, for a recipient whom the file lists."""
    facts = json.dumps({name: getattr(copy, name) for name in _FACTS})
    with database.transaction(write=True) as connection:
        connection.execute(f"INSERT INTO copies VALUES ({_NUMBER}, ?, ?)", (*spelled(copy.message), copy.sha256, facts))


def read_note(database: Database, name: str) -> Any:
    """A JSON value, or None."""
    with database.transaction() as connection:
        row = connection.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
    try:
        return row and json.loads(row[0])
    except MALFORMED:
        raise damaged(database.label) from None


def write_note(database: Database, name: str, value: object) -> None:
    with database.transaction(write=True) as connection:
        connection.execute("DELETE FROM notes WHERE name = ?", (name,))
        connection.execute("INSERT INTO notes VALUES (?, ?)", (name, json.dumps(value)))


def note_once(database: Database, name: str, value: object) -> Any:
    """Write a note unless another process already has. Returns the one that stands."""
    with database.transaction(write=True) as connection:
        absent = "NOT EXISTS (SELECT * FROM notes WHERE name = :name)"
        connection.execute(
            f"INSERT INTO notes SELECT :name, :value WHERE {absent}", {"name": name, "value": json.dumps(value)}
        )
    return read_note(database, name)


def _issued(message: Message, sha256: str, facts: dict[str, Any]) -> Issued:
    facts = {"seal": "", **facts}
    copy = Issued(message, sha256, *(facts[name] for name in _FACTS))
    if not 0 < copy.gain < 1e6 or not all(isinstance(each, dict) for each in (copy.recipe, copy.change, copy.columns)):
        raise ValueError
    return copy
