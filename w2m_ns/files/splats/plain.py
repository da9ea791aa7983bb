"""Plain PLY in the INRIA layout. Rows are handled as they lie in the file, so unknown properties survive."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from w2m_ns.files.splats import ply
from w2m_ns.files.splats.limits import COEFFICIENTS, FormatError, check_count
from w2m_ns.files.splats.values import Changes, colours, to_byte
from w2m_ns.gaussians import SH_C0, Gaussians

RGB = ["red", "green", "blue"]
BLOCK = 8192
"""Rows handled at a time: few enough to stay in the cache while their columns are picked out."""


def columns_for(degree: int) -> dict[str, np.ndarray]:
    """The property names of each field, in the shape of one row of that field."""
    return {
        "means": np.array(["x", "y", "z"]),
        "sh0": np.array(ply.numbered("f_dc", 3)),
        "sh_rest": np.array(ply.numbered("f_rest", 3 * COEFFICIENTS[degree])).reshape(3, -1).T,  # channel-major
        "opacity_logits": np.array("opacity"),
        "log_scales": np.array(ply.numbered("scale", 3)),
        "quats": np.array(ply.numbered("rot", 4)),
    }


@dataclass(frozen=True, eq=False)
class PlainPly:
    head: bytes
    rows: np.ndarray
    tail: bytes
    columns: dict[str, np.ndarray]

    @staticmethod
    def load(path: Path, header: ply.Header) -> PlainPly:
        properties = header.properties("vertex")
        _refuse_other_content(header)
        columns = columns_for(ply.sh_degree(properties))
        if "f_dc_0" not in properties and all(properties.get(name) in ("uchar", "uint8") for name in RGB):
            columns["sh0"] = np.array(RGB)  # ns-export with --ply-color-mode rgb
        ply.require(properties, (name for names in columns.values() for name in names.flat))
        check_count(header.elements["vertex"].count)
        row, count, offset = header.locate("vertex", path.stat().st_size)
        for name in (name for names in columns.values() for name in names.flat):
            if name not in RGB and row[name].kind != "f":
                raise FormatError(f"stores {name} as {properties[name]}, where a splat has floats")
        with path.open("rb") as stream:
            head, rows = stream.read(offset), np.frombuffer(stream.read(count * row.itemsize), row)
            return PlainPly(head, rows, stream.read(), columns)

    def decode(self) -> Gaussians:
        return decode(self.rows, self.columns)

    def revise(self, path: Path, gaussians: Gaussians, changed: Changes) -> None:
        fields = {field: getattr(gaussians, field).numpy() for field in changed}
        if "red" in self.columns["sh0"]:
            fields["sh0"] = to_byte(np.nan_to_num(colours(gaussians)))
        with path.open("wb") as stream:
            stream.write(self.head)
            for start in range(0, len(self.rows), BLOCK):
                block = slice(start, start + BLOCK)
                rows = self.rows[block].view(np.uint8).copy().view(self.rows.dtype)
                for field, mask in changed.items():
                    for index, name in np.ndenumerate(self.columns[field]):
                        np.copyto(rows[name], fields[field][(block, *index)], where=mask[(block, *index)])
                stream.write(rows.tobytes())
            stream.write(self.tail)


def decode(rows: np.ndarray, columns: dict[str, np.ndarray]) -> Gaussians:
    fields = {field: np.empty((len(rows), *names.shape), np.float32) for field, names in columns.items()}
    with np.errstate(all="ignore"):
        for start in range(0, len(rows), BLOCK):
            block = slice(start, start + BLOCK)
            for field, names in columns.items():
                for index, name in np.ndenumerate(names):
                    fields[field][(block, *index)] = rows[name][block]
    if "red" in columns["sh0"]:
        fields["sh0"] = ((fields["sh0"] / 255 - 0.5) / SH_C0).astype(np.float32)
    return Gaussians(**{field: torch.from_numpy(values) for field, values in fields.items()})


def _refuse_other_content(header: ply.Header) -> None:
    properties = header.properties("vertex")
    if "f_offset_0" in properties or "f_anchor_feat_0" in properties:
        raise FormatError("is a Scaffold-GS anchor file, not a Gaussian splat: it has no colours without its networks")
    if not any(name in properties for name in ("f_dc_0", "scale_0", "rot_0")):
        if "face" in header.elements and header.elements["face"].count:
            raise FormatError("is a mesh, not a Gaussian splat")
        raise FormatError("is a plain point cloud, not a Gaussian splat: it has no scales or rotations")
    if "scale_1" in properties and "scale_2" not in properties:
        raise FormatError("holds 2D Gaussians (it lacks scale_2), which are not supported")


def write(path: Path, gaussians: Gaussians) -> None:
    columns = columns_for(gaussians.sh_degree)
    names = [name for field in columns.values() for name in field.T.flat]
    names[3:3] = "nx", "ny", "nz"
    with path.open("wb") as stream:
        stream.write(ply.header_for({"vertex": (len(gaussians), "float", names)}))
        for start in range(0, len(gaussians), BLOCK):
            fields = [getattr(gaussians, field)[start : start + BLOCK].numpy() for field in columns]
            parts = [values.reshape(len(values), -1, order="F") for values in fields]
            stream.write(np.hstack([parts[0], np.zeros_like(parts[0]), *parts[1:]], dtype="<f4").tobytes())
