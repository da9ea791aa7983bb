"""Advantage actor-critic over anchors. Every anchor is an agent, and all share one actor π and one critic V.

    A = r + GAMMA V(s') - V(s)        loss = A² - (A - mean A) log π(action | s) + LOGIT_PENALTY (π's mean)²

An anchor's reward r is -g · step, summed while its action stands: how far each step also lowers the loss on the next
view. To that comes its share of the gain, replayed on the action's own view, that the gradient did not predict.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from w2m_ns.blind import tuning
from w2m_ns.blind.objective import Evaluation
from w2m_ns.blind.optimizer import DampedAdam
from w2m_ns.blind.policies.fixed import Policy, per_anchor
from w2m_ns.gaussians import Gaussians

_STATE_SIZE = 12


def two_layers(inputs: int, rng: torch.Generator) -> nn.Module:
    first, last = nn.Linear(inputs, 32), nn.Linear(32, 1)
    first.weight.data.normal_(std=inputs**-0.5, generator=rng)
    for parameter in (first.bias, last.weight, last.bias):
        nn.init.zeros_(parameter)
    return nn.Sequential(first, nn.ReLU(), last, nn.Flatten(0))


class ActorCritic:
    """The actor gives the mean of a Gaussian over each weight's logit. It starts as the uniform policy."""

    def __init__(self, inputs: int, seed: int, device: torch.device) -> None:
        rng = torch.Generator().manual_seed(seed)
        self.networks = nn.ModuleDict({name: two_layers(inputs, rng) for name in ("actor", "critic")}).to(device)
        self.optimizer = torch.optim.Adam(self.networks.parameters(), tuning.POLICY_RATE, tuning.POLICY_BETAS)
        self.pending: dict[str, Tensor] = {}

    @torch.no_grad()
    def act(self, observation: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """[A, inputs] to the weights drawn and the weights preferred, both [A] in 0..1."""
        mean = self.networks["actor"](observation)
        drawn = mean + tuning.EXPLORATION * torch.randn(len(mean), generator=rng).to(mean, non_blocking=True)
        rows = torch.randperm(len(mean), generator=rng)[: tuning.BATCH].to(mean.device, non_blocking=True)
        self.pending = {"rows": rows, "observation": observation[rows], "drawn": drawn[rows]}
        return drawn.sigmoid(), mean.sigmoid()

    @torch.enable_grad()
    def learn(self, reward: Tensor, observation: Tensor) -> Tensor:
        """One-step TD on the last action, given each anchor's reward and next state. Returns the critic's loss."""
        actor, critic = self.networks["actor"], self.networks["critic"]
        rows, before = self.pending["rows"], self.pending["observation"]
        scaled = (reward[rows] / (reward.square().mean().sqrt() + 1e-20)).clamp(-5, 5)
        error = scaled + tuning.GAMMA * critic(observation[rows]).detach() - critic(before)
        advantage = error.detach() - error.detach().mean()
        mean = actor(before)
        log_probability = -0.5 * ((self.pending["drawn"] - mean) / tuning.EXPLORATION).square()
        value_loss = error.square().mean()
        self.optimizer.zero_grad()
        # The last term keeps weights off 0 and 1, where the sigmoid would stop exploring.
        (value_loss - (advantage * log_probability).mean() + tuning.LOGIT_PENALTY * mean.square().mean()).backward()
        self.optimizer.step()
        return value_loss.detach()

    def state_dict(self) -> dict[str, Any]:
        networks = dict(self.networks.state_dict())
        return {"networks": networks, "optimizer": self.optimizer.state_dict(), "pending": self.pending}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.networks.load_state_dict(state["networks"])
        self.optimizer.load_state_dict(state["optimizer"])
        device = next(self.networks.parameters()).device
        self.pending = {name: value.to(device) for name, value in state["pending"].items()}


def _row_sums(values: Tensor) -> Tensor:
    return values @ values.new_ones(values.shape[1])  # Far quicker than sum(1) on rows this short.


def _standardised(x: Tensor) -> Tensor:
    return ((x - x.mean(-1, keepdim=True)) / (x.std(-1, correction=0, keepdim=True) + 1e-6)).clamp(-3, 3)


class LearnedPolicy(Policy):
    """An anchor's state is a summary of its features: how its Gaussians look, and what has been written to them."""

    def __init__(self, gaussians: Gaussians, anchor_of: Tensor, adam: DampedAdam, seed: int) -> None:
        super().__init__(anchor_of, adam)
        self.adam, self.seed, self.counts = adam, seed, anchor_of.bincount().clamp(min=1)
        self.agent, grey = ActorCritic(_STATE_SIZE, seed, gaussians.device), gaussians.sh0.mean(1)
        level, colourful = self._mean(grey), self._mean(gaussians.sh0.std(1))
        texture = (self._mean(grey * grey) - level * level).clamp(min=1e-4).log()
        shape = self._mean(gaussians.opacity_logits.sigmoid()), self._mean(gaussians.log_scales.amax(1))
        self.appearance = _standardised(torch.stack([level, colourful, texture, *shape]).nan_to_num(0.0, 0.0, 0.0))
        # Per anchor: three running means, and the reward since the last action.
        self.exposure, self.reward_mean, self.reward_scale, self.reward_sum = grey.new_zeros(4, len(self.counts))

    def _sum(self, values: Tensor) -> Tensor:
        return per_anchor(values, self.anchor_of, len(self.counts))

    def _mean(self, values: Tensor) -> Tensor:
        return self._sum(values) / self.counts

    def _observe(self, progress: float) -> Tensor:
        change, momentum, variance = self.adam.change, self.adam.momentum, self.adam.variance
        written, drift, noise = (self._mean(_row_sums(x)) for x in (change * change, momentum * momentum, variance))
        sizes = torch.stack([written, noise, self.exposure, drift / (noise + 1e-30)])
        logs = (sizes + 0.01 * sizes.mean(1, keepdim=True) + 1e-30).log()
        cosine = self._mean(_row_sums(change * momentum)) / (written * drift + 1e-36).sqrt()
        history = _standardised(torch.cat([logs, cosine[None], self.reward_mean[None]]))
        return torch.cat([self.appearance, history, torch.full_like(history[:1], 4 * progress - 2)]).T

    def before_step(self, at: Evaluation, steps_done: int) -> None:
        self.exposure.lerp_(self._sum(at.exposure), tuning.EXPOSURE_RATE)
        self.reward_sum -= self._sum(_row_sums(at.gradient * self.adam.last_step))
        if steps_done % tuning.HOLD_STEPS:
            return
        observation = self._observe(min(steps_done / self.adam.steps, 1.0))
        if self.agent.pending:  # Each reward is divided by its usual size, so that small anchors count too.
            self.reward_scale.lerp_(self.reward_sum.abs(), tuning.REWARD_RATE)
            reward = self.reward_sum / (self.reward_scale + tuning.REWARD_FLOOR * self.reward_scale.mean() + 1e-20)
            self.reward_mean.lerp_(reward, tuning.REWARD_RATE)
            self.reward_sum.zero_()
            self.value_loss = self.agent.learn(reward, observation)
        rng = torch.Generator().manual_seed(self.seed * 1_000_003 + steps_done)
        drawn, self.weights = self.agent.act(observation, rng)
        self.action.copy_(drawn[self.anchor_of, None])

    def after_step(self, at: Evaluation, steps_done: int) -> None:
        if steps_done % tuning.HOLD_STEPS == 0:
            self.reward = at.view_loss - at.replay(self.adam.change)
            predicted = -self._sum(_row_sums(at.gradient * self.adam.last_step))
            share = predicted.abs() / (predicted.abs().sum() + 1e-20)
            self.reward_sum += tuning.REPLAY_SHARE * share * (self.reward - predicted.sum())

    def state_dict(self) -> dict[str, Any]:
        memory = torch.stack([self.exposure, self.reward_mean, self.reward_scale, self.reward_sum])
        return super().state_dict() | {"memory": memory, "policy": self.agent.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["policy"] is not None:
            self.agent.load_state_dict(state["policy"])
            memory = state["memory"].to(self.weights, copy=True)
            self.exposure, self.reward_mean, self.reward_scale, self.reward_sum = memory
