"""Holding the mark to a quality, counted on the pixels that the scene covers."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind.config import EmbedConfig
from w2m_ns.blind.objective import changed
from w2m_ns.blind.staging import Stage
from w2m_ns.blind.visibility import Visibility, showing
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import resize
from w2m_ns.render import render

_AUTOMATIC_LIMITS = (34.0, 30.2, 42.2)
"""In dB: the squared error on covered pixels, the visible error where it lies, and the squared error overall."""
_THIN_CLARITY, _MOST_SLACK = 1.32, 7.0
"""Clarity is the mean of the bits' margins over their spread. Under this much a single view often fails, so the limit
on the visible error gives way, by up to this factor."""
_LANDING_VIEWS = 12


class Budget:
    """Adapts the weight of invisibility until the tightest of the errors sits at its limit."""

    def __init__(self, config: EmbedConfig, bits: int) -> None:
        self.thin = _THIN_CLARITY * max(64 / bits, 1) ** 0.6  # Fewer bits must be clearer to prove as much.
        self.automatic = config.psnr is None
        levels = _AUTOMATIC_LIMITS if config.psnr is None else (config.psnr, -math.inf, -math.inf)
        self.limits = 10 ** (-np.array(levels) / 10)
        self.invisibility, self.load, self.clarity = config.invisibility, 0.0, 1.0
        self.amplitude = 0.012 if self.automatic else math.sqrt(self.limits[0])

    @property
    def weight(self) -> float:
        """The factor on the visible error per covered value. Its quick part keeps the slow one from overshooting."""
        return 0.015 * self.invisibility * min(self.load, 4.0) ** 1.5 / self.amplitude**2

    def slack(self, progress: float) -> float:
        """The factor on the limit of the visible error. Every mark starts thin, so there is none at first."""
        if not self.automatic or progress < 0.3:
            return 1.0
        return min(max(self.thin / (self.clarity + 1e-6), 1.0) ** 4, _MOST_SLACK)

    def _load(self, errors: np.ndarray, progress: float) -> float:
        return float((errors / self.limits / (1, self.slack(progress), 1)).max())

    def adapt(self, errors: list[float], clarity: float, progress: float) -> None:
        """Takes one view's three errors, its clarity, and the share of the steps that is done."""
        self.clarity += 0.03 * (max(clarity, 0.0) - self.clarity)
        self.load += 0.15 * (self._load(np.array(errors), progress) - self.load)
        # A mark that has only just begun is far under its limit, which is no reason to make it cheaper.
        if self.invisibility > 0 and (self.load > 0.3 or progress > 0.15):
            least = 1.2 / self.slack(progress) if self.automatic else 0.05
            self.invisibility = min(max(self.invisibility * self.load**0.025, least), 1e4)

    def landing(self, gaussians: Gaussians, change: Tensor, stage: Stage) -> float:
        """The factor on the change that meets the limits in the given cameras, at twice the working size."""
        marked, logs = changed(gaussians, change), []
        for index in np.unique(np.linspace(0, len(stage.cameras) - 1, _LANDING_VIEWS).astype(int)):
            camera = stage.cameras[index]
            clean, dirty = (render(scene, camera.scaled(2), 0.5) for scene in (gaussians, marked))
            error = dirty.rgb.clamp(0, 1) - clean.rgb.clamp(0, 1)
            small, reference = (resize(part, camera.height, camera.width) for part in (error, clean.rgb))
            costs, _ = Visibility(reference, self.slack(1.0)).measure(small)
            whole, visible = error.square().mean(), showing(costs)[0]
            if (covered := float(clean.alpha.mean())) > 1e-3:
                logs.append(torch.stack([whole / covered, visible, whole]).add(1e-12).log())
        if self.invisibility == 0 or not logs:
            return 1.0
        load = self._load(torch.stack(logs).mean(0).exp().cpu().numpy(), 1.0)
        return min(1 / math.sqrt(1.02 * load), 1.0 if self.automatic else 1.25)

    def state(self) -> list[float]:
        return [self.invisibility, self.load, self.clarity]

    def restore(self, state: list[float]) -> None:
        self.invisibility, self.load, self.clarity = state
