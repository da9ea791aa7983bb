"""Fingerprinted copies that exist only in memory, for made-up recipients. The record does not learn of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from w2m_ns.fingerprint.carrier import Carrier
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.mark.chips import chip_seed, chips
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Record


@dataclass(frozen=True, eq=False)
class Copier:
    original: Gaussians
    carrier: Carrier
    key: Key
    salt: bytes
    gain: float = 1.0

    @staticmethod
    def of_record(record: Record, key: Key, device: torch.device) -> Copier:
        """At the finest level of detail."""
        parts = list(record.parts(key, record.levels[0]))
        carrier = Carrier.cat([Carrier.from_arrays(part.carrier) for part in parts])
        return Copier(Gaussians.cat([part.gaussians for part in parts]).to(device), carrier, key, record.salt)

    def change(self, message: Message) -> Tensor:
        """[N]: what this recipient's fingerprint adds to each Gaussian's brightness."""
        return torch.from_numpy(self.carrier.change(chips(chip_seed(self.key, self.salt, message)), self.gain))

    def brightened(self, change: Tensor, scene: Gaussians | None = None) -> Gaussians:
        """The original, or a scene with its rows, with this change."""
        scene = self.original if scene is None else scene
        return replace(scene, sh0=scene.sh0 + change[:, None].to(scene.device) / SH_C0)
