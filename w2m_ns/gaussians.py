"""A set of 3D Gaussians, with values as a PLY file stores them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

SH_C0 = 0.28209479177387814
"""A Gaussian's base colour is ``0.5 + SH_C0 * sh0``."""


@dataclass(frozen=True)
class Gaussians:
    """Float32 tensors on one device, a row per Gaussian."""

    means: Tensor  # [N, 3]
    log_scales: Tensor  # [N, 3]
    quats: Tensor  # [N, 4], wxyz, of any length
    opacity_logits: Tensor  # [N]
    sh0: Tensor  # [N, 3]
    sh_rest: Tensor  # [N, K, 3], K in 0, 3, 8, 15

    def __len__(self) -> int:
        return self.means.shape[0]

    @property
    def device(self) -> torch.device:
        return self.means.device

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.sh_rest.shape[1] + 1) - 1

    def tensors(self) -> dict[str, Tensor]:
        """The fields by name; ``Gaussians(**g.tensors())`` rebuilds the set."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def map(self, change: Callable[[Tensor], Tensor]) -> Gaussians:
        return Gaussians(**{name: change(value) for name, value in self.tensors().items()})

    def to(self, device: torch.device | str) -> Gaussians:
        return self.map(lambda value: value.to(device))

    def select(self, rows: Tensor) -> Gaussians:
        """The rows named by a mask or by indices."""
        indices = (rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows).to(self.device)
        return self.map(lambda value: value.index_select(0, indices))

    @staticmethod
    def cat(parts: Sequence[Gaussians]) -> Gaussians:
        return Gaussians(**{name: torch.cat([getattr(part, name) for part in parts]) for name in parts[0].tensors()})


def rotation_matrices(quats_wxyz: Tensor) -> Tensor:
    """[N, 4] quaternions of any length to [N, 3, 3] matrices whose columns are the Gaussians' axes."""
    w, x, y, z = torch.nn.functional.normalize(quats_wxyz, dim=-1).unbind(-1)
    rows = (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )
    return torch.stack([torch.stack(row, -1) for row in rows], -2)
