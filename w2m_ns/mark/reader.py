"""The keyed reader: random features drawn from the owner's key, and a projection fitted to the scene.

At each place the luma descriptors pass through keyed cosines, which give that kind of place a pseudo-random signature.
A feature is the sum over the picture of one descriptor times one cosine, so a mark needs no alignment: it leans the
colour one way wherever the picture looks a certain way. Luma and chroma descriptors form two banks that carry the same
bits, and a grey picture still has the first. The features are part of the record format and cannot change.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.mark import search
from w2m_ns.mark.descriptors import CHROMA, LUMA, describe, in_cells
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import BITS, Reading

COSINES = 64
BANKS = (slice(0, LUMA * COSINES), slice(LUMA * COSINES, (LUMA + CHROMA) * COSINES))
FEATURES = BANKS[1].stop
QUIET = 30.0
"""Added to a bank's energy, so that an empty picture reads as zero."""
_BLEND = ((0.45, 0.9), (1.0, 0.0))
_VERSION = 1
_BATCH = 4096


def keyed_normal(key: Key, salt: bytes, purpose: str, rows: int, columns: int) -> np.ndarray:
    radius, angle = key.uniform(salt, purpose, 2 * rows * columns).reshape(2, rows, columns)
    return np.sqrt(-2 * np.log(radius)) * np.cos(2 * math.pi * angle)


@dataclass(frozen=True)
class Features:
    frequencies: Tensor  # [COSINES, LUMA]
    phases: Tensor  # [COSINES, 1]

    @staticmethod
    def from_key(key: Key, salt: bytes, device: torch.device | str = "cpu") -> Features:
        directions = keyed_normal(key, salt, "reader directions", COSINES, LUMA)
        lengths, phases = key.uniform(salt, "reader lengths and phases", 2 * COSINES).reshape(2, COSINES, 1)
        frequencies = directions / np.linalg.norm(directions, axis=1, keepdims=True) * (0.5 + 1.4 * lengths)
        return Features(*(torch.tensor(part).float().to(device) for part in (frequencies, 2 * math.pi * phases)))

    def of_cells(self, image: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
        """Features [rows, columns, FEATURES] and energies [rows, columns, 2] in cells of so many descriptors."""
        cells = in_cells(torch.cat(describe(image)), height, width)
        squares = cells.detach().square().sum(3)
        energy = torch.stack([squares[..., :LUMA].mean(2), squares[..., LUMA:].mean(2)], 2)
        flat = cells.flatten(0, 1)
        if image.device.type != "cpu":
            return self._summed(flat).view(*cells.shape[:2], FEATURES), energy
        busy = (energy.sum(2).flatten() > 1e-6).nonzero()[:, 0]  # Empty background sums to nothing.
        parts = [self._summed(part) for part in flat.index_select(0, busy).split(-(-_BATCH // flat.shape[2]))]
        sums = flat.new_zeros(len(flat), FEATURES).index_add(0, busy, torch.cat(parts))
        return sums.view(*cells.shape[:2], FEATURES), energy

    def _summed(self, cells: Tensor) -> Tensor:
        angles = torch.baddbmm(self.phases, self.frequencies.expand(len(cells), -1, -1), cells[:, :LUMA])
        return torch.bmm(cells, angles.cos().transpose(1, 2)).flatten(1)


@dataclass(frozen=True)
class KeyedReader:
    features: Features
    projection: Tensor  # [FEATURES, B]
    size: int
    kind: ClassVar[str] = "keyed"

    @property
    def bits(self) -> int:
        return self.projection.shape[1]

    def _cells(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Each bank's sums [rows, columns, 2, B], and their energies [rows, columns, 2]."""
        sums, energy = self.features.of_cells(image, search.CELL // 2, search.CELL // 2)
        return torch.stack([sums[..., bank] @ self.projection[bank] for bank in BANKS], 2), energy

    @staticmethod
    def _heads(sums: Tensor, energy: Tensor) -> Tensor:
        """[..., 2, B] sums to logits in colour and in grey, whose noise is about 1 whatever the area."""
        return sums.new_tensor(_BLEND) @ (sums * (energy[..., None] + QUIET).rsqrt())

    def logits(self, image: Tensor) -> Tensor:
        sums, energy = self._cells(image)
        return self._heads(sums.sum((0, 1)), energy.sum((0, 1)))

    @torch.no_grad()
    def read(self, picture: Tensor) -> Reading:
        heads = np.zeros((len(search.LADDER), len(search.WINDOWS), 2, self.bits))
        for rung, image in search.rungs(picture.to(self.projection.device), self.size):
            sums, energy = self._cells(image)
            windows = search.windows(*image.shape[1:]).to(sums)
            pooled = self._heads(torch.tensordot(windows, sums), torch.tensordot(windows, energy))
            heads[rung] = pooled.cpu().numpy()
        return Reading(heads.reshape(-1, self.bits), search.best_guess(heads[:, :, 0]))

    def state(self) -> dict[str, np.ndarray]:
        projection = self.projection.cpu().numpy()
        return {"version": np.array(_VERSION), "size": np.array(self.size), "projection": projection}

    @staticmethod
    def from_state(key: Key, salt: bytes, state: Mapping[str, np.ndarray]) -> KeyedReader:
        version, size, projection = (state.get(name, np.empty(0)) for name in ("version", "size", "projection"))
        if version.shape == () and version > _VERSION:
            raise W2MError(f"The record's reader has version {version}. Upgrade W2M to use it.")
        sound = version.shape == size.shape == () and 32 <= size <= 1024
        if not (sound and projection.shape in [(FEATURES, bits) for bits in BITS] and np.isfinite(projection).all()):
            raise W2MError("The record is damaged: its reader is incomplete.")
        return KeyedReader(Features.from_key(key, salt), torch.tensor(projection, dtype=torch.float32), int(size))

    def to(self, device: torch.device | str) -> KeyedReader:
        features = Features(self.features.frequencies.to(device), self.features.phases.to(device))
        return replace(self, features=features, projection=self.projection.to(device))
