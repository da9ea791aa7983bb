"""Decoded photos, kept on disk so that memory does not grow with their number."""

from __future__ import annotations

import math
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from w2m_ns.cameras import Camera, View


def _varies(view: View) -> bool:
    pixels = view.pixels.flatten(1) if view.mask is None else view.pixels[:, view.mask]
    pixels = pixels if len(pixels) == 3 else pixels * (pixels[3] > 0)
    return bool((pixels != pixels[:, :1]).any())


class PhotoStore(Sequence[View]):
    """The file has no name, so it goes with the process however that ends. The system caches what memory allows."""

    def __init__(self, views: Iterable[View], folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[tuple[Camera, int, int, bool]] = []
        self.varied = False
        """Whether any photo shows more than one colour where it is neither masked nor transparent."""
        for view in views:
            self.varied = self.varied or _varies(view)
            self._entries.append((view.camera, self._file.tell(), len(view.pixels), view.mask is not None))
            self._file.write(view.pixels.contiguous().numpy().data)
            if view.mask is not None:
                self._file.write(view.mask.contiguous().numpy().data)

    @property
    def has_alpha(self) -> bool:
        return any(channels == 4 for _, _, channels, _ in self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        camera, start, channels, masked = self._entries[index]
        shape = channels + masked, camera.height, camera.width
        planes = torch.empty(math.prod(shape), dtype=torch.uint8)
        self._file.seek(start)
        self._file.readinto(planes.numpy().data)
        return View(camera, planes.view(shape)[:channels], planes.view(shape)[-1].bool() if masked else None)
