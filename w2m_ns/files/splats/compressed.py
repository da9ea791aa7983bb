"""Compressed PLY: chunks of 256 Gaussians, each value packed between its chunk's bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from w2m_ns.files.splats import forge, ply
from w2m_ns.files.splats.limits import COEFFICIENTS, FormatError, check_count
from w2m_ns.files.splats.values import Changes, colours, opacities, spatial_order, to_byte
from w2m_ns.gaussians import Gaussians

CHUNK = 256
PACKED = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
PLACE, SCALE, COLOUR = (
    [f"{end}_{axis}" for end in ("min", "max") for axis in axes]
    for axes in ("xyz", ("scale_x", "scale_y", "scale_z"), "rgb")
)


def matches(header: ply.Header) -> bool:
    return "packed_position" in header.properties("vertex")


@dataclass(frozen=True, eq=False)
class CompressedPly:
    data: bytes
    header: ply.Header

    @staticmethod
    def load(path: Path, header: ply.Header) -> CompressedPly:
        count = header.elements["vertex"].count
        check_count(count)
        bounds = PLACE + SCALE + (COLOUR if "min_r" in header.properties("chunk") else [])
        tables = {"chunk": (-(-count // CHUNK), "f4", bounds), "vertex": (count, "u4", PACKED)}
        if degree := ply.sh_degree(header.properties("sh")):
            tables["sh"] = count, "u1", ply.numbered("f_rest", 3 * COEFFICIENTS[degree])
        for element, (rows, kind, names) in tables.items():
            ply.require(header.properties(element), names)
            row, stated, _ = header.locate(element, path.stat().st_size)
            if stated != rows:
                raise FormatError(f"is damaged: it has {stated:,} {element} rows where {rows:,} are needed")
            if any(row[name].str[1:] != kind for name in names):
                raise FormatError(f"is damaged: its {element} properties have the wrong type for compressed PLY")
        return CompressedPly(path.read_bytes(), header)

    def _table(self, element: str, data: bytes | bytearray) -> np.ndarray:
        return np.frombuffer(data, *self.header.locate(element, len(data)))

    def decode(self) -> Gaussians:
        """The library knows only the newer layout, with its properties in the usual order, so it is given that."""
        chunks, rows = self._table("chunk", self.data), self._table("vertex", self.data)
        degree = ply.sh_degree(self.header.properties("sh"))
        bounds = np.zeros(len(chunks), [(name, "<f4") for name in PLACE + SCALE + COLOUR])
        bounds[COLOUR[3:]] = 1
        stated = PLACE + SCALE + (COLOUR if "min_r" in self.header.properties("chunk") else [])
        bounds[stated] = chunks[stated]
        tables = {"chunk": (len(chunks), "float", PLACE + SCALE + COLOUR), "vertex": (len(rows), "uint", PACKED)}
        parts = [bounds, rows[PACKED].astype([(name, "<u4") for name in PACKED])]
        if names := ply.numbered("f_rest", 3 * COEFFICIENTS[degree]):
            tables["sh"] = len(rows), "uchar", names
            parts.append(self._table("sh", self.data)[names].astype([(name, "u1") for name in names]))
        data = b"".join([ply.header_for(tables), *(part.tobytes() for part in parts)])
        return forge.decode(data, "compressed.ply", len(rows), degree)

    def revise(self, path: Path, gaussians: Gaussians, changed: Changes) -> None:
        data = bytearray(self.data)
        chunks, rows = self._table("chunk", data), self._table("vertex", data)
        if "sh0" in changed:
            unit = colours(gaussians)
            if "min_r" in self.header.properties("chunk"):  # the older layout spans 0..1 in every chunk
                unit = _rebound(unit, chunks, COLOUR)
            rows["packed_color"] = _pack(unit, (8, 8, 8)) << 8 | rows["packed_color"] & 0xFF
        if "opacity_logits" in changed:
            rows["packed_color"] = rows["packed_color"] >> 8 << 8 | to_byte(opacities(gaussians))
        if "log_scales" in changed:
            rows["packed_scale"] = _pack(_rebound(gaussians.log_scales.numpy(), chunks, SCALE), (11, 10, 11))
        path.write_bytes(data)


def _rebound(values: np.ndarray, chunks: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Fit the chunks' bounds to the values, and return each value's place between its bounds."""
    starts = np.arange(0, len(values), CHUNK)
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    for name, bound in zip(names, [*low.T, *high.T], strict=True):
        chunks[name] = bound
    chunk_of = np.arange(len(values)) // CHUNK
    return (values - low[chunk_of]) / np.maximum(high - low, 1e-12)[chunk_of]


def _pack(unit: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    word = np.zeros(len(unit), np.uint32)
    for column, bits in zip(unit.T, widths, strict=True):
        word = word << bits | np.rint(column.clip(0, 1) * (2**bits - 1)).astype(np.uint32)
    return word


def write(path: Path, gaussians: Gaussians) -> None:
    gaussians = spatial_order(gaussians)
    # The library stores higher SH in the order it is given, and the format is channel-major.
    by_channel = gaussians.sh_rest.transpose(1, 2).reshape(gaussians.sh_rest.shape)
    path.write_bytes(forge.encode(replace(gaussians, sh_rest=by_channel), "compressed.ply"))
