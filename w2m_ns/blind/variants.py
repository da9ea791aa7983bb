"""The objective that only the study needs: a GuardSplat-style penalty on the change itself."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from w2m_ns.blind.objective import Episode, Evaluation, Weights


class OffsetPenalised(Episode):
    """L + λ mean(δ²)"""

    def evaluate(self, change: Tensor, weights: Weights) -> Evaluation:
        at, weight = super().evaluate(change, weights), weights.visibility / change.numel()
        return replace(
            at,
            view_loss=at.view_loss + weight * change.square().sum(),
            gradient=at.gradient + 2 * weight * change,
            replay=lambda other: at.replay(other) + weight * other.square().sum(),
        )
