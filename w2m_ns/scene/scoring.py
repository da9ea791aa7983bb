"""A fitted scene against photos that it has not seen."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.cameras import View
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging import metrics
from w2m_ns.render import render


def on_white(view: View) -> Tensor:
    pixels = view.pixels / 255
    return pixels if len(pixels) == 3 else pixels[:3] * pixels[3] + 1 - pixels[3]


def photo_psnr(picture: Tensor, photo: Tensor, mask: Tensor | None) -> float:
    if mask is None or not mask.any():
        return metrics.psnr(picture, photo)
    return metrics.psnr(picture[:, mask], photo[:, mask])


@torch.no_grad()
def held_out_psnr(scene: Gaussians, view: View, background: float, zoom: int = 1) -> float:
    """With a `zoom`, the scene is drawn that many times larger and averaged down to the photo's size."""
    picture = render(scene, view.camera.scaled(zoom), background).rgb.clamp(0, 1)
    return photo_psnr(functional.avg_pool2d(picture, zoom).cpu(), on_white(view), view.mask)
