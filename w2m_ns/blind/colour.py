"""CIEDE2000 as a quadratic form in a small error e, for the objective and the budget.

    ΔE² = |A e|²        A e = (ΔL / S_L, ΔC' / S_C, ΔH' / S_H + R_T ΔC' / 2 S_C), the second part times √(1 - R_T² / 4)

The differences are the derivatives of sRGB to CIELAB at the clean pixel. The weights and every constant are those of
CIE 142-2001, taken at that pixel and not half way to the changed one.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from w2m_ns.blind.visibility import in_basis
from w2m_ns.render.transfers import constant

_TO_XYZ = ((0.433953, 0.376219, 0.189828), (0.212671, 0.715160, 0.072169), (0.017758, 0.109477, 0.872766))
"""From linear sRGB, each row over that of the white D65."""
_TO_LAB = ((0.0, 116.0, 0.0), (500.0, -500.0, 0.0), (0.0, 200.0, -200.0))
_KNEE = (6 / 29) ** 3


def _vividness(chroma: Tensor) -> Tensor:
    seventh = (chroma / 25).pow(3).square_().mul_(chroma / 25)
    return (seventh / (seventh + 1)).sqrt_()


class ColourDifference:
    """A at each pixel of one clean picture, [3, H, W]."""

    def __init__(self, clean: Tensor) -> None:
        self.to_xyz, self.to_lab = constant(_TO_XYZ, clean), constant(_TO_LAB, clean)
        base = (clean.clamp(0.04045, 1) + 0.055) / 1.055
        power = base.log().mul_(1.4).exp_()
        self.d_linear = power * (2.4 / 1.055)
        xyz = in_basis(self.to_xyz, torch.where(clean > 0.04045, power * base, clean.clamp(min=0) / 12.92))
        held = xyz.clamp(min=_KNEE)
        root = held.log().div_(3).exp_()
        self.d_root = root / (3 * held)
        lightness, a, b = in_basis(self.to_lab, root.addcmul_(self.d_root, xyz - held))
        stretch = 1.5 - 0.5 * _vividness(torch.hypot(a, b))
        a = a * stretch
        chroma, hue, off_grey = torch.hypot(a, b), torch.atan2(b, a), (lightness - 16 - 50).square_()
        terms = (-0.17, 1, -30), (0.24, 2, 0), (0.32, 3, 6), (-0.20, 4, -63)
        t = 1 + sum(weight * (turns * hue + math.radians(phase)).cos_() for weight, turns, phase in terms)
        blue = (-((hue.rad2deg() % 360 - 275) / 25).square_()).clamp_(min=-30).exp_()
        half_r_t = -_vividness(chroma) * (math.radians(60) * blue).sin_()
        cos, sin = hue.cos(), hue.sin()
        along, across = torch.stack([cos * stretch, sin]), torch.stack([-sin * stretch, cos])
        along, across = along / (1 + 0.045 * chroma), across / (1 + 0.015 * chroma * t)
        self.lightness = 1 / (1 + 0.015 * off_grey / (20 + off_grey).sqrt())
        self.chroma, self.hue = along * (1 - half_r_t.square()).sqrt(), across + half_r_t * along

    def measure(self, error: Tensor) -> tuple[Tensor, Tensor]:
        """ΔE² [H, W], and AᵀA e [3, H, W], which is half its gradient."""
        lab = in_basis(self.to_lab, self.d_root * in_basis(self.to_xyz, self.d_linear * error))
        chroma, hue = (torch.addcmul(row[0] * lab[1], row[1], lab[2]) for row in (self.chroma, self.hue))
        back = torch.cat([lab[:1] * self.lightness.square(), torch.addcmul(self.chroma * chroma, self.hue, hue)])
        back = self.d_linear * in_basis(self.to_xyz.T, self.d_root * in_basis(self.to_lab.T, back))
        return (error * back).sum(0), back

    def max_cost(self) -> Tensor:
        """[H, W]: about the most that a unit of squared error can cost, which is between magenta and green."""
        return self.measure(constant((0.40825, -0.8165, 0.40825), self.to_xyz)[:, None, None])[0]


def percentile(values: Tensor, covered: Tensor) -> Tensor:
    """The 99th, over the covered pixels. The others count as zero, which saves a GPU from reporting their number."""
    values, covered = values.flatten(), covered.flatten()
    largest = (values * covered).topk(len(values) // 100 + 1).values
    return largest.take(covered.sum() // 100)
