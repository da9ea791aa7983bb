"""The original in one output format. It is converted once, and each copy only revises it."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.files import splats
from w2m_ns.files.splats import Revision, Splat, Streamed
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Record
from w2m_ns.mark.record.database import MALFORMED, damaged
from w2m_ns.mark.record.ledger import note_once, read_note
from w2m_ns.publish.editions import Change
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.original import Original

_DECODED_AGAIN = 2_000_000
"""Past this many Gaussians, a check decodes only a file's colours, to save memory, and draws them on the last copy."""


class Master(Protocol):
    def write(self, path: Path, change: Change) -> None: ...

    def read(self, path: Path) -> Tensor:
        """[N, 3]: what the file at ``path`` adds to this master's ``sh0``."""

    def scene(self, path: Path) -> Gaussians:
        """The file at ``path``, row for row as ``Original.gaussians``."""


def master(original: Original, ending: str, record: Record, key: Key, usable: Sequence[np.ndarray | None]) -> Master:
    """``usable`` has each part's rows."""
    if isinstance(original.source, Streamed):
        return _Tree(original, original.source, usable)
    source, note = original.source, f"master {ending}"
    if ending != ".sog" or original.ending == ending:
        return _File(source, *splats.convert(source, ending), usable[0], original.turned)
    # Making a SOG clusters the harmonics, which is slow and differs between machines. So the record keeps the result.
    vault = record.vault(key)
    if not (kept := read_note(record.database, note)):
        target, order = splats.convert(source, ending)
        made = {"files": vault.put_all(target.files()), "order": vault.put(order.numpy())}
        if (kept := note_once(record.database, note, made)) == made:
            return _File(source, target, order, usable[0])
    try:
        files = {name: array.tobytes() for name, array in vault.get_all(kept["files"]).items()}
        return _File(source, splats.splat_from_files(files), torch.from_numpy(vault.get(kept["order"])), usable[0])
    except MALFORMED:
        raise damaged(record.database.label) from None


class Reviser:
    """Makes copies of one file: a whole scene, or the chunk that is this ``part`` of the record."""

    def __init__(
        self, source: Splat, target: Splat, order: Tensor | None, usable: np.ndarray | None, part: int = 0
    ) -> None:
        self._source, self._target, self._usable, self._part = source, target, _rows(usable), part
        self._rows = self._usable if order is None or target is source else order.argsort()[self._usable]
        """Where each usable row of the original is in the target."""

    @cached_property
    def _stored(self) -> Tensor:
        return self._target.colours()

    def _exact(self, name: str) -> Tensor:
        return (self._source.colours() if name == "sh0" else getattr(self._source.gaussians, name))[self._usable]

    def _values(self, change: Change) -> dict[str, Tensor]:
        """For each of the target's rows. The change goes on the original's values, so they are rounded only once."""
        values = change.values(self._part, self._exact)
        for name, usable in values.items() if isinstance(self._rows, Tensor) else ():
            values[name] = (self._stored if name == "sh0" else getattr(self._target.gaussians, name)).clone()
            values[name][self._rows] = usable
        return values

    @property
    def personal(self) -> set[str]:
        """The names in `content` whose bytes depend on the recipient, if there is no blind mark."""
        return self._target.changing

    def revision(self, change: Change) -> Revision:
        return self._target.revised(self._values(change), change.slight)

    def content(self, change: Change) -> dict[str, bytes]:
        """The copy's files by name, as `write` makes them. A copy that is one file has the empty name."""
        if change.edition.blind.keys() <= {"sh0"}:
            return self.revision(change).files()
        with tempfile.TemporaryDirectory() as folder:
            self.write(path := Path(folder, f"copy{self._target.ending}"), change)
            files = {each.name: each for each in path.iterdir()} if path.is_dir() else {"": path}
            return {name: file.read_bytes() for name, file in files.items()}

    def write(self, path: Path, change: Change) -> None:
        if change.edition.blind.keys() <= {"sh0"}:
            self.revision(change).write(path)
        else:
            splats.write_splat(path, replace(self._target.gaussians, **self._values(change)), self._target)

    @staticmethod
    def of_chunk(splat: Splat, fingerprints: Fingerprints, part: int) -> Reviser:
        return Reviser(splat, splat, None, fingerprints.rows(part), part)


class _File(Reviser):
    def __init__(
        self, source: Splat, target: Splat, order: Tensor, usable: np.ndarray | None, turned: bool = False
    ) -> None:
        super().__init__(source, target, order, usable)
        self._turned, self._written = turned, dict[str, Tensor]()

    def _values(self, change: Change) -> dict[str, Tensor]:
        values = super()._values(change)
        self._written = values if len(self._target) > _DECODED_AGAIN else {}
        return values

    def read(self, path: Path) -> Tensor:
        colours = splats.open_splat(path).colours()
        if colours.shape != self._stored.shape:
            raise W2MError(f"{path} has another number of Gaussians than the original.")
        return (colours - self._stored)[self._rows]

    def scene(self, path: Path) -> Gaussians:
        if self._written:
            values = self._written | {"sh0": splats.open_splat(path).colours()}
            return replace(self._target.gaussians, **values).map(lambda values: values[self._rows])
        splat = splats.open_splat(path)
        written = ((splats.turned_glb(splat) if self._turned else None) or splat).gaussians
        return written.map(lambda values: values[self._rows])


class _Tree:
    """A streamed scene, of which one chunk at a time is in memory."""

    def __init__(self, original: Original, source: Streamed, usable: Sequence[np.ndarray | None]) -> None:
        self._source, self._chunks, self._usable = source, original.chunks, usable

    def write(self, path: Path, change: Change) -> None:
        parts = {chunk: part for part, chunk in enumerate(self._chunks)}
        self._source.write(
            path, lambda chunk, splat: Reviser.of_chunk(splat, change.fingerprints, parts[chunk]).revision(change)
        )

    def read(self, path: Path) -> Tensor:
        written = splats.open_streamed(path)
        added = ((written.load(chunk).colours() - self._source.load(chunk).colours()) for chunk in self._chunks)
        return torch.cat([each[_rows(usable)] for each, usable in zip(added, self._usable, strict=True)])

    def scene(self, path: Path) -> Gaussians:
        return Original(splats.open_streamed(path)).gaussians


def _rows(usable: np.ndarray | None) -> Tensor | slice:
    return slice(None) if usable is None else torch.from_numpy(usable)
