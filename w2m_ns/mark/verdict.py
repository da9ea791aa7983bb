"""From logits to a claim, with a p-value that holds for any picture.

For a picture that does not carry a message, the message's signs are fair coin flips whatever the logits are. The
logits are rounded to whole weights without looking at the signs, and the chance that flips agree with them so well is
then counted exactly. That is never above the Chernoff bound, and about a tenth of it near the threshold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from w2m_ns.mark.codeword import Message, codebook, lookalike, read_back
from w2m_ns.mark.key import Key

if TYPE_CHECKING:
    from w2m_ns.mark.reading import Reading

THRESHOLD = 1e-6
"""Found means a corrected p-value of at most this."""

_LEVELS = 255
_LITERAL_DOUBT = 0.1
"""The share of the weight that may contradict a listed literal. Its neighbours are a quarter of the bits away."""


@dataclass(frozen=True)
class Verdict:
    p_value: float
    """At most this chance that an input without any tested message matches so well, all tries counted."""
    closest: Message
    """The best-matching tested message. Unless ``found``, it is no evidence against anyone."""
    bits: str
    """The bits read without knowing any message; a literal message is read back here."""
    bit_accuracy: float
    """The share, 0 to 1, of ``bits`` that agree with ``closest``."""
    tries: int
    """How many comparisons the p-value is corrected for."""

    @property
    def found(self) -> bool:
        return self.p_value <= THRESHOLD

    @property
    def message(self) -> str | None:
        """The message, if it was found."""
        return self.closest.text if self.found else None


class Candidates:
    """The messages under test. ``listed`` are those that copies were made for, by default the same."""

    def __init__(
        self, key: Key, salt: bytes, bits: int, messages: Sequence[Message], listed: Sequence[Message] | None = None
    ) -> None:
        self.key, self.salt = key, salt
        self.messages = tuple(dict.fromkeys(messages))
        self.signs = codebook(key, salt, self.messages, bits)
        known = set(self.messages if listed is None else listed)

        def allowed_doubt(message: Message) -> float:
            # Similar literals have similar signs, so beating chance does not show which of them is present.
            if not message.literal:
                return 1.0
            if message in known:
                return _LITERAL_DOUBT
            return -1.0 if lookalike(message, [*known, *self.messages]) else 0.0

        self.allowed_doubt = np.array([allowed_doubt(message) for message in self.messages])


def judge(reading: Reading, candidates: Candidates, tries: int = 1) -> Verdict:
    """Test every reading against every candidate. ``tries`` counts what else was tried: records, camera sets.

    The best guess is made without any message and is usually right, so it gets half of the error rate to itself.
    """
    others = len(reading.trials)
    corrections = np.array([2.0 if others else 1.0] + [2.0 * others] * others)
    weights = _whole_weights(np.vstack([reading.logits, reading.trials]))  # [T, B]
    totals = np.abs(weights).sum(1, keepdims=True)
    doubt = (totals - weights @ candidates.signs.T) / 2  # [T, M], the weight that contradicts each message
    chances = corrections * [tail(np.abs(row), int(least)) for row, least in zip(weights, doubt.min(1), strict=True)]
    best = doubt.argmin(1)
    eligible = doubt.min(1) <= candidates.allowed_doubt[best] * totals[:, 0]
    trial = min(range(len(weights)), key=lambda t: (not eligible[t], chances[t]))
    return Verdict(
        p_value=min(1.0, float(chances[trial]) * len(candidates.messages) * tries) if eligible[trial] else 1.0,
        closest=candidates.messages[best[trial]],
        bits=read_back(candidates.key, candidates.salt, reading.logits),
        bit_accuracy=float(np.mean((reading.logits > 0) == (candidates.signs[best[trial]] > 0))),
        tries=tries * doubt.size,
    )


def tail(weights: np.ndarray, limit: int) -> float:
    """The chance that a random subset of these whole, non-negative weights sums to ``limit`` or less."""
    subsets = np.zeros(limit + 1)  # by their sum; 2 ** 128 is well within a float's range
    subsets[0] = 1.0
    for weight in weights[weights <= limit].astype(int).tolist():
        subsets[weight:] += subsets[: limit + 1 - weight].copy()
    return float(subsets.sum()) / 2.0 ** len(weights)


def provable(bits: int) -> bool:
    """Whether a perfect reading of so many bits can reach the threshold at all."""
    return 2.0**-bits <= THRESHOLD


def _whole_weights(trials: np.ndarray) -> np.ndarray:
    logits = np.nan_to_num(np.asarray(trials, dtype=np.float64), posinf=0.0, neginf=0.0)
    largest = np.abs(logits).max(1, keepdims=True)
    return np.rint(logits / np.where(largest > 0, largest, 1.0) * _LEVELS).astype(np.float32)
