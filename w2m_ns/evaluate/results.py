"""What an evaluation finds. Accuracies and rates are shares in 0..1."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from torch import Tensor

from w2m_ns.errors import W2MError

VERSION = 1


@dataclass(frozen=True)
class Quality:
    """Marked against unmarked renders, as means over the views."""

    psnr: float
    covered_psnr: float
    ssim: float
    ciede2000_mean: float
    ciede2000_p99: float
    lpips: float | None = None
    lpips_views: int = 0


@dataclass(frozen=True)
class PhotoFit:
    """Mean PSNR of renders against held-out photos."""

    original: float
    marked: float


@dataclass(frozen=True)
class Score:
    """How the views of one row were read."""

    bit_accuracy: float
    found_rate: float
    """Single views in which the mark was found, with the right message."""
    pooled_rate: float
    """The same for disjoint groups of `pooled_views` views."""
    pooled_views: int
    cost_psnr: float | None = None
    """The mistreated scene's renders against the marked scene's."""


@dataclass(frozen=True)
class RowResult:
    name: str
    definition: str
    score: Score | None
    skipped: str | None = None
    """Why there is no score."""


@dataclass(frozen=True, eq=False)
class Example:
    """One view, to be looked at."""

    original: Tensor
    marked: Tensor
    weights: Tensor | None = None
    """The policy's weights as a heat map, where they are known."""
    weight_range: tuple[float, float] = (0, 1)


@dataclass(frozen=True)
class Evaluation:
    name: str
    message: str
    bits: int
    record_digest: str
    gaussians: int
    views: int
    viewpoints: str
    """Where the views come from, in words."""
    width: int
    height: int
    seed: int
    quality: Quality
    photos: PhotoFit | None
    controls: list[RowResult]
    """Rows in which nothing should be found. They belong under every suite."""
    suites: dict[str, list[RowResult]]
    examples: list[Example] = field(default_factory=list, compare=False)

    def to_json(self) -> dict[str, Any]:
        """Everything but the pictures."""
        plain = asdict(replace(self, examples=[]))
        del plain["examples"]
        return {"version": VERSION, **plain}

    @staticmethod
    def from_json(plain: dict[str, Any]) -> Evaluation:
        if plain["version"] > VERSION:
            raise W2MError(f"This evaluation has version {plain['version']}, from a newer W2M: upgrade to read it.")
        parts: dict[str, Any] = {
            "quality": Quality(**plain["quality"]),
            "photos": plain["photos"] and PhotoFit(**plain["photos"]),
            "controls": _rows_from_json(plain["controls"]),
            "suites": {suite: _rows_from_json(rows) for suite, rows in plain["suites"].items()},
        }
        return Evaluation(**{name: value for name, value in plain.items() if name != "version"} | parts)


def _rows_from_json(rows: list[dict[str, Any]]) -> list[RowResult]:
    return [replace(RowResult(**row), score=row["score"] and Score(**row["score"])) for row in rows]
