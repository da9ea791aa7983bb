"""Small synthetic scenes that tests share."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from w2m_ns.cameras import Camera
from w2m_ns.files.pictures import to_bytes
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.imaging.distortions import quantise
from w2m_ns.render import render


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


def grainy_ball(seed=0):
    plain = textured_ball(8000, seed)
    return replace(plain, sh0=plain.sh0 + 0.3 * torch.randn(8000, 1, generator=torch.Generator().manual_seed(seed)))


def cloud(seed, count=203, degree=3):
    """Needles, discs and blobs; faint and opaque; in view, off to the side and behind the camera."""
    rng = torch.Generator().manual_seed(seed)
    draw = lambda *shape: torch.randn(*shape, generator=rng)  # noqa: E731
    return Gaussians(
        draw(count, 3) * 1.2,
        draw(count, 3) * 0.9 - 2.2,
        draw(count, 4),
        draw(count) * 4 + 1,
        draw(count, 3) * 1.5,
        draw(count, (degree + 1) ** 2 - 1, 3) * 0.3,
    )


def lens(seed):
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=3)
    width, height = (int(n) for n in rng.integers(20, 90, 2))
    camera = Camera.look_at(3 * direction / np.linalg.norm(direction), (0, 0, 0), (0, 0, 1), width, height, 60)
    return replace(camera, cx=camera.cx + 3.3, fy=camera.fy * 1.1, near=0.3)


def layers(gaussians, camera):
    drawn = render(gaussians, camera)
    return torch.cat([drawn.rgb, 1 - drawn.alpha[None]])


def moved(scene, turn, scale):
    quats = (turn * Rotation.from_quat(scene.quats[:, [1, 2, 3, 0]].numpy())).as_quat()[:, [3, 0, 1, 2]]
    means = scale * turn.apply(scene.means.numpy()) + (3, -8, 1)
    changed = {"means": torch.tensor(means).float(), "quats": torch.tensor(quats).float()}
    return replace(scene, log_scales=scene.log_scales + np.log(scale), **changed)


def screenshots(scene, cameras):
    """In 8 bits, on white and black in turn."""
    return [quantise(render(scene, camera, float(index % 2 == 0)).rgb) for index, camera in enumerate(cameras)]
