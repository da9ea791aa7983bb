"""How visible a change to a picture is: a squared error that costs most as a new hue on a flat or dark surface."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from w2m_ns.imaging.filters import blur

_DIRECTIONS = ((1.0, 1.0, 1.0), (1.3734, -0.8440, 0.7449), (0.0, 0.3302, -1.7003))
"""Grey, then magenta against green and yellow against blue at constant luma. Each has a mean square of 1."""
_COSTS = (9.0, 25.0, 11.0)
"""The weight of each direction on a plain, mid-grey surface."""
_TO_AXES = torch.linalg.inv(torch.tensor(_DIRECTIONS).T / torch.tensor(_COSTS).sqrt())
"""From RGB to steps that all cost 1 there."""
_ANYWHERE = 0.5
"""The weight of plain squared error, so that no place is free."""
_HIDES_GREY, _HIDES_TINT = 0.021, 0.06
"""Local luma contrast at which a change costs half. The first is SSIM's; texture hides colour much less."""
_SMOOTH = 0.003
"""Under this contrast a surface has no grain at all, and any tint on it shows."""
_HIDES_HUE, _HIDES_SATURATION = 1.3, 0.17
"""Saturation, in steps along the axes, at which a change of hue and a change of saturation cost half."""
_HIDES_MOTTLE, _VIVID = 0.0027, 0.5
"""On a pale surface of one hue, such as marble, any other shows through the grain. Variety of hue, or saturation, of
this size halves that extra cost."""


def _in_basis(basis: Tensor, image: Tensor) -> Tensor:
    return (basis @ image.flatten(1)).view(-1, *image.shape[1:])


def _unhidden(variance: Tensor, contrast: float) -> Tensor:
    return (variance + contrast**2).reciprocal_().mul_(contrast**2)


def _surfaces(parts: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Local luma, colour and luma variance; then how much texture leaves showing of a grey change, and of a tint."""
    level = blur(parts, 1.5)
    variance = blur((parts[0] - level[0]).square_(), 1.5).div_(_COSTS[0])
    # Texture hides a tint and a lone edge does not, so flatness is taken over a wider patch for it.
    plain = blur(_unhidden(variance, _HIDES_TINT), 4.0).mul_(0.9).add_(0.1)
    return level[0] * _COSTS[0] ** -0.5, level[1:], variance, _unhidden(variance, _HIDES_GREY).add_(0.02), plain


def _price_of_tints(luma: Tensor, saturation: Tensor, mottle: Tensor, slack: float) -> Tensor:
    """The factor on any tint: high on a surface that is dark, or pale and all of one hue."""
    darkness = (0.4 / (luma + 0.02)).clamp_(1, 3)
    one_hue = _unhidden(mottle, _HIDES_MOTTLE).mul_(_unhidden(saturation.square(), _VIVID)).mul_(2.9).add_(0.85)
    # On a dark surface, slack waives the price of one hue and little more.
    withheld = (darkness - 1).mul_(1.2).clamp_(max=0.75).mul_(math.log(slack)).exp_().mul_(0.85)
    return torch.maximum(one_hue, withheld).mul_(darkness)


class Visibility:
    """The metric round one clean picture. A tint's cost grows with a budget's `slack` on smooth or dark surfaces."""

    def __init__(self, clean: Tensor, slack: float = 1.0) -> None:
        self.to_axes = _TO_AXES.to(clean, non_blocking=True)
        parts = _in_basis(self.to_axes, clean)
        luma, colour, variance, self.grey, plain = _surfaces(parts)
        smooth = _unhidden(blur(variance, 2.0), _SMOOTH)
        # Where there is grain, a thin mark is better off spending its slack on shading than on tints.
        self.grey *= slack**-0.5 + (1 - slack**-0.5) * smooth
        saturation = torch.addcmul(colour[0].square(), colour[1], colour[1]).add_(1e-12).sqrt_()
        self.own = colour / saturation
        mottle = blur(torch.addcmul(parts[1] * self.own[1], parts[2], self.own[0], value=-1).square_(), 4.0)
        any_tint = _price_of_tints(luma, saturation, mottle, slack)
        any_hue = any_tint / (1 + saturation / _HIDES_HUE)
        hue = plain * any_hue
        self.tint = torch.addcmul(hue, smooth, any_hue, value=1.7 * slack - 1)
        # A tint along the surface's own colour passes for shading, so part of its cost is given back.
        self.relief = hue - plain * any_tint / (1 + saturation / _HIDES_SATURATION)

    def dearest(self) -> Tensor:
        """[H, W]: about the most that a unit of squared error can cost at each pixel."""
        return torch.maximum(self.tint * _COSTS[1], self.grey * _COSTS[0]).add_(_ANYWHERE)

    def slope(self, error: Tensor) -> Tensor:
        """Half the cost's gradient by `error` [3, H, W], so that the cost is ``(error * slope).sum()``."""
        parts = _in_basis(self.to_axes, error)
        tint = blur(parts[1:], 1.0)  # The eye resolves colour less finely than brightness.
        along = torch.addcmul(tint[0] * self.own[0], tint[1], self.own[1]).mul_(self.relief)
        parts[0] *= self.grey
        parts[1:] = blur(tint.mul_(self.tint).addcmul_(self.own, along, value=-1), 1.0)
        return _in_basis(3 * self.to_axes.T, parts).add_(error, alpha=_ANYWHERE)

    def measure(self, error: Tensor) -> tuple[Tensor, Tensor]:
        """Each pixel's cost [H, W], and the `slope`."""
        slope = self.slope(error)
        return (error * slope).sum(0), slope


def tucked_away(noise: Tensor, clean: Tensor) -> Tensor:
    """`noise` [3, H, W], drawn into the textured and colourful places of `clean`.

    Saturation hides every tint alike here, so that the reader listens along both axes of colour.
    """
    costs = clean.new_tensor(_COSTS)[:, None, None]
    luma, colour, _, grey, plain = _surfaces(_in_basis(_TO_AXES.to(clean), clean))
    tint = plain * (0.5 / (luma + 0.15)).clamp_(1, 1.5) / (1 + torch.hypot(*(colour / costs[1:].sqrt())) / 0.06)
    weights = costs * torch.stack([grey, tint, tint]) + _ANYWHERE
    return _in_basis(clean.new_tensor(_DIRECTIONS).T, noise * weights.rsqrt_())


def showing(costs: Tensor) -> tuple[Tensor, Tensor]:
    """From each pixel's cost [H, W]: the cost per value where the change lies, and each place's cost over that.

    Untouched surfaces do not dilute it.
    """
    patches = blur(costs, 2.0).clamp_(min=0).div_(3)
    typical = patches.flatten().dot(patches.flatten()) / (patches.sum() + 1e-12)
    return typical, patches.div_(typical + 1e-12)
