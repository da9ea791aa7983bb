"""Which markings each part of the study compares."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from w2m_ns.blind.config import LoopConfig
from w2m_ns.blind.paper import PaperConfig

Part = Literal["paper", "algorithm", "bits", "policies", "baselines", "terms", "anchors", "hidden", "claims"]
EVERY_SCENE = ("paper", "bits", "claims")
PAPER_PSNR = {32: 36.16, 48: 35.93, 64: 32.79}
"""By bits, on whole pictures."""
FAINTER = 6, 12
"""In dB: the further points of the plot."""
CONSTANTS = 0.25, 0.5, 1.0
"""The weights that the policy is set against."""
_MARGIN = 0.6
"""In dB. A PSNR is set on the training views, and must not come out under the paper's on the held-out ones."""


@dataclass(frozen=True)
class Cell:
    """One marking of a scene. Parts that need the same cell share it. The config's seed also draws the salt."""

    bits: int
    config: LoopConfig
    group_size: int | None = None
    """Gaussians per anchor; None keeps the anchors of the fitted scene."""
    decoder_file: Path | None = None
    rows: Literal["undistorted", "few", "paper", "suites"] = "few"
    """How much to measure."""
    controls: bool = False
    """Whether the unmarked and wrong-key rows are measured too."""
    whole_picture: bool = False
    """Whether the config's PSNR is meant for whole pictures, as the papers give it, and not for covered pixels."""
    algorithm: PaperConfig | None = None
    """The paper's own, in place of the default loop. With a group size of 1 it works on single Gaussians. The config's
    PSNR, if it has one, is met by scaling the change afterwards."""


def plan(
    part: Part, base: Cell, bits: Sequence[int], suite_bits: Sequence[int], seeds: int, decoder: tuple[Path, int] | None
) -> Iterator[tuple[str, Cell]]:
    """Labelled cells. `base` has the defaults, and `decoder` is a HiDDeN file with its bit count."""
    reference = replace(base, controls=True)

    def varied(**changes: Any) -> Cell:
        return replace(base, config=replace(base.config, **changes))

    if part == "paper":
        for count, psnr in PAPER_PSNR.items():
            level = replace(base, bits=count, whole_picture=True, rows="paper" if count == 32 else "undistorted")
            for seed in range(seeds):
                config = replace(base.config, psnr=psnr + _MARGIN, seed=seed)
                yield str(count), replace(level, config=config, controls=not seed)
        for more in FAINTER:
            fainter = varied(psnr=PAPER_PSNR[32] + more)
            yield f"32, {more} dB fainter", replace(fainter, bits=32, whole_picture=True, rows="paper")
    elif part == "algorithm":
        for seed in range(seeds):
            level = replace(varied(psnr=PAPER_PSNR[48] + _MARGIN, seed=seed), whole_picture=True)
            written = PaperConfig(base.config.steps * PaperConfig.steps // LoopConfig.steps, seed=seed)
            equal, plain = replace(level, algorithm=written), replace(varied(psnr=None, seed=seed), algorithm=written)
            yield "as written", replace(plain, controls=not seed)
            yield "without the scale term", replace(plain, algorithm=replace(written, scale=0))
            yield "invisibility alone", replace(plain, algorithm=replace(written, scale=0, robustness=0))
            yield "equal PSNR: A2C", equal
            for weight in CONSTANTS:
                yield f"equal PSNR: constant {weight:g}", replace(equal, algorithm=replace(written, constant=weight))
            yield "equal PSNR: A2C on single Gaussians", replace(equal, group_size=1)
            yield "equal PSNR: the default loop", level
    elif part == "bits":
        for count in bits:
            yield str(count), replace(reference, bits=count, rows="suites" if count in suite_bits else "undistorted")
    elif part == "policies":
        for seed in range(seeds):
            yield "A2C", varied(seed=seed) if seed else reference
            yield "uniform", varied(policy="uniform", seed=seed)
    elif part == "baselines":
        yield "A2C", reference
        yield "uniform", varied(policy="uniform")
        yield "GaussianMarker-style", varied(policy="fisher")
        yield "3D-GSW-style", varied(policy="frequency")
        yield "GuardSplat-style", varied(policy="sh-offset")
        yield "per-Gaussian A2C", replace(base, group_size=1)
    elif part == "terms":
        yield "all terms", reference
        yield "without robustness", varied(robustness=0.0)
        yield "without invisibility", varied(invisibility=0.0)
    elif part == "anchors":
        yield "the fitted anchors", reference
        yield from ((f"groups of {size}", replace(base, group_size=size)) for size in (3, 30, 300))
    elif part == "hidden" and decoder:
        yield f"keyed reader, {decoder[1]} bits", replace(reference, bits=decoder[1])
        yield f"HiDDeN, {decoder[1]} bits", replace(reference, bits=decoder[1], decoder_file=decoder[0])
