"""The parts of a PLY that are not the splat itself: which of them a copy keeps."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from w2m_ns.files.splats import ply
from w2m_ns.files.splats.limits import FormatError
from w2m_ns.files.splats.remnants import TINY, harmless_lines, repeating

MAX_ROWS = 2048
"""Of an element that is not a row per Gaussian. Lists of cameras have fewer."""
_COLOUR = re.compile(r"colou?r|rgb|albedo|f_dc|(\b|_)(red|green|blue)(\b|_)", re.IGNORECASE)
_PICTURE = re.compile(rf"{_COLOUR.pattern}|pixel|preview|thumb|texture|palette|lod|\br g b\b", re.IGNORECASE)


class Kept(NamedTuple):
    head: bytes
    tables: dict[str, np.ndarray]
    tail: bytes


def kept(data: bytes, header: ply.Header, own: Mapping[str, Collection[str]], sh0: np.ndarray) -> Kept:
    """The file without whatever could hold the colours ``sh0``. ``own`` has each element's understood properties."""
    tables, end = {}, header.size
    for name, element in header.elements.items():
        if not element.count:
            continue
        try:
            row, count, offset = header.locate(name, len(data))
        except FormatError:  # a list, or cut short: where the later elements begin is not known
            end = len(data)
            break
        end = offset + count * row.itemsize
        if not row.itemsize:
            continue
        rows = np.frombuffer(data, row, count, offset)
        extra = {key: rows[key] for key in element.properties if key not in own.get(name, ())}
        if count == len(sh0):
            dropped = repeating(extra, sh0) | set(filter(_COLOUR.search, extra))
        elif name in own:
            dropped = set(filter(_PICTURE.search, extra))
        else:
            dropped = set() if _is_small(name, rows, len(sh0)) else set(extra)
        if keys := [key for key in element.properties if key not in dropped]:
            tables[name] = rows[keys].astype([(key, row[key]) for key in keys]) if dropped else rows
    return Kept(_head(data, header, tables), tables, data[end:] if len(data) - end <= TINY else b"")


def _is_small(name: str, rows: np.ndarray, gaussians: int) -> bool:
    """Too few rows for a scene, and neither named like a picture nor a run of bytes."""
    keys = rows.dtype.names or ()
    return rows.nbytes <= TINY or (
        len(rows) <= min(MAX_ROWS, gaussians / 4)
        and rows.itemsize > len(keys)
        and not _PICTURE.search(" ".join([name, *keys]))
    )


def _head(data: bytes, header: ply.Header, tables: Mapping[str, np.ndarray]) -> bytes:
    comments, lines, element = set(harmless_lines(header.comments)), [], ""
    for line in data[: header.size].split(b"\n"):
        match line.decode("latin-1").split():
            case ["comment" | "obj_info", *_]:
                keep = ply.comment_text(line) in comments
            case ["element", element, _]:
                keep = element in tables or not header.elements[element].count
            case ["property", *_, name] if header.elements[element].count:
                keep = element in tables and name in (tables[element].dtype.names or ())
            case _:
                keep = True
        if keep:
            lines.append(line)
    return b"\n".join(lines)
