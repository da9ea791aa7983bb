"""Telling which kind of splat a file is: by its content, and failing that by its name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from w2m_ns.errors import W2MError
from w2m_ns.files.splat_formats import FORMATS, ending_of
from w2m_ns.files.splats import compressed, glb, gltf, packed, plain, ply, sog, spz, text
from w2m_ns.files.splats.limits import FormatError, checked_size
from w2m_ns.files.splats.members import LFS_POINTER, Members, refuse_other_scene
from w2m_ns.files.splats.stored import Blob, Stored

LOD_META = "lod-meta.json"
_ZIP = b"PK\3\4"
_CONVERT = "which W2M does not read. Convert it with `npx @playcanvas/splat-transform FILE scene.ply` (Node 22)"
_EXPORT = "which W2M does not read. Export a PLY from the program that made it"
_UNREAD = {
    ".ksplat": f"is a KSPLAT file, {_CONVERT}",
    ".lcc": f"is an LCC scene, {_CONVERT}",
    ".lcc2": f"is an LCC scene, {_CONVERT}",
    ".usdz": f"is a USDZ scene, {_EXPORT}",
    ".rad": f"is a Spark RAD file, {_EXPORT}",
    ".gltf": "is glTF as text, which W2M does not read. Export it as one .glb file",
    ".ply.gz": "is a gzipped PLY. Unpack it with `gunzip` first",
}


@contextmanager
def naming(path: Path | str, verb: str = "read") -> Iterator[None]:
    """Turn a fault into one line about ``path``. Odd values are settled later, so NumPy need not warn of them."""
    try:
        with np.errstate(all="ignore"):
            yield
    except FormatError as error:
        raise W2MError(f"{path} {error}.") from error
    except OSError as error:
        raise W2MError(f"Cannot {verb} {error.filename or path}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise W2MError(f"There is not enough memory to {verb} {path}.") from error


def is_splat(path: Path | str) -> bool:
    """Whether it is a splat by its content or its name, even of a kind that `read_splat` will only name."""
    path = Path(path)
    try:
        if not path.is_dir() and (ending_of(path.name) or path.name.lower().endswith(tuple(_UNREAD))):
            return True
        if found := members_of(path):
            members, index = found
            return index == LOD_META or sog.is_meta(members.start(index, sog.MAX_META))
        return path.is_file() and bool(_by_content(blob := _blob(path)) or text.bundle_in_page(blob))
    except (OSError, FormatError):
        return False


def is_streamed(path: Path | str) -> bool:
    """Whether it is a streamed SOG: its folder, its lod-meta.json, or a zip of the folder."""
    try:
        return (found := members_of(Path(path))) is not None and found[1] == LOD_META
    except (OSError, FormatError):
        return False


def members_of(path: Path) -> tuple[Members, str] | None:
    """The files of a folder, of a zip or beside an index, and the name of their index."""
    if path.is_dir():
        members = Members.in_folder(path)
    elif not path.is_file():
        return None
    elif path.name.lower() in (sog.META, LOD_META):
        return Members.in_folder(path.parent), path.name
    elif _blob(path).start.startswith(_ZIP) and not path.name.lower().endswith(".usdz"):
        members = Members.in_zip(path, (sog.META, LOD_META))
    else:
        return None
    return members, LOD_META if LOD_META in members.sizes() else sog.META


def load_path(path: Path) -> tuple[str, Stored]:
    """The ending that keeps its format, and the checked file."""
    path.stat()
    if found := members_of(path):
        if found[1] == LOD_META:
            raise FormatError("is a streamed SOG, with several levels of detail, where a single splat is needed")
        return "" if path.is_dir() or path.name == found[1] else ".sog", sog.Sog.load(*found)
    if not path.is_file():
        raise FormatError("is not a regular file")
    return load(_blob(path), path.name)


def load(blob: Blob, name: str) -> tuple[str, Stored]:
    if blob.start.startswith(LFS_POINTER):
        raise FormatError("is a Git LFS pointer, not the file itself; run `git lfs pull`")
    ending = _by_content(blob) or next((e for e in _UNREAD if name.lower().endswith(e)), ending_of(name))
    if ending in _UNREAD:
        raise FormatError(_UNREAD[ending])
    match ending:
        case ".ply" | ".compressed.ply":
            header = ply.parse_header(blob.start)
            if compressed.matches(header):
                return ".compressed.ply", compressed.CompressedPly.load(blob, header)
            if header.encoding == "ascii":
                plain.refuse_other_content(header)
                return load(Blob.of(text.from_ascii_ply(blob, header)), ".ply")
            return ".ply", plain.PlainPly.load(blob, header)
        case ".csv":
            return load(Blob.of(text.from_csv(blob)), ".ply")
        case ".spz":
            return ending, spz.Spz.load(blob.read())
        case ".glb":
            return ending, glb.Glb.load(blob)
        case ".splat":
            return ending, packed.Packed.load(blob)
        case ".sog":
            return ending, sog.Sog.load(Members.in_zip(blob.read(), (sog.META,)))
    if bundle := text.bundle_in_page(blob):
        return load(Blob.of(bundle), ".sog")
    refuse_other_scene([name])
    raise FormatError(f"is not a splat file: it is none of {', '.join(FORMATS)}")


def _blob(path: Path) -> Blob:
    size = checked_size(path.stat().st_size)
    with path.open("rb") as stream:
        return Blob(stream.read(ply.MAX_HEADER), size, path.read_bytes)


def _by_content(blob: Blob) -> str:
    start = blob.start
    signs = {
        ".ply": re.match(rb"ply\s+(format|comment)", start),
        ".glb": start.startswith(gltf.MAGIC),
        ".spz": spz.matches(start),
        ".csv": text.is_csv(start),
        ".rad": start.startswith(b"RAD0"),
        # Version 0.1, then a header of 4096 bytes that is blank after its first fields.
        ".ksplat": start.startswith(b"\0\1") and blob.size >= 4096 and not any(start[64:4096]),
        ".splat": packed.matches(blob),
    }
    return next((ending for ending, seen in signs.items() if seen), "")
