"""GLB files as earlier releases read and wrote them. Records hold digests of these very bits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from w2m_ns.files.splats import glb
from w2m_ns.files.splats.glb_primitive import BASE, set_colours
from w2m_ns.files.splats.splat import Splat
from w2m_ns.files.splats.stored import Blob
from w2m_ns.files.splats.values import to_colour


def turned_glb(splat: Splat) -> Splat | None:
    """With each SPZ inside it half-turned about y. None for any other file."""
    if not isinstance(splat.stored, glb.Glb) or not any(part.spz for part in splat.stored.primitives):
        return None
    turn, parts = np.diag([-1.0, 1, -1, 1]), splat.stored.primitives
    turned = [replace(part, placing=part.placing @ turn) if part.spz else part for part in parts]
    return replace(splat, stored=replace(splat.stored, primitives=turned))


def with_srgb_color_0(content: bytes) -> bytes:
    """A GLB of ours, with its ``COLOR_0`` in the splat's colour space, and not linear."""
    data = bytearray(content)
    for part in glb.Glb.load(Blob.of(data)).primitives:  # type: ignore[arg-type]  # its rows are views of the data
        if part.attributes.keys() >= {BASE, "COLOR_0"}:
            set_colours(part.attributes["COLOR_0"].rows, to_colour(part.attributes[BASE].rows))
    return bytes(data)
