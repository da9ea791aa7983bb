"""Objectives that only the study needs: the paper's moving opacity and scales, and a GuardSplat-style penalty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from w2m_ns.blind.config import EmbedConfig
from w2m_ns.blind.objective import Episode, Evaluation, Weights
from w2m_ns.gaussians import Gaussians
from w2m_ns.render import over, render

SHAPE_UNIT = 4.0  # A change of 1 moves an opacity logit or a log scale by this much. Checkpoints depend on it.


class ReshapingEpisode(Episode):
    """δ has four more columns, for opacity and scales, so the gradient goes through the whole renderer."""

    columns = 7

    @staticmethod
    def changed(scene: Gaussians, change: Tensor) -> Gaussians:
        logits, scales = scene.opacity_logits + SHAPE_UNIT * change[:, 3], scene.log_scales + SHAPE_UNIT * change[:, 4:]
        return replace(Episode.changed(scene, change), opacity_logits=logits, log_scales=scales)

    def _picture(self, change: Tensor) -> Tensor:
        drawn = render(self.changed(self.scene, change), self.camera)
        return over(self._reduced(torch.cat([drawn.rgb, 1 - drawn.alpha[None]])), self.background)

    def _linearised(self, change: Tensor, colours: Tensor, painted: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        picture = self._picture(free := change.detach().requires_grad_())
        return picture.detach(), lambda d_picture, d_colours: torch.autograd.grad(picture, free, d_picture)[0]


def variant(config: EmbedConfig) -> type[Episode]:
    """The objective that the settings ask for."""
    base = ReshapingEpisode if config.reshape else Episode

    def penalty(change: Tensor, weight: float) -> Tensor:
        """scale_penalty mean(volume / former volume) with `reshape`, plus λ mean(δ²) for sh-offset."""
        volumes = config.reshape * config.scale_penalty * (SHAPE_UNIT * change[:, 4:].sum(1)).exp().mean()
        return volumes + (config.policy == "sh-offset") * weight * change.square().mean()

    class Penalised(base):  # type: ignore[valid-type, misc]
        def evaluate(self, change: Tensor, weights: Weights) -> Evaluation:
            at = super().evaluate(change, weights)
            gradient, value = torch.func.grad_and_value(penalty)(change, weights.visibility)
            at = replace(at, view_loss=at.view_loss + value, gradient=at.gradient + gradient)
            return replace(at, replay=lambda other: at.replay(other) + penalty(other, weights.visibility))

    return Penalised if config.reshape or config.policy == "sh-offset" else Episode
