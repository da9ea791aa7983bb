"""The keyed decoder: features drawn from the owner's key, and a projection fitted to the scene."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind import search
from w2m_ns.blind.decoders.features import BANKS, FEATURES, Features
from w2m_ns.errors import W2MError
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import BITS
from w2m_ns.render.transfers import constant

ENERGY_FLOOR = 30.0
"""Added to a bank's energy, so that an empty picture reads as zero."""
NULL_CHANNELS = 48
"""Outputs after the bits that nothing is written to. They show how noisy a reading is."""
_BLEND = ((0.3, 0.95), (1.0, 0.0))
"""Both banks carry the same bits. These are their shares in the reading in colour and in the reading in grey."""
_VERSION = 1


@dataclass(frozen=True)
class KeyedDecoder:
    features: Features
    projection: Tensor  # [FEATURES, B + NULL_CHANNELS]
    size: int
    kind: ClassVar[str] = "keyed"
    ignores_margins: ClassVar[bool] = True

    @property
    def bits(self) -> int:
        return self.projection.shape[1] - NULL_CHANNELS

    def heads(self, image: Tensor, windows: Tensor) -> Tensor:
        """[windows, 2, B + NULL_CHANNELS]: in colour and in grey, with about the same noise whatever the area."""
        cells = self.features.of_cells(image, search.CELL // 2, search.CELL // 2)
        sums, energy = (torch.tensordot(windows, part) for part in cells)
        banks = torch.stack([sums[:, bank] @ self.projection[bank] for bank in BANKS], 1)
        return constant(_BLEND, sums) @ (banks * (energy[..., None] + ENERGY_FLOOR).rsqrt())

    def logits(self, image: Tensor) -> Tensor:
        return self.heads(image, search.windows(*image.shape[1:])[:1].to(image, non_blocking=True))[0, :, : self.bits]

    def state(self) -> dict[str, np.ndarray]:
        projection = self.projection.cpu().numpy()
        return {"version": np.array(_VERSION), "size": np.array(self.size), "projection": projection}

    @staticmethod
    def from_state(key: Key, salt: bytes, state: Mapping[str, np.ndarray]) -> KeyedDecoder:
        version, size, projection = (state.get(name, np.empty(0)) for name in ("version", "size", "projection"))
        if version.shape == () and version > _VERSION:
            raise W2MError(f"The record's reader has version {version}. Upgrade W2M to use it.")
        shapes = [(FEATURES, bits + NULL_CHANNELS) for bits in BITS]
        sound = version.shape == size.shape == () and 32 <= size <= 1024
        if not (sound and projection.shape in shapes and np.isfinite(projection).all()):
            raise W2MError("The record is damaged: its reader is incomplete.")
        return KeyedDecoder(Features.from_key(key, salt), torch.tensor(projection, dtype=torch.float32), int(size))

    def to(self, device: torch.device | str) -> KeyedDecoder:
        return replace(self, features=self.features.to(device), projection=self.projection.to(device))
