"""One step's objective in the change δ [N, 3] to the base colours, and its gradient:

    L = λ_rob CE + λ/C Σ_x (q(x) cost(x) + κ r(x) ΔE(x)²) + OWN_SHARE λ Σ_i h_i |δ_i|²
    CE = mean_b w_b softplus(-LOGIT_GAIN s_b z_b) / LOGIT_GAIN + GREY_SHARE (C / 3HW)² (the same in greyscale)
    q = 1 - PEAK_SHARE + PEAK_SHARE prominence        r = TAIL_FLOOR + ΔE² / (its 99th percentile)
    h_i = Σ_x T_i(x) (max_cost(x) max(q(x), 1) + κ r(x) max_ΔE²(x) + EXPOSURE_FLOOR) / C

z are the logits of the distorted render; s and w are the bits' signs and weights; C is 3 times the covered pixels; T_i
is Gaussian i's share of pixel x; visibility.py and colour.py define the rest. κ is 0 where a PSNR was asked for. The
last term is there because neighbours' changes can cancel in these views and not in a close-up. The gradient holds q, r
and the exposure h constant, and applies q after the metric's blur of colour instead of before it, which is exact only
where q is even.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.blind import tuning
from w2m_ns.blind.augmentation import Distortion, backdrop
from w2m_ns.blind.colour import ColourDifference, percentile
from w2m_ns.blind.decoders import Decoder
from w2m_ns.blind.visibility import Visibility, pooled
from w2m_ns.cameras import Camera
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.imaging.filters import resize
from w2m_ns.imaging.metrics import COVERED
from w2m_ns.render import lay_out, over
from w2m_ns.render.transfers import constant

OPPONENT = ((0.57735, 0.57735, 0.57735), (0.70711, 0.0, -0.70711), (0.40825, -0.81650, 0.40825))
"""An orthonormal basis of RGB: grey, red against blue, and magenta against green. Checkpoints hold δ in it."""


@dataclass(frozen=True)
class Weights:
    targets: Tensor  # [B]: s w
    robustness: float  # λ_rob
    visibility: float  # λ
    relaxation: float  # Of the budget's limit.
    colour: float = 0.0  # κ


@dataclass(frozen=True)
class Evaluation:
    view_loss: Tensor  # L without its last term. The policy's reward is measured on this.
    own_loss: Tensor  # The last term.
    gradient: Tensor  # Of their sum, shaped like δ.
    exposure: Tensor  # [N]: h
    margins: Tensor  # [B]: s z
    errors: dict[str, Tensor]  # The fields of budget.Errors.
    replay: Callable[[Tensor], Tensor]  # `view_loss` for another δ, with the same q and r.


class _Term(NamedTuple):
    metric: Visibility | ColourDifference
    costs: Tensor  # [H, W]
    half_gradient: Tensor  # [3, H, W]
    weights: Tensor  # [H, W]: q, or κ r


class Episode:
    """A view, a distortion and a background, drawn once. A `fine` view is rendered at twice the size and reduced."""

    def __init__(
        self,
        scene: Gaussians,
        view: Camera,
        fine: bool,
        decoder: Decoder,
        rng: np.random.Generator,
        harshness: float = 1.0,
    ) -> None:
        self.decoder, self.distortion = decoder, Distortion.draw(rng, decoder.size).eased(harshness)
        self.size, self.camera = (view.height, view.width), view.scaled(2) if fine else view
        self.scene, self.background = self.distortion.on_scene(scene), backdrop(rng, *self.size, scene.device)
        self.layout = lay_out(self.scene, self.camera)
        self.colours, self.basis = self.layout.colours(), constant(OPPONENT, scene.sh0)

    @staticmethod
    def changed(scene: Gaussians, change: Tensor) -> Gaussians:
        return replace(scene, sh0=torch.addmm(scene.sh0, change, constant(OPPONENT, change) / SH_C0))

    def _reduced(self, layers: Tensor) -> Tensor:
        return layers if layers.shape[1:] == self.size else functional.avg_pool2d(layers, 2)

    def _coloured(self, change: Tensor) -> Tensor:
        return torch.addmm(self.colours, change, self.basis).clamp_(min=0)

    def _cross_entropy(self, picture: Tensor, targets: Tensor, covered: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.decoder.logits(self.distortion.on_picture(picture.clamp(0, 1)))
        margins, gain = torch.atleast_2d(logits) * targets.sign(), tuning.LOGIT_GAIN
        losses = (functional.softplus(-gain * margins) * targets.abs()).mean(1) / gain
        return losses[0] + tuning.GREY_SHARE * (covered / picture.numel()) ** 2 * losses[1:].sum(), margins[0].detach()

    @torch.enable_grad()
    def evaluate(self, change: Tensor, weights: Weights) -> Evaluation:
        colours = self._coloured(change)
        layers = self._reduced(self.layout.paint(torch.cat([colours, self.colours.clamp(min=0)], 1)))
        marked, unmarked, (transmittance,) = layers.split(3)
        clean, picture = (torch.addcmul(part, transmittance, self.background) for part in (unmarked, marked))
        covered = 3 * (1 - transmittance).sum().clamp(min=200)
        error, visibility = picture - clean, Visibility(clean, weights.relaxation)
        cross_entropy, margins = self._cross_entropy(picture.requires_grad_(), weights.targets, covered)
        (d_picture,) = torch.autograd.grad(weights.robustness * cross_entropy, picture)

        costs, half_gradient = visibility.measure(error)
        visible, prominence = pooled(costs)
        q = prominence.clamp_(max=tuning.MAX_PROMINENCE).mul_(tuning.PEAK_SHARE).add_(1 - tuning.PEAK_SHARE)
        terms = [_Term(visibility, costs, half_gradient, q)]
        max_cost, tail = visibility.max_cost() * q.clamp(min=1), visible.new_zeros(())
        if weights.colour:
            costs, half_gradient = (difference := ColourDifference(clean)).measure(error)
            tail = percentile(costs, transmittance < 1 - COVERED)
            r = (costs / (tail + 1e-12)).clamp_(max=tuning.MAX_PROMINENCE).add_(tuning.TAIL_FLOOR).mul_(weights.colour)
            terms.append(_Term(difference, costs, half_gradient, r))
            max_cost.addcmul_(difference.max_cost(), r)
        price, view_loss = weights.visibility / covered, weights.robustness * cross_entropy.detach()
        for term in terms:
            d_picture = torch.addcmul(d_picture, term.half_gradient, term.weights * price, value=2)
            view_loss += price * (term.costs * term.weights).sum()
        # One pass gives the colours' gradient and h. In a fine view, bilinear enlargement smooths both a little.
        both = torch.cat([d_picture, (max_cost + tuning.EXPOSURE_FLOOR)[None]])
        sums = self.layout.unpaint(resize(both, self.camera.height, self.camera.width))
        sums.div_((self.camera.width // self.size[1]) ** 2)
        exposure, own = sums[:, 3] / covered, tuning.OWN_SHARE * weights.visibility
        gradient = ((sums[:, :3] * colours.sign()) @ self.basis.T).addcmul_(change, exposure[:, None], value=2 * own)

        @torch.no_grad()
        def replay(other: Tensor) -> Tensor:
            drawn = over(self._reduced(self.layout.paint(self._coloured(other))), self.background)
            visible = sum((term.metric.measure(drawn - clean)[0] * term.weights).sum() for term in terms)
            return weights.robustness * self._cross_entropy(drawn, weights.targets, covered)[0] + price * visible

        own_loss, squared = own * (exposure @ change.square()).sum(), error.flatten().dot(error.flatten())
        errors = {"covered": squared / covered, "visible": visible, "colour": tail}
        return Evaluation(view_loss, own_loss, gradient, exposure, margins, errors, replay)
