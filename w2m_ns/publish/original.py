"""An unmarked scene: its stored form, its Gaussians, and the cameras that came with it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files import splats
from w2m_ns.files.splats import Chunk, Splat, Streamed
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Part, Record, new_record, new_salt, scene_digest
from w2m_ns.progress import Progress
from w2m_ns.sampling import spread

if TYPE_CHECKING:
    from w2m_ns.files.splatfacto import SplatfactoRun

MIN_GAUSSIANS = 1000
MAX_VIEWS = 16

_MIN_COVERAGE = 0.002
"""A camera sees the scene if this share of its picture is covered."""


@dataclass(eq=False)
class Original:
    source: Splat | Streamed
    name: str = ""
    train: Sequence[Camera] = ()
    held_out: Sequence[Camera] = ()
    """A dataset's cameras, if there is one."""
    anchor_of: Tensor | None = None
    """A fitted scene's anchors."""
    turned: bool = False
    """It is a GLB with an SPZ inside, and is read in the axes that an earlier release gave its record."""

    @staticmethod
    def of_file(path: Path, cameras: Path | None = None) -> Original:
        source = splats.open_streamed(path) if splats.is_streamed(path) else splats.open_splat(path)
        named = path.resolve().parent if path.name.lower().endswith("meta.json") else path.resolve()
        original = Original(source, named.name if named.is_dir() else named.stem.removesuffix(".compressed"))
        return original._large_enough(path).seen_from(cameras)

    @staticmethod
    def of_splatfacto(run: SplatfactoRun, dataset: Path | None = None) -> Original:
        """With the cameras of ``dataset``; or else of the run's own, unless that is gone or is no longer the same."""
        original = Original(splats.as_ply(run.gaussians(), run.antialiased), run.name)._large_enough(run.folder)
        if dataset is not None:
            original._take(run.cameras(dataset), dataset)
        elif own := run.dataset():
            with suppress(W2MError):
                original._take(run.cameras(own), own)
        return original

    @staticmethod
    def of_record(record: Record, key: Key) -> Original:
        files = record.files(key)
        if not files:  # a fitted scene, which never was a file
            return Original(splats.as_ply(next(record.parts(key)).gaussians), record.name)
        opened = splats.streamed_from_files if "lod-meta.json" in files else splats.splat_from_files
        original = Original(opened(files), record.name)
        if isinstance(original.source, Splat) and (turned := splats.turned_glb(original.source)):
            recorded = next(record.parts(key, sh=False)).gaussians.means
            if recorded.dist(turned.usable_rows().means) < recorded.dist(original.gaussians.means):
                return Original(turned, record.name, turned=True)
        return original

    @staticmethod
    def of_scene(
        scene: Gaussians, train: Sequence[Camera], held_out: Sequence[Camera], anchors: Tensor, name: str = ""
    ) -> Original:
        """A fitted scene, held as a PLY."""
        source = splats.as_ply(scene)
        return Original(source, name, train, held_out, anchors.cpu()[source.usable])

    def seen_from(self, dataset: Path | None) -> Original:
        if dataset is not None:
            from w2m_ns.files.datasets import read_cameras

            self._take(read_cameras(dataset, getattr(self.source, "origin", None)), dataset)
        return self

    def _take(self, cameras: list[Camera], dataset: Path) -> None:
        """Take a dataset's cameras, holding out every eighth."""
        if len(cameras) < 2:
            raise W2MError(f"{dataset} has only one camera; one more is needed to check the mark.")
        probes = spread(cameras[::8], MAX_VIEWS)
        if 2 * sum(map(self._sees, probes)) <= len(probes):
            raise W2MError(
                f"The cameras of {dataset} do not see the splat, so they are in other coordinates. "
                "Leave out --cameras to take viewpoints from the geometry."
            )
        self.train, self.held_out = [camera for index, camera in enumerate(cameras) if index % 8], cameras[::8]

    def _large_enough(self, path: Path) -> Original:
        if len(self.gaussians) < MIN_GAUSSIANS:
            raise W2MError(
                f"{path} is too small to carry a mark: it has {len(self.gaussians):,} usable Gaussians, "
                f"and at least {MIN_GAUSSIANS:,} are needed."
            )
        return self

    @property
    def ending(self) -> str:
        """Of the copies, unless another is asked for. A streamed scene's are folders, and have none."""
        return "" if isinstance(self.source, Streamed) else self.source.ending or ".sog"

    @cached_property
    def gaussians(self) -> Gaussians:
        """The usable rows; of a streamed scene, the finest level without its higher harmonics."""
        return self._level(0) if isinstance(self.source, Streamed) else self.source.usable_rows()

    @cached_property
    def chunks(self) -> list[Chunk]:
        """In the order of the record's parts. The environment, drawn with any level, goes with the finest."""
        chunks = self.source.chunks if isinstance(self.source, Streamed) else []
        return sorted(chunks, key=level_of)

    @cached_property
    def digest(self) -> str:
        return scene_digest(self.gaussians)

    def under(self, record: Record, key: Key) -> Original:
        """As its record holds it, so that no copy depends on the wrapping that it came in this time."""
        if self.ending != ".glb" and self.is_stored_in(record, key):
            return self
        held = Original.of_record(record, key)
        return replace(self, source=held.source, turned=held.turned)

    def is_of(self, record: Record, key: Key) -> bool:
        """Whether the record was made for these very Gaussians."""
        same = not isinstance(self.source, Streamed) and record.scene == self.digest
        return same or self.is_stored_in(record, key)

    def is_stored_in(self, record: Record, key: Key) -> bool:
        return sorted(entry["sha256"] for entry in record.files(key).entries.values()) == self._hashes

    def new_record(self, key: Key, salt: bytes | None, progress: Progress) -> Record:
        """Design the fingerprint, once for each level of detail."""
        from w2m_ns.fingerprint.design import design

        salt = salt or new_salt()
        finest = design(self.gaussians, key, salt, self.train, progress)

        def parts() -> Iterator[Part]:
            if not isinstance(self.source, Streamed):
                yield Part(0, self.gaussians, finest.carrier.arrays(), self.source.usable.numpy())
                return
            level, carrier, start = 0, finest.carrier, 0
            for done, chunk in enumerate(self.chunks):
                if level_of(chunk) != level:
                    level, start = level_of(chunk), 0
                    carrier = design(self._level(level), key, salt, self.train, progress).carrier
                progress("Storing the original", done, len(self.chunks))
                splat = self.source.load(chunk)
                rows = slice(start, start := start + int(splat.usable.sum()))
                yield Part(level, splat.usable_rows(), carrier.select(rows).arrays(), splat.usable.numpy())

        fitted = self.anchor_of is not None and isinstance(self.source, Splat) and self.source.usable.all()
        return new_record(key, salt, parts(), {} if fitted else self.source.files(), finest.held_out, self.name)

    @cached_property
    def _hashes(self) -> list[str]:
        return sorted(hashlib.sha256(content).hexdigest() for content in self.source.files().values())

    def _level(self, level: int) -> Gaussians:
        assert isinstance(self.source, Streamed)
        loaded = (self.source.load(chunk).usable_rows() for chunk in self.chunks if level_of(chunk) == level)
        return Gaussians.cat([replace(each, sh_rest=torch.zeros(len(each), 0, 3)) for each in loaded])

    @torch.no_grad()
    def _sees(self, camera: Camera) -> bool:
        from w2m_ns.render import render

        return float(render(self.gaussians, camera.scaled(128 / camera.width)).alpha.mean()) >= _MIN_COVERAGE


def level_of(chunk: Chunk) -> int:
    return max(chunk.level, 0)
