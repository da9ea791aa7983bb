"""The distortions that a mark is trained through. One is drawn per step, and can be replayed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.blind import tuning
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging import distortions as picture
from w2m_ns.imaging import filters

_KINDS = tuning.PICTURE_DISTORTIONS | tuning.SCENE_DISTORTIONS


@dataclass(frozen=True)
class Distortion:
    kind: str
    strength: float  # 0 to 1
    seed: int
    oversampling: float = 2.0  # The imitated picture's size over the working size.

    @staticmethod
    def draw(rng: np.random.Generator, size: int, harsh: bool = False) -> Distortion:
        """Noise and JPEG are mild unless `harsh`: a step in which the mark is wiped out learns only noise."""
        shares = np.array(list(_KINDS.values()))
        kind = str(rng.choice(list(_KINDS), p=shares / shares.sum()))
        limit = tuning.MILD if kind in ("noise", "jpeg") and not harsh else 1.0
        oversampling = min(max(tuning.TYPICAL_SIZE / size, 1.0), 2.0)
        return Distortion(kind, limit * float(rng.uniform(0.3, 1.0)), int(rng.integers(2**31)), oversampling)

    def eased(self, factor: float) -> Distortion:
        return replace(self, strength=factor * self.strength)

    def on_scene(self, gaussians: Gaussians) -> Gaussians:
        """The rows stay: a removed Gaussian turns transparent, and a cloned one as opaque as two."""
        if self.kind not in tuning.SCENE_DISTORTIONS:
            return gaussians
        rng, logits = torch.Generator().manual_seed(self.seed), gaussians.opacity_logits
        if self.kind == "perturb":
            shifts = 0.1 * self.strength * torch.randn(len(logits), 4, generator=rng).to(logits)
            return replace(gaussians, sh0=gaussians.sh0 + shifts[:, :3], opacity_logits=logits + shifts[:, 3])
        hit = torch.rand(len(logits), generator=rng).to(logits) < 0.5 * self.strength
        changed = logits - 100 if self.kind == "remove" else logits + (2 + logits.clamp(max=20).exp()).log()
        return replace(gaussians, opacity_logits=torch.where(hit, changed, logits))

    def on_picture(self, image: Tensor) -> Tensor:
        """Takes and returns a picture at the working scale."""
        rng, both = np.random.default_rng(self.seed), self.kind == "combined"
        if both or self.kind == "crop":
            height, width = (max(min(n, 32), round(n * (1 - 0.5 * self.strength))) for n in image.shape[1:])
            top, left = rng.integers(image.shape[1] - height + 1), rng.integers(image.shape[2] - width + 1)
            image = picture.crop(image, left, top, width, height)
        if self.kind == "rotation" or (both and rng.random() < 0.5):
            image = picture.rotate(image, rng.uniform(-45, 45), float(rng.integers(2)))
        if self.kind == "scaling":
            image = filters.resize(picture.rescale(image, 1 - 0.35 * self.strength), *image.shape[1:])
        if self.kind == "blur":
            image = picture.blur(image, max(round(1.1 * self.strength, 1), 0.1))
        if self.kind == "tone":
            image = picture.tone(image, *(1 + self.strength * rng.uniform(-0.3, 0.3, 3)).tolist())
        if both or self.kind == "noise":
            image = picture.noise(image, (0.04 if both else 0.08) * self.strength / self.oversampling, self.seed)
        if both or self.kind == "jpeg":
            image = _jpeg(image, round(10 ** (2 - self.strength * (tuning.MILD if both else 1))), self.oversampling)
        return image


def _jpeg(image: Tensor, quality: int, oversampling: float) -> Tensor:
    large = functional.interpolate(image.detach()[None], scale_factor=oversampling, mode="bilinear")
    return image + functional.interpolate(picture.jpeg(large[0], quality) - large, image.shape[1:], mode="bilinear")[0]


def backdrop(rng: np.random.Generator, height: int, width: int, device: torch.device) -> Tensor:
    """White, black, a plain colour or a mottled picture, as [3, 1, 1] or [3, H, W]."""
    kind = rng.random()
    if kind < 0.9:
        colour = np.full(3, float(kind < 0.4)) if kind < 0.7 else rng.uniform(0.1, 0.9) + rng.uniform(-0.1, 0.1, 3)
        return torch.tensor(colour, dtype=torch.float32).to(device, non_blocking=True)[:, None, None]
    cells = int(rng.integers(4, 24))
    mottle = rng.uniform(0.15, 0.85, (1, cells, cells)) + rng.uniform(-0.15, 0.15, (3, cells, cells))
    return filters.resize(torch.tensor(mottle, dtype=torch.float32).to(device, non_blocking=True), height, width)
