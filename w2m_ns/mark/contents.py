"""A record as a value: what verify needs besides the key. Reading one does not load torch."""

from __future__ import annotations

import base64
import hashlib
import json
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from w2m_ns.errors import W2MError
from w2m_ns.mark.chain import DECODER, Link, first_digest, next_digest
from w2m_ns.mark.chips import chip_seed
from w2m_ns.mark.codeword import Message, lookalike
from w2m_ns.mark.database import MALFORMED, MAX_LINKS, VERSION, Database, damaged
from w2m_ns.mark.key import Key
from w2m_ns.mark.ledger import Issued, read_copies
from w2m_ns.mark.reading import BITS
from w2m_ns.mark.vault import Files, Vault
from w2m_ns.mark.verdict import THRESHOLD, provable

if TYPE_CHECKING:
    from w2m_ns.cameras import Camera
    from w2m_ns.gaussians import Gaussians

FORMAT = "w2m-record"
MAX_BLIND_MESSAGES = 100_000

_TRIES_PER_MESSAGE = 256
"""Room for the scales, windows and camera sets that verify tries for each message."""


class Recordable(Protocol):
    """What a record keeps of a blind decoder."""

    @property
    def kind(self) -> str: ...

    @property
    def bits(self) -> int: ...

    def state(self) -> dict[str, np.ndarray]:
        """What rebuilds the decoder, given the key."""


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


