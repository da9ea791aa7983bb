"""From evidence to a claim, with a p-value that holds for any input.

For a picture that does not carry a message, the message's signs are fair coin flips whatever the logits are. The
logits are rounded to whole weights without looking at the signs, and the chance that flips agree with them so well is
then counted exactly. That is never above the Chernoff bound, and about a tenth of it near the threshold.

Each message is tested by itself and pays for all the others (Bonferroni), so the bound covers everyone who is named.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from w2m_ns.mark import chips
from w2m_ns.mark.codeword import Message, codebook, lookalike, read_back
from w2m_ns.mark.key import Key
from w2m_ns.mark.literals import contrast

if TYPE_CHECKING:
    from w2m_ns.mark.reading import Reading

THRESHOLD = 1e-6
"""Found means a corrected p-value of at most this."""

_SMALLEST_SHOWN = 1e-100
"""Far above `chips.SMALLEST_CHANCE` times any number of tries, so that floor is never shown as a measurement."""
_LEVELS = 255
_LITERAL_DOUBT = 0.1
"""The share of the weight that may contradict a listed literal. Its neighbours are a quarter of the bits away."""


@dataclass(frozen=True)
class Match:
    message: Message
    p_value: float


@dataclass(frozen=True)
class Scores:
    """The fingerprint's z for those who pass, and for the rest without their names."""

    named: Mapping[Message, float]
    others: Mapping[float, int]
    """How many have each z, rounded to a half."""
    complete: bool
    """False if a shortlist left some out."""
    price: int
    """The factor that a score's chance pays."""

    @staticmethod
    def of(messages: Sequence[Message], z: np.ndarray, matches: Sequence[Match], price: int) -> Scores:
        rows = {match.message: messages.index(match.message) for match in matches}
        rest = np.delete(z, list(rows.values()))
        halves, counts = np.unique(np.rint(2 * rest[np.isfinite(rest)]), return_counts=True)
        others = dict(zip((halves / 2).tolist(), counts.tolist(), strict=True))
        named = {message: float(z[row]) for message, row in rows.items()}
        return Scores(named, others, bool(np.isfinite(rest).all()), price)

    def passes(self, z: float) -> bool:
        """Whether the fingerprint alone names a recipient who has this score."""
        return self.price * chips.chance(z) <= THRESHOLD


@dataclass(frozen=True)
class Verdict:
    p_value: float
    """At most this chance that any tested message that the input lacks matches so well, all tries counted."""
    closest: Message
    """The best-matching tested message. Unless ``found``, it is no evidence against anyone."""
    bits: str | None
    """The bits read without knowing any message; a literal message is read back here. None without a blind mark."""
    bit_accuracy: float | None
    """The share, 0 to 1, of ``bits`` that agree with ``closest``."""
    tries: int
    """How many comparisons the p-value is corrected for."""
    runners_up: tuple[Match, ...] = ()
    """The others who pass, best first."""
    located: bool | None = None
    """Whether the input was seen to show the record's scene. None if no fingerprint was looked for."""
    z: float | None = None
    """The fingerprint's score for ``closest``: standard normal for a recipient whose copy played no part."""
    scores: Scores | None = field(default=None, repr=False, compare=False)
    """If someone was found in a located input."""

    @property
    def found(self) -> bool:
        return self.p_value <= THRESHOLD

    @property
    def message(self) -> str | None:
        """The best message, if it was found."""
        return self.closest.text if self.found else None

    @property
    def matches(self) -> tuple[Match, ...]:
        """Everyone who passes, best first."""
        return (Match(self.closest, self.p_value), *self.runners_up) if self.found else ()

    def names(self, message: Message) -> bool:
        return any(match.message == message for match in self.matches)

    def by_fingerprint(self, message: Message) -> bool:
        """Whether the fingerprint alone names this recipient, where the blind mark may have."""
        return self.scores is not None and self.scores.passes(self.scores.named.get(message, 0.0))


def p_text(p_value: float) -> str:
    """As "p = 3.1e-48", or as "p < 1e-100"."""
    return f"p < {_SMALLEST_SHOWN:g}" if p_value < _SMALLEST_SHOWN else f"p = {p_value:.2g}"


