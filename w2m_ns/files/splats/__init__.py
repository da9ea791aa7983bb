"""Splat files: PLY, compressed PLY, SPZ, SOG, streamed SOG, GLB and ``.splat``.

Each format's module checks its container before any native code sees it, and offers `stored.Stored`. It can put new
colours, sizes and opacities into the stored bytes, so that the rest is not quantised a second time, and it leaves out
of that copy whatever else could hold the old colours (`remnants`).
"""

from w2m_ns.files.splats.kinds import is_splat, is_streamed
from w2m_ns.files.splats.legacy import turned_glb, with_srgb_color_0
from w2m_ns.files.splats.splat import (
    Revision,
    Splat,
    as_ply,
    convert,
    losses,
    open_splat,
    output_ending,
    read_splat,
    splat_from_files,
    write_splat,
)
from w2m_ns.files.splats.streamed import Chunk, Streamed, open_streamed, streamed_from_files

__all__ = [
    "Chunk",
    "Revision",
    "Splat",
    "Streamed",
    "as_ply",
    "convert",
    "is_splat",
    "is_streamed",
    "losses",
    "open_splat",
    "open_streamed",
    "output_ending",
    "read_splat",
    "splat_from_files",
    "streamed_from_files",
    "turned_glb",
    "with_srgb_color_0",
    "write_splat",
]
