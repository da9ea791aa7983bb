"""What a reader is, and what it gets from a picture. Nothing here knows any message."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    import torch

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


class Reader(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def bits(self) -> int: ...

    @property
    def size(self) -> int:
        """The working size in pixels: the root of a view's area."""

    @property
    def ignores_margins(self) -> bool:
        """Whether empty background round the subject leaves the logits as they are."""

    def logits(self, image: torch.Tensor) -> torch.Tensor:
        """Differentiable, for a picture at the working scale: [B], or [2, B] with its reading in greyscale second."""

    def read(self, picture: torch.Tensor) -> Reading:
        """For a picture of any size, with nothing known about it."""

    def state(self) -> dict[str, np.ndarray]:
        """What a record must hold to rebuild the reader, given the key."""

    def to(self, device: torch.device | str) -> Reader: ...
