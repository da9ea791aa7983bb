"""A new SOG from Gaussians. gaussforge's own writer compares every Gaussian with 65,536 SH centres, too slowly."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from w2m_ns.files.splats import textures
from w2m_ns.files.splats.codebooks import codebook, palette
from w2m_ns.files.splats.frames import about_zero
from w2m_ns.files.splats.members import zipped
from w2m_ns.files.splats.sog import META, PALETTE_ROW, TEXTURES, opacity_bytes
from w2m_ns.files.splats.stored import Tags
from w2m_ns.files.splats.values import to_byte, to_opacity
from w2m_ns.gaussians import Gaussians

MAX_ENTRIES = 2**16
"""What version 2's labels can address."""


def encode(gaussians: Gaussians, tags: Tags) -> bytes:
    version, means = tags.sog_version, about_zero(gaussians, tags.origin, logarithmic=True).means.double().numpy()
    means = np.sign(means) * np.log1p(np.abs(means))
    low, high = means.min(axis=0), means.max(axis=0) + 1e-9
    places = np.rint((means - low) / (high - low) * 65535).astype(np.uint16)
    log_scales, logits = gaussians.log_scales.numpy(), gaussians.opacity_logits.numpy()
    weights = _prominence(log_scales, logits)
    scale_levels, scales = codebook(log_scales, weights[:, None] * _thickness(log_scales))
    colour_levels, colours = codebook(gaussians.sh0.numpy())
    parts: dict[str, tuple[dict[str, Any], list[bytes]]] = {
        "means": (
            {"mins": low.tolist(), "maxs": high.tolist()},
            list(map(textures.encode, [places & 255, places >> 8])),
        ),
        "quats": ({}, [textures.encode(_rotations(gaussians.quats.numpy(), version))]),
        "scales": ({"codebook": scale_levels}, [textures.encode(scales)]),
        "sh0": ({"codebook": colour_levels}, [textures.encode(np.c_[colours, opacity_bytes(logits, version)])]),
    }
    if gaussians.sh_degree:
        size = min(MAX_ENTRIES, 2 ** int(math.log2(len(gaussians))))  # as splat-transform sizes it without a GPU
        centres, labels = palette(gaussians.sh_rest.flatten(1).numpy(), weights, size)
        levels, entries = codebook(centres.reshape(-1, 3))
        shape = PALETTE_ROW * gaussians.sh_rest.shape[1], math.ceil(len(centres) / PALETTE_ROW)
        parts["shN"] = (
            {"count": len(centres), "bands": gaussians.sh_degree, "codebook": levels},
            [textures.encode(entries, shape), textures.encode(np.c_[labels & 255, labels >> 8])],
        )
    meta: dict[str, Any] = {"version": version, "count": len(gaussians)}
    meta |= {"model": tags.model} if tags.model != "default" else {}
    meta |= {"comments": tags.comments} if tags.comments else {}
    files: dict[str, bytes] = {}
    for part, (fields, pictures) in parts.items():
        meta[part] = fields | {"files": TEXTURES[part]}
        files.update(zip(TEXTURES[part], pictures, strict=True))
    return zipped({**files, META: json.dumps(meta).encode(), **tags.licences})


def _prominence(log_scales: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """How much an error in a Gaussian shows: opacity * sqrt(area), with the area taken relative to the median.

    The root and the cap keep a sky shell, which is large but far, from taking all the entries.
    """
    log_areas = np.sort(log_scales, axis=1)[:, 1:].sum(axis=1, dtype=np.float64)
    return (to_opacity(logits) + 1e-3) * np.exp((log_areas - np.median(log_areas)).clip(-8, 6) / 2)


def _thickness(log_scales: np.ndarray) -> np.ndarray:
    """Each axis relative to the longest. An error in a much shorter one changes no pixel."""
    return np.exp((log_scales - log_scales.max(axis=1, keepdims=True)).clip(-10))


def _rotations(quats: np.ndarray, version: int) -> np.ndarray:
    quats = quats / np.linalg.norm(quats, axis=1, keepdims=True)
    if version == 3:
        quats = np.where(quats[:, :1] < 0, -quats, quats)
        half_angles = np.arccos(quats[:, :1].clip(max=1))
        return np.rint(128 + 127 * quats[:, 1:] / np.sinc(half_angles / math.pi) / (math.pi / 2)).astype(np.uint8)
    largest = np.abs(quats).argmax(axis=1)[:, None]
    others = (quats * np.sign(np.take_along_axis(quats, largest, 1)))[np.arange(4) != largest].reshape(-1, 3)
    return np.c_[to_byte(0.5 + others * math.sqrt(0.5)), 252 + largest]
