"""SOG version 2: a meta.json and lossless WebP textures with a pixel per Gaussian, in a zip or a folder."""

from __future__ import annotations

import json
import math
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from w2m_ns.files.pictures import webp_size
from w2m_ns.files.splats import forge
from w2m_ns.files.splats.codebooks import LEVELS, MAX_PALETTE, codebook, palette
from w2m_ns.files.splats.limits import COEFFICIENTS, FormatError, check_count, check_degree, checked_size
from w2m_ns.files.splats.values import Changes, opacities, spatial_order, to_byte
from w2m_ns.gaussians import Gaussians

META = "meta.json"
MAX_META = 2**20
TEXTURES = {
    "means": ["means_l.webp", "means_u.webp"],
    "quats": ["quats.webp"],
    "scales": ["scales.webp"],
    "sh0": ["sh0.webp"],
    "shN": ["shN_centroids.webp", "shN_labels.webp"],
}
PALETTE_ROW = 64


def is_folder(path: Path) -> bool:
    """Whether this is a SOG folder or its meta.json. Other folders may have a meta.json too."""
    meta = path if path.name.lower() == META else path / META
    try:
        return meta.is_file() and b'"quats"' in _start(meta, MAX_META)
    except OSError:
        return False


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as stream:
        return stream.read(min(size, path.stat().st_size))


@dataclass(frozen=True, eq=False)
class Sog:
    meta: dict[str, Any]
    textures: dict[str, bytes]

    @staticmethod
    def from_folder(path: Path) -> Sog:
        meta = path / META if path.is_dir() else path

        def member(name: str, limit: int) -> bytes:
            file = meta if name == META else meta.with_name(name)
            if not file.is_file():
                raise FormatError(f"is not a complete SOG folder: it lacks {name}")
            return _start(file, limit)

        stored = sum(file.stat().st_size for file in meta.parent.iterdir() if file.is_file())
        return Sog._checked(member, stored)

    @staticmethod
    def from_bundle(path: Path) -> Sog:
        def member(name: str, limit: int) -> bytes:
            if name not in archive.namelist():
                raise FormatError(f"is not a complete SOG bundle: it lacks {name}")
            entry = archive.getinfo(name)
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
                raise FormatError(f"has {name} encrypted, or packed by a method other than deflate")
            with archive.open(entry) as stream:
                return stream.read(limit)

        stored = checked_size(path)
        try:
            with zipfile.ZipFile(path) as archive:
                return Sog._checked(member, stored)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
            raise FormatError("is cut short, damaged or not a SOG bundle: its zip archive cannot be read") from error

    @staticmethod
    def _checked(member: Callable[[str, int], bytes], stored_bytes: int) -> Sog:
        def read(name: str, limit: int) -> bytes:
            data = member(name, limit + 1)
            if len(data) > limit:
                raise FormatError(f"has a {name} that unpacks past the limit of {limit:,} bytes")
            return data

        meta = _parsed(read(META, MAX_META), stored_bytes)
        textures = {}
        for part, index, name in _files(meta):
            is_palette = (part, index) == ("shN", 0)
            needed = meta["shN"]["count"] * COEFFICIENTS[meta["shN"]["bands"]] if is_palette else meta["count"]
            allowed = 4 * needed + 2**20
            textures[name] = read(name, min(5 * allowed, 4 * stored_bytes + 2**20))
            if (size := webp_size(textures[name])) is None:
                raise FormatError(f"is damaged: {name} is not a WebP picture")
            if size[0] * size[1] > allowed:
                raise FormatError(f"has a {name} of {size[0]}x{size[1]}, past the limit for its count of Gaussians")
            if size[0] * size[1] < needed or (is_palette and size[0] != PALETTE_ROW * needed // meta["shN"]["count"]):
                raise FormatError(f"is damaged: the size of {name} does not fit the count in {META}")
        return Sog(meta, textures)

    def decode(self) -> Gaussians:
        """The library is given a fresh archive that holds only what was checked."""
        meta = {"version": 2, "count": self.meta["count"]}
        meta |= {part: dict(self.meta[part]) for part, _, _ in _files(self.meta)}
        for part in meta.keys() & {"scales", "sh0", "shN"}:
            levels = np.array(meta[part]["codebook"], np.float64)  # JSON's null, which is NaN here, stood for -inf
            levels = np.pad(np.nan_to_num(levels, nan=float(np.nanmin(levels))), (0, LEVELS - len(levels)), mode="edge")
            meta[part]["codebook"] = levels.tolist()
        degree = meta["shN"]["bands"] if "shN" in meta else 0
        return forge.decode(Sog(meta, self.textures).bundle(), "sog", meta["count"], degree, strict=True)

    def revise(self, path: Path, gaussians: Gaussians, changed: Changes) -> None:
        meta, textures = dict(self.meta), dict(self.textures)
        for part, field in (("sh0", "sh0"), ("scales", "log_scales")):
            new_opacity = part == "sh0" and "opacity_logits" in changed
            if field not in changed and not new_opacity:
                continue
            name = meta[part]["files"][0]
            with Image.open(BytesIO(textures[name])) as image:
                texture = np.array(image.convert("RGBA"))
            pixels = texture.reshape(-1, 4)[: len(gaussians)]
            if field in changed:
                levels, pixels[:, :3] = codebook(getattr(gaussians, field).numpy())
                meta[part] = meta[part] | {"codebook": levels}
            if new_opacity:
                pixels[:, 3] = to_byte(opacities(gaussians))
            textures[name] = _webp(texture)
        Sog(meta, textures).store(path)

    def bundle(self) -> bytes:
        buffer = BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in self._members().items():
                archive.writestr(zipfile.ZipInfo(name), data)
        return buffer.getvalue()

    def store(self, path: Path) -> None:
        if path.name.lower().endswith(".sog"):
            path.write_bytes(self.bundle())
            return
        path.mkdir()
        for name, data in self._members().items():
            (path / name).write_bytes(data)

    def _members(self) -> dict[str, bytes]:
        return self.textures | {META: json.dumps(self.meta).encode()}


def _files(meta: dict[str, Any]) -> list[tuple[str, int, str]]:
    parts = [part for part in TEXTURES if part != "shN" or (meta.get("shN") and meta["shN"]["bands"])]
    return [(part, index, meta[part]["files"][index]) for part in parts for index in range(len(TEXTURES[part]))]


def _parsed(text: bytes, stored_bytes: int) -> dict[str, Any]:
    try:
        meta = json.loads(text)
        if "means" in meta and meta.get("version") != 2:
            version = int(meta.get("version", 1))
            raise FormatError(f"is SOG version {version}; only 2 is supported. Convert it with splat-transform")
        files = _files(meta)
        names = [name for _, _, name in files]
        if len({META, *map(str.lower, names)}) <= len(names) or not all(re.fullmatch(r"\w[\w .-]*", n) for n in names):
            raise FormatError(f"names a texture twice, or by more than a plain file name, in its {META}")
        parts = {part for part, _, _ in files}
        if "shN" in parts:
            check_degree(meta["shN"]["bands"])
            if not 0 < meta["shN"].setdefault("count", MAX_PALETTE) <= MAX_PALETTE:
                raise ValueError
        whole = [meta["count"], *([meta["shN"]["count"], meta["shN"]["bands"]] if "shN" in parts else [])]
        books = [np.array(meta[part]["codebook"], np.float64) for part in parts - {"means", "quats"}]
        if (
            any(type(number) is not int for number in whole)
            or any(book.ndim != 1 or len(book) > LEVELS or np.isnan(book).all() for book in books)
            or np.array([meta["means"]["mins"], meta["means"]["maxs"]], np.float64).shape != (2, 3)
        ):
            raise ValueError
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError, AttributeError) as error:
        raise FormatError(f"is damaged or is not a SOG: its {META} lacks a field or has a malformed one") from error
    check_count(meta["count"], stored_bytes)
    return meta


