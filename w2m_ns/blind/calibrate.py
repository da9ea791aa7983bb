"""Fitting the keyed decoder to an unmarked scene, in closed form and without any message.

Each bank takes the leading generalised eigenvectors of S v = μ N v: where writing is easy and the scene is quiet.

    S = Σ_cells (r₁ r₂ᵀ + r₂ r₁ᵀ)        N = BIAS_WEIGHT M(regions) + DAMAGE_WEIGHT M(damaged) + M(cells) + ridge

r₁ and r₂ are a cell's responses to one random change of colours, under two stretches, backgrounds and distortions. M is
the features' second moment: over pictures and their quarters, over very noisy or compressed pictures, and over cells.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind import tuning
from w2m_ns.blind.augmentation import Distortion, backdrop
from w2m_ns.blind.config import WORKING_SIZE
from w2m_ns.blind.decoders.descriptors import LUMA, describe
from w2m_ns.blind.decoders.features import BANKS, Features, keyed_normal
from w2m_ns.blind.decoders.keyed import ENERGY_FLOOR, NULL_CHANNELS, KeyedDecoder
from w2m_ns.blind.views import ViewSampler
from w2m_ns.blind.visibility import masked_noise
from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.distortions import jpeg, noise, rescale
from w2m_ns.imaging.filters import blur, resize
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import BITS
from w2m_ns.progress import Progress, silent
from w2m_ns.render import frame_shares, lay_out, over

_CELL = 8
_MOVES_PIXELS = ("crop", "rotation", "combined")


def _detail_and_count(gaussians: Gaussians, camera: Camera) -> tuple[float, float]:
    """The share of the view that the decoder finds detail in, and in effect how many Gaussians draw the view."""
    layout = lay_out(gaussians, camera)
    layers = layout.paint(layout.colours().clamp_(min=0))
    detail = describe(over(layers, 0.5).clamp_(0, 1))[:LUMA].square().mean(0)
    shown = torch.from_numpy(frame_shares(gaussians, camera))
    entropy = torch.special.entr(shown / (shown.sum() + 1e-9)).sum()
    return float((detail * resize(1 - layers[3:], *detail.shape)).mean()), float(entropy.exp())


def working_size(gaussians: Gaussians, cameras: Sequence[Camera], size: int) -> int:
    """A small or plain subject offers few places to write, so it is read larger; one of few Gaussians, smaller."""
    samples = [camera.sized(size) for camera in cameras[:: -(-len(cameras) // 6)]]
    detail, count = np.mean([_detail_and_count(gaussians, camera) for camera in samples], 0)
    smallest, largest = tuning.SIZE_FACTORS
    wanted = size * np.clip(math.sqrt(tuning.AMPLE_DETAIL / (detail + 1e-6)), 1, largest)
    finest = max(math.sqrt(tuning.PIXELS_PER_GAUSSIAN * count), smallest * size, 32)
    return round(min(wanted, finest, 1024))


def _total(sums: Tensor, energy: Tensor) -> Tensor:
    """Cells' features, summed and scaled as the decoder does it."""
    return sums.sum((0, 1)) / (energy.sum() + ENERGY_FLOOR).sqrt()


def _second_moment(rows: list[Tensor]) -> Tensor:
    stacked = torch.stack(rows).double().cpu()
    return stacked.T @ stacked / len(rows)


