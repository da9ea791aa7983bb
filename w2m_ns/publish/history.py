"""What one recipient has had, and so what they may have next.

Two copies with the same chips at different strengths give away the fingerprint, and with it the original. So a
recipient's first copy fixes the strength of all their others.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Record
from w2m_ns.mark.record.database import MALFORMED, damaged
from w2m_ns.mark.record.ledger import Issued, read_copies, write_copy
from w2m_ns.publish import issued_index
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.masters import Change
from w2m_ns.publish.summary import NotIssued

_SAME = 1e-12
"""Two machines may round a power differently."""


class History:
    """The recipient's entries in the record's file as it is now, each of them authenticated."""

    def __init__(self, record: Record, key: Key, message: Message, fingerprints: Fingerprints) -> None:
        self._record, self._key, self._message, self._fingerprints = record, key, message, fingerprints
        self._tag = key.stream(record.salt, f"register {message.literal:d} {message}", 16)
        self.copies = read_copies(record.database, message)
        if not all(map(self._authentic, self.copies)):
            raise NotIssued(str(damaged(record.database.label)))

    def with_hash(self, sha256: str) -> Issued | None:
        return next((each for each in self.copies if each.sha256 == sha256), None)

    def made_with(self, recipe: Mapping[str, Any] | None, format: str) -> Issued | None:
        """The last copy with these options, or with any if they are None; in this format, if there is one."""
        alike = [each for each in self.copies if recipe in (None, each.recipe)]
        return next(reversed([each for each in alike if each.format == format] or alike), None)

    def gain(self, psnr: float | None, beside_blind: bool) -> float:
        """Of the next copy's fingerprint. With no PSNR asked for, it is the earlier copies'."""
        if self.copies and psnr is None:
            return self.copies[-1].gain
        return self._permitted(self._fingerprints.gain(psnr, beside_blind))

    def enter(self, copy: Issued, blind: Change) -> bool:
        """A new file, unless another process has just fixed another strength. True if it is a further order."""
        self._permitted(copy.gain)
        if not self.copies:
            issued_index.note_strength(self._tag, copy.gain, copy.recipe.get("psnr"))
        change = self._record.vault(self._key).put_all({name: each.numpy() for name, each in blind.items()})
        return self.add(replace(copy, change=change)) and self.with_hash(copy.sha256) is not None

    def add(self, copy: Issued) -> bool:
        """Enter a copy or a further order of it. False if the record says all this already."""
        if not (earlier := [each for each in self.copies if each.sha256 == copy.sha256]):
            copy = copy.sealed(self._key, self._record.salt)
        elif any(copy.columns.items() <= each.columns.items() for each in earlier):
            return False
        else:
            copy = replace(earlier[0], date=copy.date, columns=copy.columns)
        write_copy(self._record.database, copy)
        return True

    def _permitted(self, wanted: float) -> float:
        """The issued index knows of copies that a restored backup does not. It can only refuse."""
        for copy in self.copies:
            if math.isclose(copy.gain, wanted, rel_tol=_SAME):
                return copy.gain
        first = (
            (self.copies[0].gain, self.copies[0].recipe.get("psnr"))
            if self.copies
            else issued_index.strength(self._tag)
        )
        if first is None or math.isclose(first[0], wanted, rel_tol=_SAME):
            return wanted
        options = "without --psnr" if first[1] is None else f"with --psnr {first[1]}"
        raise NotIssued(
            f'"{self._message}" has had a copy of another strength, made {options}, and the two together would '
            "reveal the original. Use the same options, or give this copy a message of its own."
        )

    def _authentic(self, copy: Issued) -> bool:
        """An entry from before there were seals must have the gain that its options give."""
        if copy.seal:
            return copy == copy.sealed(self._key, self._record.salt)
        try:
            gain = self._fingerprints.gain(copy.recipe.get("psnr"), copy.blind)
        except MALFORMED:
            return False
        gains = gain, min(gain, 1.0) if copy.blind else gain  # beside a blind mark, it was at first never raised
        return any(math.isclose(copy.gain, each, rel_tol=_SAME) for each in gains)
