"""The PLY container: a text header, then a table of fixed-size rows for each element."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from w2m_ns.files.splats.limits import COEFFICIENTS, FormatError

MAX_HEADER = 2**20
_CLASSIC = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_CLASSIC |= {"float": "f4", "double": "f8"}
TYPES = _CLASSIC | {np.dtype(code).name: code for code in _CLASSIC.values()}
_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass
class Element:
    count: int
    properties: dict[str, str] = field(default_factory=dict)  # name to PLY type


@dataclass(frozen=True)
class Header:
    encoding: str
    elements: dict[str, Element]
    size: int
    comments: list[str]

    def properties(self, element: str) -> dict[str, str]:
        return self.elements[element].properties if element in self.elements else {}

    def locate(self, wanted: str, file_size: int) -> tuple[np.dtype, int, int]:
        """An element's row type, count and offset: the arguments of `np.frombuffer`."""
        if self.encoding not in _ORDERS:
            raise FormatError(f"is a PLY in {self.encoding[:30]!r} encoding, which is not supported")
        offset = self.size
        for name, element in self.elements.items():
            if not element.count and name != wanted:
                continue
            if odd := next((kind for kind in element.properties.values() if kind not in TYPES), None):
                raise FormatError(f"has a property of type {odd[:30]!r} in {name[:30]!r}, which is not supported")
            row = np.dtype([(key, _ORDERS[self.encoding] + TYPES[kind]) for key, kind in element.properties.items()])
            end = offset + element.count * row.itemsize
            if end > file_size:
                raise FormatError(f"is cut short: its header needs {end:,} bytes, and it has {file_size:,}")
            if name == wanted:
                return row, element.count, offset
            offset = end
        raise FormatError(f"has no {wanted!r} element")


def parse_header(start: bytes) -> Header:
    if not re.match(rb"ply\s", start):
        raise FormatError("is not a PLY file: it does not begin with 'ply'")
    end = re.search(rb"\nend_header[ \t]*\r?\n", start)
    if end is None:
        raise FormatError(f"is cut short, or its PLY header is longer than the limit of {MAX_HEADER // 2**20} MiB")
    encoding, elements, last, comments = "", dict[str, Element](), None, []
    for line in start[: end.start()].split(b"\n")[1:]:
        match line.decode("latin-1").split():
            case []:
                pass
            case ["comment" | "obj_info", *_]:
                comments.append(comment_text(line))
            case ["format", encoding, _]:
                pass
            case ["element", name, count] if re.fullmatch("[0-9]{1,30}", count) and name not in elements:
                last = elements[name] = Element(int(count))
            case ["property", kind, *_, name] if last is not None and name not in last.properties:
                last.properties[name] = kind
            case _:
                raise FormatError(f"has a malformed or repeated line in its header: {line.strip()[:60]!r}")
    return Header(encoding, elements, end.end(), comments)


def comment_text(line: bytes) -> str:
    return b"".join(line.split(None, 1)[1:]).strip().decode(errors="replace")


def commented(data: bytes, comments: Iterable[str]) -> bytes:
    """With comments after the format line. Some readers count on ASCII, or stop at the first ``end_header``."""
    first, second, rest = data.split(b"\n", 2)
    lines = [f"comment {text}".replace("end_header", "end header") for text in comments]
    return b"\n".join([first, second, *(line.encode("ascii", "backslashreplace") for line in lines), rest])


def header_for(elements: Mapping[str, Element]) -> bytes:
    """A little-endian header."""
    lines = ["ply", "format binary_little_endian 1.0"]
    for name, element in elements.items():
        lines += [f"element {name} {element.count}"]
        lines += [f"property {kind} {key}" for key, kind in element.properties.items()]
    return "\n".join([*lines, "end_header\n"]).encode()


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}_{index}" for index in range(count)]


def sh_degree(properties: Mapping[str, str]) -> int:
    count = sum(name.startswith("f_rest_") for name in properties)
    if count / 3 not in COEFFICIENTS:
        raise FormatError(f"has {count} f_rest properties; 0, 9, 24, 45 or 72 (SH degrees 0 to 4) are supported")
    require(properties, numbered("f_rest", count))
    return COEFFICIENTS.index(count // 3)


def require(properties: Mapping[str, str], names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in properties]:
        raise FormatError(f"is not a complete Gaussian splat: it lacks {', '.join(missing[:6])}")
