"""Why an input was not tested, in one line that blames the input only if it is at fault."""

from __future__ import annotations

import errno
from pathlib import Path

from w2m_ns.errors import W2MError

FULL_DISK = "a disk of this computer is full. Free some space, or point TMPDIR at another disk"


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def naming(path: Path, error: Exception | str) -> str:
    return str(error) if str(path) in str(error) else f"{path}: {error}"


def failure(path: Path, error: Exception) -> str:
    """For any exception at all: one odd input must not cost the findings of a thousand others."""
    if isinstance(error, W2MError):
        return naming(path, error)
    if is_full_disk(error):
        return f"{path} could not be tested, since {FULL_DISK}."
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):  # torch raises a RuntimeError.
        return f"There is not enough memory to test {path}."
    if isinstance(error, OSError) and str(error.filename).startswith(str(path)):
        return f"Cannot read {path}: {error.strerror}."
    return f"Testing {path} failed with {type(error).__name__}: {error}"
