"""Telling a literal from a mix of other literals' copies, in a blind reading.

All literals of a record share one mask, so their codewords are as alike as the literals are. Beating chance then shows
that some literal is present, but not which: the mean of three copies can read as a fourth. Merging copies, by mean,
median or rows, gives to first order the logits ``sum_j a_j c_j + noise``, with ``a_j >= 0`` and codewords ``c_j``.
The part of a codeword ``c`` that no such mix supplies is the residual of non-negative least squares,

    v = c - sum_j a_j c_j,    a = argmin |v| over a >= 0,

for which ``v . c_j <= 0`` for every j and ``v . c = |v|^2``. So no mix scores above zero along ``v``, and a copy does.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

_CHANCE_RIVALS = 2
"""How many unrelated literals of a long list are expected to count as rivals. Each costs a genuine copy some bits."""


def contrast(codeword: np.ndarray, others: np.ndarray) -> np.ndarray:
    """``v`` above, [B], for the [n, B] codewords of the other literals. Zero if a mix gives the whole codeword."""
    rivals = _rivals(codeword, others).astype(np.float64)
    if not len(rivals):
        return codeword
    from scipy.optimize import nnls

    shares, _ = nnls(rivals.T, codeword.astype(np.float64), maxiter=30 * len(rivals))
    return np.round(codeword - shares @ rivals, 6)  # The solver's rounding errors must not count as evidence.


def _rivals(codeword: np.ndarray, others: np.ndarray) -> np.ndarray:
    """All of a short list. Mixes of over B / 2 unrelated codewords come near any codeword at all, so of a longer list
    only those count that are more like this one than chance makes all but a few."""
    count, bits = others.shape
    if count <= bits // 2:
        return others
    return others[others @ codeword >= math.sqrt(bits) * NormalDist().inv_cdf(1 - _CHANCE_RIVALS / count)]
