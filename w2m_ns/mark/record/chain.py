"""The hash chain whose end is a version 2 record's digest. All of it is part of the format.

    digest[0] = SHA-256("w2m head 2" | head)
    digest[n] = SHA-256(digest[n - 1] | leaf[n])
    leaf      = SHA-256("w2m leaf 2 " | kind | 0x00 | commitment | content)

A recipient's content is the message, and the commitment is SHA-256("w2m seed 2" | chip seed). So the record can be
checked without the key, and whoever is shown the head, the leaves and one recipient's message and seed can recompute
the digest, yet cannot even test a guess at another recipient.
"""

from __future__ import annotations

import hashlib
from typing import NamedTuple

from w2m_ns.mark.codeword import Message

DECODER = "decoder"


class Link(NamedTuple):
    kind: str
    """A recipient, as "text" or "bits"; or the blind "decoder", as JSON."""
    content: str
    commitment: bytes = bytes(32)

    @staticmethod
    def recipient(message: Message, seed: bytes) -> Link:
        return Link(*spelled(message), hashlib.sha256(b"w2m seed 2" + seed).digest())

    @property
    def leaf(self) -> bytes:
        return hashlib.sha256(f"w2m leaf 2 {self.kind}\0".encode() + self.commitment + self.content.encode()).digest()


def spelled(message: Message) -> tuple[str, str]:
    """Its link's kind and content."""
    return "bits" if message.literal else "text", message.text


def first_digest(head: str) -> str:
    return hashlib.sha256(b"w2m head 2" + head.encode()).hexdigest()


def next_digest(digest: str, leaf: bytes) -> str:
    return hashlib.sha256(bytes.fromhex(digest) + leaf).hexdigest()
