"""Files as earlier releases read and wrote them. Records hold digests of these very bits."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from w2m_ns.files.splats import forge, glb, plain, sog, spz
from w2m_ns.files.splats.glb_primitive import BASE, set_colours
from w2m_ns.files.splats.kinds import naming
from w2m_ns.files.splats.members import zipped
from w2m_ns.files.splats.splat import Splat
from w2m_ns.files.splats.stored import Blob
from w2m_ns.files.splats.values import settle, to_colour
from w2m_ns.gaussians import Gaussians


def legacy_gaussians(splat: Splat) -> Gaussians:
    """Version 1's usable rows: SPZ half-turned about x, SPZ and SOG by gaussforge's arithmetic, PLY as stored."""
    stored, today = splat.stored, splat.gaussians  # decoded first, since the library trusts its input
    with naming(splat.name):
        if isinstance(stored, spz.Spz) and stored.head.degree < 4:
            gaussians = _half_turned(stored)
        elif isinstance(stored, sog.Sog) and stored.version == 2 and stored.degree < 4:
            gaussians = _by_library(stored)
        elif isinstance(stored, plain.PlainPly) and "scale_2" in stored.names:
            gaussians = replace(plain.decode(stored.rows, stored.columns), sh0=today.sh0)
        else:
            return today.select(splat.usable)
        return gaussians.select(settle(gaussians))


def turned_glb(splat: Splat) -> Splat | None:
    """With each SPZ inside it half-turned about y. None for any other file."""
    if not isinstance(splat.stored, glb.Glb) or not any(part.spz for part in splat.stored.primitives):
        return None
    turn, parts = np.diag([-1.0, 1, -1, 1]), splat.stored.primitives
    turned = [replace(part, placing=part.placing @ turn) if part.spz else part for part in parts]
    return replace(splat, stored=replace(splat.stored, primitives=turned))


def write_srgb_color_0(path: Path) -> None:
    """Rewrite a GLB of ours with its ``COLOR_0`` in the splat's colour space, and not linear."""
    data = bytearray(path.read_bytes())
    for part in glb.Glb.load(Blob.of(data)).primitives:  # type: ignore[arg-type]  # its rows are views of the data
        if part.attributes.keys() >= {BASE, "COLOR_0"}:
            set_colours(part.attributes["COLOR_0"].rows, to_colour(part.attributes[BASE].rows))
    path.write_bytes(data)


def _half_turned(stored: spz.Spz) -> Gaussians:
    gaussians = forge.decode(stored.data, "spz", spz.unpacked(stored.data)[0].rows, stored.head.degree)
    harmonics = torch.tensor([-1.0, -1, 1, -1, 1, 1, -1, 1, -1, 1, -1, -1, 1, -1, 1])
    return replace(
        gaussians,
        means=gaussians.means * torch.tensor([1.0, -1, -1]),
        quats=gaussians.quats * torch.tensor([1.0, 1, -1, -1]),
        sh_rest=gaussians.sh_rest * harmonics[: gaussians.sh_rest.shape[1], None],
    )


def _by_library(stored: sog.Sog) -> Gaussians:
    meta = {"version": 2, "count": stored.count, "means": stored.meta["means"], "quats": stored.meta["quats"]}
    for part in "scales", "sh0", *(["shN"] if stored.degree else []):
        meta[part] = stored.meta[part] | {"codebook": stored.levels(part)[:, 0].tolist()}
    if stored.degree:
        meta["shN"] |= {"count": stored.palette, "bands": stored.degree}
    bundle = zipped(stored.files | {sog.META: json.dumps(meta).encode()})
    return forge.decode(bundle, "sog", stored.count, stored.degree, strict=True)
