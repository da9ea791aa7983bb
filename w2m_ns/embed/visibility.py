"""How visible a change to a picture is: a squared error that costs more on flat and on dark surfaces."""

from __future__ import annotations

import torch
from torch import Tensor

from w2m_ns.distort.image import LUMA
from w2m_ns.filters import blur

OPPONENT = ((0.57735, 0.57735, 0.57735), (0.70711, 0.0, -0.70711), (0.40825, -0.81650, 0.40825))
"""An orthonormal basis of RGB: grey, red against blue, and magenta against green."""
_MASKING_CONTRAST = 0.015
"""Local luma contrast at which a surface counts as half flat."""


def in_basis(basis: Tensor, image: Tensor) -> Tensor:
    return (basis @ image.flatten(1)).view(-1, *image.shape[1:])


class Visibility:
    """The metric round one clean picture. Like SSIM for small changes, it divides by local contrast and brightness."""

    def __init__(self, clean: Tensor) -> None:
        self.basis = clean.new_tensor(OPPONENT)
        luma = in_basis(clean.new_tensor([LUMA]), clean)
        level = blur(luma, 1.5)
        flat = _MASKING_CONTRAST**2 / blur((luma - level).square_(), 1.5).add_(_MASKING_CONTRAST**2)
        dark = (0.5 / (level + 0.15)).clamp_(1, 3)
        self.grain = (1 + 3 * flat) * dark.sqrt()
        self.blotch = 10 * (blur(flat, 2.0) + 0.02) * dark  # The extra cost of broad tints.

    def slope(self, error: Tensor) -> Tensor:
        """Half the cost's gradient by `error` [3, H, W], so that the cost is ``(error * slope).sum()``."""
        tint = blur(in_basis(self.basis[1:], error), 2.0)
        return torch.addcmul(in_basis(self.basis[1:].T, blur(tint * self.blotch, 2.0)), error, self.grain)
