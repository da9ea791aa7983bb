"""The ways in which viewers draw Gaussians. Any one difference moves a picture far more than a mark does."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch

from w2m_ns.gaussians import Gaussians


@dataclass(frozen=True)
class Style:
    """The defaults are gsplat's. Other values are from the viewers' shaders."""

    blur: float = 0.3
    """Added to each variance on the screen, in square pixels."""
    compensated: bool = False
    """Opacity is multiplied by sqrt(det before the blur / det after it)."""
    by_distance: bool = False
    """Sorted by distance from the eye, not by depth."""
    cutoff: float = math.inf
    """The squared Mahalanobis radius beyond which nothing is drawn."""
    lowered: bool = False
    """The falloff is lowered, and stretched again, so that it reaches zero at the cutoff."""
    least_variance: float = 0.0
    """A Gaussian is dropped if its larger variance on the screen, before the blur, is under this."""
    brightest: float = math.inf
    """Each colour is cut to this."""
    packed: bool = False
    """The geometry goes through `pack` on loading."""
    harmonics: bool = True
    """Colour depends on the view."""
    linear: bool = False
    """Colours are blended as light, after a gamma of 2.2, as engines do once they have post-processing."""


GSPLAT = Style()
SPARK = Style(compensated=True, by_distance=True, cutoff=8.0, brightest=1.0, packed=True)
"""Spark 2.4."""
PLAYCANVAS = Style(cutoff=8.0, lowered=True, least_variance=0.05)
"""PlayCanvas 2.24."""
BABYLON = Style(blur=0.075, cutoff=8.0, brightest=1.0)
"""Babylon.js 9, which adds its 0.3 to four times the variance."""
STYLES = (
    GSPLAT,
    BABYLON,
    replace(BABYLON, blur=0.3),  # GaussianSplats3D 0.4
    replace(BABYLON, blur=0.0),  # antimatter15/splat
    SPARK,
    PLAYCANVAS,
    replace(SPARK, packed=False),  # with extended precision, or a file that was moved
    replace(PLAYCANVAS, by_distance=True),  # the SuperSplat viewer
    replace(PLAYCANVAS, blur=0.075),  # PlayCanvas up to 2.23
    replace(PLAYCANVAS, blur=0.1, compensated=True),  # files tagged as antialiased; also close to Brush's mip mode
)


def pack(gaussians: Gaussians) -> Gaussians:
    """As Spark holds them: half-float centres, and a byte for each log scale, the rotation's angle, and the two
    octahedral coordinates of its axis."""
    step = 21 / 254
    log_scales = ((gaussians.log_scales.clamp(-12, 9) + 12) / step).round() * step - 12
    quats = torch.nn.functional.normalize(gaussians.quats, dim=1)
    w, axis = torch.where(quats[:, :1] < 0, -quats, quats).split([1, 3], 1)
    half_angle = (w.clamp(max=1).acos() * (510 / math.pi)).round() * (math.pi / 510)
    flat = axis[:, :2] / (axis.abs().sum(1, keepdim=True) + 1e-20)
    flat = torch.where(axis[:, 2:] < 0, (1 - flat.flip(1).abs()).copysign(flat), flat)
    flat = ((flat + 1) * 127.5).round() / 127.5 - 1
    z = 1 - flat.abs().sum(1, keepdim=True)
    axis = torch.nn.functional.normalize(torch.cat([flat - (-z).clamp(min=0).copysign(flat), z], 1), dim=1)
    quats = torch.cat([half_angle.cos(), axis * half_angle.sin()], 1)
    return replace(gaussians, means=gaussians.means.half().float(), log_scales=log_scales, quats=quats)
