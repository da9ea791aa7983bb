"""Settings of stage two. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from w2m_ns.blind.tuning import FAINT_SIZE_FACTOR
from w2m_ns.errors import W2MError

WORKING_SIZE = 400
PolicyName = Literal["a2c", "uniform", "fisher", "frequency", "sh-offset"]


@dataclass
class LoopConfig:
    """How the mark is written, with every choice made. `publish.options.EmbedConfig` describes the fields."""

    psnr: float | None = None
    steps: int = 400
    policy: PolicyName = "a2c"
    robustness: float = 1.0
    invisibility: float = 10.0
    """These two are the paper's."""
    size: int = WORKING_SIZE
    seed: int = 0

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
