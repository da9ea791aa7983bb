"""Copies that are ordered now, and made in memory whenever they are fetched: whole, or a chunk of a tour at a time.

They are made by the code that `embed` writes with, so the bytes are the same.
"""

from __future__ import annotations

import hashlib
import math
import posixpath
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import workspace
from w2m_ns.files.splat_formats import FORMATS, ending_of
from w2m_ns.files.splats import Streamed, with_srgb_color_0
from w2m_ns.files.splats.kinds import LOD_META
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import read_record
from w2m_ns.mark.record.ledger import Client, Issued
from w2m_ns.publish.editions import Change, Edition
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.inspector import passed
from w2m_ns.publish.masters import Reviser, master
from w2m_ns.publish.options import EmbedConfig
from w2m_ns.publish.orders import Orders
from w2m_ns.publish.original import Original
from w2m_ns.publish.publisher import Publisher
from w2m_ns.publish.summary import NotIssued

_HELD, _DECODED = 70, 240
"""Bytes for each Gaussian: of its carrier and the values that copies start from; and of all its fields as floats."""


class Revoked(NotIssued):
    """The client's licence has ended, or they were erased."""


@dataclass(frozen=True)
class Ticket:
    """One client's copy, without their name."""

    record: bytes
    """`Deliveries.id`."""
    handle: bytes
    seed: bytes = field(repr=False)
    ending: str
    plain: bool
    """The ticket alone decides the bytes. Otherwise they take the client's entry: a blind mark, or an old release's."""
    gain: float

    @property
    def file(self) -> str:
        """The one that a viewer is given."""
        return f"scene{self.ending}" if self.ending else LOD_META


@dataclass(frozen=True, eq=False)
class File:
    content: bytes = field(repr=False)
    sha256: str

    @staticmethod
    def of(content: bytes) -> File:
        return File(content, hashlib.sha256(content).hexdigest())


class Piece(NamedTuple):
    """A chunk of a tour."""

    part: int
    name: str
    gaussians: int


@dataclass(frozen=True, eq=False)
class Parcel:
    """An opened original, from which any thread makes anyone's files: a whole scene, a tour's index, or a piece."""

    nbytes: int
    """Roughly, in memory."""
    shared: Mapping[str, File]
    personal: frozenset[str] = frozenset()
    pieces: Mapping[str, Piece] = field(default_factory=dict)
    """Of an index: where each of the tour's other files comes from."""
    original: Original | None = None
    reviser: Reviser | None = None
    fingerprints: Fingerprints | None = None
    piece: Piece | None = None

    def differs(self, name: str, ticket: Ticket) -> bool:
        """Whether this file must be made for the ticket."""
        return name in self.personal or (name in self.shared and self.piece is not None and not ticket.plain)


