"""Private files in the user's cache folder. One that cannot be read, for whatever reason, is made again."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing

_Value = TypeVar("_Value")


def cached(
    path: Path, make: Callable[[], _Value], read: Callable[[Path], _Value], write: Callable[[Path, _Value], object]
) -> _Value:
    """From its file; or else made, by one process at a time, and left there if the folder can be written."""
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(Exception):  # NumPy and zipfile raise errors of many kinds on a damaged header.
            return read(path)
        value = make()
        with suppress(W2MError), replacing(path, private=True) as draft:
            write(draft, value)
        return value


def read_arrays(path: Path) -> Mapping[str, np.ndarray]:
    """Of an .npz file. Unlike `np.load`, it reads each to its end, which is where the checksum is tested."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as stream:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(stream)
                if stream.read(1):
                    raise ValueError(f"{name} is longer than its header says")
    return arrays
