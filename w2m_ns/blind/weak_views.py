"""Spending more marking steps on the sides that read badly."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from w2m_ns.cameras import Camera

_ALIKE = 0.06
"""One minus the cosine of the angle within which two cameras see much the same: about 20 degrees."""


class WeakViews:
    """Picks cameras, and more often from the side where the mark reads worst."""

    def __init__(self, cameras: Sequence[Camera]) -> None:
        forwards = torch.tensor(np.array([camera.forward for camera in cameras]), dtype=torch.float64)
        self.alike = ((forwards @ forwards.T - 1) / _ALIKE).exp()
        self.tally = forwards.new_zeros(2, len(cameras))  # Recent scores near each camera, and how many there were.

    def note(self, index: int, score: float) -> None:
        """`score` is the view's clarity over the usual."""
        self.tally.mul_(0.997).addr_(self.tally.new_tensor([score, 1.0]), self.alike[index])

    def pick(self, rng: np.random.Generator) -> int:
        scores, counts = self.tally.numpy() + 1
        odds = np.clip(scores / counts, 0.6, 1.5) ** -2  # Bounded, or a side with nothing to mark would take over.
        return int(rng.choice(len(odds), p=odds / odds.sum()))
