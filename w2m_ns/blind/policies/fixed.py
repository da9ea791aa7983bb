"""Fixed weights for anchors: the uniform control and the study's baselines."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind.config import PolicyName
from w2m_ns.blind.staging import Stage
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import blur
from w2m_ns.render import lay_out, render

NEUTRAL = 0.5
"""The uniform weight. It is mid-range, so that a policy can ask for more as well as for less."""


def per_anchor(values: Tensor, anchor_of: Tensor, anchors: int) -> Tensor:
    """[N] to [A], summed."""
    return values.new_zeros(anchors).scatter_add_(0, anchor_of, values)


def fisher_mask(gaussians: Gaussians, anchor_of: Tensor, stage: Stage) -> Tensor:
    """GaussianMarker-style: the half of the anchors that the pictures depend on most, by their squared gradients."""
    rng, anchors = np.random.default_rng(0), int(anchor_of.max()) + 1
    free = gaussians.map(lambda value: value.detach().requires_grad_())
    scores = torch.zeros(2, len(gaussians), device=gaussians.device)
    for _ in range(32):
        image = render(free, stage.draw(rng)).rgb
        probe = torch.tensor(rng.normal(size=image.shape)).to(image)
        scores += torch.stack([g.square().sum(1) for g in torch.autograd.grad(image, (free.means, free.sh0), probe)])
    score = per_anchor((scores / scores.mean(1, keepdim=True)).sum(0), anchor_of, anchors)
    return (score >= score.median()).float()


def frequency_mask(gaussians: Gaussians, anchor_of: Tensor, stage: Stage) -> Tensor:
    """3D-GSW-style: the half of the anchors in the busiest patches, damped where the colour's values are large."""
    rng, anchors = np.random.default_rng(0), int(anchor_of.max()) + 1
    sums = torch.zeros(len(gaussians), 4, device=gaussians.device)
    for _ in range(32):
        layout = lay_out(gaussians, stage.draw(rng))
        image = layout.paint(layout.colours().clamp(min=0))[:3]
        sums += layout.unpaint(torch.cat([blur((image - blur(image, 1.5)).square(), 4.0), torch.ones_like(image[:1])]))
    busy = per_anchor(sums[:, :3].sum(1), anchor_of, anchors) / (per_anchor(sums[:, 3], anchor_of, anchors) + 1e-6)
    size = per_anchor(gaussians.sh0.abs().mean(1), anchor_of, anchors) / anchor_of.bincount().clamp(min=1)
    return (busy >= busy.median()) / (1 + size / 2)


def first_weights(policy: PolicyName, gaussians: Gaussians, anchor_of: Tensor, stage: Stage) -> Tensor:
    """[A]: the weights that a fixed policy keeps, and that A2C starts from."""
    if policy in ("fisher", "frequency"):
        with torch.enable_grad():
            mask = (fisher_mask if policy == "fisher" else frequency_mask)(gaussians, anchor_of, stage)
        return NEUTRAL * mask / mask.max()
    return torch.full((int(anchor_of.max()) + 1,), NEUTRAL, device=gaussians.device)
