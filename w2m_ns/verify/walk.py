"""The entries of folders and ZIP files. Nothing is left out in silence but what cannot hold a picture or a scene."""

from __future__ import annotations

import json
import mmap
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.files.splats import is_splat
from w2m_ns.verify.faults import failure, is_full_disk

MAX_MEMBERS = 50_000
MAX_UNPACKED = 16 * 2**30
MAX_RATIO = 200
"""Beyond 64 MiB, a ZIP may grow this many times. Media do not compress at all, and text PLY files about five times."""
MAX_NESTING = 3
MAX_DEPTH = 64
"""Folders above a ZIP's member. Python makes and removes them by recursion, which ends near a thousand."""
_NAME_BYTES, _FOLDERS_BYTES = 240, 600
"""Of a name, and of the folders above it: disks hold 255, and macOS 1,024 for a whole path."""

METAS = ("lod-meta.json", "meta.json")
_HISTORIES = (".git", ".hg", ".svn")
_LITTER = re.compile(r".*\.w2m([-.]\w+|~)?|.*\.lock|\._.*|\.DS_Store|Thumbs\.db", re.IGNORECASE)
_IN_A_BUNDLE = re.compile(r"meta\.json|(means_[lu]|quats|scales|sh0|shN_centroids|shN_labels)\.webp")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_EMBEDDED = re.compile(rb";base64,|Content-Transfer-Encoding: base64|%PDF-|%!PS|\\pict")


@dataclass(frozen=True)
class Entry:
    path: Path
    """A file, or a SOG folder."""
    root: int = 0
    """The index of the path that it was reached from."""
    error: str | None = None
    """Why a folder was not entered."""


def walk(paths: Sequence[Path]) -> list[Entry]:
    """The files at any depth, in order and each once, through linked folders too. A SOG folder is one entry."""
    entries, stack = [], list(enumerate(paths))[::-1]
    metas = (path for path in paths if path.name.lower() in METAS and is_splat(path))
    seen = {_place(file) for meta in metas for file in sog_files(meta)[1:]}
    while stack:
        root, path = stack.pop()
        try:
            if (real := _place(path)) in seen:
                continue
            seen.add(real)
            if not path.is_dir():
                entries.append(Entry(path, root))
            elif path.name in _HISTORIES:
                entries.append(Entry(path, root, f"{path} is a version history, which is not searched."))
            elif not path.name.startswith(".w2m-partial-"):
                own = [_place(file) for file in sog_files(path)]
                if own and own[0] not in seen and is_splat(path):  # A streamed SOG's chunks are SOG folders too.
                    entries.append(Entry(path, root))
                    seen.update(own)
                stack += [(root, child) for child in sorted(path.iterdir(), reverse=True)]
        except Exception as error:
            entries.append(Entry(path, root, failure(path, error)))
    return entries


def _place(path: Path) -> Path:
    """The same by whichever links its folder was reached. A link to a file is a file of its own."""
    return Path(os.path.realpath(path)) if os.path.isdir(path) else Path(os.path.realpath(path.parent), path.name)


def sog_files(path: Path) -> list[Path]:
    """The files that make up a SOG folder, streamed or not, given it or its meta file. Others may lie among them."""
    metas = [path / name for name in METAS if (path / name).is_file()][:1] if path.is_dir() else [path]
    files = dict.fromkeys(metas)
    for meta in metas:
        with suppress(OSError), meta.open("rb") as stream:
            for quoted in dict.fromkeys(re.findall(rb'"[^"]{1,255}\.(?:webp|json|sog)"', stream.read(64 << 20))):
                with suppress(ValueError, RuntimeError):
                    file = meta.parent / json.loads(quoted)
                    if file not in files and file.is_file() and file.resolve().is_relative_to(meta.parent.resolve()):
                        files[file] = None
                        metas += [file] * (file.suffix == ".json" and meta.name.lower() == METAS[0])
    return list(files)


def is_litter(path: Path) -> bool:
    """By name: a record, whole or not, its journal, backup or lock, or what file managers leave."""
    return bool(_LITTER.fullmatch(path.name))


