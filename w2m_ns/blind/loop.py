"""Stage two: writing the mark, one view and one distortion a step, with a weight per anchor on each update."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind.budget import Budget
from w2m_ns.blind.config import EmbedConfig
from w2m_ns.blind.decoders import Decoder
from w2m_ns.blind.objective import SHAPE_UNIT, Episode, Slopes, changed
from w2m_ns.blind.policies.a2c import ActorCritic
from w2m_ns.blind.policies.fixed import first_weights
from w2m_ns.blind.policies.observer import OBSERVED, Observer
from w2m_ns.blind.staging import Stage
from w2m_ns.blind.weak_views import WeakViews
from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.progress import Progress, silent

_HOLD = 8
"""Steps for which the policy's action stands."""
_LARGEST_CHANGE = 0.25
_CURVATURE = 1.2
"""Of the visible error, per unit of a Gaussian's exposure."""
_FINE_SIZE = 140
"""Up to this working size every view is drawn at twice the size; above it, fewer and fewer."""


@dataclass(frozen=True)
class EmbedStats:
    loss: float
    bit_accuracy: float
    """On this step's distorted view, 0 to 1."""
    psnr: float
    """Against the clean render, on covered pixels."""
    invisibility_weight: float
    weight_mean: float
    weight_spread: float
    reward: float
    """The fall in the objective that the last action caused on its own view and distortion."""
    value_loss: float


