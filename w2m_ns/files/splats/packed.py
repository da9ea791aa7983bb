"""``.splat``: no header, 32 bytes a Gaussian, no higher SH."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from w2m_ns.files.splats import forge
from w2m_ns.files.splats.limits import FormatError, check_count, checked_size
from w2m_ns.files.splats.values import Changes, colours, opacities, to_byte
from w2m_ns.gaussians import Gaussians

ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 3), ("opacity", "u1"), ("quat", "u1", 4)])


@dataclass(frozen=True, eq=False)
class Packed:
    data: bytes

    @staticmethod
    def load(path: Path) -> Packed:
        count, spare = divmod(checked_size(path), ROW.itemsize)
        if spare:
            raise FormatError(f"is cut short or is not a .splat file: its size is not a multiple of {ROW.itemsize}")
        check_count(count)
        data = path.read_bytes()
        # There is no header to check, but the bytes of text or of an archive seldom read as lengths.
        scales: np.ndarray = np.frombuffer(data, ROW)["scale"][:: count // 1000 + 1]
        if ((scales >= 0) & (scales < 1e6)).all(axis=1).mean() < 0.5 or data[:4096].isascii():
            raise FormatError("is not a .splat file: its bytes do not describe Gaussians")
        return Packed(data)

    def decode(self) -> Gaussians:
        return forge.decode(self.data, "splat", len(self.data) // ROW.itemsize, 0)

    def revise(self, path: Path, gaussians: Gaussians, changed: Changes) -> None:
        rows = np.frombuffer(bytearray(self.data), ROW)
        for field, column, values in (
            ("sh0", "colour", to_byte(colours(gaussians))),
            ("opacity_logits", "opacity", to_byte(opacities(gaussians))),
            ("log_scales", "scale", gaussians.log_scales.exp().numpy()),
        ):
            np.copyto(rows[column], values, where=changed.get(field, False))
        path.write_bytes(rows.tobytes())


def write(path: Path, gaussians: Gaussians) -> None:
    data = forge.encode(replace(gaussians, sh_rest=gaussians.sh_rest[:, :0]), "splat")
    # The library rounds colour and opacity down, which darkens the scene and doubles the error.
    Packed(data).revise(path, gaussians, dict.fromkeys(("sh0", "opacity_logits"), np.array(True)))
