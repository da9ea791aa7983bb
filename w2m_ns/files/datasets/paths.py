"""Where the files that a dataset lists lie on this disk."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from os.path import isfile
from pathlib import Path

from w2m_ns.files.pictures import is_picture

MIN_PHOTOS = 3
_SAMPLE = 24
_OTHER_PICTURES = re.compile(r"^\.|mask|depth|normal|conf|seg|thumb|render|^(train|val|test)", re.IGNORECASE)
"""Folders whose files are named like the photos, but are something else."""


def locate(folder: Path, name: str) -> Path:
    """A listed picture: the name may be from Windows, lack its ending, or exist only in a reduced `images_N`."""
    first, slash, rest = name.replace("\\", "/").removeprefix("./").partition("/")
    names = [first + reduced + slash + rest for reduced in ("", "_2", "_4", "_8") if slash or not reduced]
    options = [folder / (each + ending) for each in names for ending in ("", ".png", ".jpg", ".jpeg")]
    return next(filter(isfile, options), options[0])


def locate_moved(folder: Path, name: str, least: int = 1) -> Path:
    """The file as listed, or else under the longest tail of its path, of ``least`` parts or more, that exists."""
    parts = _parts(name)
    options = (locate(folder, "/".join(parts[start:])) for start in range(len(parts) - least + 1))
    listed = locate(folder, name)
    return listed if isfile(listed) else next(filter(isfile, options), listed)


def photo_finder(folder: Path, names: Sequence[str]) -> Callable[[str], Path]:
    """From a listed name to its photo.

    If the photos are not where they are listed, they are sought under one folder, all by the same number of their
    paths' last parts, in any case and with any picture's ending. Seeking each alone could pair a pose with a
    stranger of the same name.
    """
    if sum(isfile(locate(folder, name)) for name in names) >= min(MIN_PHOTOS, len(names)):
        return lambda name: locate(folder, name)
    listed = cache(entries)

    def under(place: Path, depth: int, name: str) -> Path | None:
        *folders, file = _parts(name)[-depth:] or [""]
        for part in folders:
            place = listed(place).get(part.casefold(), place / part)
        options = (listed(place).get(each.casefold()) for each in (file, os.path.splitext(file)[0]))
        return next((path for path in options if path and isfile(path)), None)

    sample = names[:: len(names) // _SAMPLE + 1]
    distinct = len({tuple(_parts(name)) for name in names})
    depths = range(min(max(len(_parts(name)) for name in names), 8), 0, -1)
    apart = [depth for depth in depths if len({tuple(_parts(name)[-depth:]) for name in names}) == distinct]
    usual = [folder / each for each in ("images", "", "images_2", "images_4", "images_8")]
    others = {path for path in listed(folder).values() if os.path.isdir(path) and not _OTHER_PICTURES.search(path.name)}
    if os.path.isdir(folder / "distorted"):  # the INRIA layout, whose model is not that of the photos in `input`
        others.discard(folder / "input")
    for places in usual, sorted(others):
        found = {(p, d): sum(bool(under(p, d, name)) for name in sample) for d in apart for p in places}
        best = [choice for choice, count in found.items() if count == max(found.values()) > 0]
        if best and (places is usual or len({place for place, _ in best}) == 1):
            place, depth = best[0]
            return lambda name: under(place, depth, name) or place.joinpath(*_parts(name)[-depth:])
    return lambda name: locate(folder, name)


def _parts(name: str) -> list[str]:
    return [part for part in re.split(r"[\\/]", name) if part not in ("", ".", "..")]


def entries(folder: Path) -> dict[str, Path]:
    """What a folder holds, by name in lower case; pictures are also listed without their ending."""
    try:
        paths = sorted(folder.iterdir())
    except (OSError, ValueError):
        return {}
    return {path.stem.casefold(): path for path in paths if is_picture(path)} | {p.name.casefold(): p for p in paths}
