"""The keyed decoder's features, drawn from the owner's key. They are part of the record format and cannot change.

At each place the descriptors pass through keyed cosines, which give that kind of place a pseudo-random signature. A
feature is the sum over the picture of one descriptor times one cosine, so a mark needs no alignment: it leans the
colour one way wherever the picture looks a certain way. There are two banks. The first uses luma alone. The second sums
chroma, under cosines that range from all luma to all chroma: the former suit textured surfaces, and the latter let the
mark be its own landmark on smooth ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.blind.decoders.descriptors import CHROMA, LUMA, describe
from w2m_ns.mark.key import Key

_LUMA_COSINES, _CHROMA_COSINES, _WITHOUT_CHROMA = 40, 64, 8
_SPLIT = LUMA * _LUMA_COSINES
FEATURES = _SPLIT + CHROMA * _CHROMA_COSINES
BANKS = slice(0, _SPLIT), slice(_SPLIT, FEATURES)


def keyed_normal(key: Key, salt: bytes, purpose: str, rows: int, columns: int) -> np.ndarray:
    radius, angle = key.uniform(salt, purpose, 2 * rows * columns).reshape(2, rows, columns)
    return np.sqrt(-2 * np.log(radius)) * np.cos(2 * math.pi * angle)


def _in_cells(values: Tensor, height: int, width: int) -> Tensor:
    """[D, h, w] to [rows, columns, D, height * width], padded with zeros."""
    padded = functional.pad(values, (0, -values.shape[2] % width, 0, -values.shape[1] % height))
    return padded.unflatten(2, (-1, width)).unflatten(1, (-1, height)).permute(1, 3, 0, 2, 4).flatten(3)


@dataclass(frozen=True)
class Bank:
    frequencies: Tensor  # [J, C], over the first C descriptors
    phases: Tensor  # [J]
    first: int  # The descriptors from here to C are the ones summed.

    def sums_in_torch(self, values: Tensor, height: int, width: int) -> Tensor:
        """[rows, columns, C - first, J]. This defines the features, and is what a GPU runs."""
        cells = _in_cells(values[: self.frequencies.shape[1]], height, width)
        waves = (self.frequencies.to(cells) @ cells + self.phases.to(cells)[:, None]).cos()
        return cells[:, :, self.first :] @ waves.transpose(2, 3)


class _SumsOnCpu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, bank: Bank, energy: Tensor, height: int, width: int) -> Tensor:
        from w2m_ns.kernels import cosines, simd

        planes, (count, depth) = values.detach().contiguous().numpy(), bank.frequencies.shape
        active = np.ascontiguousarray(np.argwhere(energy.numpy() > 1e-6))  # Empty background sums to nothing.
        fixed = planes, bank.frequencies.numpy(), bank.phases.numpy(), np.array([bank.first, height, width]), active
        context.run = lambda sums, d_values: cosines.run(*fixed, sums.numpy(), d_values.numpy(), simd.workers())
        context.shape, sums = values.shape, torch.zeros(*energy.shape, depth - bank.first, count)
        context.run(sums, torch.empty(0, 0, 0))
        return sums

    @staticmethod
    def backward(context: Any, d_sums: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        d_values = torch.zeros(context.shape)
        context.run(d_sums.contiguous(), d_values)
        return d_values, None, None, None, None


@dataclass(frozen=True)
class Features:
    banks: tuple[Bank, Bank]

    @staticmethod
    def from_key(key: Key, salt: bytes) -> Features:
        def draw(name: str, count: int, depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            lengths, turns = key.uniform(salt, f"reader {name} lengths and phases", 2 * count).reshape(2, count)
            return keyed_normal(key, salt, f"reader {name} directions", count, depth), lengths[:, None], turns

        def bank(frequencies: np.ndarray, turns: np.ndarray, first: int) -> Bank:
            return Bank(torch.tensor(frequencies).float(), torch.tensor(2 * math.pi * turns).float(), first)

        luma, lengths, turns = draw("luma", _LUMA_COSINES, LUMA)
        grey = bank(luma * (0.5 + 1.4 * lengths) / math.sqrt(LUMA), turns, 0)
        both, lengths, turns = draw("chroma", _CHROMA_COSINES, LUMA + CHROMA)
        rank = np.arange(_CHROMA_COSINES)[:, None]
        both[:, :LUMA] *= (0.4 + 1.1 * lengths) / math.sqrt(LUMA) * (1 - rank / (_CHROMA_COSINES - 1))
        both[:, LUMA:] *= 1.6 * (0.5 + lengths) / math.sqrt(CHROMA) * (rank >= _WITHOUT_CHROMA)
        return Features((grey, bank(both, turns, LUMA)))

    def of_cells(self, image: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
        """Features [rows, columns, FEATURES] and each bank's energy [rows, columns, 2], in cells of descriptors."""
        values = describe(image)
        squares = values.detach().square()
        energy = _in_cells(torch.stack([squares[:LUMA].mean(0), squares[LUMA:].mean(0)]), height, width).sum(3)
        if image.device.type == "cpu":
            grey, colour = self.banks
            sums = [
                _SumsOnCpu.apply(values[:LUMA], grey, energy[..., 0], height, width),
                _SumsOnCpu.apply(values, colour, energy.sum(2), height, width),
            ]
        else:
            sums = [bank.sums_in_torch(values, height, width) for bank in self.banks]
        return torch.cat([part.flatten(2) for part in sums], 2), energy

    def to(self, device: torch.device | str) -> Features:
        grey, colour = (Bank(bank.frequencies.to(device), bank.phases.to(device), bank.first) for bank in self.banks)
        return Features((grey, colour))
