"""The hash chain whose end is a record's digest, since version 2. All of it is part of the format.

    digest[0] = SHA-256("w2m head 2" | head)
    digest[n] = SHA-256(digest[n - 1] | leaf[n])
    leaf      = SHA-256("w2m leaf 2 " | kind | 0x00 | commitment | content)

A recipient's content is the message, and the commitment is SHA-256("w2m seed 2" | chip seed). So the record can be
checked without the key, and whoever is shown the head, the leaves and one recipient's message and seed can recompute
the digest, yet cannot even test a guess at another recipient. A leaf is the same in every fork of a record, and is the
recipient's handle. A blind decoder's content is JSON, and its commitment is 32 zero bytes.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from w2m_ns.mark.codeword import Erased, Message
from w2m_ns.mark.proof import BOUND_HEAD

DECODER = "decoder"


class Link(NamedTuple):
    kind: str
    """A recipient, as "text" or "bits"; or the blind "decoder"."""
    leaf: bytes
    message: Message | None = None
    """A recipient's, if the record was read with its key."""
    content: str = ""
    """A decoder's JSON."""

    @staticmethod
    def recipient(message: Message, seed: bytes) -> Link:
        kind, text = spelled(message)
        if isinstance(message, Erased):
            return Link(kind, bytes.fromhex(message.handle), message)
        return Link(kind, leaf_of(kind, text, hashlib.sha256(b"w2m seed 2" + seed).digest()), message)

    @staticmethod
    def decoder(content: str) -> Link:
        return Link(DECODER, leaf_of(DECODER, content), None, content)


class Branch(NamedTuple):
    """The chain of a fork that was merged, from where it left the main line. Its links are on the main line too."""

    start: int
    """How many links the two have in common."""
    links: tuple[Link, ...]
    chain: tuple[str, ...]
    """The digest at the start, and after each link."""


def spelled(message: Message) -> tuple[str, str]:
    """Its link's kind and content."""
    return "bits" if message.literal else "text", message.text


def leaf_of(kind: str, content: str, commitment: bytes = bytes(32)) -> bytes:
    return hashlib.sha256(f"w2m leaf 2 {kind}\0".encode() + commitment + content.encode()).digest()


def first_digest(head: str) -> str:
    return hashlib.sha256(b"w2m head 2" + head.encode()).hexdigest()


def next_digest(digest: str, leaf: bytes) -> str:
    return hashlib.sha256(bytes.fromhex(digest) + leaf).hexdigest()


def chain_from(digest: str, links: Iterable[Link]) -> tuple[str, ...]:
    """This digest, and that after each link."""
    return tuple(accumulate((link.leaf for link in links), next_digest, initial=digest))


def bound_seed(message: Message, seed: bytes, head_digest: str, head_version: int) -> bytes:
    """What the chips are drawn from. From version 3, nobody can choose a carrier or a name to suit them."""
    hashed = b"w2m chips 3" + bytes.fromhex(head_digest) + Link.recipient(message, seed).leaf + seed
    return hashlib.sha256(hashed).digest() if head_version >= BOUND_HEAD else seed
