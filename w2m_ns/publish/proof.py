"""The proof sheet: the original beside a copy. It shows the unmarked scene, so only its owner may read it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from w2m_ns.files.atomic import replacing
from w2m_ns.mark.record import Record
from w2m_ns.publish.check import Measured
from w2m_ns.publish.issued_index import private_folder

_VIEWS = 4
_CAPTION = 28


def proof_path(record: Record) -> Path | None:
    """In the user's own folder, since any that a copy is written to may be published or sent as it is."""
    name = "-".join([*re.findall("[a-z0-9]+", record.name.lower()[:40]), record.digests[0][:12]])
    try:
        return private_folder() / "proofs" / f"{name}.png"
    except RuntimeError:  # the user has no home folder
        return None


def write_proof(path: Path, shots: Sequence[Measured]) -> None:
    """The worst views first, pixel for pixel as they were measured."""
    ranked = sorted(shots, key=lambda shot: shot.covered_psnr)[:_VIEWS]
    rows = [(shot, Image.fromarray(shot.pair.permute(1, 2, 0).numpy())) for shot in ranked if shot.pair is not None]
    sheet = Image.new("RGB", (max(640, *(row.width for _, row in rows)), sum(row.height + _CAPTION for _, row in rows)))
    top = 0
    for shot, row in rows:
        caption = f"Original | copy: {shot.covered_psnr:.1f} dB, CIEDE2000 {shot.colour_difference:.1f}. Keep private."
        ImageDraw.Draw(sheet).text((6, top + 5), caption, font_size=16)
        sheet.paste(row, (0, top + _CAPTION))
        top += row.height + _CAPTION
    with replacing(path, private=True) as draft:
        sheet.save(draft, "PNG", compress_level=1)
