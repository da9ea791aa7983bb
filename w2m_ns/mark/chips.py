"""A recipient's fingerprint codeword, and its score against evidence. All of it is part of the record format.

The codeword is Gaussian, which resists collusion where signs would not (Kilian et al. 1998). Each chip is one byte of a
hash stream, read as the mean of one of 256 equally likely slices of the standard normal. The score is

    z = chips . evidence / |evidence|

and for a recipient whose copy played no part in the evidence, the chips are independent of it whatever it is.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from functools import cache, cached_property
from statistics import NormalDist

import numpy as np

from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key

CHIPS = 8192
SMALLEST_CHANCE = 1e-300
"""Given in place of any smaller bound, which a float could not hold."""


def chip_seed(key: Key, salt: bytes, message: Message) -> bytes:
    """One recipient's secret, which a case discloses. It tells nothing of the key or of any other recipient."""
    return key.stream(salt, f"fingerprint seed {'bits' if message.literal else 'text'} {message}", 32)


def chips(seed: bytes) -> np.ndarray:
    """[CHIPS] float32, the same on every machine."""
    return _levels()[slices(seed)]


class Codebook:
    """The codewords under test. They take 8 kB each, and are drawn when the first evidence comes."""

    def __init__(self, seeds: Sequence[bytes], length: int = CHIPS) -> None:
        self.seeds, self._length = seeds, length

    @cached_property
    def _rows(self) -> np.ndarray:
        rows = np.empty((len(self.seeds), self._length), np.uint8)
        for row, seed in zip(rows, self.seeds, strict=True):
            row[:] = slices(seed, self._length)
        return rows

    def scores(self, sums: np.ndarray) -> np.ndarray:
        """Evidence [CHIPS] to each codeword's z; all zero if there is no evidence."""
        length = float(np.linalg.norm(sums))
        if not 0 < length < math.inf:
            return np.zeros(len(self.seeds))
        unit, levels = (sums / length).astype(np.float32), _levels()
        blocks = np.array_split(self._rows, 1 + len(self.seeds) // 16)  # Small enough to stay in the cache.
        return np.concatenate([levels.take(block, mode="wrap") @ unit for block in blocks]).astype(np.float64)


def chance(z: float) -> float:
    """A bound on the chance that one innocent recipient scores z or more, for any evidence.

    A chip is a conditional mean of a standard normal N, rounded towards zero, so by Jensen's inequality the score has
    E max(score - t, 0) <= E max(N - t, 0) for every t. Markov's inequality then gives, for any t < z,

        P(score >= z) <= (pdf(t) - t sf(t)) / (z - t).

    At t = z - 1/z, which is close to the best, that is about e times the normal tail.
    """
    if not z > 0.5:
        return 1.0
    t = min(z, 37.0) - 1 / min(z, 37.0)
    excess = NormalDist().pdf(t) - t * math.erfc(t / math.sqrt(2)) / 2
    return min(1.0, max(excess / (z - t), SMALLEST_CHANCE))


def slices(seed: bytes, count: int = CHIPS) -> np.ndarray:
    """The first chips as the stream's bytes, which do not depend on how many are drawn."""
    return np.frombuffer(hashlib.shake_128(b"w2m chips 1" + seed).digest(count), np.uint8)


@cache
def _levels() -> np.ndarray:
    """The slices' means in whole 4096ths, so that no maths library's last digit can change them."""
    normal = NormalDist()
    density = [normal.pdf(normal.inv_cdf(edge / 256)) for edge in range(128, 256)] + [0.0]
    upper = np.floor(-np.diff(density) * 256 * 4096) / 4096
    return np.concatenate([-upper[::-1], upper]).astype(np.float32)
