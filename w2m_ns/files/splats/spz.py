"""SPZ: a section for each field, all in one gzip stream (versions 1 to 3) or each in a zstd stream (4)."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

import torch
import zstandard

from w2m_ns.files.splats import forge
from w2m_ns.files.splats.limits import COEFFICIENTS, FormatError, check_count, check_degree, checked_size
from w2m_ns.files.splats.values import Changes, opacities, to_byte
from w2m_ns.gaussians import Gaussians

MAGIC = b"NGSP"
HEADER = struct.Struct("<4sIIBBBB")  # magic, version, count, degree, fractional bits, flags, streams
STREAM = struct.Struct("<QQ")  # version 4: a stream's packed and unpacked size
MAX_EXTENSIONS = 2**20
LOG_SCALES = (-10.0, 255 / 16 - 10)
WRITTEN_VERSION = 3
"""The newest version that most viewers open."""


@dataclass(frozen=True, eq=False)
class Spz:
    data: bytes
    head: bytes
    """The header; in version 4 also the extensions, up to the table of streams."""
    sections: dict[str, bytes]

    @staticmethod
    def load(path: Path) -> Spz:
        checked_size(path)
        data = path.read_bytes()
        try:
            return Spz._from_zstd(data) if data.startswith(MAGIC) else Spz._from_gzip(data)
        except (EOFError, struct.error) as error:
            raise FormatError("is cut short: it holds less than its header states") from error
        except (gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
            raise FormatError(f"is damaged or is not an SPZ file: {error}") from error

    @staticmethod
    def _from_gzip(data: bytes) -> Spz:
        with gzip.open(BytesIO(data)) as stream:
            head = stream.read(HEADER.size)
            sizes = _sizes(head, len(data), versions=(1, 2, 3))
            sections = {name: stream.read(size) for name, size in sizes.items()}
            if any(len(sections[name]) < size for name, size in sizes.items()):
                raise EOFError
            sections["extensions"] = stream.read(MAX_EXTENSIONS + 1)
        if len(sections["extensions"]) > MAX_EXTENSIONS:
            raise FormatError("unpacks past the size that its header states")
        return Spz(data, head, sections)

    @staticmethod
    def _from_zstd(data: bytes) -> Spz:
        sizes = _sizes(data, len(data), versions=(4,))
        (table,) = struct.unpack_from("<I", data, HEADER.size)
        if HEADER.unpack_from(data)[6] != len(sizes) or table < 32:
            raise FormatError("is damaged: its table of streams does not match its header")
        start, sections = table + STREAM.size * len(sizes), {}
        for index, (name, size) in enumerate(sizes.items()):
            packed, unpacked = STREAM.unpack_from(data, table + STREAM.size * index)
            if start + packed > len(data):
                raise EOFError
            sections[name] = zstandard.ZstdDecompressor().stream_reader(data[start : start + packed]).read(size + 1)
            if not len(sections[name]) == unpacked == size:
                raise FormatError("is damaged: a stream unpacks past, or short of, the size that its header states")
            start += packed
        return Spz(data, data[:table], sections)

    def decode(self) -> Gaussians:
        _, _, count, degree, *_ = HEADER.unpack_from(self.head)
        return _turned(forge.decode(self.data, "spz", count, degree))

    def revise(self, path: Path, gaussians: Gaussians, changed: Changes) -> None:
        fresh = {
            "sh0": to_byte(0.5 + 0.15 * gaussians.sh0.numpy()),
            "opacity_logits": to_byte(opacities(gaussians)),
            "log_scales": to_byte((gaussians.log_scales.numpy() - LOG_SCALES[0]) * (16 / 255)),
        }
        _store(path, self.head, self.sections | {name: fresh[name].tobytes() for name in changed})


def _sizes(head: bytes, stored_bytes: int, versions: tuple[int, ...]) -> dict[str, int]:
    """The bytes in each section that is not empty, in the file's order."""
    magic, version, count, degree, fractional_bits, *_ = HEADER.unpack_from(head)
    if magic != MAGIC or fractional_bits > 30:
        raise FormatError("is not an SPZ file: its header is wrong")
    if version not in versions:
        raise FormatError(f"is SPZ version {version}; 1 to 3 in gzip and 4 in zstd are supported")
    check_count(count, stored_bytes)
    check_degree(degree)
    widths = {"means": 6 if version == 1 else 9, "opacity_logits": 1, "sh0": 3, "log_scales": 3}
    widths |= {"quats": 3 if version < 3 else 4, "sh_rest": 3 * COEFFICIENTS[degree]}
    return {name: count * width for name, width in widths.items() if width}


def _store(path: Path, head: bytes, sections: dict[str, bytes]) -> None:
    if HEADER.unpack_from(head)[1] < 4:
        path.write_bytes(gzip.compress(b"".join([head, *sections.values()]), compresslevel=4, mtime=0))
        return
    streams = [zstandard.compress(section, level=6) for section in sections.values()]
    table = map(STREAM.pack, map(len, streams), map(len, sections.values()))
    path.write_bytes(b"".join([head, *table, *streams]))


def _turned(gaussians: Gaussians) -> Gaussians:
    """Between PLY's axes (right, down, forward) and SPZ's (right, up, back): half a turn about x."""
    harmonics = torch.tensor([-1.0, -1, 1, -1, 1, 1, -1, 1, -1, 1, -1, -1, 1, -1, 1])
    return replace(
        gaussians,
        means=gaussians.means * torch.tensor([1.0, -1, -1]),
        quats=gaussians.quats * torch.tensor([1.0, 1, -1, -1]),
        sh_rest=gaussians.sh_rest * harmonics[: gaussians.sh_rest.shape[1], None],
    )


def write(path: Path, gaussians: Gaussians) -> None:
    """Positions are 24-bit fixed point. The library always takes 12 fractional bits, which wraps round beyond 2048
    units and is too coarse for a small scene, so it gets positions times a power of two and the header says so."""
    longest = gaussians.log_scales.amax(dim=1)
    outside = float(((longest < LOG_SCALES[0]) | (longest > LOG_SCALES[1])).float().mean())
    fitting = 22 - math.floor(math.log2(max(float(gaussians.means.abs().max()) * 1.001, 1e-6)))
    wanted = math.ceil(3 - float(longest.median()) / math.log(2))  # an eighth of a typical Gaussian
    bits = min(max(12, wanted), fitting)
    if outside > 0.25 or bits < max(0, wanted - 3):
        raise FormatError("cannot hold this scene: its sizes or positions are outside SPZ's range. Write .ply instead")
    scaled = replace(gaussians, means=gaussians.means * 2.0 ** (bits - 12))
    streams = Spz._from_zstd(forge.encode(_turned(scaled), "spz", spz_version=4))  # the same sections as version 3
    head = HEADER.pack(MAGIC, WRITTEN_VERSION, len(gaussians), gaussians.sh_degree, bits, 0, 0)
    _store(path, head, streams.sections)