class Deliveries:
    """Of one record. It reads only the head until a copy is wanted, keeps no file open, and threads may share it."""

    def __init__(self, path: Path, key: Key, *, read_only: bool = False) -> None:
        self.path, self._key, self._read_only = path, key, read_only
        self._orders = Orders(path, key)
        self.record, self._book = self._orders.record, self._orders.book
        self.id = bytes.fromhex(self.record.chain[0])[:16]
        """The same in every backup and fork, and in no other record."""
        self.gaussians = self.record.count(0)
        self._sizes = {name: math.prod(entry["shape"]) for name, entry in self.record.files(key).entries.items()}
        own = ending_of(next(iter(self._sizes), ".ply"))[1:] or "sog"
        self.formats = () if LOD_META in self._sizes else (own, *(each for each in FORMATS if each != own))
        """The original's first. A tour has no choice."""

    def clients(self, search: str, offset: int, limit: int) -> tuple[list[Client], int]:
        """A page of those whose name or columns have the text, newest first; and how many there are in all."""
        return self._book.clients(search, offset, limit)

    def client(self, handle: str) -> Client:
        if (client := self._book.client(handle)) is None:
            raise W2MError("The record does not list this client.")
        return client

    def current(self, message: Message) -> Client | None:
        """None if they are not listed yet. Raises `Revoked`."""
        return self._current(self._book.handle(message))

    def revoke(self, message: Message) -> Client:
        return self._book.revoke(self.client(self._book.handle(message)).handle)

    def order(self, message: Message, format: str | None, columns: Mapping[str, str], check: bool) -> Ticket | None:
        """Enter the order durably, unless it is there already.

        The first copy of its kind is made at once and read back, which takes seconds. Without ``check``, such an order
        is left undone, and gives None.
        """
        client = self.current(message)
        if format is None:
            earlier = client.last_format if client else None
            format = "" if not self.formats else self.formats[0] if earlier is None else earlier
        elif format not in self.formats:
            choice = f"Choose from {', '.join(self.formats)}." if self.formats else "A streamed scene keeps its own."
            raise W2MError(f"The asset is not to be had in that format. {choice}")
        ending = format and f".{format}"
        if not self._checked(client, ending):
            if not check:
                return None
            record = read_record(self.path, self._key)
            publisher = Publisher(self._original(), record, self.path, self._key, EmbedConfig(), None, True)
            with workspace(Path(tempfile.gettempdir())) as folder:
                try:
                    publisher.issue(message, folder / f"copy{ending}", None, columns)
                except NotIssued as error:
                    raise NotIssued(str(error).replace(str(folder / f"copy{ending}"), "the copy")) from None
        handle = self._orders.place(message, format, columns).handle
        terms, seed = self._orders.terms(handle, format), self.record.seed(self._key, message)
        return Ticket(self.id, bytes.fromhex(handle), seed, ending, self._plain(terms, ending), terms.gain)

    def honours(self, ticket: Ticket) -> bool:
        """Whether this file, as it is now, can give the copy. Raises `Revoked`.

        A read-only copy of the record may be behind, so it takes the ticket's word for the order. The record itself
        does not: it has then been restored from a backup, and could not trace the copy.
        """
        client = self._current(ticket.handle.hex())
        if client is None and not (self._read_only and ticket.plain):
            return False
        if client and not ticket.plain and self._plain(self._terms(ticket), ticket.ending):
            return False
        stored_master = ticket.ending == ".sog" and self.formats[0] != "sog"  # no two machines make the same
        return not stored_master or self._checked(client, ticket.ending, ticket.gain)

    def open(self, ending: str) -> Parcel:
        """The whole scene in this format, or a tour's index."""
        original = self._original()
        if isinstance(original.source, Streamed):
            chunks = {each.name: Piece(part, each.name, each.count) for part, each in enumerate(original.chunks)}
            owners = {
                name: chunks.get(name) or chunks.get(posixpath.join(posixpath.dirname(name), "meta.json"))
                for name in self._sizes
            }
            index = {name: File.of(content) for name, content in original.source.index().items()}
            size = 30 * sum(len(each.content) for each in index.values())  # parsed JSON
            return Parcel(size, index, pieces={name: each for name, each in owners.items() if each}, original=original)
        fingerprints = Fingerprints(self.record, self._key)
        reviser = master(original, ending, self.record, self._key, fingerprints.usable)
        assert isinstance(reviser, Reviser)
        converted = ending[1:] != self.formats[0] or fingerprints.rows(0) is not None or not self._sizes
        size = 2 * sum(self._sizes.values()) + self.gaussians * (_HELD + 2 * _DECODED * converted)
        return Parcel(size, {}, frozenset({f"scene{ending}"}), reviser=reviser, fingerprints=fingerprints)

    def open_piece(self, index: Parcel, piece: Piece) -> Parcel:
        """The files that are the same for everyone are taken from a copy that is nobody's."""
        assert index.original and isinstance(index.original.source, Streamed)
        fingerprints = Fingerprints(self.record, self._key)
        reviser = Reviser.of_chunk(
            index.original.source.load(index.original.chunks[piece.part]), fingerprints, piece.part
        )
        nobodys = reviser.content(Change(Edition("", 1.0, {}), bytes(32), fingerprints))
        shared = {_within(piece, name): File.of(each) for name, each in nobodys.items() if name not in reviser.personal}
        size = 2 * sum(map(len, nobodys.values())) + piece.gaussians * _HELD
        personal = frozenset(_within(piece, name) for name in reviser.personal)
        return Parcel(size, shared, personal, reviser=reviser, fingerprints=fingerprints, piece=piece)

    def make(self, parcel: Parcel, ticket: Ticket) -> dict[str, File]:
        """The parcel's files that differ for this ticket. A whole copy's hash is entered, if the record can take it."""
        assert parcel.reviser and parcel.fingerprints
        edition, terms = Edition(ticket.ending, ticket.gain, {}), None if ticket.plain else self._terms(ticket)
        if terms:
            edition = Edition.of_entry(ticket.ending, terms, self.record.vault(self._key))
        contents = parcel.reviser.content(Change(edition, ticket.seed, parcel.fingerprints))
        if parcel.piece:
            named = {_within(parcel.piece, name): content for name, content in contents.items()}
            return {name: File.of(content) for name, content in named.items() if parcel.differs(name, ticket)}
        old = terms and terms.is_unsealed_glb(ticket.ending)
        file = File.of(with_srgb_color_0(contents[""]) if old else contents[""])
        if not self._read_only:
            with suppress(W2MError):  # the order is there, and it is all that tracing takes
                terms = terms or self._terms(ticket)
                if (self._plain(terms, ticket.ending), terms.gain) == (ticket.plain, ticket.gain):
                    self._orders.deliver(replace(terms, dithered=edition.dithered), ticket.ending[1:], file.sha256)
        return {ticket.file: file}

    def picture(self) -> bytes:
        """A small JPEG of the scene."""
        from w2m_ns.publish.portrait import portrait

        return portrait(self.record, self._key)

    def _original(self) -> Original:
        return Original.of_record(self.record, self._key)

    def _current(self, handle: str) -> Client | None:
        if (client := self._book.client(handle)) and not client.current:
            ended = "were erased" if client.erased else "had their licence revoked"
            raise Revoked(
                f"This client gets no further copy: they {ended} on {str(client.erased or client.revoked)[:10]}."
            )
        return client

    def _terms(self, ticket: Ticket) -> Issued:
        return self._orders.terms(ticket.handle.hex(), ticket.ending[1:])

    def _checked(self, client: Client | None, ending: str, gain: float = 1.0) -> bool:
        """Whether a copy like theirs has been read back: their own, or anyone's of that format and strength."""
        if client is None:
            return passed(self.record, ending, gain)
        terms = self._orders.terms(client.handle, ending[1:])
        own = any(each.format == ending[1:] for each in client.copies)
        return own or (not terms.blind and passed(self.record, ending, terms.gain))

    @staticmethod
    def _plain(terms: Issued, ending: str) -> bool:
        return not terms.blind and terms.is_dithered_as(ending[1:])


def _within(piece: Piece, name: str) -> str:
    """In the tour's folder. A piece that is one file has the empty name."""
    return posixpath.join(posixpath.dirname(piece.name), name) if name else piece.name
