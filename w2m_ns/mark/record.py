"""The record: what verify needs besides the key. It holds no key, no scene and no decoder weights."""

from __future__ import annotations

import base64
import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message, lookalike
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import BITS
from w2m_ns.mark.verdict import THRESHOLD, provable

MAX_RECORD_BYTES = 64 << 20
MAX_MESSAGES = 100_000

_FORMAT = "w2m-record"
_VERSION = 1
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
class Record:
    key_fingerprint: str
    salt: bytes
    bits: int
    reader_kind: str
    reader_state: Mapping[str, np.ndarray]
    scene: str = ""
    """``scene_digest`` of the unmarked Gaussians; empty if unknown."""
    messages: tuple[Message, ...] = ()
    """In the order they were added, which the digests depend on."""

    @staticmethod
    def create(
        key: Key, salt: bytes, reader: Recordable, messages: Iterable[Message], scene: Gaussians | None = None
    ) -> Record:
        """The record of a new mark; ``scene`` is the unmarked one."""
        digest = "" if scene is None else scene_digest(scene)
        return Record(key.fingerprint, salt, reader.bits, reader.kind, reader.state(), digest).adding(messages)

    def adding(self, messages: Iterable[Message]) -> Record:
        """This record with those of the messages that it lacks."""
        merged = tuple(dict.fromkeys((*self.messages, *messages)))
        check_messages(merged, self.bits)
        return replace(self, messages=merged)

    def check_key(self, key: Key) -> None:
        if key.fingerprint != self.key_fingerprint:
            raise W2MError(
                f"This key is not the record's: the record was made with key {self.key_fingerprint[:12]}, "
                f"and this is key {key.fingerprint[:12]}. Name the right one with --key-file."
            )

    @cached_property
    def digests(self) -> tuple[str, ...]:
        """A SHA-256 chain: entry n fixes the key, the reader and the first n messages.

        Adding recipients only extends it, so a digest published earlier still vouches for those listed by then.
        """
        chain = [_hash(self._fixed_part())]
        for message in self.messages:
            chain.append(_hash([chain[-1], _stored(message)]))
        return tuple(chain)

    @property
    def digest(self) -> str:
        """The value for the owner to publish or timestamp."""
        return self.digests[-1]

    def as_of(self, digest: str) -> Record | None:
        """The record as it was when it had this digest, if it ever did."""
        digest = digest.strip().lower()
        return replace(self, messages=self.messages[: self.digests.index(digest)]) if digest in self.digests else None

    def _fixed_part(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "version": _VERSION,
            "key": self.key_fingerprint,
            "salt": self.salt.hex(),
            "bits": self.bits,
            "scene": self.scene,
            "reader": self.reader_kind,
            "arrays": {name: _packed(array) for name, array in self.reader_state.items()},
        }


def new_salt() -> bytes:
    """Makes an asset's reader and codewords unlike those of any other asset under the same key."""
    return secrets.token_bytes(16)


def scene_digest(gaussians: Gaussians) -> str:
    digest = hashlib.sha256()
    for tensor in gaussians.tensors().values():
        digest.update(np.ascontiguousarray(tensor.detach().nan_to_num().cpu().numpy(), dtype="<f4").tobytes())
    return digest.hexdigest()


def check_messages(messages: tuple[Message, ...], bits: int) -> None:
    """Refuse a list of recipients that a mark of this size could not tell apart."""
    room = min(MAX_MESSAGES, int(2.0**bits * THRESHOLD / _TRIES_PER_MESSAGE)) if provable(bits) else 1
    if len(messages) > room:
        advice = "Start another record" + ("." if room == MAX_MESSAGES else ", with more bits.")
        raise W2MError(f"{len(messages):,} messages are too many: a record of {bits} bits holds {room:,}. {advice}")
    literals = [message for message in messages if message.literal]
    for index, message in enumerate(literals):
        message.check(bits)
        if twin := lookalike(message, literals[:index]):
            raise W2MError(
                f"The literal bits {message} and {twin} differ in fewer than {bits // 4} places, so their copies "
                "could be mistaken for each other. Use text messages, which may be as alike as you wish."
            )


def write_record(path: Path, record: Record) -> None:
    """Write atomically, replacing any file there."""
    fixed = record._fixed_part()
    arrays = fixed.pop("arrays")
    document = {**fixed, "digest": record.digest, "messages": [*map(_stored, record.messages)], "arrays": arrays}
    content = (json.dumps(document, indent=1, ensure_ascii=False) + "\n").encode()
    if len(content) > MAX_RECORD_BYTES:
        raise W2MError(f"The record {path} would pass the limit of {MAX_RECORD_BYTES >> 20} MB. Start another.")
    with replacing(Path(path)) as draft:
        draft.write_bytes(content)


def read_record(path: Path) -> Record:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_RECORD_BYTES + 1)
    except OSError as error:
        raise W2MError(f"Cannot read the record {path}: {error.strerror}.") from None
    if len(content) > MAX_RECORD_BYTES:
        raise W2MError(f"{path} is not a W2M record: a record has at most {MAX_RECORD_BYTES >> 20} MB.")
    try:
        document = json.loads(content)
        if document["format"] != _FORMAT:
            raise ValueError
        if document["version"] > _VERSION:
            raise W2MError(f"The record {path} was made by a newer W2M. Upgrade to use it.")
        record = _parsed(document)
        if document["version"] != _VERSION or record.digest != document["digest"]:
            raise ValueError
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        if _FORMAT.encode() in content[:4096]:
            raise W2MError(f"The record {path} is damaged or was edited. Restore it from your backup.") from None
        raise W2MError(f"{path} is not a W2M record.") from None
    return record


def _parsed(document: dict[str, Any]) -> Record:
    key, kind, scene, bits = (document[name] for name in ("key", "reader", "scene", "bits"))
    if not all(isinstance(text, str) for text in (key, kind, scene)) or type(bits) is not int or bits not in BITS:
        raise ValueError
    if len(document["messages"]) > MAX_MESSAGES:
        raise ValueError
    try:
        messages = [
            Message(m["bits"], literal=True) if "bits" in m else Message(m["text"]) for m in document["messages"]
        ]
    except W2MError:
        raise ValueError from None
    arrays = {name: _unpacked(array) for name, array in document["arrays"].items()}
    return Record(key, bytes.fromhex(document["salt"]), bits, kind, arrays, scene, tuple(messages))


def _stored(message: Message) -> dict[str, str]:
    return {"bits" if message.literal else "text": message.text}


def _packed(array: np.ndarray) -> dict[str, Any]:
    array = np.asarray(array)
    array = array.astype(array.dtype.newbyteorder("<"))
    return {"type": array.dtype.name, "shape": list(array.shape), "data": base64.b64encode(array.tobytes()).decode()}


def _unpacked(stored: dict[str, Any]) -> np.ndarray:
    dtype = np.dtype(str(stored["type"]))
    if dtype.kind not in "biuf":
        raise ValueError
    array = np.frombuffer(base64.b64decode(stored["data"], validate=True), dtype=dtype.newbyteorder("<"))
    return array.reshape(stored["shape"]).astype(dtype)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
