"""Adam on the change δ, with each Gaussian's step weighted by the policy (w) and damped by its exposure (h):

    v ← lerp(v, g², VARIANCE_RATE)        m ← lerp(m, g √v / (√v + CURVATURE λ η h), MOMENTUM_RATE)
    δ ← δ - η w m / √v

w scales the step, since Adam would cancel a factor on the gradient g. Undamped steps keep their size however large the
weight λ of visibility is, and on a seldom-seen Gaussian they overshoot by enough to use up the budget.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from w2m_ns.blind import tuning
from w2m_ns.blind.budget import Budget
from w2m_ns.blind.objective import Evaluation


class DampedAdam:
    def __init__(self, change: Tensor, steps: int) -> None:
        self.change, self.steps = change, steps
        self.momentum, self.variance, self.last_step = (torch.zeros_like(change) for _ in range(3))

    def step(self, at: Evaluation, weights: Tensor, budget: Budget, steps_done: int) -> None:
        count, decay = steps_done + 1, (1 - min(steps_done / self.steps, 1)) / tuning.DECAY_SHARE + tuning.FINAL_RATE
        rate = tuning.LEARNING_RATE * budget.amplitude * min(1, count / tuning.WARMUP_STEPS, decay)
        rate *= math.sqrt(tuning.RATE_STEPS / max(self.steps, 100))
        rms = self.variance.lerp_(at.gradient.square(), max(tuning.VARIANCE_RATE, 1 / count)).sqrt().add_(1e-9)
        damped = torch.add(rms, at.exposure[:, None], alpha=tuning.CURVATURE * budget.weight * rate)
        self.momentum.lerp_(torch.div(rms, damped, out=damped).mul_(at.gradient), tuning.MOMENTUM_RATE)
        torch.div(self.momentum, rms, out=self.last_step).mul_(weights).mul_(-rate)
        self.change.add_(self.last_step).clamp_(-tuning.MAX_CHANGE, tuning.MAX_CHANGE)
        if count % 16 == 0:  # An unseen Gaussian's momentum would fade into denormal numbers, which are very slow.
            self.momentum.add_(1e-15).sub_(1e-15)