class Candidates:
    """The messages under test in a blind reading. ``listed`` are all that copies were made for, by default the same."""

    def __init__(
        self, key: Key, salt: bytes, bits: int, messages: Sequence[Message], listed: Sequence[Message] | None = None
    ) -> None:
        self.key, self.salt = key, salt
        self.messages = tuple(dict.fromkeys(messages))
        self.signs = codebook(key, salt, self.messages, bits)
        self.literal = np.array([message.literal for message in self.messages])
        self._listed = dict.fromkeys(m for m in (self.messages if listed is None else listed) if m.literal)
        self._literals = list(self._listed | dict.fromkeys(m for m in self.messages if m.literal))
        self._literal_signs = codebook(key, salt, self._literals, bits)

    @property
    def several_literals(self) -> bool:
        return len(self._literals) > 1

    def literal_chance(self, index: int, weights: np.ndarray) -> float:
        """The larger of the chances that luck, or a mix of the other literals, favours this literal so much.

        Infinite if too much contradicts it, since a similar literal that nobody listed could then be the source.
        """
        message, signs = self.messages[index], self.signs[index]
        if message not in self._listed and lookalike(message, self._literals):
            return np.inf
        allowed = _LITERAL_DOUBT if message in self._listed else 0.0

        def chance(votes: np.ndarray) -> float:
            doubt, sizes = -votes[votes < 0].sum(), np.abs(votes)
            return tail(sizes, int(doubt)) if doubt <= allowed * sizes.sum() else np.inf

        by_luck = chance(weights * signs)
        if by_luck == np.inf:
            return by_luck
        others = np.delete(self._literal_signs, self._literals.index(message), 0)
        return max(by_luck, chance(_whole_weights(weights * contrast(signs, others))))


def decide(messages: Sequence[Message], chances: np.ndarray, likeness: np.ndarray, tries: int) -> Verdict:
    """``chances`` has a p-value for each message that pays for all but the other messages. ``likeness`` breaks ties."""
    p_values = chances * len(messages)
    order = np.lexsort((-likeness, p_values))[: max(1, int((p_values <= THRESHOLD).sum()))]
    best, *rest = (Match(messages[index], min(1.0, float(p_values[index]))) for index in order)
    return Verdict(best.p_value, best.message, None, None, tries * len(messages), tuple(rest))


def with_bits(verdict: Verdict, reading: Reading, candidates: Candidates) -> Verdict:
    accuracy = accuracies(reading, candidates)[candidates.messages.index(verdict.closest)]
    bits = read_back(candidates.key, candidates.salt, reading.logits)
    return replace(verdict, bits=bits, bit_accuracy=float(accuracy))


def accuracies(reading: Reading, candidates: Candidates) -> np.ndarray:
    """[M]: the share of the best guess's bits that agree with each message."""
    return np.mean((reading.logits > 0) == (candidates.signs > 0), 1)


def blind_chances(reading: Reading, candidates: Candidates) -> np.ndarray:
    """[M] p-values that pay for the detector's search; infinite for messages that neither lead a trial nor can pass.

    The best guess is made without any message and is usually right, so it gets half of the error rate to itself.
    """
    others = len(reading.trials)
    corrections = [2.0 if others else 1.0] + [2.0 * others] * others
    chances = np.full(len(candidates.messages), np.inf)
    trials = _whole_weights(np.vstack([reading.logits, reading.trials]))  # [T, B]
    for weights, agreement, correction in zip(trials, trials @ candidates.signs.T, corrections, strict=True):
        sizes = np.abs(weights)
        doubt = ((sizes.sum() - agreement) / 2).astype(int)  # [M], the weight that contradicts each message
        rows = doubt.argmin(keepdims=True)
        tails = _tails(sizes, doubt.min())
        bar = THRESHOLD / correction / len(chances)
        if tails[-1] <= bar:
            tails = _tails(sizes, int(sizes.sum()))
            rows = np.flatnonzero(tails[doubt] <= bar)
        for row in rows:
            chance = candidates.literal_chance(row, weights) if candidates.literal[row] else tails[doubt[row]]
            chances[row] = min(chances[row], correction * chance)
    return chances


def tail(weights: np.ndarray, limit: int) -> float:
    """The chance that a random subset of these whole, non-negative weights sums to ``limit`` or less."""
    return float(_tails(weights, limit)[-1])


def provable(bits: int) -> bool:
    """Whether a perfect reading of so many bits can reach the threshold at all."""
    return 2.0**-bits <= THRESHOLD


def _tails(weights: np.ndarray, limit: int) -> np.ndarray:
    """``tail`` for each limit from 0 to this one."""
    subsets = np.zeros(limit + 1)  # by their sum; 2 ** 128 is well within a float's range
    subsets[0] = 1.0
    for weight in weights[weights <= limit].astype(int).tolist():
        subsets[weight:] += subsets[: limit + 1 - weight].copy()
    return subsets.cumsum() / 2.0 ** len(weights)


def _whole_weights(trials: np.ndarray) -> np.ndarray:
    logits = np.nan_to_num(np.asarray(trials, dtype=np.float64), posinf=0.0, neginf=0.0)
    largest = np.abs(logits).max(-1, keepdims=True)
    return np.rint(logits / np.where(largest > 0, largest, 1.0) * _LEVELS).astype(np.float32)
