"""Advantage actor-critic over anchors. Every anchor is an agent, and all share one actor and one critic."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

GAMMA = 0.99
_EXPLORATION = 0.6
_BATCH = 4096


def _two_layers(inputs: int, rng: torch.Generator) -> nn.Module:
    first, last = nn.Linear(inputs, 32), nn.Linear(32, 1)
    nn.init.normal_(first.weight, std=inputs**-0.5, generator=rng)
    for parameter in (first.bias, last.weight, last.bias):
        nn.init.zeros_(parameter)
    return nn.Sequential(first, nn.ReLU(), last, nn.Flatten(0))


class ActorCritic:
    """The actor gives the mean of a Gaussian over each weight's logit. It starts as the uniform policy."""

    def __init__(self, inputs: int, seed: int, device: torch.device) -> None:
        rng = torch.Generator().manual_seed(seed)
        self.networks = nn.ModuleDict({name: _two_layers(inputs, rng) for name in ("actor", "critic")}).to(device)
        self.optimizer = torch.optim.Adam(self.networks.parameters(), lr=4e-3, betas=(0.8, 0.99))
        self.pending: dict[str, Tensor] = {}

    @torch.no_grad()
    def act(self, observation: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """[A, inputs] to the weights drawn and the weights preferred, both [A] in 0..1."""
        mean = self.networks["actor"](observation)
        drawn = mean + _EXPLORATION * torch.randn(len(mean), generator=rng).to(mean, non_blocking=True)
        rows = torch.randperm(len(mean), generator=rng)[:_BATCH].to(mean.device, non_blocking=True)
        self.pending = {"rows": rows, "observation": observation[rows], "drawn": drawn[rows]}
        return drawn.sigmoid(), mean.sigmoid()

    @torch.enable_grad()
    def learn(self, reward: Tensor, observation: Tensor) -> Tensor:
        """One-step TD on the last action, given each anchor's reward and next state. Returns the critic's loss."""
        actor, critic = self.networks["actor"], self.networks["critic"]
        rows, before = self.pending["rows"], self.pending["observation"]
        earned = (reward[rows] / (reward.square().mean().sqrt() + 1e-20)).clamp(-5, 5)
        error = earned + GAMMA * critic(observation[rows]).detach() - critic(before)
        advantage = error.detach() - error.detach().mean()
        mean = actor(before)
        log_chance = -0.5 * ((self.pending["drawn"] - mean) / _EXPLORATION).square()
        value_loss = error.square().mean()
        self.optimizer.zero_grad()
        # The last term keeps weights off 0 and 1, where the sigmoid would stop exploring.
        (value_loss - (advantage * log_chance).mean() + 0.02 * mean.square().mean()).backward()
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
