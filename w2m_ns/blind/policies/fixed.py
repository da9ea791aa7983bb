"""What the loop asks of a policy, and fixed weights: the uniform control and the study's masks."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind.objective import Evaluation
from w2m_ns.blind.optimizer import DampedAdam
from w2m_ns.blind.views import ViewSampler
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import blur
from w2m_ns.render import lay_out, render


class Policy:
    """A weight in 0..1 per anchor. Uniform weights are 0.5, so that a learner can ask for more as well as less."""

    def __init__(self, anchor_of: Tensor, adam: DampedAdam, mask: Tensor | None = None) -> None:
        self.anchor_of, self.reward, self.value_loss = anchor_of, *adam.change.new_zeros(2)
        self.weights = 0.5 * (adam.change.new_ones(int(anchor_of.max()) + 1) if mask is None else mask / mask.max())
        self.action = self.weights[anchor_of, None].expand_as(adam.change).contiguous()  # The next step's factors.

    def before_step(self, at: Evaluation, steps_done: int) -> None:
        """May set `action`."""

    def after_step(self, at: Evaluation, steps_done: int) -> None:
        """May measure what the step gained."""

    def stats(self) -> dict[str, Tensor]:
        mean, spread = self.weights.mean(), self.weights.std(correction=0)
        return {"weight_mean": mean, "weight_spread": spread, "reward": self.reward, "value_loss": self.value_loss}

    def state_dict(self) -> dict[str, Any]:
        figures = torch.stack([self.reward, self.value_loss])
        return {"preferred": self.weights, "action": self.action, "policy_figures": figures, "policy": None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights, self.action = (state[name].to(self.weights, copy=True) for name in ("preferred", "action"))
        self.reward, self.value_loss = state["policy_figures"].to(self.weights)


def per_anchor(values: Tensor, anchor_of: Tensor, anchors: int) -> Tensor:
    """[N] to [A], summed."""
    return values.new_zeros(anchors).scatter_add_(0, anchor_of, values)


@torch.enable_grad()
def fisher_mask(gaussians: Gaussians, anchor_of: Tensor, views: ViewSampler) -> Tensor:
    """GaussianMarker-style: the half of the anchors that the pictures depend on most, by their squared gradients."""
    rng, anchors = np.random.default_rng(0), int(anchor_of.max()) + 1
    free = gaussians.map(lambda value: value.detach().requires_grad_())
    scores = torch.zeros(2, len(gaussians), device=gaussians.device)
    for _ in range(32):
        image = render(free, views.draw(rng)).rgb
        probe = torch.tensor(rng.normal(size=image.shape)).to(image)
        scores += torch.stack([g.square().sum(1) for g in torch.autograd.grad(image, (free.means, free.sh0), probe)])
    score = per_anchor((scores / scores.mean(1, keepdim=True)).sum(0), anchor_of, anchors)
    return (score >= score.median()).float()


def frequency_mask(gaussians: Gaussians, anchor_of: Tensor, views: ViewSampler) -> Tensor:
    """3D-GSW-style: the half of the anchors in the busiest patches, damped where the colour's values are large."""
    rng, anchors = np.random.default_rng(0), int(anchor_of.max()) + 1
    sums = torch.zeros(len(gaussians), 4, device=gaussians.device)
    for _ in range(32):
        layout = lay_out(gaussians, views.draw(rng))
        image = layout.paint(layout.colours().clamp(min=0))[:3]
        sums += layout.unpaint(torch.cat([blur((image - blur(image, 1.5)).square(), 4.0), torch.ones_like(image[:1])]))
    busy = per_anchor(sums[:, :3].sum(1), anchor_of, anchors) / (per_anchor(sums[:, 3], anchor_of, anchors) + 1e-6)
    size = per_anchor(gaussians.sh0.abs().mean(1), anchor_of, anchors) / anchor_of.bincount().clamp(min=1)
    return (busy >= busy.median()) / (1 + size / 2)


MASKS = {"fisher": fisher_mask, "frequency": frequency_mask}
