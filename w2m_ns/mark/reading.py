"""What the blind detector gets from a picture. Nothing here knows any message."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

BITS = (16, 32, 48, 64, 128)
DEFAULT_BITS = 64


@dataclass(frozen=True)
class Reading:
    trials: np.ndarray  # [T, B]: the logits at each scale and in each window of a search; none if there was no search
    logits: np.ndarray  # [B]: the reader's own best guess among them; positive is a 1


def pool(readings: Iterable[Reading]) -> Reading:
    """Several pictures as one. Their best guesses add up too, which serves where their scales differ."""
    parts = list(readings)
    return Reading(np.sum([part.trials for part in parts], 0), np.sum([part.logits for part in parts], 0))
