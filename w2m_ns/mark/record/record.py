"""A record as a value, whatever its stored version. Reading one does not load torch."""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from w2m_ns.errors import W2MError
from w2m_ns.mark.chips import chip_seed
from w2m_ns.mark.codeword import Erased, Message, readings
from w2m_ns.mark.key import Key
from w2m_ns.mark.record.book import Book
from w2m_ns.mark.record.capacity import check_messages
from w2m_ns.mark.record.chain import DECODER, Branch, Link, bound_seed, chain_from, leaf_of, spelled
from w2m_ns.mark.record.database import MALFORMED, Database, damaged
from w2m_ns.mark.record.decoder import Recordable, decoder_fields, packed
from w2m_ns.mark.record.ledger import Client, Issued
from w2m_ns.mark.record.tables import needs_key
from w2m_ns.mark.record.vault import Files, Vault

if TYPE_CHECKING:
    from w2m_ns.cameras import Camera
    from w2m_ns.gaussians import Gaussians

FORMAT = "w2m-record"
HEAD_VERSIONS = 2, 3
"""A head keeps the version that it was made with, since every digest starts from it."""


@dataclass(frozen=True, eq=False)
class Part:
    """A splat file, or one chunk of a streamed scene, as it was when it was marked."""

    level: int
    """Of detail; 0 is the finest."""
    gaussians: Gaussians
    """The usable rows."""
    carrier: Mapping[str, np.ndarray]
    usable: np.ndarray | None = None
    """[rows of the file] bool; None if all of them are."""


@dataclass(frozen=True)
class _Nameless(Sequence[Message]):
    """The messages of a record that was read without its key. Only their number is known."""

    length: int
    label: str

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: object) -> NoReturn:
        raise needs_key(self.label)


