"""Splat files made by hand, and comparisons that ignore row order."""

import json
import shutil
import struct
import subprocess

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from w2m_ns.gaussians import Gaussians, rotation_matrices

ENDINGS = [".ply", ".compressed.ply", ".spz", ".sog", ".splat", ".glb"]
TYPES = {"f4": "float", "f8": "double", "u1": "uchar", "u2": "ushort", "i4": "int"}


def random_gaussians(count=600, degree=3, seed=0):
    """Every SH coefficient has a value of its own, so a wrong order or sign shows even through a palette."""
    rng = torch.Generator().manual_seed(seed)
    shape = ((degree + 1) ** 2 - 1, 3)
    pattern = (0.3 + 0.6 * torch.rand(2, *shape, generator=rng)) * torch.randn(2, *shape, generator=rng).sign()
    return Gaussians(
        means=torch.randn(count, 3, generator=rng) + torch.tensor([1.0, 2, 3]),
        log_scales=-5 + 2 * torch.rand(count, 3, generator=rng),
        quats=torch.randn(count, 4, generator=rng),
        opacity_logits=torch.randn(count, generator=rng),
        sh0=3 * torch.rand(count, 3, generator=rng) - 1.5,
        sh_rest=pattern[torch.arange(count) % 2],
    )


def properties_of(gaussians):
    columns = dict(zip("xyz", gaussians.means.T, strict=True)) | {"opacity": gaussians.opacity_logits}
    rest = [gaussians.sh_rest[:, k, channel] for channel in range(3) for k in range(gaussians.sh_rest.shape[1])]
    fields = {"f_dc": gaussians.sh0.T, "f_rest": rest, "scale": gaussians.log_scales.T, "rot": gaussians.quats.T}
    columns |= {f"{stem}_{i}": column for stem, field in fields.items() for i, column in enumerate(field)}
    return {name: column.numpy().copy() for name, column in columns.items()}


def ply_bytes(properties, order="<", newline="\n", before=(), after=(), tail=b""):
    rows = np.rec.fromarrays([v.astype(v.dtype.newbyteorder(order)) for v in properties.values()], names=[*properties])
    lines = ["ply", f"format binary_{'little' if order == '<' else 'big'}_endian 1.0", *before]
    lines += [f"element vertex {len(rows)}", *(f"property {TYPES[v.dtype.str[1:]]} {n}" for n, v in properties.items())]
    return newline.join([*lines, *after, "end_header", ""]).encode() + rows.tobytes() + tail


def glb_parts(data):
    (size,) = struct.unpack_from("<I", data, 12)
    return json.loads(data[20 : 20 + size]), data[28 + size :]


def glb_bytes(document, buffer):
    text = json.dumps(document).encode()
    text, buffer = text + b" " * (-len(text) % 4), buffer + bytes(-len(buffer) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(buffer), b"BIN") + buffer
    return b"glTF" + struct.pack("<II", 2, 12 + len(chunks)) + chunks


def splat_transform(*arguments):
    if not shutil.which("splat-transform"):
        pytest.skip("splat-transform (npm: @playcanvas/splat-transform) is not on the PATH")
    options = ["-q", "-w", "-g", "cpu", "--max-workers", "0"]
    subprocess.run(["splat-transform", *options, *map(str, arguments)], check=True, capture_output=True)


def largest_errors(got, expected):
    """Per field, after pairing rows by position."""
    assert len(got) == len(expected)
    if (got.means - expected.means).abs().max() > 1e-4:
        got = got.select(torch.from_numpy(cKDTree(got.means.numpy()).query(expected.means.numpy())[1]))
    differences = {
        "means": got.means - expected.means,
        "log_scales": got.log_scales - expected.log_scales,
        "quats": rotation_matrices(got.quats) - rotation_matrices(expected.quats),
        "opacity_logits": got.opacity_logits.sigmoid() - expected.opacity_logits.sigmoid(),
        "sh0": got.sh0 - expected.sh0,
    }
    if got.sh_degree:
        differences["sh_rest"] = got.sh_rest - expected.sh_rest
    return {name: float(difference.abs().max()) for name, difference in differences.items()}


def assert_close(got, expected, default=1e-4, **limits):
    errors = largest_errors(got, expected)
    assert not {name: error for name, error in errors.items() if not error <= limits.get(name, default)}
