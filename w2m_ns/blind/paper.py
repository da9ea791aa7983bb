"""Stage two as the paper writes it, by autograd. With the anchors' features F, and frozen heads that give Θ = H(F):

    W ~ π(F)                                     the writing guide, a weight in (0, 1) for each anchor
    L(Θ) = λ_rob BCE + λ_inv (L1 + 1 - SSIM) + sigma R_scale        on one view, under one distortion
    f_i ← f_i - lr w_i ∇_i L                     for every anchor i
    r = -L(H(F'))                                on the same view and distortion, after the step
    δ = r + gamma V(F') - V(F)                   the critic minimises δ², and the actor climbs δ log π(W | F)

docs/method.md lists what was chosen where the paper is silent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from w2m_ns.blind.augmentation import Distortion, backdrop
from w2m_ns.blind.decoders import Decoder
from w2m_ns.blind.policies.a2c import two_layers
from w2m_ns.blind.views import ViewSampler
from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import ssim
from w2m_ns.render import render

EPOCH = 1000
GAMMA = 0.99
"""Both are the paper's."""
POLICY_RATE, EXPLORATION = 1e-3, 0.5
"""Adam's usual rate, and the deviation of each weight's logit."""


@dataclass(frozen=True)
class PaperConfig:
    """The three weights are the paper's."""

    steps: int = EPOCH
    robustness: float = 1.0
    invisibility: float = 10.0
    scale: float = 0.01
    rate: float = 20.0
    """lr. The first value tried, which gave the paper's accuracy and PSNR on lego and fern."""
    constant: float | None = None
    """A weight for every anchor, in place of the policy."""
    seed: int = 0


class Field(Protocol):
    """H, and the features that it was fitted with."""

    @property
    def features(self) -> Tensor:
        """[A, d]"""

    @property
    def anchor_of(self) -> Tensor:
        """[N]"""

    def __call__(self, features: Tensor) -> Gaussians: ...


@dataclass(frozen=True)
class PaperStats:
    loss: Tensor
    bit_accuracy: Tensor  # On this step's distorted view.
    psnr: Tensor  # Of the whole picture.
    weight_mean: Tensor
    weight_spread: Tensor
    reward: Tensor
    value_loss: Tensor


class PaperEmbedder:
    """Step n depends only on the seed, n and the state, so a resume is exact."""

    def __init__(
        self, field: Field, cameras: Sequence[Camera], decoder: Decoder, signs: np.ndarray, config: PaperConfig
    ) -> None:
        self.field, self.config, self.steps_done = field, config, 0
        self.features, device = field.features.clone(), field.features.device
        self.clean, self.decoder = field(self.features), decoder.to(device)
        self.message = torch.tensor(signs > 0, dtype=torch.float32, device=device)
        self.views = ViewSampler(self.clean, cameras, decoder.size, crop=False)
        eyes = np.array([camera.position for camera in cameras])
        self.unit = float(np.abs(eyes - eyes.mean(0)).max())  # nerfstudio's, in which Scaffold-GS's scales would be
        rng, inputs = torch.Generator().manual_seed(config.seed), self.features.shape[1]
        self.networks = nn.ModuleDict({name: two_layers(inputs, rng) for name in ("actor", "critic")}).to(device)
        self.optimizer = torch.optim.Adam(self.networks.parameters(), POLICY_RATE)

    def step(self) -> PaperStats:
        rng = np.random.default_rng([self.config.seed, self.steps_done])
        state, actor, critic = self.features, self.networks["actor"], self.networks["critic"]

        # The action.
        mean = actor(state)
        logits = mean.detach() + EXPLORATION * torch.from_numpy(rng.standard_normal(len(state), np.float32)).to(mean)
        weights = logits.sigmoid() if self.config.constant is None else torch.full_like(logits, self.config.constant)

        # The transition.
        objective = self._objective(rng)
        loss, bit_accuracy, psnr = objective(free := state.detach().requires_grad_())
        gradient = torch.autograd.grad(loss, free)[0].nan_to_num(0.0, 0.0, 0.0)
        self.features = state - self.config.rate * weights[:, None] * gradient
        self.steps_done += 1

        # The reward, and one-step TD. A constant weight learns nothing from either.
        reward = value_loss = loss.new_zeros(())
        if self.config.constant is None:
            with torch.no_grad():
                reward = -objective(self.features)[0]
                target = reward + GAMMA * critic(self.features).mean()
            error = target - critic(state).mean()
            log_probability = -0.5 * ((logits - mean) / EXPLORATION).square().sum()
            self.optimizer.zero_grad()
            ((value_loss := error.square()) - error.detach() * log_probability).backward()
            self.optimizer.step()
        figures = loss, bit_accuracy, psnr, weights.mean(), weights.std(), reward, value_loss
        return PaperStats(*(figure.detach() for figure in figures))

    def _objective(self, rng: np.random.Generator) -> Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]:
        """Draws a view and a distortion, and keeps them. The result gives L, the bit accuracy and the PSNR."""
        config, camera, distortion = self.config, self.views.draw(rng), Distortion.draw(rng, self.decoder.size)
        background = backdrop(rng, camera.height, camera.width, self.features.device)
        clean = render(self.clean, camera, background).rgb

        def objective(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            scene = self.field(features)
            picture, attacked = render(scene, camera, background).rgb, distortion.on_scene(scene)
            seen = picture if attacked is scene else render(attacked, camera, background).rgb
            logits = torch.atleast_2d(self.decoder.logits(distortion.on_picture(seen.clamp(0, 1))))[0]
            robustness = functional.binary_cross_entropy_with_logits(logits, self.message)
            invisibility = (picture - clean).abs().mean() + 1 - ssim(picture, clean)
            volume = scene.log_scales.sum(1).exp().mean() / self.unit**3
            loss = config.robustness * robustness + config.invisibility * invisibility + config.scale * volume
            right = ((logits > 0) == (self.message > 0)).float().mean()
            return loss, right, -10 * (functional.mse_loss(picture.detach(), clean) + 1e-10).log10()

        return objective

    def marked(self) -> Gaussians:
        return self.field(self.features)

    @torch.no_grad()
    def weights(self) -> Tensor:
        """[N]: the weight that the policy prefers for each Gaussian's anchor."""
        preferred = self.networks["actor"](self.features).sigmoid()[self.field.anchor_of]
        return preferred if self.config.constant is None else preferred.fill_(self.config.constant)

    def state_dict(self) -> dict[str, Any]:
        policy = {"networks": dict(self.networks.state_dict()), "optimizer": self.optimizer.state_dict()}
        return {"steps_done": self.steps_done, "features": self.features, **policy}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_done, self.features = int(state["steps_done"]), state["features"].to(self.features)
        self.networks.load_state_dict(state["networks"])
        self.optimizer.load_state_dict(state["optimizer"])
