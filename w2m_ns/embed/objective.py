"""One marking step's objective: a view, a distortion and a background, drawn once for the reward to replay."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.cameras import Camera
from w2m_ns.distort.training import Distortion, backdrop
from w2m_ns.embed.visibility import Visibility, showing
from w2m_ns.filters import resize
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.mark.reading import Reader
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
    def __init__(
        self,
        gaussians: Gaussians,
        camera: Camera,
        fine: bool,
        reader: Reader,
        targets: Tensor,
        rng: np.random.Generator,
        slack: float,
    ) -> None:
        """`targets` [B] holds the sign of each bit, times its weight. A `fine` view is drawn at twice the size."""
        self.reader, self.targets, self.distortion = reader, targets, Distortion.draw(rng, reader.size)
        self.size, self.slack = (camera.height, camera.width), slack
        self.camera = camera.scaled(2) if fine else camera
        self.gaussians = self.distortion.on_scene(gaussians)
        self.behind = backdrop(rng, *self.size, gaussians.device)
        self.layout = lay_out(self.gaussians, self.camera)
        self.colours, self.basis = self.layout.colours(), targets.new_tensor(OPPONENT)
        self._drawn = False

    def _reduced(self, layers: Tensor) -> Tensor:
        return layers if layers.shape[1:] == self.size else functional.avg_pool2d(layers, 2)

    def _picture(self, change: Tensor) -> Tensor:
        """The marked picture. The first call draws the clean one in the same pass."""
        self.lit = torch.addmm(self.colours, change[:, :3].detach(), self.basis).clamp_(min=0)
        if not self._drawn:
            layers = self._reduced(self.layout.paint(torch.cat([self.lit, self.colours.clamp(min=0)], 1)))
            self.clean, self.covered = over(layers[3:], self.behind), 3 * (1 - layers[6]).sum().clamp(min=200)
            self.visibility, self._drawn = Visibility(self.clean, self.slack), True
            picture = torch.addcmul(layers[:3], layers[6], self.behind)
        elif change.shape[1] == 3:
            picture = over(self._reduced(self.layout.paint(self.lit)), self.behind)
        if change.shape[1] > 3:
            drawn = render(changed(self.gaussians, change), self.camera)
            picture = over(self._reduced(torch.cat([drawn.rgb, 1 - drawn.alpha[None]])), self.behind)
        return picture

    def _cross_entropy(self, picture: Tensor) -> tuple[Tensor, Tensor]:
        """Of the distorted picture's reading; then each of its logits times the bit's sign."""
        logits = self.reader.logits(self.distortion.on_picture(picture.clamp(0, 1)))
        margins = torch.atleast_2d(logits) * self.targets.sign()
        losses = (functional.softplus(-_GAIN * margins) * self.targets.abs()).mean(1) / _GAIN
        return losses[0] + _GREY_SHARE * (self.covered / picture.numel()) ** 2 * losses[1:].sum(), margins[0].detach()

    @torch.enable_grad()
    def differentiate(self, change: Tensor, robustness: float, invisibility: float) -> tuple[Terms, Slopes]:
        """The terms, and the gradient of robustness * cross-entropy + invisibility * visible error / covered."""
        free = change.detach().requires_grad_(change.shape[1] > 3)
        picture = self._picture(free)
        leaf = picture.detach().requires_grad_()
        cross_entropy, margins = self._cross_entropy(leaf)
        (by_reading,) = torch.autograd.grad(robustness * cross_entropy, leaf)

        error = picture.detach() - self.clean
        slope = self.visibility.slope(error)
        costs = (error * slope).sum(0)
        typical, prominence = showing(costs)
        self.robustness = robustness
        surcharge = prominence.clamp_(max=4).mul_(_PEAK_SHARE).add_(1 - _PEAK_SHARE)
        self.prices = surcharge * (invisibility / self.covered)
        loss = robustness * cross_entropy.detach() + (costs * self.prices).sum()
        by_picture = torch.addcmul(by_reading, slope, self.prices, value=2)

        fine = self.camera.width // self.size[1]
        dearest = self.visibility.dearest() * surcharge.clamp(min=1) + _LEAST_EXPOSURE
        layers = torch.cat([by_picture, dearest[None]])
        back = self.layout.unpaint(resize(layers, self.camera.height, self.camera.width)).div_(fine * fine)
        if free.requires_grad:
            (gradient,) = torch.autograd.grad(picture, free, by_picture)
        else:
            gradient = (back[:, :3] * self.lit.sign()) @ self.basis.T
        # Neighbours' changes can cancel in these views and not in a close-up, so each also pays for its own.
        exposure = back[:, 3] / self.covered
        gradient.addcmul_(change, exposure[:, None], value=2 * _OWN_SHARE * invisibility)
        terms = Terms(loss, margins, error.flatten().dot(error.flatten()), self.covered, typical)
        return terms, Slopes(gradient, exposure)

    @torch.no_grad()
    def replay(self, change: Tensor) -> Tensor:
        """The loss that `differentiate` gave, for another change."""
        picture = self._picture(change)
        error = picture - self.clean
        visible = ((error * self.visibility.slope(error)).sum(0) * self.prices).sum()
        return self.robustness * self._cross_entropy(picture)[0] + visible