def _webp(texture: np.ndarray) -> bytes:
    buffer = BytesIO()
    Image.fromarray(texture).save(buffer, "WEBP", lossless=True, exact=True, method=2, quality=20)
    return buffer.getvalue()


def _texture(rows: np.ndarray, width: int | None = None) -> bytes:
    """[N, up to 4] bytes as pixels in reading order; by default in a square with sides that divide by four."""
    across = width or 4 * math.ceil(math.sqrt(len(rows)) / 4)
    down = math.ceil(len(rows) / across) if width else 4 * math.ceil(len(rows) / across / 4)
    pixels = np.tile(np.array([0, 0, 0, 255], np.uint8), (down * across, 1))
    pixels[: len(rows), : rows.shape[1]] = rows
    return _webp(pixels.reshape(down, across, 4))


def write(path: Path, gaussians: Gaussians) -> None:
    """The library's own writer compares every Gaussian with 65,536 SH centres, too slow for a large scene."""
    gaussians = spatial_order(gaussians)
    means = gaussians.means.double().numpy()
    means = np.sign(means) * np.log1p(np.abs(means))
    low, high = means.min(axis=0), means.max(axis=0) + 1e-9
    places = np.rint((means - low) / (high - low) * 65535).astype(np.uint16)
    quats = gaussians.quats.numpy()
    largest = np.abs(quats).argmax(axis=1)[:, None]
    quats = quats * np.sign(np.take_along_axis(quats, largest, 1)) / np.linalg.norm(quats, axis=1, keepdims=True)
    others = quats[np.arange(4) != largest].reshape(-1, 3)
    scale_levels, scales = codebook(gaussians.log_scales.numpy())
    colour_levels, colours = codebook(gaussians.sh0.numpy())
    parts: dict[str, tuple[dict[str, Any], list[bytes]]] = {
        "means": ({"mins": low.tolist(), "maxs": high.tolist()}, [_texture(places & 255), _texture(places >> 8)]),
        "quats": ({}, [_texture(np.c_[to_byte(0.5 + others * math.sqrt(0.5)), 252 + largest])]),
        "scales": ({"codebook": scale_levels}, [_texture(scales)]),
        "sh0": ({"codebook": colour_levels}, [_texture(np.c_[colours, to_byte(opacities(gaussians))])]),
    }
    if gaussians.sh_degree:
        centres, labels = palette(gaussians.sh_rest.flatten(1).numpy())
        levels, entries = codebook(centres.reshape(-1, 3))
        parts["shN"] = (
            {"count": len(centres), "bands": gaussians.sh_degree, "codebook": levels},
            [_texture(entries, PALETTE_ROW * gaussians.sh_rest.shape[1]), _texture(np.c_[labels & 255, labels >> 8])],
        )
    meta: dict[str, Any] = {"version": 2, "count": len(gaussians)}
    textures: dict[str, bytes] = {}
    for part, (fields, pictures) in parts.items():
        meta[part] = fields | {"files": TEXTURES[part]}
        textures.update(zip(TEXTURES[part], pictures, strict=True))
    Sog(meta, textures).store(path)
