"""Holding the mark to a quality: a proportional-integral controller, in logarithms, on the weight λ of visibility.

    u = running mean of max(error / limit)      λ_inv ← λ_inv u^INTEGRAL_POWER
    λ = WEIGHT_UNIT λ_inv u^PROPORTIONAL_POWER / a²

a is the expected amplitude. A mark's SNR is the mean of its margins over their deviation. Without --psnr, a weak mark
has its limit on the visible error relaxed by the factor (WEAK_SNR / SNR)^RELAXATION_POWER.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from w2m_ns.blind import tuning
from w2m_ns.blind.config import EmbedConfig
from w2m_ns.blind.visibility import Visibility, pooled
from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import resize
from w2m_ns.render import render


class Errors(NamedTuple):
    covered: float  # Mean squared error on the pixels that the scene covers.
    visible: float  # visibility.pooled
    whole: float  # Mean squared error on the whole picture.


class Budget:
    def __init__(self, config: EmbedConfig, bits: int) -> None:
        self.weak_snr = tuning.WEAK_SNR * max(64 / bits, 1) ** tuning.SNR_BITS_POWER
        self.automatic = config.psnr is None
        levels = tuning.LIMITS_DB if config.psnr is None else (config.psnr, -math.inf, -math.inf)
        self.limits = Errors(*10 ** (-np.array(levels) / 10))
        self.invisibility, self.usage, self.snr = config.invisibility, 0.0, 1.0
        self.amplitude = tuning.AMPLITUDE if self.automatic else math.sqrt(self.limits.covered)

    @property
    def weight(self) -> float:
        proportional = min(self.usage, 4.0) ** tuning.PROPORTIONAL_POWER
        return tuning.WEIGHT_UNIT * self.invisibility * proportional / self.amplitude**2

    def relaxation(self, progress: float) -> float:
        if not self.automatic or progress < tuning.RELAXING_PROGRESS:
            return 1.0
        return min(max(self.weak_snr / (self.snr + 1e-6), 1.0) ** tuning.RELAXATION_POWER, tuning.MAX_RELAXATION)

    def _usage(self, errors: Errors, progress: float) -> float:
        return float((np.divide(errors, self.limits) / Errors(1, self.relaxation(progress), 1)).max())

    def adapt(self, errors: Errors, snr: float, progress: float) -> None:
        """Takes one view's errors and SNR, and the share of the steps that is done."""
        self.snr += tuning.SNR_RATE * (max(snr, 0.0) - self.snr)
        self.usage += tuning.USAGE_RATE * (self._usage(errors, progress) - self.usage)
        if self.invisibility > 0 and (self.usage > tuning.SETTLED_USAGE or progress > tuning.SETTLED_PROGRESS):
            low = tuning.MIN_INVISIBILITY if self.automatic else tuning.MIN_INVISIBILITY_AT_PSNR
            wanted = self.invisibility * self.usage**tuning.INTEGRAL_POWER
            self.invisibility = min(max(wanted, low / self.relaxation(progress)), 1e4)

    def final_gain(self, original: Gaussians, marked: Gaussians, cameras: Sequence[Camera]) -> float:
        """The factor on the change that leaves it 2% under its limits in 12 of the cameras, at twice their size."""
        logs = []
        for camera in (cameras[i] for i in np.unique(np.linspace(0, len(cameras) - 1, 12).astype(int))):
            clean, drawn = (render(scene, camera.scaled(2), 0.5) for scene in (original, marked))
            error = drawn.rgb.clamp(0, 1) - clean.rgb.clamp(0, 1)
            small, reference = (resize(part, camera.height, camera.width) for part in (error, clean.rgb))
            costs, _ = Visibility(reference, self.relaxation(1.0)).measure(small)
            whole, visible = error.square().mean(), pooled(costs)[0]
            if (covered := float(clean.alpha.mean())) > 1e-3:
                logs.append(torch.stack([whole / covered, visible, whole]).add(1e-12).log())
        if self.invisibility == 0 or not logs:
            return 1.0
        usage = self._usage(Errors(*torch.stack(logs).mean(0).exp().tolist()), 1.0)
        return min(1 / math.sqrt(1.02 * usage), 1.0 if self.automatic else tuning.MAX_GAIN_AT_PSNR)
