"""How visible a change to a picture is: a squared error that costs most as a tint on a flat, grey or dark surface."""

from __future__ import annotations

import torch
from torch import Tensor

from w2m_ns.filters import blur

_AXES = ((1.0, 1.0, 1.0), (1.3734, -0.8440, 0.7449), (0.0, 0.3302, -1.7003))
"""Grey, then magenta against green and yellow against blue at constant luma. Each has a mean square of 1."""
_TO_AXES = torch.linalg.inv(torch.tensor(_AXES)).T
_COSTS = (9.0, 25.0, 11.0)
"""The weight of each axis on a flat, mid-grey surface."""
_ANYWHERE = 0.5
"""The weight of plain squared error, so that no place is free."""
_HIDES_GREY, _HIDES_TINT = 0.021, 0.06
"""Local luma contrast at which a change costs half. The first is SSIM's; texture hides colour much less."""
_MASKING_SATURATION = 0.06
"""Saturation at which a tint costs half."""


def _in_basis(basis: Tensor, image: Tensor) -> Tensor:
    return (basis @ image.flatten(1)).view(-1, *image.shape[1:])


class Visibility:
    """The metric round one clean picture."""

    def __init__(self, clean: Tensor) -> None:
        self.axes = clean.new_tensor(_AXES).T
        self.to_axes = _TO_AXES.to(clean, non_blocking=True)
        parts = _in_basis(self.to_axes, clean)
        level = blur(parts, 1.5)
        variance = blur((parts[:1] - level[:1]).square_(), 1.5)
        grey, tint = (contrast**2 / (variance + contrast**2) for contrast in (_HIDES_GREY, _HIDES_TINT))
        # Texture hides a tint and a lone edge does not, so flatness is taken over a wider patch for it.
        tint = (0.9 * blur(tint, 4.0) + 0.1) * (0.5 / (level[0] + 0.15)).clamp_(1, 1.5)
        tint /= 1 + torch.hypot(level[1], level[2]) / _MASKING_SATURATION
        self.costs = torch.cat([grey + 0.02, tint, tint]) * clean.new_tensor(_COSTS)[:, None, None]

    def slope(self, error: Tensor) -> Tensor:
        """Half the cost's gradient by `error` [3, H, W], so that the cost is ``(error * slope).sum()``."""
        parts = _in_basis(self.to_axes, error)
        parts[1:] = blur(parts[1:], 1.0)  # The eye resolves colour less finely than brightness.
        parts *= self.costs
        parts[1:] = blur(parts[1:], 1.0)
        return _in_basis(3 * self.to_axes.T, parts).add_(error, alpha=_ANYWHERE)

    def shaped(self, noise: Tensor) -> Tensor:
        """`noise` [3, H, W], turned down wherever and in whichever colour it would show."""
        return _in_basis(self.axes, noise * (self.costs + _ANYWHERE).rsqrt())


def showing(costs: Tensor) -> Tensor:
    """The cost per value where the change lies, from each pixel's cost [H, W]. Untouched surfaces do not dilute it."""
    patches = blur(costs, 2.0).flatten().clamp(min=0) / 3
    return patches.dot(patches) / (patches.sum() + 1e-12)