def is_text(file: Path) -> bool:
    """Whether it is text in which no other file is embedded."""
    if not file.stat().st_size:
        return True
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[:2] in (b"\xff\xfe", b"\xfe\xff"):
            text = content[: 64 << 20].decode("utf-16", "replace").encode()
            return not _CONTROL.search(text) and not _EMBEDDED.search(text)
        return not _CONTROL.search(content) and not _EMBEDDED.search(content)


def is_archive(path: Path) -> bool:
    """Whether it is a ZIP to search as a folder. A SOG bundle is not, unless something else lies in it too."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    if not is_splat(path):
        return True
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        return any(Path(name).name in METAS for name in names) and not all(map(_IN_A_BUNDLE.fullmatch, names))
    return False


@dataclass
class Allowance:
    """What one ZIP and those inside it may still unpack to."""

    size: int
    members: int = MAX_MEMBERS

    @staticmethod
    def of(file: Path) -> Allowance:
        return Allowance(min(MAX_UNPACKED, max(64 << 20, MAX_RATIO * file.stat().st_size)))


@contextmanager
def unpacked(file: Path, allowance: Allowance) -> Iterator[tuple[Path, list[Entry]]]:
    """A private folder with the ZIP's members, and their entries."""
    with tempfile.TemporaryDirectory(prefix="w2m-") as name:
        folder, faults = Path(name), []
        try:
            with zipfile.ZipFile(file) as archive:
                members = [member for member in archive.infolist() if not member.is_dir()]
                size = sum(member.file_size for member in members)
                allowance.size -= size
                allowance.members -= len(members)
                if min(allowance.size, allowance.members) < 0:
                    raise W2MError(
                        f"{file} is past the limits for a ZIP: {MAX_MEMBERS:,} files, {MAX_UNPACKED >> 30} GiB, "
                        f"and {MAX_RATIO} times its own size. Unpack it first."
                    )
                check_room(folder, size, file)
                faults = [fault for member in members if (fault := _extract(archive, member, folder))]
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise W2MError(f"{file} is a damaged ZIP file: {error}.") from None
        yield folder, faults + walk([folder])


def check_room(folder: Path, size: int, file: Path) -> None:
    """Unpacking may take half of what is free."""
    if size > shutil.disk_usage(folder).free // 2:
        raise W2MError(
            f"The disk that holds {folder.parent} is too full to unpack {file}. "
            "Free some space, or point TMPDIR at another disk."
        )


def storable(name: str) -> Path:
    """A member's name as a relative path that this system can hold. What is too long or too deep loses its start."""
    encoding, parts = sys.getfilesystemencoding(), (part for part in re.split(r"[/\\:]", name) if part.strip("."))
    *folders, file = [part.encode(encoding, "backslashreplace")[-_NAME_BYTES:] for part in parts] or [b"_"]
    folders = folders[-MAX_DEPTH:]
    while sum(map(len, folders)) > _FOLDERS_BYTES:
        del folders[0]
    cut = (part.decode(encoding, "ignore") for part in (*folders, file))
    return Path(*(part if part.strip(".") else "_" for part in cut))


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path) -> Entry | None:
    """Writes it within the folder, whatever its name says. Returns an entry only if that fails."""
    target = folder / storable(member.filename)
    if member.flag_bits & 1:
        return Entry(target, error=f"{target} is encrypted. Unpack it first.")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # Others are unpacked without bound.
        return Entry(target, error=f"{target} is packed by a method other than deflate. Unpack it first.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            target = target.with_name(f"{member.header_offset}-{target.name}")
        with archive.open(member) as source, target.open("xb") as sink:
            shutil.copyfileobj(source, sink)
    except Exception as error:
        if is_full_disk(error):  # A SOG that lost a texture to it would be called damaged.
            raise
        with suppress(OSError):
            target.unlink()
        return Entry(target, error=f"Cannot unpack {target}: {getattr(error, 'strerror', None) or error}.")
    return None
