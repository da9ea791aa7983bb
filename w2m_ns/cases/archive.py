"""A case file: a ZIP with these members and no others.

    case.json         the format's version, the record's head, and each named recipient's link, message and seed
    leaves.bin        every leaf of the record's chain, 32 bytes each
    arrays/SHA256     the reference and the carrier, as the head names them
    timestamp.tsr     an RFC 3161 reply, if the record has one that covers the named recipients
    leaks/N/NAME      a file, or a SOG folder; N counts from 1
    report.html       for people; nothing reads it

A case comes from a party to a dispute, so all of it is hostile until it has been checked.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
import shutil
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch

from w2m_ns.errors import W2MError
from w2m_ns.files.splats.limits import MAX_GAUSSIANS
from w2m_ns.files.splats.values import settle
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.chips import CHIPS, chip_seed
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Part, Record
from w2m_ns.mark.record.chain import Link, bound_seed, first_digest, next_digest
from w2m_ns.mark.record.database import MALFORMED, MAX_LINKS
from w2m_ns.mark.record.record import FORMAT as RECORD_FORMAT
from w2m_ns.mark.record.record import HEAD_VERSIONS
from w2m_ns.mark.rfc3161 import MAX_TOKEN_BYTES, Timestamp
from w2m_ns.verify.faults import FULL_DISK, is_full_disk
from w2m_ns.verify.walk import MAX_MEMBERS, MAX_RATIO, MAX_UNPACKED, Allowance, check_room, storable

FORMAT, VERSION = "w2m-case", 2
"""A release that knows only version 1 would call a match proof under any head, so it must refuse newer cases."""
MAX_LEAKS, MAX_NAMED, MAX_LEVELS, MAX_SCALES = 1000, 100, 64, 16
_MAX_MANIFEST = 64 << 20
"""The head of a streamed scene has about 2 kB for each of up to 20,000 chunks."""
_MEMBER = re.compile(
    r"case\.json|leaves\.bin|timestamp\.tsr|report\.html|arrays/[0-9a-f]{64}|leaks/([1-9]\d{0,3})(/(?!\.\.?(/|\Z))[^/\\]+){1,64}"
)
_OPTIONAL = {"shape": ("float32", 2), "tint": ("float32",)}
"""The arrays that older carriers lack."""
_FAULTS = (*MALFORMED, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Named:
    link: int
    """Its place in the chain, from 1."""
    message: Message
    seed: bytes


def write_case(
    path: Path,
    folder: Path,
    record: Record,
    key: Key,
    messages: Sequence[Message],
    stamp: Timestamp | None,
    notes: Mapping[str, object],
) -> None:
    """``folder`` holds the leaks and the report. ``notes`` are for information, and no check reads them."""
    seeds = {message: chip_seed(key, record.salt, message) for message in messages}
    named = [
        {
            "link": record.places[Link.recipient(m, seed).leaf],
            "message": m.text,
            "literal": m.literal,
            "seed": seed.hex(),
        }
        for m, seed in seeds.items()
    ]
    manifest = {"format": FORMAT, "version": VERSION, "head": record.head, "recipients": named, "notes": notes}
    with zipfile.ZipFile(path, "x", strict_timestamps=False) as archive:
        if stamp is not None:
            manifest["timestamped_link"] = record.chain.index(stamp.digest)
            archive.writestr("timestamp.tsr", stamp.token)
        archive.writestr("case.json", json.dumps(manifest, indent=1))
        archive.writestr("leaves.bin", b"".join(link.leaf for link in record.links))
        for file in sorted(file for file in folder.rglob("*") if file.is_file()):
            archive.write(file, file.relative_to(folder).as_posix())
        vault = record.vault(key)
        for name, entry in {entry["sha256"]: entry for entry in _entries(json.loads(record.head))}.items():
            archive.writestr(f"arrays/{name}", vault.get(entry).tobytes())


@contextmanager
def open_case(path: Path) -> Iterator[Case]:
    """With its members, its chain and its arrays' shapes checked."""
    if not path.is_file():
        raise W2MError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    with _refusing(path):
        archive = zipfile.ZipFile(path)
    with archive:
        with _refusing(path):
            case = Case(path, archive)
        yield case


