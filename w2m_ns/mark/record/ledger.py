"""What a record notes beside its digest: each client's orders, copies and standing, and notes by name."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any

from w2m_ns.mark.codeword import Erased, Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record.chain import spelled
from w2m_ns.mark.record.database import MALFORMED, Database, damaged
from w2m_ns.mark.record.vault import Entry


@dataclass(frozen=True)
class Issued:
    """A copy, and all that it takes to make it again. A copy that was ordered again has an entry for each order."""

    message: Message
    sha256: str
    """Empty in an order that was taken without making a file."""
    date: str
    """ISO 8601, in UTC, by the clock of the machine that made it."""
    format: str
    gain: float
    """The fingerprint's. It is 0 in an order from the asset's previous version, which binds no strength or format."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """The options that it was made with."""
    change: Mapping[str, Entry] = field(default_factory=dict)
    """Where the vault has what its blind mark adds to each field."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The order: the rest of the recipient's row in a table."""
    seal: str = ""
    """Empty in an entry from before there were seals."""
    dithered: bool = False

    @property
    def blind(self) -> bool:
        return bool(self.change)

    def is_dithered_as(self, format: str) -> bool:
        """Only a copy from before there was dither, made again in its own format, has none."""
        return self.dithered or self.format != format

    def is_unsealed_glb(self, ending: str) -> bool:
        """Before there were seals, a GLB's fallback colours were written in sRGB. Such a copy is made again so."""
        return not self.seal and f".{self.format}" == ending == ".glb"

    def sealed(self, key: Key, salt: bytes) -> Issued:
        """With a MAC of all that decides the copy's bytes. This is part of the record format."""
        facts = [*spelled(self.message), self.sha256, self.format, self.gain, self.recipe, self.change]
        facts += ["dithered"] * self.dithered
        return replace(self, seal=key.stream(salt, f"copy seal {json.dumps(facts, sort_keys=True)}", 16).hex())


@dataclass(frozen=True)
class Order:
    date: str
    format: str
    columns: Mapping[str, str]
    copy: Issued | None
    """The one that was delivered, if any has been entered."""


@dataclass(frozen=True)
class Client:
    handle: str
    """Their leaf, in hex. It shows no name, and is the same in every fork of the record."""
    number: int
    """Their place among the record's recipients, from 1."""
    message: Message
    revoked: str | None = None
    """When their licence was ended."""
    entries: tuple[Issued, ...] = ()
    """Oldest first."""

    @property
    def erased(self) -> str | None:
        """When their name was erased."""
        return self.message.date if isinstance(self.message, Erased) else None

    @property
    def current(self) -> bool:
        """Whether they may have further copies."""
        return not (self.revoked or self.erased)

    @property
    def last_format(self) -> str | None:
        """Of their latest copy or order of this version of the asset."""
        return next((each.format for each in reversed(self.entries) if each.gain), None)

    @property
    def copies(self) -> tuple[Issued, ...]:
        return tuple(each for each in self.entries if each.sha256)

    @property
    def orders(self) -> tuple[Order, ...]:
        """A copy that fills an order which was taken earlier is no order of its own."""
        taken, latest = [], self.copies[::-1]
        for each in (each for each in self.entries if not each.sha256):
            copy = next((copy for copy in latest if copy.format == each.format or not each.gain), None)
            taken.append(Order(each.date, copy.format if copy else each.format, each.columns, copy))
        made = [
            Order(copy.date, copy.format, copy.columns, copy)
            for copy in self.copies
            if not any(o.copy and o.copy.sha256 == copy.sha256 and within(copy.columns, o.columns) for o in taken)
        ]
        return tuple(sorted(taken + made, key=lambda order: order.date))

    def joined(self, other: Client) -> Client:
        """With all that another fork knows of them. The earlier revocation stands, and so does the earlier erasure."""
        entries = self.entries + tuple(each for each in other.entries if each not in self.entries)
        revoked = min(filter(None, (self.revoked, other.revoked)), default=None)
        both = replace(self, revoked=revoked, entries=tuple(sorted(entries, key=lambda each: each.date)))
        erasures = [each for each in (self.message, other.message) if isinstance(each, Erased)]
        return both.without_name(min(erasures, key=lambda each: each.date)) if erasures else both

    def without_name(self, erased: Erased) -> Client:
        """Each copy's date and hash stay. The columns go, and so do the seals, which were drawn from the name."""
        erased = erased.numbered(self.number)
        bare = [replace(each, message=erased, columns={}, seal="") for each in self.entries]
        return replace(self, message=erased, entries=tuple(e for n, e in enumerate(bare) if e not in bare[:n]))


def within(columns: Mapping[str, str], others: Mapping[str, str]) -> bool:
    """Whether an order says nothing that the other does not."""
    return columns.items() <= others.items()


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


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
