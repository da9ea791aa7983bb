"""The few lines of text that a clone without Git LFS holds in place of a large file."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from w2m_ns.errors import W2MError

_START = b"version https://git-lfs.github.com/spec/"


def refuse_pointer(path: Path | str) -> None:
    """Name a pointer as such. Any other fault is left to the file's own reader."""
    with suppress(OSError):
        if Path(path).is_file():
            with open(path, "rb") as file:
                if file.read(len(_START)) == _START:
                    raise W2MError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
