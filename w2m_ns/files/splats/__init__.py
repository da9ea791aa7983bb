"""Splat files: PLY, compressed PLY, SPZ, SOG and ``.splat``.

Each format's module checks its container before any native code sees it, and can put new colours, opacities and
scales into the stored bytes, so that a file written back to its own format is not quantised a second time.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.files.splats import compressed, packed, plain, ply, sog, spz
from w2m_ns.files.splats.limits import FormatError
from w2m_ns.files.splats.values import Changes, changes, parked, settle
from w2m_ns.gaussians import Gaussians

__all__ = ["Splat", "is_splat", "output_ending", "read_splat", "write_splat"]

_WRITERS: dict[str, Callable[[Path, Gaussians], None]] = {
    ".compressed.ply": compressed.write,
    ".ply": plain.write,
    ".spz": spz.write,
    ".sog": sog.write,
    ".splat": packed.write,
    "": sog.write,
}
_APPEARANCE = {"sh0", "opacity_logits", "log_scales"}


class Stored(Protocol):
    """A checked file, held as it was stored."""

    def decode(self) -> Gaussians: ...

    def revise(self, path: Path, gaussians: Gaussians, changed: Changes) -> None:
        """Write a copy in which only the changed fields differ."""


@dataclass(frozen=True, eq=False)
class Splat:
    gaussians: Gaussians
    """Every row, in the file's order and in PLY axes. Do not change it in place."""
    usable: Tensor
    """[N] bool: the rows that are finite and can be drawn."""
    ending: str
    """The ending that keeps this format; empty for a SOG folder."""
    stored: Stored


def is_splat(path: Path | str) -> bool:
    """Whether the name is a splat file's, or the path is a SOG folder or its meta.json."""
    path = Path(path)
    return sog.is_folder(path) or (not path.is_dir() and _ending(path) != "")


def read_splat(path: Path | str) -> Splat:
    path = Path(path)
    try:
        ending, stored = _load(path)
        gaussians = stored.decode()
        usable = settle(gaussians)
    except FormatError as error:
        raise W2MError(f"{path} {error}.") from error
    except OSError as error:
        raise W2MError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise W2MError(f"There is not enough memory to read {path}.") from error
    if not usable.any():
        raise W2MError(f"{path} has no Gaussian that can be drawn: every row holds NaN or infinite values.")
    return Splat(gaussians, usable, ending, stored)


def output_ending(path: Path | str, source: Splat | None = None) -> str:
    """The format that `write_splat` would use. Call it before long work to refuse a bad name early."""
    path = Path(path)
    ending = _ending(path)
    if not ending and (path.suffix or source is None or source.ending not in (".sog", "")):
        folder = ", or has no ending for a SOG folder" if source and source.ending in (".sog", "") else ""
        raise W2MError(
            f"Cannot write {path}: a splat's name ends in .ply, .compressed.ply, .spz, .sog or .splat{folder}."
        )
    if path.is_dir() and (ending or any(path.iterdir())):
        raise W2MError(f"Cannot write {path}: a folder of that name is in the way.")
    return ending


def write_splat(path: Path | str, gaussians: Gaussians, source: Splat | None = None) -> None:
    """Write atomically, in the format of the ending.

    If ``gaussians`` is a row-for-row revision of ``source`` and the format is the same, untouched fields keep their
    stored bits. For the lossy formats that holds as long as only colours, opacities and scales changed.
    """
    ending = output_ending(path, source)
    if not len(gaussians):
        raise W2MError(f"Cannot write {path}: there are no Gaussians.")
    try:
        gaussians = gaussians.map(lambda value: value.detach().float().cpu())
        same_format = source is not None and _WRITERS[source.ending] is _WRITERS[ending]
        changed = changes(source.gaussians, gaussians) if source and same_format else None
        with replacing(path) as draft, np.errstate(over="ignore"):
            drawable = gaussians if ending == ".ply" else parked(gaussians)
            if source and changed is not None and (ending == ".ply" or changed.keys() <= _APPEARANCE):
                source.stored.revise(draft, drawable, changed)
            else:
                _WRITERS[ending](draft, drawable)
    except FormatError as error:
        raise W2MError(f"{path} {error}.") from error
    except MemoryError as error:
        raise W2MError(f"There is not enough memory to write {path}.") from error


def _ending(path: Path) -> str:
    return next(ending for ending in _WRITERS if path.name.lower().endswith(ending))


def _load(path: Path) -> tuple[str, Stored]:
    path.stat()
    if path.is_dir() or path.name.lower() == sog.META:
        return "", sog.Sog.from_folder(path)
    if not path.is_file():
        raise FormatError("is not a regular file")
    match _ending(path):
        case ".ply" | ".compressed.ply":
            header = ply.read_header(path)
            if compressed.matches(header):
                return ".compressed.ply", compressed.CompressedPly.load(path, header)
            return ".ply", plain.PlainPly.load(path, header)
        case ".spz":
            return ".spz", spz.Spz.load(path)
        case ".sog":
            return ".sog", sog.Sog.from_bundle(path)
        case ".splat":
            return ".splat", packed.Packed.load(path)
    raise FormatError("is not a splat file: its name does not end in .ply, .spz, .sog or .splat")