class _Moments:
    """One bank's statistics."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.signal, self.local = torch.zeros(2, count, count, device=device)
        self.energy = torch.zeros((), device=device)
        self.regions: list[Tensor] = []
        self.damaged: list[Tensor] = []
        self.cells = 0

    def add_regions(self, sums: Tensor, energy: Tensor) -> None:
        """The whole picture and its quarters."""
        for cuts in (1, 2):
            for band, band_energy in zip(sums.tensor_split(cuts), energy.tensor_split(cuts), strict=True):
                for part, within in zip(band.tensor_split(cuts, 1), band_energy.tensor_split(cuts, 1), strict=True):
                    self.regions.append(_total(part, within))

    def directions(self, rotation: np.ndarray) -> Tensor:
        """The best directions mixed by `rotation`, so that every bit gets strong and weak ones; then the null channels.

        Each set is scaled so that the scene's noise is about 1.
        """
        local, signal = self.local.double().cpu() / (float(self.energy) + ENERGY_FLOOR), self.signal.double().cpu()
        # Regions show the scene's bias but are few; cells are many, and stand in for the rest of the noise.
        bias, floor = _second_moment(self.regions), 1e-6 * torch.eye(len(local))
        ridge = tuning.PRIOR_CELLS / (self.cells + tuning.PRIOR_CELLS) * local.diagonal().mean() * torch.eye(len(local))
        shifts = tuning.BIAS_WEIGHT * bias + tuning.DAMAGE_WEIGHT * _second_moment(self.damaged)
        whiten = torch.linalg.inv(torch.linalg.cholesky(shifts + local + ridge + floor))
        ranked = whiten.T @ torch.linalg.eigh(whiten @ (signal + signal.T) @ whiten.T)[1].flip(1)
        bits, nulls = ranked[:, : len(rotation) + NULL_CHANNELS].split([len(rotation), NULL_CHANNELS], 1)
        parts = bits @ torch.from_numpy(rotation), nulls
        return torch.cat([part / (part * ((bias + local + floor) @ part)).sum(0).mean().sqrt() for part in parts], 1)


def _probed(gaussians: Gaussians, camera: Camera, probe: Tensor, background: Tensor) -> tuple[Tensor, Tensor]:
    """A clean picture, and a random change about as strong and as shaped as a mark."""
    layout = lay_out(gaussians, camera)
    layers = layout.paint(torch.cat([probe, layout.colours().clamp_(min=0)], 1))
    clean, change = over(layers[3:], background).clamp_(0, 1), blur(layers[:3], 0.6)
    rms = (change.square().sum() / (3 * (1 - layers[6]).sum() + 1e-6)).sqrt()
    return clean, masked_noise(change * (tuning.PROBE_RMS / (rms + 1e-9)), clean)


def _mismatched(clean: Tensor, view: int, rng: np.random.Generator) -> Tensor:
    """The scene at a wrong scale or under heavy noise, as the search will meet it. Neither may pass for a mark."""
    if view % 2:
        return rescale(clean, rng.uniform(0.4, 0.8))
    part = clean[:, clean.shape[1] // 5 :, : -clean.shape[2] // 5]
    return rescale(part, rng.uniform(1.2, 1.7)) if view % 4 else noise(part, rng.uniform(0.03, 0.08), view)


def _damaged(picture: Tensor, view: int, rng: np.random.Generator) -> Tensor:
    """Heavy noise and JPEG in rotation, on a larger picture that is then read at about the working size."""
    factor = rng.uniform(1.1, 2.2)
    large = rescale(picture.clamp(0, 1), factor)
    large = jpeg(large, int(rng.integers(8, 40))) if view % 2 else noise(large, rng.uniform(0.03, 0.13), view)
    return rescale(large, 2 ** rng.uniform(-0.3, 0.3) / factor)


@torch.no_grad()
def calibrate(
    gaussians: Gaussians,
    cameras: Sequence[Camera],
    key: Key,
    salt: bytes,
    bits: int,
    progress: Progress = silent,
    views: int = 64,
    size: int = WORKING_SIZE,
) -> KeyedDecoder:
    if bits not in BITS:
        raise W2MError(f"A mark holds 32, 48, 64 or 128 bits, not {bits}.")
    device, rng = gaussians.device, np.random.default_rng(0)
    size = working_size(gaussians, cameras, size)
    sampler, features = ViewSampler(gaussians, cameras, size), Features.from_key(key, salt).to(device)
    banks = [_Moments(bank.stop - bank.start, device) for bank in BANKS]
    for view in range(views):
        camera, stretch = sampler.draw(rng), int(rng.choice([-2, 2]))
        probe = torch.from_numpy(rng.random((len(gaussians), 3), dtype=np.float32) - 0.5).to(device)
        responses = []
        for width in (_CELL + stretch, _CELL):
            stretched = camera.resized(camera.width * width // _CELL, camera.height)
            clean, change = _probed(gaussians, stretched, probe, backdrop(rng, 1, 1, device))
            while (distortion := Distortion.draw(rng, size, harsh=True)).kind in _MOVES_PIXELS:
                pass
            sums, energy = features.of_cells(distortion.on_picture(clean + change), _CELL, width)
            responses.append(sums - features.of_cells(distortion.on_picture(clean - change), _CELL, width)[0])
        mismatched = features.of_cells(_mismatched(clean, view, rng), 16, 16)
        damaged = features.of_cells(_damaged(clean + change, view, rng), 16, 16)
        active = energy.sum(2) > tuning.ACTIVE_ENERGY
        for index, (bank, moments) in enumerate(zip(BANKS, banks, strict=True)):
            cells, first, second = (part[..., bank][active] for part in (sums, *responses))
            moments.signal.addmm_(first.T, second)
            moments.local.addmm_(cells.T, cells)
            moments.cells += len(cells)
            moments.energy += energy[..., index].sum()
            moments.add_regions(sums[..., bank], energy[..., index])
            moments.add_regions(mismatched[0][..., bank], mismatched[1][..., index])
            moments.damaged.append(_total(damaged[0][..., bank], damaged[1][..., index]))
        progress("Calibrating the reader", view + 1, views)

    rotations = (np.linalg.qr(keyed_normal(key, salt, f"reader rotation {index}", bits, bits))[0] for index in range(2))
    parts = [moments.directions(rotation) for moments, rotation in zip(banks, rotations, strict=True)]
    return KeyedDecoder(features, torch.cat(parts).float().to(device), size)
