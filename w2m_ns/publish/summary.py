"""What reading a written copy back has shown."""

from __future__ import annotations

from dataclasses import dataclass

from w2m_ns.errors import W2MError
from w2m_ns.mark.verdict import THRESHOLD, Verdict, provable

_LEAST_FOUND = 0.5
"""The share of views that must name the recipient alone. Some show only fog or a bare wall, whatever the mark."""
_FLOOR = 1e-290
"""A smaller p-value may be the least that a float holds, times the number of recipients."""


class NotIssued(W2MError):
    """One recipient cannot have their copy. That does not stop a batch."""


class UnreadableMark(NotIssued):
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
    worst_psnr: float
    """The lowest of any view, over covered pixels."""
    worst_colour_difference: float
    """The highest of any view: CIEDE2000, at the 99th percentile of its covered pixels."""

    def __str__(self) -> str:
        bits = len(self.pooled.bits or "")
        blind = "" if self.bit_accuracy is None else f"; {self.bit_accuracy:.1%} of the blind mark's bits read"
        if bits and not provable(bits):
            blind += f" ({bits} bits are for comparison only and can never be reported as found)"
        views = f"{self.views} held-out view{'s' * (self.views > 1)}"
        chance = f"= {self.pooled.p_value:.1e}" if self.pooled.p_value > _FLOOR else f"< {_FLOOR:.0e}"
        return (
            f"PSNR {self.psnr:.1f} dB ({self.covered_psnr:.1f} dB on covered pixels); "
            f"worst view {self.worst_psnr:.1f} dB, CIEDE2000 {self.worst_colour_difference:.1f}; "
            f"found in {self.found_rate:.0%} of {views} with the camera known, p {chance}{blind}"
        )

    @property
    def traceable(self) -> bool:
        """It is ``readable``, and enough views name the recipient alone."""
        return self.readable and self.found_rate >= _LEAST_FOUND

    @property
    def shortfall(self) -> str:
        """Why it is not ``traceable``."""
        if self.readable:
            return f"found in {self.found_rate:.0%} of {self.views} views where {_LEAST_FOUND:.0%} is needed"
        if self.bit_accuracy is not None:
            return f"{self.bit_accuracy:.0%} of the blind mark's bits"
        if self.pooled.found:
            return "a level of detail lost it"
        return f"p = {self.pooled.p_value:.1e} where {THRESHOLD:.0e} is needed"
