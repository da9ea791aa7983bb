"""One marking step's objective: a view, a distortion and a background, drawn once for the reward to replay."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.blind.augmentation import Distortion, backdrop
from w2m_ns.blind.decoders import Decoder
from w2m_ns.blind.visibility import Visibility, showing
from w2m_ns.cameras import Camera
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.imaging.filters import resize
from w2m_ns.render import lay_out, over, render

OPPONENT = ((0.57735, 0.57735, 0.57735), (0.70711, 0.0, -0.70711), (0.40825, -0.81650, 0.40825))
"""An orthonormal basis of RGB: grey, red against blue, and magenta against green. Checkpoints hold changes in it."""
_GAIN = 0.6
"""On the logits. Higher, the cross-entropy chases each view's own noise."""
_GREY_SHARE = 0.5
"""Of the reading in grey, in a picture that the scene fills. A small subject has too few pixels to carry one."""
_OWN_SHARE, _LEAST_EXPOSURE = 0.008, 4.0
"""What hides a change in one view may not in a closer one, so no place counts as much cheaper than the rest."""
_PEAK_SHARE = 0.6
"""The eye finds the worst place, so this share of the pull on each place goes by how far it stands out."""
SHAPE_UNIT = 4.0
"""A change of 1 in the last four columns moves the opacity logit and the log scales by this much."""


def changed(gaussians: Gaussians, change: Tensor) -> Gaussians:
    """`change` is [N, 3], base colour in the opponent basis; or [N, 7], with opacity and scales after it."""
    moved = replace(gaussians, sh0=torch.addmm(gaussians.sh0, change[:, :3], change.new_tensor(OPPONENT) / SH_C0))
    if change.shape[1] == 3:
        return moved
    logits, scales = (SHAPE_UNIT * change[:, 3:]).split([1, 3], 1)
    return replace(moved, opacity_logits=moved.opacity_logits + logits[:, 0], log_scales=moved.log_scales + scales)


@dataclass(frozen=True)
class Terms:
    """The squared error is a sum over pixels and channels, of which `covered` counts those that the scene covers."""

    loss: Tensor
    margins: Tensor  # [B]: each logit times its sign
    squared_error: Tensor
    covered: Tensor
    showing: Tensor  # The visible error's typical size where it lies.


@dataclass(frozen=True)
class Slopes:
    change: Tensor  # The gradient, shaped like the change.
    exposure: Tensor  # [N]: each Gaussian's share of the covered pixels, times what a change costs there.


class Episode:
    """One drawn view, distortion and background, on which changes are judged."""

    def __init__(
        self,
        gaussians: Gaussians,
        camera: Camera,
        fine: bool,
        reader: Decoder,
        targets: Tensor,
        rng: np.random.Generator,
    ) -> None:
        """`targets` [B] holds the sign of each bit, times its weight. A `fine` view is drawn at twice the size."""
        self.reader, self.targets, self.distortion = reader, targets, Distortion.draw(rng, reader.size)
        self.size, self.camera = (camera.height, camera.width), camera.scaled(2) if fine else camera
        self.gaussians = self.distortion.on_scene(gaussians)
        self.behind = backdrop(rng, *self.size, gaussians.device)
        self.layout = lay_out(self.gaussians, self.camera)
        self.colours, self.basis = self.layout.colours(), targets.new_tensor(OPPONENT)

    def _reduced(self, layers: Tensor) -> Tensor:
        return layers if layers.shape[1:] == self.size else functional.avg_pool2d(layers, 2)

    def _lit(self, change: Tensor) -> Tensor:
        return torch.addmm(self.colours, change[:, :3].detach(), self.basis).clamp_(min=0)

    def _recoloured(self, change: Tensor) -> Tensor:
        return over(self._reduced(self.layout.paint(self._lit(change))), self.behind)

    def _reshaped(self, change: Tensor) -> Tensor:
        """The picture under a change that also moves opacity and scales, which the layout cannot draw."""
        drawn = render(changed(self.gaussians, change), self.camera)
        return over(self._reduced(torch.cat([drawn.rgb, 1 - drawn.alpha[None]])), self.behind)

    def _cross_entropy(self, picture: Tensor, covered: Tensor) -> tuple[Tensor, Tensor]:
        """Of the distorted picture's reading; then each of its logits times the bit's sign."""
        logits = self.reader.logits(self.distortion.on_picture(picture.clamp(0, 1)))
        margins = torch.atleast_2d(logits) * self.targets.sign()
        losses = (functional.softplus(-_GAIN * margins) * self.targets.abs()).mean(1) / _GAIN
        return losses[0] + _GREY_SHARE * (covered / picture.numel()) ** 2 * losses[1:].sum(), margins[0].detach()

    @torch.enable_grad()
    def differentiate(
        self, change: Tensor, robustness: float, invisibility: float, slack: float
    ) -> tuple[Terms, Slopes, Callable[[Tensor], Tensor]]:
        """Of robustness * cross-entropy + invisibility * visible error / covered: its terms, its gradient, and a
        function that replays it for another change."""
        reshape, lit = change.shape[1] > 3, self._lit(change)
        layers = self._reduced(self.layout.paint(torch.cat([lit, self.colours.clamp(min=0)], 1)))
        clean, covered = over(layers[3:], self.behind), 3 * (1 - layers[6]).sum().clamp(min=200)
        free = change.detach().requires_grad_(reshape)
        picture = self._reshaped(free) if reshape else torch.addcmul(layers[:3], layers[6], self.behind)
        leaf = picture.detach().requires_grad_()
        cross_entropy, margins = self._cross_entropy(leaf, covered)
        (by_reading,) = torch.autograd.grad(robustness * cross_entropy, leaf)

        visibility, error = Visibility(clean, slack), picture.detach() - clean
        costs, slope = visibility.measure(error)
        typical, prominence = showing(costs)
        surcharge = prominence.clamp_(max=4).mul_(_PEAK_SHARE).add_(1 - _PEAK_SHARE)
        prices = surcharge * (invisibility / covered)
        loss = robustness * cross_entropy.detach() + (costs * prices).sum()
        by_picture = torch.addcmul(by_reading, slope, prices, value=2)

        dearest = visibility.dearest() * surcharge.clamp(min=1) + _LEAST_EXPOSURE
        fine = self.camera.width // self.size[1]
        spread = resize(torch.cat([by_picture, dearest[None]]), self.camera.height, self.camera.width)
        back = self.layout.unpaint(spread).div_(fine * fine)
        if reshape:
            (gradient,) = torch.autograd.grad(picture, free, by_picture)
        else:
            gradient = (back[:, :3] * lit.sign()) @ self.basis.T
        # Neighbours' changes can cancel in these views and not in a close-up, so each also pays for its own.
        exposure = back[:, 3] / covered
        gradient.addcmul_(change, exposure[:, None], value=2 * _OWN_SHARE * invisibility)

        @torch.no_grad()
        def replay(other: Tensor) -> Tensor:
            drawn = self._reshaped(other) if reshape else self._recoloured(other)
            visible = (visibility.measure(drawn - clean)[0] * prices).sum()
            return robustness * self._cross_entropy(drawn, covered)[0] + visible

        terms = Terms(loss, margins, error.flatten().dot(error.flatten()), covered, typical)
        return terms, Slopes(gradient, exposure), replay
