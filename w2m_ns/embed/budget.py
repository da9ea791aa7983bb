"""Holding the mark to a quality, counted on the pixels that the scene covers."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from w2m_ns.embed.config import EmbedConfig
from w2m_ns.embed.objective import changed
from w2m_ns.embed.staging import Stage
from w2m_ns.embed.visibility import Visibility
from w2m_ns.filters import resize
from w2m_ns.gaussians import Gaussians
from w2m_ns.render import render

LOWEST_PSNR = 37.0
K = dict(visible=34.0)
"""The default quality is the stricter of a PSNR and this limit on the visible error, also in dB."""
_LANDING_VIEWS = 16


class Budget:
    """Adapts the weight of invisibility until the error sits at its limit."""

    def __init__(self, config: EmbedConfig) -> None:
        self.invisibility, self.load = config.invisibility, 0.0
        self.squared_limit = 10 ** (-(LOWEST_PSNR if config.psnr is None else config.psnr) / 10)
        self.visible_limit = 10 ** (-K["visible"] / 10) if config.psnr is None else math.inf
        self.amplitude = math.sqrt(self.squared_limit)

    @property
    def weight(self) -> float:
        """The factor on the visible error per covered value."""
        return 0.015 * self.invisibility * min(self.load, 4.0) ** 1.5 / self.squared_limit

    def _load(self, squared: float, visible: float) -> float:
        return max(squared / self.squared_limit, visible / self.visible_limit)

    def adapt(self, squared: float, visible: float) -> None:
        """Takes one view's errors per covered value."""
        load = self._load(squared, visible)
        self.load += 0.15 * (load - self.load)
        if load > 0.1:
            self.amplitude += 0.05 * (math.sqrt(squared / load) - self.amplitude)
        if self.invisibility > 0 and self.load > 0.3:
            self.invisibility = min(max(self.invisibility * self.load**0.025, 0.1), 1e4)

    def landing(self, gaussians: Gaussians, change: Tensor, stage: Stage) -> float:
        """The factor on the change that meets the limit in the given cameras, at twice the working size."""
        if self.invisibility == 0:
            return 1.0
        marked, logs = changed(gaussians, change), []
        for index in np.unique(np.linspace(0, len(stage.cameras) - 1, _LANDING_VIEWS).astype(int)):
            camera = stage.cameras[index]
            clean, dirty = (render(scene, camera.scaled(2), 0.5) for scene in (gaussians, marked))
            error = dirty.rgb.clamp(0, 1) - clean.rgb.clamp(0, 1)
            small, reference = (resize(part, camera.height, camera.width) for part in (error, clean.rgb))
            visible = 4 * (small * Visibility(reference).slope(small)).sum()
            if (covered := 3 * float(clean.alpha.sum())) > 100:
                logs.append(torch.stack([error.square().sum(), visible]).div(covered).add(1e-12).log())
        load = self._load(*torch.stack(logs).mean(0).exp().tolist()) if logs else 1.0
        return min(1 / math.sqrt(1.02 * load), 1.25)

    def state(self) -> list[float]:
        return [self.invisibility, self.load, self.amplitude]

    def restore(self, state: list[float]) -> None:
        self.invisibility, self.load, self.amplitude = state
