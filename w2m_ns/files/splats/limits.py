"""What a splat file may claim, checked before anything is allocated for it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

MAX_GAUSSIANS = 30_000_000
MAX_BYTES = 8 * 2**30
ALWAYS_ALLOWED = 500_000
"""Above this count, a file must spend a byte on each Gaussian. The tightest real ones spend about ten."""
MAX_JSON = 16 * 2**20
"""A GLB's or a streamed SOG's index. Parsed JSON can take thirty times its size."""
MAX_PARTS = 20_000
"""The primitives of a GLB, or the chunks of a streamed SOG."""
COEFFICIENTS = (0, 3, 8, 15, 24)
"""Higher SH coefficients per channel, by degree."""
DRAWN = 15
"""How many of them are decoded. Degree 4 stays in the stored bytes."""


class FormatError(Exception):
    """What is wrong with a file, worded to follow its name."""


@contextmanager
def malformed(message: str) -> Iterator[None]:
    """Turn whatever a missing or mistyped JSON field raises into one refusal."""
    try:
        yield
    except (ValueError, TypeError, LookupError, RecursionError, ArithmeticError, AttributeError) as error:
        raise FormatError(message) from error


def whole(number: object) -> int:
    if type(number) is not int or number < 0:
        raise ValueError(number)
    return number


def checked_size(size: int) -> int:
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
    if stored_bytes is not None:
        check_density(count, stored_bytes)


def check_density(count: int, stored_bytes: int) -> None:
    """For a whole scene as well as for each of its parts, which could each claim `ALWAYS_ALLOWED`."""
    if count > max(ALWAYS_ALLOWED, stored_bytes):
        raise FormatError(f"claims {count:,} Gaussians in {stored_bytes:,} bytes, past the limit of one to a byte")


def check_degree(degree: int) -> None:
    if not 0 <= degree < len(COEFFICIENTS):
        raise FormatError(f"has spherical harmonics of degree {degree}; degrees 0 to 4 are supported")
