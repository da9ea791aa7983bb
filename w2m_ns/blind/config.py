"""Settings of stage two. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from w2m_ns.blind.tuning import FAINT_SIZE_FACTOR
from w2m_ns.errors import W2MError

WORKING_SIZE = 400
PolicyName = Literal["a2c", "uniform", "fisher", "frequency", "sh-offset"]


@dataclass
class EmbedConfig:
    """How the mark is written."""

    psnr: float | None = None
    """Quality to hold against the unmarked scene, in dB, counted only on pixels that the scene covers. By default the
    mark is held to limits on its visibility and its CIEDE2000, and never under 41 dB there."""
    steps: int = 400
    """Marking steps, one view and one distortion each."""
    policy: PolicyName = "a2c"
    """What weights each anchor's update. fisher, frequency and sh-offset are the study's baselines."""
    robustness: float = 1.0
    """Weight of the cross-entropy on the distorted render. This default and the next are the paper's."""
    invisibility: float = 10.0
    """First weight of the difference from the clean render; it then adapts to hold the PSNR. 0 lifts the limit."""
    size: int = WORKING_SIZE
    """The scale that the mark lives at: the root of a view's area, in pixels. It is scaled to suit the scene."""
    seed: int = 0
    """Seed of the views, the distortions and the policy."""

    @property
    def calibration_size(self) -> int:
        """A mark at the default quality is too faint to read from few places, so it lives on a finer grid."""
        return round(self.size * (FAINT_SIZE_FACTOR if self.psnr is None else 1))

    def check(self) -> None:
        if self.psnr is not None and not 20 <= self.psnr <= 60:
            raise W2MError(f"The PSNR must lie between 20 and 60 dB, not {self.psnr}.")
        if self.steps < 1:
            raise W2MError(f"Marking needs at least one step, not {self.steps}.")
        if not 32 <= self.size <= 1024:
            raise W2MError(f"The working size must lie between 32 and 1024 pixels, not {self.size}.")
        if not all(0 <= weight < 1e6 for weight in (self.robustness, self.invisibility)):
            raise W2MError("The weights of the objective cannot be negative.")
