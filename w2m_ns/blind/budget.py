"""Holding the mark to a quality: a proportional-integral controller, in logarithms, on the weight λ of visibility.

    u = running mean of max(error / limit)      λ_inv ← λ_inv u^INTEGRAL_POWER
    λ = WEIGHT_UNIT λ_inv u^PROPORTIONAL_POWER / a²

a is the expected amplitude. A mark's SNR is the mean of its margins over their deviation. Without --psnr, an SNR above
AMPLE_SNR counts as over the limit, and a mark too weak to be read at all has its limits on the visible error and on
colour relaxed by the factor (WEAK_SNR / SNR)^RELAXATION_POWER.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from w2m_ns.blind import tuning
from w2m_ns.blind.colour import ColourDifference, percentile
from w2m_ns.blind.config import LoopConfig
from w2m_ns.blind.visibility import Visibility, pooled
from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import resize
from w2m_ns.imaging.metrics import COVERED
from w2m_ns.render import render


class Errors(NamedTuple):
    covered: float  # Mean squared error on the pixels that the scene covers.
    visible: float  # visibility.pooled
    colour: float  # The square of CIEDE2000, at the 99th percentile of those pixels.


class Budget:
    def __init__(self, config: LoopConfig, bits: int) -> None:
        clearer = max(64 / bits, 1) ** tuning.SNR_BITS_POWER
        self.weak_snr, self.ample_snr = tuning.WEAK_SNR * clearer, tuning.AMPLE_SNR * clearer
        self.automatic = config.psnr is None
        if config.psnr is None:
            covered, visible = (10 ** (-level / 10) for level in (tuning.COVERED_DB, tuning.VISIBLE_DB))
            self.limits = Errors(covered, visible, tuning.TYPICAL_COLOUR**2)
        else:
            self.limits = Errors(10 ** (-config.psnr / 10), math.inf, math.inf)
        self.colour_weight = tuning.COLOUR_WEIGHT * self.automatic
        self.invisibility, self.usage, self.snr = config.invisibility, 0.0, 1.0
        self.amplitude = tuning.AMPLITUDE if self.automatic else math.sqrt(self.limits.covered)

    @property
    def weight(self) -> float:
        proportional = min(self.usage, 4.0) ** tuning.PROPORTIONAL_POWER
        return tuning.WEIGHT_UNIT * self.invisibility * proportional / self.amplitude**2

    @property
    def harshness(self) -> float:
        """The factor on the distortions' strength. A faint mark is first made to read at all."""
        return min(self.snr / self.ample_snr, 1.0) if self.automatic else 1.0

    def relaxation(self, progress: float) -> float:
        if not self.automatic or progress < tuning.RELAXING_PROGRESS:
            return 1.0
        return min(max(self.weak_snr / (self.snr + 1e-6), 1.0) ** tuning.RELAXATION_POWER, tuning.MAX_RELAXATION)

    def _usage(self, errors: Errors, progress: float) -> float:
        relaxation = self.relaxation(progress)
        return float((np.divide(errors, self.limits) / Errors(1, relaxation, relaxation)).max())

    def adapt(self, errors: Errors, snr: float, progress: float) -> None:
        """Takes one view's errors and SNR, and the share of the steps that is done."""
        self.snr += tuning.SNR_RATE * (max(snr, 0.0) - self.snr)
        surplus = self.automatic * (self.snr / self.ample_snr) ** 2
        self.usage += tuning.USAGE_RATE * (max(self._usage(errors, progress), surplus) - self.usage)
        if self.invisibility > 0 and (self.usage > tuning.SETTLED_USAGE or progress > tuning.SETTLED_PROGRESS):
            wanted = self.invisibility * self.usage**tuning.INTEGRAL_POWER
            self.invisibility = min(max(wanted, tuning.MIN_INVISIBILITY / self.relaxation(progress)), 1e4)

    def final_gain(self, original: Gaussians, marked: Gaussians, cameras: Sequence[Camera]) -> float:
        """The factor on the change that leaves it 2% under its limits in 12 of the cameras, at twice their size.

        Colour is held in the worst of them, and the other errors in their geometric mean.
        """
        logs = []
        for camera in (cameras[i] for i in np.unique(np.linspace(0, len(cameras) - 1, 12).astype(int))):
            clean, drawn = (render(scene, camera.scaled(2), 0.5) for scene in (original, marked))
            error = drawn.rgb.clamp(0, 1) - clean.rgb.clamp(0, 1)
            small, reference = (resize(part, camera.height, camera.width) for part in (error, clean.rgb))
            costs, _ = Visibility(reference, self.relaxation(1.0)).measure(small)
            whole, visible = error.square().mean(), pooled(costs)[0]
            tail = percentile(ColourDifference(clean.rgb).measure(error)[0], clean.alpha > COVERED)
            if (covered := float(clean.alpha.mean())) > 1e-3:
                logs.append(torch.stack([whole / covered, visible, tail]).add(1e-12).log())
        if self.invisibility == 0 or not logs:
            return 1.0
        covered, visible, _ = torch.stack(logs).mean(0).exp().tolist()
        worst = float(torch.stack(logs)[:, 2].max().exp()) * (tuning.TYPICAL_COLOUR / tuning.WORST_COLOUR) ** 2
        usage = self._usage(Errors(covered, visible, worst), 1.0)
        return min(1 / math.sqrt(1.02 * usage), 1.0 if self.automatic else tuning.MAX_GAIN_AT_PSNR)