class Embedder:
    """Step n depends only on the seed, n and the state, so a resume is exact. Rows keep their number and order."""

    def __init__(
        self,
        gaussians: Gaussians,
        anchor_of: Tensor,
        cameras: Sequence[Camera],
        reader: Decoder,
        signs: np.ndarray,
        config: EmbedConfig,
    ) -> None:
        config.check()
        device = gaussians.device
        self.gaussians, self.anchor_of = gaussians.map(lambda value: value.detach().contiguous()), anchor_of.to(device)
        self.config, self.reader = config, reader.to(device)
        self.signs = torch.tensor(signs, dtype=torch.float32, device=device)
        self.stage = Stage(self.gaussians, cameras, reader.size, tight=reader.ignores_margins)
        self.budget, self.weak_views = Budget(config, reader.bits), WeakViews(self.stage.cameras)
        self.steps_done = 0
        self.change, self.momentum, self.variance, self.last_step = (
            torch.zeros(len(gaussians), 7 if config.reshape else 3, device=device) for _ in range(4)
        )
        self.preferred = first_weights(config.policy, self.gaussians, self.anchor_of, self.stage)  # [A]
        self.action = self.weights()[:, None].expand_as(self.change).contiguous()
        self.shortfall = torch.zeros(2, reader.bits, device=device)  # Each bit's lag behind the rest: summed, recent.
        self.policy_figures = torch.zeros(2, device=device)
        self.policy = ActorCritic(OBSERVED, config.seed, device) if config.policy == "a2c" else None
        self.observer = Observer(self.gaussians, self.anchor_of)

    @property
    def done(self) -> bool:
        return self.steps_done >= self.config.steps

    def marked(self) -> Gaussians:
        return changed(self.gaussians, self.change)

    def weights(self) -> Tensor:
        """[N]: the policy's weight for each Gaussian's anchor."""
        return self.preferred[self.anchor_of]

    def _penalty(self, change: Tensor) -> tuple[Tensor, Tensor]:
        """The terms that need no picture, and their gradient."""
        gradient = torch.zeros_like(change)
        value = gradient.sum()
        if self.config.reshape:  # The scale regulariser: each Gaussian's volume over its former volume.
            volumes = (SHAPE_UNIT * change[:, 4:].sum(1, keepdim=True)).exp() * self.config.scale_penalty / len(change)
            value, gradient[:, 4:] = value + volumes.sum(), SHAPE_UNIT * volumes
        if self.config.policy == "sh-offset":
            pull = self.budget.weight / change.numel()
            value, gradient = value + pull * change.square().sum(), gradient + 2 * pull * change
        return value, gradient

    def _decide(self, policy: ActorCritic) -> None:
        observation = self.observer.observe(self.change, self.momentum, self.variance, self._progress())
        if policy.pending:
            self.policy_figures[1] = policy.learn(self.observer.collect(), observation)
        rng = torch.Generator().manual_seed(self.config.seed * 1_000_003 + self.steps_done)
        drawn, self.preferred = policy.act(observation, rng)
        self.action.copy_(drawn[self.anchor_of, None])

    def _progress(self) -> float:
        return min(self.steps_done / self.config.steps, 1.0)

    def _descend(self, slopes: Slopes) -> None:
        """Adam, with the weights on its step: on the gradient they would cancel."""
        count = self.steps_done + 1
        self.variance.lerp_(slopes.change.square(), max(0.01, 1 / count))
        rate = 0.6 * self.budget.amplitude * min(1, count / 10, (1 - self._progress()) / 0.8 + 0.02)
        rate *= math.sqrt(800 / max(self.config.steps, 100))
        spread = self.variance.sqrt().add_(1e-9)
        # Adam's steps keep their size however dear a change is, and on a seldom-seen Gaussian they overshoot by enough
        # to use up the budget. The visible error's curvature holds them back.
        damped = torch.add(spread, slopes.exposure[:, None], alpha=_CURVATURE * self.budget.weight * rate)
        self.momentum.lerp_(torch.div(spread, damped, out=damped).mul_(slopes.change), 0.3)
        torch.div(self.momentum, spread, out=self.last_step).mul_(self.action).mul_(-rate)
        self.change.add_(self.last_step).clamp_(-_LARGEST_CHANGE, _LARGEST_CHANGE)
        if count % 16 == 0:  # An unseen Gaussian's momentum would fade into denormal numbers, which are very slow.
            self.momentum.add_(1e-15).sub_(1e-15)

    @torch.no_grad()
    def step(self) -> EmbedStats:
        rng = np.random.default_rng([self.config.seed, self.steps_done])
        emphasis = (self.shortfall[0] + 0.3 * self.shortfall[1]).softmax(0) * len(self.signs)
        view = self.weak_views.pick(rng)
        # Gaussians get thinner on a finer pixel grid, so some views are drawn larger.
        camera, fine = self.stage.near(view, rng), rng.random() < (_FINE_SIZE / self.reader.size) ** 2
        episode = Episode(self.gaussians, camera, fine, self.reader, self.signs * emphasis, rng)
        slack = self.budget.slack(self._progress())
        terms, slopes, replay = episode.differentiate(self.change, self.config.robustness, self.budget.weight, slack)
        loss, penalised = terms.loss, self.config.reshape or self.config.policy == "sh-offset"
        if penalised:
            penalty, pull = self._penalty(self.change)
            loss = loss + penalty
            slopes.change.add_(pull)

        lag = (terms.margins.mean() - terms.margins).clamp(-4, 4)
        self.shortfall[0].add_(lag, alpha=0.02).clamp_(-2, 2)
        self.shortfall[1].lerp_(lag, 0.1)

        deciding = self.steps_done % _HOLD == 0
        if self.policy is not None:
            self.observer.credit(slopes, self.last_step)
            if deciding:
                self._decide(self.policy)
        self._descend(slopes)
        if self.policy is not None and deciding:
            after = replay(self.change) + (self._penalty(self.change)[0] if penalised else 0)
            self.policy_figures[0] = loss - after
            self.observer.settle(slopes, self.last_step, loss - after)

        whole = terms.squared_error / (3 * self.reader.size**2)
        errors = terms.squared_error / terms.covered, terms.showing, whole
        spread = self.preferred.mean(), self.preferred.std(correction=0)
        reading = (terms.margins > 0).float().mean(), terms.margins.mean() / (terms.margins.std() + 1e-6)  # Clarity.
        figures = torch.stack([loss, *reading, *errors, *spread, *self.policy_figures]).tolist()  # The step's one wait.
        self.budget.adapt(figures[3:6], figures[2], self._progress())
        self.weak_views.note(view, figures[2] / max(self.budget.clarity, 0.2))
        self.steps_done += 1
        if self.steps_done == self.config.steps:
            self.change *= self.budget.landing(self.gaussians, self.change, self.stage)
        psnr = -10 * math.log10(figures[3] + 1e-10)
        return EmbedStats(figures[0], figures[1], psnr, self.budget.weight, *figures[6:])

    def run(self, progress: Progress = silent) -> Gaussians:
        while not self.done:
            self.step()
            progress("Marking", self.steps_done, self.config.steps)
        return self.marked()

    def _tensors(self) -> dict[str, Tensor]:
        names = "change", "momentum", "variance", "last_step", "preferred", "action", "shortfall", "policy_figures"
        return {name: getattr(self, name) for name in names} | {"memory": self.observer.memory}

    def state_dict(self) -> dict[str, Any]:
        policy = None if self.policy is None else self.policy.state_dict()
        tensors = self._tensors() | {"weak_views": self.weak_views.tally}
        return {"steps_done": self.steps_done, "budget": self.budget.state(), "policy": policy, **tensors}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])
        self.budget.restore(state["budget"])
        self.weak_views.tally[:] = state.get("weak_views", 0)  # Optional in the checkpoint format.
        if self.policy is not None and state["policy"] is not None:
            self.policy.load_state_dict(state["policy"])
        self.steps_done = int(state["steps_done"])
