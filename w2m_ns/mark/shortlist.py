"""Scoring a long list of recipients in a quarter of the memory and about half of the time.

Everyone is scored on the first quarter of their chips, and only the best eighth on all. Those left out are not named,
so no p-value is affected. Given a whole score z, the quarter's is normal with mean z / 2 and deviation 0.87, and the
cut is at 1.15: a recipient at the threshold of 6.6 to 6.9 is left out less than once in 100 times, and at z = 10 less
than once in 100,000. So where none of the best passes, the rest are scored too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from w2m_ns.mark.chips import CHIPS, Codebook

LONG_LIST = 20_000
_OPENING = CHIPS // 4


class Shortlist:
    def __init__(self, seeds: Sequence[bytes]) -> None:
        self._seeds = seeds
        self._first = Codebook(seeds, _OPENING if len(seeds) > LONG_LIST else CHIPS)

    def scores(self, sums: np.ndarray, passes: Callable[[float], bool]) -> np.ndarray:
        """As ``Codebook.scores``, with minus infinity for those left out once a score ``passes``."""
        if len(self._seeds) <= LONG_LIST:
            return self._first.scores(sums)
        ranked, scores = np.argsort(-self._first.scores(sums[:_OPENING])), np.full(len(self._seeds), -np.inf)
        for rows in np.split(ranked, [len(ranked) // 8]):
            for block in np.array_split(rows, 1 + len(rows) // 256):  # The same few pages of memory serve each block.
                scores[block] = Codebook([self._seeds[index] for index in block]).scores(sums)
            if passes(scores.max()):
                break
        return scores
