"""Stage two: writing the mark, one view and one distortion a step, with a weight per anchor on each update."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind import tuning
from w2m_ns.blind.budget import Budget, Errors
from w2m_ns.blind.config import LoopConfig
from w2m_ns.blind.decoders import Decoder
from w2m_ns.blind.objective import Episode, Weights
from w2m_ns.blind.optimizer import DampedAdam
from w2m_ns.blind.policies.a2c import LearnedPolicy
from w2m_ns.blind.policies.fixed import MASKS, Policy
from w2m_ns.blind.variants import OffsetPenalised
from w2m_ns.blind.views import HardViewMiner, ViewSampler
from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.progress import Progress, silent

_ADAM_STATE = "change", "momentum", "variance", "last_step"


@dataclass(frozen=True)
class EmbedStats:
    loss: float
    bit_accuracy: float  # On this step's distorted view, 0 to 1.
    psnr: float  # Against the clean render, on covered pixels.
    invisibility_weight: float
    weight_mean: float
    weight_spread: float
    reward: float  # The fall in the loss that the last action caused on its own view and distortion.
    value_loss: float


class Embedder:
    """Step n depends only on the seed, n and the state, so a resume is exact. Rows keep their number and order."""

    def __init__(
        self,
        gaussians: Gaussians,
        anchor_of: Tensor,
        cameras: Sequence[Camera],
        decoder: Decoder,
        signs: np.ndarray,
        config: LoopConfig,
    ) -> None:
        config.check()
        self.gaussians, device = gaussians.map(lambda value: value.detach().contiguous()), gaussians.device
        self.config, self.decoder, self.steps_done = config, decoder.to(device), 0
        self.objective = OffsetPenalised if config.policy == "sh-offset" else Episode
        self.signs, anchor_of = torch.tensor(signs, dtype=torch.float32, device=device), anchor_of.to(device)
        self.views = ViewSampler(self.gaussians, cameras, decoder.size, crop=decoder.ignores_margins)
        self.budget, self.miner = Budget(config, decoder.bits), HardViewMiner(self.views.cameras)
        self.adam = DampedAdam(torch.zeros(len(gaussians), 3, device=device), config.steps)
        if config.policy == "a2c":
            self.policy: Policy = LearnedPolicy(self.gaussians, anchor_of, self.adam, config.seed)
        else:
            mask = MASKS[config.policy](self.gaussians, anchor_of, self.views) if config.policy in MASKS else None
            self.policy = Policy(anchor_of, self.adam, mask)
        # How far each bit's margin lags behind the mean. Bits that lag get more weight.
        self.lag_sum, self.lag_recent = torch.zeros(2, decoder.bits, device=device)

    @property
    def done(self) -> bool:
        return self.steps_done >= self.config.steps

    def marked(self) -> Gaussians:
        return self.objective.changed(self.gaussians, self.adam.change)

    def weights(self) -> Tensor:
        """[N]: the policy's weight for each Gaussian's anchor."""
        return self.policy.weights[self.policy.anchor_of]

    @torch.no_grad()
    def step(self) -> EmbedStats:
        budget, policy, progress = self.budget, self.policy, min(self.steps_done / self.config.steps, 1.0)
        rng = np.random.default_rng([self.config.seed, self.steps_done])
        view = self.miner.pick(rng)
        # Gaussians get thinner on a finer pixel grid, so some views are drawn larger.
        camera, fine = self.views.near(view, rng), rng.random() < (tuning.SUPERSAMPLED_SIZE / self.decoder.size) ** 2
        episode = self.objective(self.gaussians, camera, fine, self.decoder, rng, budget.harshness)
        bit_weights = (self.lag_sum + tuning.LAG_RECENT_WEIGHT * self.lag_recent).softmax(0) * len(self.signs)
        weights = Weights(
            self.signs * bit_weights,
            self.config.robustness,
            budget.weight,
            budget.relaxation(progress),
            budget.colour_weight,
        )
        at = episode.evaluate(self.adam.change, weights)

        policy.before_step(at, self.steps_done)
        self.adam.step(at, policy.action, budget, self.steps_done)
        policy.after_step(at, self.steps_done)

        lag = (at.margins.mean() - at.margins).clamp(-4, 4)
        self.lag_sum.add_(lag, alpha=tuning.LAG_SUM_RATE).clamp_(-2, 2)
        self.lag_recent.lerp_(lag, tuning.LAG_RECENT_RATE)
        measured = {"loss": at.view_loss + at.own_loss, "bit_accuracy": (at.margins > 0).float().mean()}
        measured |= {"snr": at.margins.mean() / (at.margins.std() + 1e-6)} | at.errors | policy.stats()
        stats = dict(zip(measured, torch.stack([*measured.values()]).tolist(), strict=True))  # One copy from a GPU.
        snr, errors = stats.pop("snr"), Errors(**{name: stats.pop(name) for name in at.errors})
        budget.adapt(errors, snr, progress)
        self.miner.note(view, snr / max(budget.snr, 0.2))
        self.steps_done += 1
        if self.steps_done == self.config.steps:
            self.adam.change *= budget.final_gain(self.gaussians, self.marked(), self.views.cameras)
        return EmbedStats(psnr=-10 * math.log10(errors.covered + 1e-10), invisibility_weight=budget.weight, **stats)

    def run(self, progress: Progress = silent) -> Gaussians:
        while not self.done:
            self.step()
            progress("Marking", self.steps_done, self.config.steps)
        return self.marked()

    def state_dict(self) -> dict[str, Any]:
        """The keys are those of the checkpoint format."""
        state = {name: getattr(self.adam, name) for name in _ADAM_STATE} | self.policy.state_dict()
        state |= {"shortfall": torch.stack([self.lag_sum, self.lag_recent]), "weak_views": self.miner.tally}
        budget = [self.budget.invisibility, self.budget.usage, self.budget.snr]
        return {"steps_done": self.steps_done, "budget": budget, **state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _ADAM_STATE:
            getattr(self.adam, name).copy_(state[name])
        self.lag_sum, self.lag_recent = state["shortfall"].to(self.signs, copy=True)
        self.budget.invisibility, self.budget.usage, self.budget.snr = state["budget"]
        if np.shape(state.get("weak_views", ())) == self.miner.tally.shape:  # It may be absent, or of other viewpoints.
            self.miner.tally[:] = state["weak_views"]
        self.policy.load_state_dict(state)
        self.steps_done = int(state["steps_done"])
