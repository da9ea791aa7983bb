"""How chips become a change of each Gaussian, and back. `Carrier.added` and what it calls are part of the format.

Every Gaussian i lies in one cell at each scale s, and every cell has a chip and a sign:

    change[i] = gain * amplitude[i] * sum over s of weight[s] * sign[s, i] * chips[index[s, i]]

It is added to red, green and blue alike, so it survives greyscale. A thief who guesses each Gaussian's brightness anew
loses it, so the chips that follow these change three more things, and each must be spoilt too. The next two change the
log scales (k = 0) and the opacity's logit (k = 1):

    reshaping[k, i] = gain * amplitude[i] * shape[k] * sign[0, i] * chips[index[0, i] + 1 + k]

and the third gives a `change`, times `tint`, from yellow to blue at constant luma.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.mark.chips import CHIPS
from w2m_ns.mark.record import Part

_YELLOW = -33 / 256
"""What red and green gain for a unit of blue, so that the luma of Rec. 601 stays as it is."""


@dataclass(frozen=True, eq=False)
class Carrier:
    amplitudes: np.ndarray  # [N] float16, in units of colour
    cells: np.ndarray  # [S, N] uint16: the chip's index, plus CHIPS where its sign is negative
    weights: np.ndarray  # [S] float32
    psnr: float
    """Of a copy at a gain of 1: the mean over views, on covered pixels."""
    shape: np.ndarray | None = None  # [2] float32; None before version 3
    tint: float = 0.0

    def __len__(self) -> int:
        return len(self.amplitudes)

    def gain(self, psnr: float) -> float:
        """The gain that gives this mean PSNR."""
        return 10 ** ((self.psnr - psnr) / 20)

    def change(self, chips: np.ndarray, gain: float = 1.0) -> np.ndarray:
        """[N] float32."""
        return self._spread(chips[:, None], self.weights)[0] * np.float32(gain)

    def reshaping(self, chips: np.ndarray, gain: float = 1.0) -> np.ndarray:
        """[2, N] float32."""
        factors = np.zeros(2, np.float32) if self.shape is None else self.shape * np.float32(gain)
        return self._spread(np.c_[np.roll(chips, -1), np.roll(chips, -2)].astype(np.float32) * factors, [np.float32(1)])

    def added(self, chips: np.ndarray, gain: float = 1.0) -> dict[str, Tensor]:
        """What a copy adds to the Gaussians' fields."""
        if self.shape is None:
            return {"sh0": sh0_shift(self.change(chips, gain))}
        colours = self._spread(np.c_[chips, np.roll(chips, -3)], self.weights)
        grey, blue = sh0_shift(colours[0] * np.float32(gain)), sh0_shift(colours[1] * np.float32(gain * self.tint))
        yellow, (sizes, opacities) = blue * _YELLOW + grey, torch.from_numpy(self.reshaping(chips, gain))
        return {
            "sh0": torch.cat([yellow, yellow, blue + grey], 1),
            "log_scales": sizes[:, None],
            "opacity_logits": opacities,
        }

    def _spread(self, chips: np.ndarray, weights: Iterable[np.float32]) -> np.ndarray:
        """[CHIPS, K] to [K, N], over the first scales. Only single products and sums, which round alike everywhere."""
        signed = np.concatenate([chips, -chips]).astype(np.float32)
        total = np.zeros((len(self), chips.shape[1]), np.float32)
        for weight, cells in zip(weights, self.cells, strict=False):
            total += (weight * signed).take(cells, 0, mode="wrap")
        return np.multiply(total.T, torch.from_numpy(self.amplitudes).float().numpy(), order="C")

    def fold_tint(self, values: np.ndarray) -> np.ndarray:
        """[N] of blue minus luma, to [CHIPS]."""
        return self.tint * np.roll(self.fold(values), 3)

    def fold_reshaping(self, values: np.ndarray) -> np.ndarray:
        """[2, N] to [CHIPS]: the transpose of `reshaping`."""
        total = np.zeros(CHIPS)
        for k, factor in enumerate(() if self.shape is None else self.shape):
            signed = factor * np.bincount(self.cells[0], values[k] * self.amplitudes.astype(np.float64), 2 * CHIPS)
            total += np.roll(signed[:CHIPS] - signed[CHIPS:], 1 + k)
        return total

    def fold(self, values: np.ndarray) -> np.ndarray:
        """[N] to [CHIPS]: the transpose of `change`."""
        rows = np.flatnonzero(values)
        scaled, signed = values[rows] * self.amplitudes[rows].astype(np.float64), np.zeros(2 * CHIPS)
        for weight, cells in zip(self.weights, self.cells, strict=True):
            signed += weight * np.bincount(cells[rows], scaled, 2 * CHIPS)
        return signed[:CHIPS] - signed[CHIPS:]

    def select(self, rows: np.ndarray | slice) -> Carrier:
        return replace(self, amplitudes=self.amplitudes[rows], cells=self.cells[:, rows])

    def arrays(self) -> dict[str, np.ndarray]:
        """What a record stores."""
        stored = {"amplitudes": self.amplitudes, "cells": np.ascontiguousarray(self.cells), "weights": self.weights}
        later = {} if self.shape is None else {"shape": self.shape, "tint": np.array(self.tint, np.float32)}
        return stored | {"psnr": np.array(self.psnr)} | later

    @staticmethod
    def joined(parts: Iterable[Mapping[str, np.ndarray]]) -> Carrier:
        """From the `arrays` of each of its pieces."""
        if len(pieces := [*map(Carrier.of, parts)]) == 1:
            return pieces[0]
        amplitudes, cells = [each.amplitudes for each in pieces], [each.cells for each in pieces]
        return replace(pieces[0], amplitudes=np.concatenate(amplitudes), cells=np.concatenate(cells, 1))

    @staticmethod
    def of(arrays: Mapping[str, np.ndarray]) -> Carrier:
        names = "amplitudes", "cells", "weights", "psnr"
        amplitudes, cells, weights, psnr = (arrays.get(name, np.empty(0)) for name in names)
        shaped = amplitudes.ndim == weights.ndim == psnr.size == 1 and cells.shape == (len(weights), len(amplitudes))
        shape, tint = arrays.get("shape"), arrays.get("tint", np.zeros(()))
        shaped &= tint.size == 1 and (shape is None or shape.shape == (2,))
        if not (shaped and cells.dtype == np.uint16 and cells.max(initial=0) < 2 * CHIPS):
            raise W2MError("The record is damaged: its fingerprint carrier is incomplete.")
        return Carrier(amplitudes, cells, weights, float(psnr.item()), shape, float(tint.item()))


@dataclass(frozen=True, eq=False)
class Reference:
    """The original at one level of detail, with its rows in the carrier's order."""

    gaussians: Gaussians
    carrier: Carrier

    @staticmethod
    def of(parts: Iterable[Part]) -> Reference:
        parts = list(parts)
        gaussians = parts[0].gaussians if len(parts) == 1 else Gaussians.cat([part.gaussians for part in parts])
        return Reference(gaussians, Carrier.joined(p.carrier for p in parts))


def sh0_shift(change: np.ndarray | Tensor) -> Tensor:
    """[N] changes of brightness to [N, 1] changes of `sh0`."""
    return torch.from_numpy(np.asarray(change) * np.float32(1 / SH_C0))[:, None]


def plus(gaussians: Gaussians, added: Mapping[str, Tensor]) -> Gaussians:
    return replace(gaussians, **{k: getattr(gaussians, k) + v.to(gaussians.device) for k, v in added.items()})
