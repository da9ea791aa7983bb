"""Write a marked file only if the mark can be read from what was written."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.files.splats import Splat, read_splat, write_splat
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message, signs
from w2m_ns.mark.reading import pool
from w2m_ns.mark.verdict import THRESHOLD, Verdict, provable
from w2m_ns.progress import Progress, silent
from w2m_ns.verify.verifier import Verifier, screenshots

MAX_VIEWS = 16


class UnreadableMark(W2MError):
    """The file did not give its message back."""


@dataclass(frozen=True)
class Summary:
    """A marked file as read back from disk, on views that its marks were not made for. Their cameras are known."""

    views: int
    bit_accuracy: float | None
    """The mean over single views, 0 to 1. None without a blind mark."""
    found_rate: float
    """The share of views in which that view alone gives the right message."""
    psnr: float
    """Against the unmarked scene, over whole frames; it includes what a lossy format changes."""
    covered_psnr: float
    """The same, over the pixels that the scene covers."""
    pooled: Verdict
    readable: bool
    """Each mark gives the right message. A blind mark too short to be found may have one bit wrong."""
    worst_psnr: float = math.nan
    """The lowest of any view, over covered pixels."""
    worst_colour_difference: float = math.nan
    """The highest of any view: CIEDE2000, at the 99th percentile of its covered pixels."""

    def __str__(self) -> str:
        bits = len(self.pooled.bits or "")
        blind = "" if self.bit_accuracy is None else f"; {self.bit_accuracy:.1%} of the blind mark's bits read"
        if bits and not provable(bits):
            blind += f" ({bits} bits are for comparison only and can never be reported as found)"
        views = f"{self.views} held-out view{'s' * (self.views > 1)}"
        return (
            f"PSNR {self.psnr:.1f} dB ({self.covered_psnr:.1f} dB on covered pixels); "
            f"worst view {self.worst_psnr:.1f} dB, CIEDE2000 {self.worst_colour_difference:.1f}; "
            f"found in {self.found_rate:.0%} of {views} with the camera known, p = {self.pooled.p_value:.1e}{blind}"
        )

    @property
    def shortfall(self) -> str:
        """Why it is not ``readable``."""
        if self.bit_accuracy is not None:
            return f"{self.bit_accuracy:.0%} of the blind mark's bits"
        if self.pooled.found:
            return "a level of detail lost it"
        return f"p = {self.pooled.p_value:.1e} where {THRESHOLD:.0e} is needed"


def write_verified(
    path: Path,
    marked: Gaussians,
    original: Gaussians,
    cameras: Sequence[Camera],
    verifier: Verifier,
    message: Message,
    *,
    source: Splat | None = None,
    before_publishing: Callable[[], object] | None = None,
    progress: Progress = silent,
) -> Summary:
    """Write ``marked`` beside ``path``, read it back, and give it its name only if it carries ``message``.

    ``cameras`` were not trained on. ``source`` is the file whose other fields are kept. ``before_publishing`` runs
    after the check and before the file appears: write the record there, so that no copy exists without one.
    """
    with replacing(path) as draft:
        write_splat(draft, marked, source)
        summary = check_file(draft, original, cameras, verifier, message, progress)
        if not summary.readable:
            needed = f", p = {summary.pooled.p_value:.1e} where {THRESHOLD:.0e} is needed"
            raise UnreadableMark(
                f"The mark cannot be read back ({summary.bit_accuracy:.0%} of bits"
                f"{needed if provable(verifier.record.bits) else ''}), so {path} was not written. "
                "Try a lower --psnr, more steps, or a format that keeps more, such as PLY."
            )
        if before_publishing is not None:
            before_publishing()
    return summary


def check_file(
    path: Path,
    original: Gaussians,
    cameras: Sequence[Camera],
    verifier: Verifier,
    message: Message,
    progress: Progress = silent,
) -> Summary:
    """Measure a splat file from up to ``MAX_VIEWS`` of the cameras, evenly spread."""
    if not cameras:
        raise W2MError("There is no held-out view to check the mark on.")
    count = min(len(cameras), MAX_VIEWS)
    cameras = [cameras[index * len(cameras) // count] for index in range(count)]
    splat = read_splat(path)
    stored = splat.gaussians.select(splat.usable).to(original.device)
    readings, errors, covered_errors = [], [], []
    pairs = zip(screenshots(stored, cameras), screenshots(original, cameras), strict=True)
    for done, ((image, _), (clean, alpha)) in enumerate(pairs, 1):
        readings.append(verifier.read(image))
        error = (image - clean).square().mean(0)
        errors.append(_psnr(error))
        if (covered := alpha > 0.5).any():
            covered_errors.append(_psnr(error[covered]))
        progress("Checking the file", done, count)

    record = verifier.record
    ones = signs(verifier.candidates.key, record.salt, message, record.bits) > 0
    together = pool(readings)
    pooled = verifier.judge(together)
    wrong_bits = int(((together.logits > 0) != ones).sum())
    return Summary(
        views=count,
        bit_accuracy=fmean(((reading.logits > 0) == ones).mean() for reading in readings),
        found_rate=fmean(verdict.found and verdict.closest == message for verdict in map(verifier.judge, readings)),
        psnr=fmean(errors),
        covered_psnr=fmean(covered_errors or errors),
        pooled=pooled,
        readable=pooled.closest == message and (pooled.found if provable(record.bits) else wrong_bits <= 1),
    )


def _psnr(squared_error: Tensor) -> float:
    return -10 * math.log10(max(float(squared_error.mean()), 1e-10))
