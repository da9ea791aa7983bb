"""The files of a SOG, whether they lie in a folder, in a zip archive or in memory."""

from __future__ import annotations

import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

from w2m_ns.files.splats.limits import MAX_BYTES, FormatError
from w2m_ns.files.splats.remnants import is_prose

LFS_POINTER = b"version https://git-lfs."
PLAIN_NAME = re.compile(r"\w[\w .()+-]*")
MAX_LICENCE, MAX_LICENCES = 2**16, 64
_LICENCE_NAME = re.compile(
    r"(licen[cs]e|copying|copyright|notice|credits|attribution)s?([-_. ][\w -]*)?", re.IGNORECASE
)
_LICENCE_TEXT = re.compile(
    rb"licen[cs]e|copyright|rights reserved|creativecommons|\bCC[- ]?(BY|0)|\xc2\xa9", re.IGNORECASE
)
_UNMARKABLE = {
    r"tileset.*\.json": "is a 3D Tiles scene, which W2M cannot mark. Mark the splat that it was made from, and tile "
    "each copy",
    r".*\.lcc2?": "is an LCC scene, which W2M cannot mark. Convert its .lcc or .lcc2 file with "
    "`npx @playcanvas/splat-transform FILE scene.ply` (Node 22)",
    r"document\.json": "is a SuperSplat project, which W2M cannot mark. Export a PLY from SuperSplat",
}
"""By the name of its index."""


def refuse_other_scene(names: Iterable[str]) -> None:
    """If one of these files is the index of another kind of scene than SOG, say which, and what to do."""
    for name in names:
        for pattern, reason in _UNMARKABLE.items():
            if re.fullmatch(pattern, name, re.IGNORECASE):
                raise FormatError(reason)


@dataclass(frozen=True)
class Members:
    listing: Callable[[str], Mapping[str, int]]
    """The files directly in a folder, with their stored sizes."""
    fetch: Callable[[str, int], bytes | None]
    """A file's first bytes, if it exists."""
    root: str = ""

    @staticmethod
    def in_folder(top: Path) -> Members:
        def listing(folder: str) -> dict[str, int]:
            return {file.name: file.stat().st_size for file in (top / folder).glob("*") if file.is_file()}

        def fetch(name: str, limit: int) -> bytes | None:
            if not (top / name).is_file():
                return None
            with (top / name).open("rb") as stream:
                return stream.read(min(limit, (top / name).stat().st_size))

        return Members(listing, fetch)

    @staticmethod
    def in_zip(source: Path | bytes, indexes: tuple[str, ...]) -> Members:
        """Rooted at the shallowest file with one of the names ``indexes``, since people zip the folder itself."""
        with _unzipping():
            archive = zipfile.ZipFile(BytesIO(source) if isinstance(source, bytes) else source)
        entries = {entry.filename: entry for entry in archive.infolist()}

        def fetch(name: str, limit: int) -> bytes | None:
            if (entry := entries.get(name)) is None:
                return None
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
                raise FormatError(f"has {name} encrypted, or packed by a method other than deflate")
            with _unzipping(), archive.open(entry) as stream:
                return stream.read(limit)

        found = [name for name in entries if posixpath.basename(name) in indexes]
        root = posixpath.dirname(min(found, key=lambda name: name.count("/"), default=""))
        return Members(_listing({name: entry.compress_size for name, entry in entries.items()}), fetch, root)

    @staticmethod
    def in_memory(files: Mapping[str, bytes]) -> Members:
        """Files that were checked before. The mapping may be lazy, so sizes are not asked for."""
        sizes = dict.fromkeys(files, MAX_BYTES)
        return Members(_listing(sizes), lambda name, limit: files[name][:limit] if name in sizes else None)

    def under(self, folder: str) -> Members:
        return replace(self, root=posixpath.join(self.root, folder).rstrip("/"))

    def sizes(self) -> Mapping[str, int]:
        return self.listing(self.root)

    def start(self, name: str, size: int) -> bytes | None:
        return self.fetch(posixpath.join(self.root, name), size)

    def read(self, name: str, limit: int) -> bytes:
        data, shown = self.start(name, limit + 1), posixpath.join(self.root, name)
        if data is None:
            if shown == "meta.json" and not any(file.lower().endswith(".webp") for file in self.sizes()):
                refuse_other_scene(self.sizes())
                raise FormatError("has no meta.json, so it is not a SOG. If it holds a splat file, name that file")
            raise FormatError(f"is not a complete SOG: it lacks {shown}")
        if data.startswith(LFS_POINTER):
            raise FormatError(f"has a Git LFS pointer in place of {shown}; run `git lfs pull`")
        if len(data) > limit:
            raise FormatError(f"has a {shown} that unpacks past the limit of {limit:,} bytes")
        return data

    def licences(self) -> dict[str, bytes]:
        """Text files that are named like a licence or speak of one. Any other could be a key or a list of clients."""
        named = {name for name in self.sizes() if _LICENCE_NAME.fullmatch(name)}
        texts = sorted(name for name in self.sizes() if name.lower().endswith((".txt", ".md")) and name not in named)
        found = {}
        for name in filter(PLAIN_NAME.fullmatch, [*sorted(named), *texts][:MAX_LICENCES]):
            text = self.start(name, MAX_LICENCE + 1) or b"\0"
            is_text = len(text) <= MAX_LICENCE and b"\0" not in text and is_prose(text.decode("latin-1"))
            if is_text and (name in named or _LICENCE_TEXT.search(text)):
                found[name] = text
        return found


def _listing(sizes: Mapping[str, int]) -> Callable[[str], Mapping[str, int]]:
    folders: dict[str, dict[str, int]] = {}
    for name, size in sizes.items():
        folders.setdefault(posixpath.dirname(name), {})[posixpath.basename(name)] = size
    return lambda folder: folders.get(folder, {})


@contextmanager
def _unzipping() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise FormatError("is cut short, damaged or not a SOG bundle: its zip archive cannot be read") from error


def zipped(files: Mapping[str, bytes]) -> bytes:
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o644 << 16  # the same bytes on every system
            archive.writestr(entry, data)
    return buffer.getvalue()
