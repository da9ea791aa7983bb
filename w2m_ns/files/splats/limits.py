"""What a splat file may claim, checked before anything is allocated for it."""

from __future__ import annotations

from pathlib import Path

MAX_GAUSSIANS = 30_000_000
MAX_BYTES = 8 * 2**30
ALWAYS_ALLOWED = 500_000
"""Above this count, a file must spend a byte on each Gaussian. The tightest real ones spend about ten."""
COEFFICIENTS = (0, 3, 8, 15)
"""Higher SH coefficients per channel, by degree."""


class FormatError(Exception):
    """What is wrong with a file, worded to follow its name."""


def checked_size(path: Path) -> int:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise FormatError(f"is larger than the limit of {MAX_BYTES // 2**30} GiB")
    if not size:
        raise FormatError("is empty")
    return size


def check_count(count: int, stored_bytes: int | None = None) -> None:
    """``stored_bytes`` is the size of the archive that is said to hold that many Gaussians."""
    if count <= 0:
        raise FormatError("holds no Gaussians")
    if count > MAX_GAUSSIANS:
        raise FormatError(f"claims {count:,} Gaussians, past the limit of {MAX_GAUSSIANS:,}")
    if stored_bytes is not None and count > max(ALWAYS_ALLOWED, stored_bytes):
        raise FormatError(f"claims {count:,} Gaussians in {stored_bytes:,} bytes, past the limit of one to a byte")


def check_degree(degree: int) -> None:
    if not 0 <= degree < len(COEFFICIENTS):
        raise FormatError(f"has spherical harmonics of degree {degree}; degrees 0 to 3 are supported")