@dataclass(frozen=True, eq=False)
class Record:
    """One with a head holds the original and gives fingerprints. Any may have a blind decoder."""

    key_id: str
    salt: bytes
    bits: int | None = None
    reader_kind: str | None = None
    reader_state: Mapping[str, np.ndarray] = field(default_factory=dict)
    scene: str = ""
    """``scene_digest`` of the unmarked Gaussians; empty if unknown."""
    messages: Sequence[Message] = ()
    """In the order they were added, which the digests depend on."""
    name: str = ""
    """The asset's."""
    head: str = ""
    """JSON that names the key, the salt and the hash of everything in the vault."""
    links: tuple[Link, ...] = ()
    chain: tuple[str, ...] = ()
    """The digest of the head, and after each link."""
    database: Database = field(default_factory=Database)
    """Empty if the file has no place for a ledger."""
    owner: str = ""
    """The asset's, as stated. Like its name, it is not in the digest."""
    revision: int = 1
    """Which version of the asset this is, likewise."""
    key: Key | None = None
    """What its names were read with."""
    forks: tuple[Book, ...] = ()
    """Other files of the same record, which may know more of its clients."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"key": None, "forks": ()}

    @property
    def title(self) -> str:
        return self.name if self.revision == 1 else f"{self.name}, version {self.revision}"

    @cached_property
    def book(self) -> Book:
        return Book(self.database, self.salt, self.key)

    @property
    def version(self) -> int:
        return int(self._head["version"]) if self.head else 1

    @property
    def has_fingerprint(self) -> bool:
        return bool(self.head)

    def check_takes_copies(self, path: Path) -> None:
        if not self.has_fingerprint:
            raise W2MError(
                f"{path} is a version 1 record, which still verifies but takes no new copies. "
                "Start a new one from the unmarked file, under another --record."
            )

    def check_key(self, key: Key) -> None:
        if key.key_id != self.key_id:
            raise W2MError(
                f"This key is not the record's: the record was made with key {self.key_id[:12]}, "
                f"and this is key {key.key_id[:12]}. Name the right one with --key-file."
            )

    def unlocked(self, key: Key) -> Record:
        """With its recipients' names."""
        self.check_key(key)
        if self.key is not None and self.key.key_id == self.key_id:
            return self
        if not isinstance(self.messages, _Nameless):
            return replace(self, key=key)
        with Book(self.database, self.salt, key).stored() as tables:
            named = {link.leaf: link for link in tables.links()}
            return replace(self, key=key).relinked(link if link.content else named[link.leaf] for link in self.links)

    def seed(self, key: Key, message: Message) -> bytes:
        """What this recipient's chips are drawn from."""
        seed = message.seed(key, self.salt) if isinstance(message, Erased) else chip_seed(key, self.salt, message)
        return bound_seed(message, seed, self.chain[0], self.version)

    def handle(self, message: Message) -> str:
        """The recipient's leaf, in hex."""
        return self.book.handle(message) if self.head else leaf_of(*spelled(message)).hex()

    @cached_property
    def places(self) -> dict[bytes, int]:
        """Each leaf's place in the chain, from 1."""
        return {link.leaf: place for place, link in enumerate(self.links, 1)}

    def lists(self, message: Message) -> bool:
        return bytes.fromhex(self.handle(message)) in self.places

    def find(self, message: str | Message) -> Message | None:
        """The recipient as the record has them, who may be erased. A string is a text, or else literal bits."""
        for each in readings(message):
            if place := self.places.get(bytes.fromhex(self.handle(each))):
                return self.links[place - 1].message
        return self.erased.get(str(message).strip())

    @cached_property
    def erased(self) -> dict[str, Erased]:
        return {each.text: each for each in self.messages if isinstance(each, Erased)}

    def named(self, message: str | Message) -> Message:
        """The recipient whose message reads so, be it a text or literal bits."""
        if listed := self.find(str(message)):
            return listed
        raise W2MError(f'The record does not list "{str(message).strip()[:200]}", so no digest commits to it.')

    def adding(self, messages: Iterable[Message], key: Key) -> Record:
        """This record with those of the messages that it lacks."""
        record = self.unlocked(key)
        wanted = {link.leaf: link for link in map(record.book.link, messages)}
        listed = set(wanted).intersection(map(attrgetter("leaf"), record.links))  # far quicker than making `places`
        longer = record.linking(link for leaf, link in wanted.items() if leaf not in listed)
        check_messages(longer.messages, None, len(record.messages))
        return longer

    def with_decoder(self, decoder: Recordable) -> Record:
        """The decoder is a link of its own, so the digests from before it still hold."""
        arrays = {name: packed(array) for name, array in decoder.state().items()}
        content = canonical({"bits": decoder.bits, "reader": decoder.kind, "arrays": arrays})
        if self.bits is not None:
            raise W2MError("The record already has another blind decoder.")
        return self.linking([Link.decoder(content)])

    def linking(self, links: Iterable[Link]) -> Record:
        """The first decoder is the record's. Any other came with a merged fork, and is that branch's."""
        if not (links := tuple(links)):
            return self
        chain, recipients = self.chain + chain_from(self.digest, links)[1:], [e for e in links if e.kind != DECODER]
        named = tuple(link.message for link in recipients if link.message is not None)
        messages: Sequence[Message] = _Nameless(len(self.messages) + len(recipients), self.database.label)
        if isinstance(self.messages, tuple) and len(named) == len(recipients):
            messages = self.messages + named
        decoders = [decoder_fields(json.loads(link.content)) for link in links if link.kind == DECODER]
        decoder = decoders[0] if decoders and self.bits is None else {}
        return replace(self, links=self.links + links, chain=chain, messages=messages, **decoder)

    def relinked(self, links: Iterable[Link]) -> Record:
        """With the same head, and these links."""
        return self.upto(0).linking(links)

    def upto(self, count: int) -> Record:
        """As it was when it had so many links."""
        if not (later := self.links[count:]):
            return self
        links, decoders = self.links[:count], sum(link.kind == DECODER for link in later)
        listed, hidden = len(self.messages) - len(later) + decoders, isinstance(self.messages, _Nameless)
        messages = () if not listed else _Nameless(listed, self.database.label) if hidden else self.messages[:listed]
        earlier = replace(self, links=links, chain=self.chain[: count + 1], messages=messages)
        return (
            replace(earlier, bits=None, reader_kind=None, reader_state={}) if decoders and listed == count else earlier
        )

    @cached_property
    def digests(self) -> tuple[str, ...]:
        """Entry n is the first that fixes the key, the marks and the first n messages."""
        after = zip(self.links, self.chain[1:], strict=True)
        return self.chain[0], *(digest for link, digest in after if link.kind != DECODER)

    @property
    def digest(self) -> str:
        """To publish or timestamp. Recipients only extend the chain, so it goes on vouching for those listed now."""
        return self.chain[-1]

    def as_of(self, digest: str) -> Record | None:
        """The record as it was when it had this digest, if it ever did."""
        line = self.through(digest := digest.strip().lower())
        return line.upto(line.chain.index(digest)) if digest in line.chain else None

    def through(self, digest: str) -> Record:
        """The merged fork that had this digest, as it was at its end; or this record, if none did."""
        branch = None if digest in self.chain else next((each for each in self.branches if digest in each.chain), None)
        return self if branch is None else self.upto(branch.start).linking(branch.links)

    @cached_property
    def branches(self) -> tuple[Branch, ...]:
        """Those of the file that consist of this record's links."""
        if not self.head:
            return ()
        with self.book.stored() as tables:
            branches = []
            for start, leaves, digest in tables.forks():
                if start in self.chain and all(leaf in self.places for leaf in leaves):
                    links = tuple(self.links[self.places[leaf] - 1] for leaf in leaves)
                    branches.append(Branch(self.chain.index(start), links, chain_from(start, links)))
                    if branches[-1].chain[-1] != digest:
                        raise ValueError
        return tuple(branches)

    @cached_property
    def _head(self) -> dict[str, Any]:
        return json.loads(self.head) if self.head else {"parts": [], "files": {}, "cameras": []}

    @property
    def levels(self) -> tuple[int, ...]:
        return tuple(sorted(set(self.part_levels)))

    @property
    def part_levels(self) -> tuple[int, ...]:
        return tuple(int(part["level"]) for part in self._head["parts"])

    def count(self, level: int) -> int:
        """Of the Gaussians at one level of detail."""
        return sum(part["gaussians"]["means"]["shape"][0] for part in self._head["parts"] if part["level"] == level)

    @property
    def cameras(self) -> list[Camera]:
        """The views on which copies are checked."""
        from w2m_ns.cameras import Camera

        try:
            return [*map(Camera.of_plain, self._head["cameras"])]
        except MALFORMED:
            raise damaged(self.database.label) from None

    def vault(self, key: Key) -> Vault:
        self.check_key(key)
        return Vault(self.database, key, self.salt)

    def files(self, key: Key) -> Files:
        """The original, as it was stored."""
        return Files(self.vault(key), self._head["files"])

    def parts(self, key: Key, level: int | None = None, sh: bool = True) -> Iterator[Part]:
        """Decrypted one by one, and not kept. Without ``sh``, the higher spherical harmonics are left out."""
        import torch

        from w2m_ns.gaussians import Gaussians

        for index, part in enumerate(self._head["parts"]):
            if level in (None, part["level"]):
                wanted = {name: entry for name, entry in part["gaussians"].items() if sh or name != "sh_rest"}
                tensors = {name: torch.from_numpy(array) for name, array in self.vault(key).get_all(wanted).items()}
                tensors.setdefault("sh_rest", torch.zeros(len(tensors["means"]), 0, 3))
                yield Part(part["level"], Gaussians(**tensors), *self.carrier(key, index))

    def fields(self, key: Key, index: int, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Some of the fields of one part's Gaussians."""
        return self.vault(key).get_all({name: self._head["parts"][index]["gaussians"][name] for name in names})

    def carrier(self, key: Key, index: int) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        """One part's ``carrier`` and ``usable``, which with the files are all that a copy takes."""
        vault, part = self.vault(key), self._head["parts"][index]
        return vault.get_all(part["carrier"]), part["usable"] and vault.get(part["usable"])

    def client(self, message: Message) -> Client | None:
        """With their orders and standing, as the file has them now."""
        if not self.lists(message):
            return None
        if not self.head:
            return Client(self.handle(message), self.messages.index(message) + 1, message)
        known = list(filter(None, (book.client(self.handle(message)) for book in (self.book, *self.forks))))
        return reduce(Client.joined, known) if known else None

    def clients(self) -> Iterator[Client]:
        """Everyone whom it lists, as the file has them now."""
        if not self.head:
            return (Client(self.handle(each), number, each) for number, each in enumerate(self.messages, 1))
        return (client for client in self.book.everyone() if bytes.fromhex(client.handle) in self.places)

    def copies(self, message: Message | None = None) -> list[Issued]:
        """The copies that were made, for everyone or for one recipient, oldest first."""
        clients = self.clients() if message is None else filter(None, [self.client(message)])
        return sorted((copy for client in clients for copy in client.copies), key=lambda copy: copy.date)


def new_salt() -> bytes:
    """Makes an asset's marks and codewords unlike those of any other asset under the same key."""
    return secrets.token_bytes(16)


def scene_digest(gaussians: Gaussians) -> str:
    digest = hashlib.sha256()
    for tensor in gaussians.tensors().values():
        for rows in tensor.detach().split(1 << 18):
            digest.update(np.ascontiguousarray(rows.nan_to_num().cpu().numpy(), dtype="<f4").tobytes())
    return digest.hexdigest()


def canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
