"""Small synthetic scenes that tests share."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from w2m_ns.cameras import Camera
from w2m_ns.files.pictures import to_bytes
from w2m_ns.gaussians import SH_C0, Gaussians


def textured_ball(count=6000, seed=0):
    """A unit sphere with blotches of several sizes on it."""
    rng = torch.Generator().manual_seed(seed)
    means = torch.nn.functional.normalize(torch.randn(count, 3, generator=rng), dim=1)
    waves = torch.randn(3, 24, generator=rng) * torch.logspace(0.2, 1.2, 24)
    tints = 0.05 * torch.randn(24, 1, generator=rng) + 0.02 * torch.randn(24, 3, generator=rng)
    colours = 0.5 + torch.sin(means @ waves + 6 * torch.rand(24, generator=rng)) @ tints
    return Gaussians(
        means=means,
        log_scales=np.log(2.0 / count**0.5).item() + 0.15 * torch.randn(count, 3, generator=rng),
        quats=torch.randn(count, 4, generator=rng),
        opacity_logits=2 + 0.5 * torch.randn(count, generator=rng),
        sh0=(colours.clamp(0.05, 0.95) - 0.5) / SH_C0,
        sh_rest=torch.zeros(count, 0, 3),
    )


def orbit(n, size=128, seed=0):
    """Cameras all round the unit sphere."""
    directions = np.random.default_rng(seed).normal(size=(n, 3))
    return [Camera.look_at(3 * d / np.linalg.norm(d), (0, 0, 0), (0, 0, 1), size, size, 45) for d in directions]


def write_picture(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(to_bytes(image)).save(path, **({} if ".tif" in str(path) else {"quality": 95}))
