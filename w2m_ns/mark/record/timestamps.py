"""A record's timestamps: getting one, keeping it, and telling since when a recipient is covered."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.mark.authority import TIMEOUT, public_address, request_token
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record.chain import DECODER
from w2m_ns.mark.record.database import MAX_TOKENS
from w2m_ns.mark.record.record import Record
from w2m_ns.mark.record.storage import add_token, read_record, read_tokens
from w2m_ns.mark.rfc3161 import Timestamp, Trust, check_token, claimed_time, read_trust


def timestamp(
    record: str | os.PathLike[str], authority: str, *, trust: Trust = (), timeout: float = TIMEOUT
) -> Timestamp:
    """Have the authority at this URL sign the record's digest with the time, and keep its token. It needs no key.

    The token is kept even if its signer is not trusted here, since a certificate can be named later.
    """
    path = Path(record)
    stored = read_record(path)
    if len(read_tokens(path)) >= MAX_TOKENS:
        raise W2MError(f"The record {path} has reached the limit of {MAX_TOKENS:,} timestamps.")
    stamp = request_token(authority, stored.digest, trust, timeout)
    add_token(path, (stamp.digest, public_address(authority), stamp.token))
    return stamp


def covered_since(
    record: str | os.PathLike[str], message: Message | str, trust: Trust = (), blind: bool = False
) -> Timestamp | None:
    """The earliest trusted timestamp whose digest lists the message; failing that, the earliest untrusted one.

    With ``blind``, the digest must fix the blind decoder too. Tokens that are damaged count for nothing.
    """
    path, named = Path(record), read_trust(trust)
    with suppress(W2MError, OSError):
        if rows := tuple(read_tokens(path)):
            return _opened(path, tuple(map(Path, trust)), path.stat().st_mtime_ns, rows, named).since(message, blind)
    return None


class Timestamps:
    """The tokens of one record. Each is checked when it is first needed."""

    def __init__(self, path: Path, record: Record, trust: Trust = ()) -> None:
        self.faults: list[str] = []
        """What is wrong with the tokens that were checked and failed."""
        self._record, self._trust = record, trust
        self._checked: dict[int, Timestamp | None] = {}
        self._tokens: list[tuple[datetime, int, str, bytes]] = []
        try:
            rows = read_tokens(path)
        except W2MError as error:  # The rest of the record is none the worse.
            rows, self.faults = [], [str(error)]
        steps = {digest: step for step, digest in enumerate(record.chain)} if rows else {}
        for digest, _, token in rows:
            try:
                if digest not in steps:
                    raise W2MError("A timestamp is for a digest that this record never had.")
                self._tokens.append((claimed_time(token), steps[digest], digest, token))
            except W2MError as error:
                self.faults.append(str(error))
        self._tokens.sort()
        self._stamped = sorted(step for _, step, _, _ in self._tokens)
        self._answers: dict[int, Timestamp | None] = {}

    def covering(self, step: int = 0) -> Iterator[Timestamp]:
        """The valid timestamps of digests at least this far along the chain, earliest first."""
        for index, (_, reached, digest, token) in enumerate(self._tokens):
            if reached >= step and index not in self._checked:
                self._checked[index] = None
                try:
                    self._checked[index] = check_token(token, digest, self._trust)
                except W2MError as error:
                    self.faults.append(str(error))
            if reached >= step and (stamp := self._checked[index]):
                yield stamp

    def since(self, message: Message | str, blind: bool = False) -> Timestamp | None:
        if not self._tokens:
            return None
        kinds = ("text", "bits") if isinstance(message, str) else ("bits" if message.literal else "text",)
        text = (Message(message) if isinstance(message, str) else message).text
        step = next(filter(None, (self._steps.get((kind, text)) for kind in kinds)), None)
        if step is None:
            return None
        step = max(step, self._steps.get((DECODER, ""), 0) if blind else 0)
        place = bisect_left(self._stamped, step)  # All who were added between two timestamps share an answer.
        if place not in self._answers:
            self._answers[place] = self._earliest(step)
        return self._answers[place]

    def _earliest(self, step: int) -> Timestamp | None:
        first = None
        for stamp in self.covering(step):
            if stamp.trusted:
                return stamp
            first = first or stamp
        return first

    @cached_property
    def _steps(self) -> dict[tuple[str, str], int]:
        """How far along the chain each recipient was added, and the decoder."""
        links = [(kind, "" if kind == DECODER else content) for kind, content, _ in self._record.links]
        return {link: step for step, link in enumerate(links, 1)}


@lru_cache(4)
def _opened(path: Path, trust: Trust, *_state: object) -> Timestamps:
    return Timestamps(path, read_record(path), trust)
