"""The original in one output format. It is converted once, and each copy only revises it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.files import splats
from w2m_ns.files.splats import Chunk, Splat, Streamed
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Record
from w2m_ns.mark.record.database import MALFORMED, damaged
from w2m_ns.mark.record.ledger import note_once, read_note
from w2m_ns.publish.original import Original

Change = Mapping[str, Tensor]
"""What a copy adds to each field. Its rows are the usable ones, part after part."""

_DECODED_AGAIN = 2_000_000
"""Past this many Gaussians, only the colours of a written file are decoded, to save memory."""


class Master(Protocol):
    @property
    def gaussians(self) -> Gaussians:
        """``Original.gaussians``, row for row, as this format keeps them."""

    def write(self, path: Path, change: Change) -> None: ...

    def read(self, path: Path) -> Tensor:
        """[N, 3]: what the file at ``path`` adds to this master's ``sh0``."""

    def scene(self, path: Path, added: Tensor) -> Gaussians:
        """The file at ``path``, to be drawn. ``added`` is what ``read`` gave."""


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


class _File:
    def __init__(
        self, source: Splat, target: Splat, order: Tensor, usable: np.ndarray | None, turned: bool = False
    ) -> None:
        self._source, self._target, self._usable, self._turned = source, target, _rows(usable), turned
        self._rows = self._usable if target is source else order.argsort()[self._usable]
        """Where each usable row of the original is in the target."""
        self._stored = target.colours()
        self._exact = (self._stored if target is source else source.colours())[self._usable]

    @cached_property
    def gaussians(self) -> Gaussians:
        return self._target.gaussians.map(lambda values: values[self._rows])

    def write(self, path: Path, change: Change) -> None:
        """The change goes on the original's own values, so that they are quantised only once."""
        revised = {}
        for name, added in change.items():
            exact = self._exact if name == "sh0" else getattr(self._source.gaussians, name)[self._usable]
            revised[name] = (self._stored if name == "sh0" else getattr(self._target.gaussians, name)).clone()
            revised[name][self._rows] = exact + added
        if revised.keys() == {"sh0"}:
            self._target.write_colours(path, revised["sh0"])
        else:
            splats.write_splat(path, replace(self._target.gaussians, **revised), self._target)

    def read(self, path: Path) -> Tensor:
        colours = splats.open_splat(path).colours()
        if colours.shape != self._stored.shape:
            raise W2MError(f"{path} has another number of Gaussians than the original.")
        return (colours - self._stored)[self._rows]

    def scene(self, path: Path, added: Tensor) -> Gaussians:
        if len(added) > _DECODED_AGAIN:
            return replace(self.gaussians, sh0=self.gaussians.sh0 + added)
        splat = splats.open_splat(path)
        return ((splats.turned_glb(splat) if self._turned else None) or splat).usable_rows()


class _Tree:
    """A streamed scene, of which one chunk at a time is in memory."""

    def __init__(self, original: Original, source: Streamed, usable: Sequence[np.ndarray | None]) -> None:
        self._original, self._source = original, source
        self._places: dict[str, tuple[Tensor | slice, slice]] = {}
        """By chunk: its usable rows, and where they are in a change."""
        start = 0
        for chunk, rows in zip(original.chunks, usable, strict=True):
            count = chunk.count if rows is None else int(rows.sum())
            self._places[chunk.name] = _rows(rows), slice(start, start := start + count)

    @property
    def gaussians(self) -> Gaussians:
        return self._original.gaussians

    def write(self, path: Path, change: Change) -> None:
        def recolour(chunk: Chunk, splat: Splat) -> Tensor:
            (rows, place), colours = self._places[chunk.name], splat.colours().clone()
            colours[rows] += change["sh0"][place]
            return colours

        self._source.write_colours(path, recolour)

    def read(self, path: Path) -> Tensor:
        written, chunks = splats.open_streamed(path), self._original.chunks
        added = ((written.load(chunk).colours() - self._source.load(chunk).colours()) for chunk in chunks)
        return torch.cat([each[self._places[chunk.name][0]] for chunk, each in zip(chunks, added, strict=True)])

    def scene(self, path: Path, added: Tensor) -> Gaussians:
        return replace(self.gaussians, sh0=self.gaussians.sh0 + added[: len(self.gaussians)])


def _rows(usable: np.ndarray | None) -> Tensor | slice:
    return slice(None) if usable is None else torch.from_numpy(usable)
