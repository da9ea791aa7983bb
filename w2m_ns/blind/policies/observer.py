"""What the policy sees of each anchor, and what each anchor is paid."""

from __future__ import annotations

import torch
from torch import Tensor

from w2m_ns.blind.objective import Slopes
from w2m_ns.blind.policies.fixed import per_anchor
from w2m_ns.gaussians import Gaussians

OBSERVED = 12


def _rows(values: Tensor) -> Tensor:
    return values @ values.new_ones(values.shape[1])  # Far quicker than sum(1) on rows this short.


def _standard(x: Tensor) -> Tensor:
    return ((x - x.mean(-1, keepdim=True)) / (x.std(-1, correction=0, keepdim=True) + 1e-6)).clamp(-3, 3)


class Observer:
    """The state is a summary of the anchor's features: how its Gaussians look, and what has been written to them."""

    def __init__(self, gaussians: Gaussians, anchor_of: Tensor) -> None:
        self.anchor_of, self.counts = anchor_of, anchor_of.bincount().clamp(min=1)
        grey = gaussians.sh0.mean(1)
        level, colourful = self._mean(grey), self._mean(gaussians.sh0.std(1))
        texture = (self._mean(grey * grey) - level * level).clamp(min=1e-4).log()
        shape = self._mean(gaussians.opacity_logits.sigmoid()), self._mean(gaussians.log_scales.amax(1))
        self.looks = _standard(torch.stack([level, colourful, texture, *shape]).nan_to_num(0.0, 0.0, 0.0))
        # For each anchor: how much it shows, its usual credit, the usual size of that credit, and the reward so far.
        self.memory = torch.zeros(4, len(self.counts), device=anchor_of.device)

    def _sum(self, values: Tensor) -> Tensor:
        return per_anchor(values, self.anchor_of, len(self.counts))

    def _mean(self, values: Tensor) -> Tensor:
        return self._sum(values) / self.counts

    def credit(self, slopes: Slopes, last_step: Tensor) -> None:
        """Pays each anchor for how far its last step also lowers the loss on a view that it had not seen."""
        self.memory[0].lerp_(self._sum(slopes.exposure), 0.03)
        self.memory[3] -= self._sum(_rows(slopes.change * last_step))

    def settle(self, slopes: Slopes, step: Tensor, gain: Tensor) -> None:
        """Shares out the part of a step's measured gain, on its own view, that the gradient did not foresee."""
        foreseen = -self._sum(_rows(slopes.change * step))
        share = foreseen.abs() / (foreseen.abs().sum() + 1e-20)
        self.memory[3] += 0.25 * share * (gain - foreseen.sum())

    def collect(self) -> Tensor:
        """[A]: the rewards since the last call, each over its usual size so that small anchors count too."""
        reward = self.memory[3].clone()
        self.memory[2].lerp_(reward.abs(), 0.1)
        reward /= self.memory[2] + 0.3 * self.memory[2].mean() + 1e-20
        self.memory[1].lerp_(reward, 0.1)
        self.memory[3] = 0
        return reward

    def observe(self, change: Tensor, momentum: Tensor, variance: Tensor, done: float) -> Tensor:
        """[A, OBSERVED]"""
        written, pushed, noise = (self._mean(_rows(part)) for part in (change * change, momentum * momentum, variance))
        sizes = torch.stack([written, noise, self.memory[0], pushed / (noise + 1e-30)])
        logs = (sizes + 0.01 * sizes.mean(1, keepdim=True) + 1e-30).log()
        outward = self._mean(_rows(change * momentum)) / (written * pushed + 1e-36).sqrt()
        moving = _standard(torch.cat([logs, outward[None], self.memory[1:2]]))
        return torch.cat([self.looks, moving, torch.full_like(moving[:1], 4 * done - 2)]).T