@dataclass(frozen=True, eq=False)
class Record:
    """Version 1 has the blind mark alone. Version 2 has a head, and may have a blind decoder too."""

    key_fingerprint: str
    salt: bytes
    bits: int | None = None
    reader_kind: str | None = None
    reader_state: Mapping[str, np.ndarray] = field(default_factory=dict)
    scene: str = ""
    """``scene_digest`` of the unmarked Gaussians; empty if unknown."""
    messages: tuple[Message, ...] = ()
    """In the order they were added, which the digests depend on."""
    name: str = ""
    """The asset's."""
    head: str = ""
    """JSON that names the key, the salt and the hash of everything in the vault."""
    links: tuple[Link, ...] = ()
    chain: tuple[str, ...] = ()
    """The digest of the head, and after each link."""
    database: Database | None = None
    owner: str = ""
    """The asset's, as stated. Like its name, it is not in the digest."""

    @staticmethod
    def create(
        key: Key, salt: bytes, reader: Recordable, messages: Iterable[Message], scene: Gaussians | None = None
    ) -> Record:
        """A version 1 record; ``scene`` is the unmarked one."""
        digest = "" if scene is None else scene_digest(scene)
        return Record(key.fingerprint, salt, reader.bits, reader.kind, reader.state(), digest).adding(messages)

    @staticmethod
    def holding(
        key: Key,
        salt: bytes,
        parts: Iterable[Part],
        files: Mapping[str, bytes] | None = None,
        cameras: Sequence[Camera] = (),
        name: str = "",
    ) -> Record:
        """A version 2 record that is not on disk yet. ``files`` are the original's; ``cameras`` check its copies."""
        database, stored, scene = Database(), list[dict[str, Any]](), ""
        vault = Vault(database, key, salt)
        for part in parts:
            arrays = {field: tensor.detach().cpu().numpy() for field, tensor in part.gaussians.tensors().items()}
            usable = None if part.usable is None or part.usable.all() else vault.put(part.usable)
            entries = {"gaussians": vault.put_all(arrays), "carrier": vault.put_all(part.carrier), "usable": usable}
            scene = "" if stored else scene_digest(part.gaussians)
            stored.append({"level": part.level, **entries})
        views = [{field: np.asarray(value).tolist() for field, value in asdict(view).items()} for view in cameras]
        head = {"format": FORMAT, "version": VERSION, "key": key.fingerprint, "salt": salt.hex(), "scene": scene}
        head |= {"parts": stored, "files": vault.put_all(files or {}), "cameras": views}
        return Record.headed(_canonical(head), database, name)

    @staticmethod
    def headed(head: str, database: Database, name: str) -> Record:
        fields = json.loads(head)
        key, scene = fields["key"], fields["scene"]
        if (fields["format"], fields["version"], type(key), type(scene)) != (FORMAT, VERSION, str, str):
            raise ValueError
        record = Record(key, bytes.fromhex(fields["salt"]), scene=scene, name=name, database=database)
        return replace(record, head=head, chain=(first_digest(head),))

    @property
    def version(self) -> int:
        return VERSION if self.head else 1

    def check_key(self, key: Key) -> None:
        if key.fingerprint != self.key_fingerprint:
            raise W2MError(
                f"This key is not the record's: the record was made with key {self.key_fingerprint[:12]}, "
                f"and this is key {key.fingerprint[:12]}. Name the right one with --key-file."
            )

    def lists(self, message: Message) -> bool:
        return message.text in self._texts[message.literal]

    @cached_property
    def _texts(self) -> list[set[str]]:
        """Strings hash far quicker than messages, which counts among 100,000 recipients."""
        return [{each.text for each in self.messages if each.literal == literal} for literal in (False, True)]

    def adding(self, messages: Iterable[Message], key: Key | None = None) -> Record:
        """This record with those of the messages that it lacks. Version 2 needs the key."""
        new = tuple(message for message in dict.fromkeys(messages) if not self.lists(message))
        if not self.head:
            check_messages(self.messages + new, self.bits)
            return replace(self, messages=self.messages + new)
        assert key is not None
        self.check_key(key)
        check_messages(self.messages + new, None)
        return self.linking(Link.recipient(message, chip_seed(key, self.salt, message)) for message in new)

    def with_decoder(self, decoder: Recordable) -> Record:
        """The decoder is a link of its own, so the digests from before it still hold."""
        arrays = {name: packed(array) for name, array in decoder.state().items()}
        content = _canonical({"bits": decoder.bits, "reader": decoder.kind, "arrays": arrays})
        return self.linking([Link(DECODER, content)])

    def linking(self, links: Iterable[Link]) -> Record:
        record, links, chain, messages = self, tuple(links), list(self.chain), list(self.messages)
        for link in links:
            chain.append(next_digest(chain[-1], link.leaf))
            if link.kind != DECODER:
                messages.append(Message(link.content, literal={"text": False, "bits": True}[link.kind]))
            elif record.bits is None:
                record = replace(record, **decoder_fields(json.loads(link.content)))
            else:
                raise W2MError("The record already has another blind decoder.")
        return replace(record, links=self.links + links, chain=tuple(chain), messages=tuple(messages))

    @cached_property
    def digests(self) -> tuple[str, ...]:
        """A SHA-256 chain: entry n is the first that fixes the key, the marks and the first n messages.

        Adding recipients only extends it, so a digest published earlier still vouches for those listed by then.
        """
        if self.head:
            after = zip(self.links, self.chain[1:], strict=True)
            return self.chain[0], *(digest for link, digest in after if link.kind != DECODER)
        chain = [_hash(self.fixed_part())]
        for message in self.messages:
            chain.append(_hash([chain[-1], stored_message(message)]))
        return tuple(chain)

    @property
    def digest(self) -> str:
        """The value for the owner to publish or timestamp."""
        return (self.chain or self.digests)[-1]

    def as_of(self, digest: str) -> Record | None:
        """The record as it was when it had this digest, if it ever did."""
        digest, chain = digest.strip().lower(), self.chain or self.digests
        if digest not in chain:
            return None
        if self.database is None:
            return replace(self, messages=self.messages[: chain.index(digest)])
        first = replace(Record.headed(self.head, self.database, self.name), owner=self.owner)
        return first.linking(self.links[: chain.index(digest)])

    def fixed_part(self) -> dict[str, Any]:
        """What the first digest of version 1 covers."""
        names = {"format": FORMAT, "version": 1, "key": self.key_fingerprint, "salt": self.salt.hex()}
        arrays = {name: packed(array) for name, array in self.reader_state.items()}
        return names | {"bits": self.bits, "scene": self.scene, "reader": self.reader_kind, "arrays": arrays}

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
            posed = ((view, np.array(view["world_to_camera"], float).reshape(4, 4)) for view in self._head["cameras"])
            return [Camera(**{**view, "world_to_camera": pose}) for view, pose in posed]
        except MALFORMED:
            raise damaged(self.database.label if self.database else "") from None

    def vault(self, key: Key) -> Vault:
        self.check_key(key)
        if self.database is None:
            raise W2MError("A version 1 record does not hold the original. Give the unmarked file, with --record.")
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

    def carrier(self, key: Key, index: int) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        """One part's ``carrier`` and ``usable``, which with the files are all that a copy takes."""
        vault, part = self.vault(key), self._head["parts"][index]
        return vault.get_all(part["carrier"]), part["usable"] and vault.get(part["usable"])

    def copies(self, message: Message | None = None) -> list[Issued]:
        """The copies that were made, for everyone or for one recipient, oldest first. Version 1 does not say."""
        if self.database is None or (message is not None and not self.lists(message)):
            return []
        return [each for each in read_copies(self.database, message) if self.lists(each.message)]


