"""Splats saved as text: ASCII PLY, and splat-transform's CSV and HTML viewer. Each is turned into a binary file."""

from __future__ import annotations

import binascii
import re
import warnings
from io import BytesIO

import numpy as np

from w2m_ns.files.splats import ply
from w2m_ns.files.splats.limits import FormatError, check_count
from w2m_ns.files.splats.stored import Blob

MAX_TEXT = 2**30
_BUNDLE = re.compile(rb"data:application/octet-stream;base64,(UEsD[A-Za-z0-9+/]*=*)")


def is_csv(start: bytes) -> bool:
    return {"x", "rot_0", "scale_0"} <= set(_column_names(start))


def _column_names(start: bytes) -> list[str]:
    line = start[: 2**14].partition(b"\n")[0].decode("utf-8-sig", "replace")
    return [re.sub(r"\W", "_", name.strip(' "\r'), flags=re.ASCII) or "_" for name in line.split(",")]


def from_csv(blob: Blob) -> bytes:
    data, names = _read(blob), _column_names(blob.start)
    kinds = {name: "double" if name in ("x", "y", "z") else "float" for name in names}
    body = data.partition(b"\n")[2].rstrip()
    return _binary(body, ply.Element(body.count(b"\n") + bool(body), kinds), ",", "a CSV of Gaussians")


def from_ascii_ply(blob: Blob, header: ply.Header) -> bytes:
    """Only the vertices and the comments."""
    vertex = header.elements["vertex"]
    if next(name for name, element in header.elements.items() if element.count or element is vertex) != "vertex":
        raise FormatError("is a PLY in 'ascii' encoding that does not begin with its vertices. Save it as binary PLY")
    check_count(vertex.count)
    body = _read(blob)[header.size :]
    return ply.commented(_binary(body, vertex, None, "a PLY in 'ascii' encoding"), header.comments)


def _binary(body: bytes, vertex: ply.Element, delimiter: str | None, kind: str) -> bytes:
    check_count(vertex.count)
    try:
        row = np.dtype([(name, "<" + ply.TYPES[stated]) for name, stated in vertex.properties.items()])
        if vertex.count * len(vertex.properties) > len(body):
            raise FormatError(f"is cut short: it is {kind} with fewer rows than it states")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of blank lines
            rows = np.loadtxt(
                BytesIO(body), row, delimiter=delimiter, max_rows=vertex.count, ndmin=1, encoding="latin-1"
            )
    except (ValueError, KeyError) as error:
        raise FormatError(f"is cut short or damaged: it is {kind} whose rows do not fit its header") from error
    if delimiter is None and len(rows) < vertex.count:
        raise FormatError(f"is cut short: it is {kind} with fewer rows than it states")
    return ply.header_for({"vertex": ply.Element(len(rows), vertex.properties)}) + rows.tobytes()


def bundle_in_page(blob: Blob) -> bytes | None:
    """The SOG inside a self-contained HTML viewer."""
    if not re.match(rb"\s*<(!doctype )?html", blob.start, re.IGNORECASE) or blob.size > MAX_TEXT:
        return None
    found = _BUNDLE.search(blob.read())
    try:
        return binascii.a2b_base64(found[1]) if found else None
    except binascii.Error as error:
        raise FormatError("is cut short: the scene in this page is not complete") from error


def _read(blob: Blob) -> bytes:
    if blob.size > MAX_TEXT:
        raise FormatError(f"is a splat saved as text, past the limit of {MAX_TEXT // 2**30} GiB. Save it as binary PLY")
    return blob.read()