class Case:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self._archive = path, archive
        self._members = {member.filename: member for member in archive.infolist() if not member.is_dir()}
        if "case.json" not in self._members:
            raise W2MError(f"{path} is not a W2M case.")
        self._room = Allowance.of(path).size
        members = archive.infolist()
        if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > self._room:
            raise self._too_large(
                f"{MAX_MEMBERS:,} files, {MAX_UNPACKED >> 30} GiB, and {MAX_RATIO} times its own size"
            )
        manifest = json.loads(self._read("case.json", _MAX_MANIFEST))
        if manifest["format"] != FORMAT or type(manifest["version"]) is not int or manifest["version"] < 1:
            raise W2MError(f"{path} is not a W2M case.")
        if manifest["version"] > VERSION:
            raise W2MError(f"The case {path} was made by a newer W2M. Upgrade to check it.")
        self.leaks = self._count_leaks()
        self._head = json.loads(manifest["head"])
        self._check_head()
        self.head_version = int(self._head["version"])

        joined = self._read("leaves.bin", 32 * MAX_LINKS)
        leaves = [joined[start : start + 32] for start in range(0, len(joined), 32)]
        self.named = [*map(_named, manifest["recipients"])]
        if len(joined) % 32 or not 0 < len({each.message for each in self.named}) == len(self.named) <= MAX_NAMED:
            raise ValueError
        for each in self.named:
            if (
                not 0 < each.link <= len(leaves)
                or leaves[each.link - 1] != Link.recipient(each.message, each.seed).leaf
            ):
                raise self._damaged("a recipient's message or seed is not the one in its chain")
        self.chain = list(accumulate(leaves, next_digest, initial=first_digest(manifest["head"])))
        """The digest of the head, and after each link."""
        self.covering = self.chain[max(each.link for each in self.named) :]
        """The digests that commit to all who are named."""

        self.token: tuple[bytes, str] | None = None
        """With the digest that it must be for."""
        if "timestamp.tsr" in self._members or "timestamped_link" in manifest:
            digest = self.chain[manifest["timestamped_link"]]
            if digest not in self.covering:
                raise self._damaged("its timestamp is from before a named recipient was listed")
            self.token = self._read("timestamp.tsr", MAX_TOKEN_BYTES), digest

    def seed(self, named: Named) -> bytes:
        """What this recipient's chips are drawn from."""
        return bound_seed(named.message, named.seed, self.chain[0], self.head_version)

    def levels(self) -> Iterator[list[Part]]:
        """The finest first."""
        with _refusing(self.path):
            for level in sorted({part["level"] for part in self._head["parts"]}):
                parts = [self._part(part) for part in self._head["parts"] if part["level"] == level]
                if len({(part.gaussians.sh_degree, len(part.carrier["weights"])) for part in parts}) > 1:
                    raise ValueError
                yield parts

    def unpack_leaks(self, folder: Path) -> list[Path]:
        """Each leak's own folder."""
        members = [member for name, member in self._members.items() if name.startswith("leaks/")]
        check_room(folder, sum(member.file_size for member in members), self.path)
        with _refusing(self.path):
            for member in members:
                _, number, name = member.filename.split("/", 2)
                target = folder / "leaks" / number / storable(name)
                target.parent.mkdir(parents=True, exist_ok=True)
                with self._archive.open(member) as source, target.open("xb") as sink:
                    shutil.copyfileobj(source, sink)
        return [folder / "leaks" / str(number + 1) for number in range(self.leaks)]

    def _count_leaks(self) -> int:
        """Two members of one name would let a viewer show one and the check read the other."""
        names = [member.filename for member in self._archive.infolist() if not member.is_dir()]
        if len({unicodedata.normalize("NFC", name).casefold() for name in names}) < len(names):
            raise self._damaged("two of its files have the same name")
        numbers = set()
        for name, member in self._members.items():
            if not (match := _MEMBER.fullmatch(name)) or member.orig_filename != name:
                raise self._damaged(f"it holds {name[:200]}, which is no part of a case")
            _check_method(member)
            numbers |= {int(match[1])} if match[1] else set()
        if len(numbers) > MAX_LEAKS:
            raise self._too_large(f"{MAX_LEAKS:,} leaks")
        if not numbers or max(numbers) != len(numbers):
            raise self._damaged("a leak is missing")
        return len(numbers)

    def _check_head(self) -> None:
        head, rows = self._head, dict[int, int]()
        if head["format"] != RECORD_FORMAT or head["version"] not in HEAD_VERSIONS:
            raise ValueError
        for part in head["parts"]:
            shapes = {name: (each["type"], *each["shape"]) for name, each in _arrays(part).items()}
            if not all(type(length) is int and length >= 0 for shape in shapes.values() for length in shape[1:]):
                raise ValueError
            count, rest, scales = shapes["means"][1], shapes["sh_rest"][2], shapes["weights"][1]
            fields = {"means": (3,), "log_scales": (3,), "quats": (4,), "opacity_logits": (), "sh0": (3,)}
            wanted = {name: ("float32", count, *tail) for name, tail in (fields | {"sh_rest": (rest, 3)}).items()}
            wanted |= {"amplitudes": ("float16", count), "cells": ("uint16", scales, count)}
            wanted |= {"weights": ("float32", scales), "psnr": ("float64",)}
            wanted |= {name: shape for name, shape in _OPTIONAL.items() if name in part["carrier"]}
            if shapes != wanted or rest not in (0, 3, 8, 15) or not 0 < scales <= MAX_SCALES:
                raise self._damaged("its arrays have the wrong shapes")
            rows[part["level"]] = rows.get(part["level"], 0) + count
        if not rows or not all(type(level) is int and count for level, count in rows.items()):
            raise ValueError
        if len(rows) > MAX_LEVELS or max(rows.values()) > MAX_GAUSSIANS:
            raise self._too_large(f"{MAX_LEVELS} levels of {MAX_GAUSSIANS:,} Gaussians")
        if sum(map(_size, _entries(head))) > self._room:  # One array may be named many times.
            raise self._too_large(f"{MAX_UNPACKED >> 30} GiB, and {MAX_RATIO} times its own size")
        stored = {name: member.file_size for name, member in self._members.items()}
        if any(stored.get(f"arrays/{entry['sha256']}") != _size(entry) for entry in _entries(head)):
            raise self._damaged("an array is missing or has the wrong size")

    def _part(self, part: Mapping[str, Any]) -> Part:
        fields, carrier = ({n: self._array(e) for n, e in part[group].items()} for group in ("gaussians", "carrier"))
        gaussians = Gaussians(**{name: torch.from_numpy(array) for name, array in fields.items()})
        sound = all(np.isfinite(carrier[name]).all() for name in carrier.keys() - {"psnr"})
        if (
            not sound
            or carrier["cells"].max(initial=0) >= 2 * CHIPS
            or (len(gaussians) and not settle(gaussians).all())
        ):
            raise self._damaged("its arrays hold impossible values")
        return Part(part["level"], gaussians, carrier)

    def _array(self, entry: Mapping[str, Any]) -> np.ndarray:
        content = self._read(f"arrays/{entry['sha256']}", _size(entry))
        if hashlib.sha256(content).hexdigest() != entry["sha256"]:
            raise self._damaged("an array is not the one that its digest commits to")
        return np.frombuffer(content, np.dtype(entry["type"]).newbyteorder("<")).reshape(entry["shape"]).copy()

    def _read(self, name: str, most: int) -> bytes:
        member = self._members[name]
        if member.file_size > most:
            raise self._too_large(f"{most:,} bytes in {name}")
        _check_method(member)
        with self._archive.open(member) as stream:
            return stream.read(member.file_size)  # Unlike read(), this inflates no more than the ZIP declares.

    def _damaged(self, cause: str) -> W2MError:
        return W2MError(f"The case {self.path} is damaged or was edited: {cause}.")

    def _too_large(self, limits: str) -> W2MError:
        return W2MError(f"{self.path} is past the limits for a case: {limits}.")


def _check_method(member: zipfile.ZipInfo) -> None:
    """Other methods are unpacked without bound."""
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError


def _named(stored: Mapping[str, Any]) -> Named:
    seed = bytes.fromhex(stored["seed"])
    if len(seed) != 32 or type(stored["link"]) is not int:
        raise ValueError
    try:
        return Named(stored["link"], Message(stored["message"], bool(stored["literal"])), seed)
    except W2MError:
        raise ValueError from None


def _arrays(part: Mapping[str, Any]) -> dict[str, Any]:
    if part["gaussians"].keys() & part["carrier"].keys():
        raise ValueError
    return part["gaussians"] | part["carrier"]


def _entries(head: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    return (entry for part in head["parts"] for entry in _arrays(part).values())


def _size(entry: Mapping[str, Any]) -> int:
    return np.dtype(entry["type"]).itemsize * math.prod(entry["shape"])


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_full_disk(error):
            raise W2MError(f"{path} could not be checked, since {FULL_DISK}.") from None
        raise W2MError(f"Cannot read the case {path}: {error.strerror or error}.") from None
    except _FAULTS:
        raise W2MError(f"{path} is damaged, or is not a W2M case.") from None