def new_salt() -> bytes:
    """Makes an asset's marks and codewords unlike those of any other asset under the same key."""
    return secrets.token_bytes(16)


def scene_digest(gaussians: Gaussians) -> str:
    digest = hashlib.sha256()
    for tensor in gaussians.tensors().values():
        for rows in tensor.detach().split(1 << 18):
            digest.update(np.ascontiguousarray(rows.nan_to_num().cpu().numpy(), dtype="<f4").tobytes())
    return digest.hexdigest()


def check_messages(messages: Sequence[Message], bits: int | None) -> None:
    """Refuse a list of recipients that a blind mark of this size, or else a fingerprint, could not tell apart."""
    room, holder, advice = MAX_LINKS - 1, "a record", "."
    if bits is not None:
        room = min(MAX_BLIND_MESSAGES, int(2.0**bits * THRESHOLD / _TRIES_PER_MESSAGE)) if provable(bits) else 1
        holder, advice = f"a record of {bits} bits", "." if room == MAX_BLIND_MESSAGES else ", with more bits."
    if len(messages) > room:
        raise W2MError(
            f"{len(messages):,} messages are too many: {holder} holds {room:,}. Start another record{advice}"
        )
    literals = [message for message in messages if message.literal]
    for index, message in enumerate(literals):
        message.check(bits or len(literals[0].text))
        if twin := lookalike(message, literals[:index]):
            raise W2MError(
                f"The literal bits {message} and {twin} differ in fewer than {len(twin.text) // 4} places, so their "
                "copies could be mistaken for each other. Use text messages, which may be as alike as you wish."
            )


def decoder_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored decoder, as fields of a ``Record``."""
    if type(stored["bits"]) is not int or stored["bits"] not in BITS or not isinstance(stored["reader"], str):
        raise ValueError
    state = {name: _unpacked(array) for name, array in stored["arrays"].items()}
    return {"bits": stored["bits"], "reader_kind": stored["reader"], "reader_state": state}


def stored_message(message: Message) -> dict[str, str]:
    return {"bits" if message.literal else "text": message.text}


def packed(array: np.ndarray) -> dict[str, Any]:
    array = np.asarray(array)
    array = array.astype(array.dtype.newbyteorder("<"))
    return {"type": array.dtype.name, "shape": list(array.shape), "data": base64.b64encode(array.tobytes()).decode()}


def _unpacked(stored: dict[str, Any]) -> np.ndarray:
    dtype = np.dtype(str(stored["type"]))
    if dtype.kind not in "biuf":
        raise ValueError
    array = np.frombuffer(base64.b64decode(stored["data"], validate=True), dtype=dtype.newbyteorder("<"))
    return array.reshape(stored["shape"]).astype(dtype)


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _hash(value: object) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()
