"""What a version 2 record notes beside its digest: the copies that were made, and notes by name."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from w2m_ns.mark.chain import Link
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.database import MALFORMED, Database, damaged
from w2m_ns.mark.vault import Entry


@dataclass(frozen=True)
class Issued:
    """A copy, and all that it takes to make it again."""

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
    """The rest of the recipient's row in a table."""

    @property
    def blind(self) -> bool:
        return bool(self.change)


_FACTS = [each.name for each in fields(Issued)][2:]


def read_copies(database: Database, links: Sequence[Link], number: int | None = None) -> list[Issued]:
    """Those of the recipients in ``links``, or of the one whose link has this number."""
    numbers = (1, len(links)) if number is None else (number, number)
    with database.transaction() as connection:
        rows = connection.execute("SELECT * FROM copies WHERE link BETWEEN ? AND ? ORDER BY rowid", numbers).fetchall()
    try:
        return [_issued(links[link - 1], sha256, json.loads(facts)) for link, sha256, facts in rows]
    except MALFORMED:
        raise damaged(database.label) from None


def write_copy(database: Database, number: int, copy: Issued) -> None:
    """A copy that came out as before keeps its first entry."""
    facts = json.dumps({name: getattr(copy, name) for name in _FACTS})
    with database.transaction(write=True) as connection:
        absent = "NOT EXISTS (SELECT * FROM copies WHERE link = :link AND sha256 = :sha256)"
        values = {"link": number, "sha256": copy.sha256, "facts": facts}
        connection.execute(f"INSERT INTO copies SELECT :link, :sha256, :facts WHERE {absent}", values)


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


def _issued(link: Link, sha256: str, facts: dict[str, Any]) -> Issued:
    copy = Issued(Message(link.content, link.kind == "bits"), sha256, *(facts[name] for name in _FACTS))
    if not 0 < copy.gain < 1e6 or not all(isinstance(each, dict) for each in (copy.recipe, copy.change, copy.columns)):
        raise ValueError
    return copy
