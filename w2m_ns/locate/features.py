"""RootSIFT keypoints (Lowe 2004; Arandjelovic and Zisserman 2012) of a picture with its contrast evened out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from w2m_ns.imaging.planes import blur, resized
from w2m_ns.locate import sift, tuning


class Keypoints(NamedTuple):
    frames: np.ndarray  # [n, 4] float32: x and y with pixel centres at +0.5, log size, angle in radians
    descriptors: np.ndarray  # [n, 128] uint8

    def mirrored(self, width: int) -> Keypoints:
        """Those of the mirror image, whose descriptors are the same histograms in another order."""
        frames = self.frames * np.array([-1, 1, 1, -1], np.float32) + np.array([width, 0, 0, np.pi], np.float32)
        bins = self.descriptors.reshape(-1, 4, 4, 8)[:, ::-1][..., -np.arange(8)]
        return Keypoints(frames, np.ascontiguousarray(bins).reshape(-1, 128))


def keypoints(grey: np.ndarray, count: int, mask: np.ndarray | None = None) -> Keypoints:
    """Spread over places and sizes. Evening out lets a plain wall's grain compete with a caption or a bookshelf."""
    detail = grey - blur(grey, tuning.EVENING)
    even = (detail / np.sqrt(blur(detail * detail, tuning.EVENING) + tuning.FAINTEST**2)).clip(-3.2, 3.2)
    blobs = sift.blobs(octaves := sift.pyramid(even), tuning.LEAST_RESPONSE, tuning.LONGEST_BLOB)
    if mask is not None:
        blobs = blobs.select(mask[tuple(blobs.places.astype(int).T[::-1])])
    blobs = blobs.select(np.argsort(-blobs.responses)[: tuning.CANDIDATES * count])
    if not len(blobs.sigmas):
        return Keypoints(np.zeros((0, 4), np.float32), np.zeros((0, 128), np.uint8))
    crowding = _crowding(blobs.places[:, 0], blobs.places[:, 1], 2 * blobs.sigmas, blobs.responses)
    blobs = blobs.select(np.argsort(-blobs.responses * blobs.sigmas * (1 + crowding) ** -tuning.CROWDING_POWER)[:count])
    rows, angles = (values[:count] for values in sift.orientations(octaves, blobs))
    histograms = sift.histograms(octaves, blobs := blobs.select(rows), angles)
    roots = np.sqrt(histograms / (histograms.sum(1, keepdims=True) + 1e-9))
    frames = np.c_[blobs.places, np.log(2 * blobs.sigmas), angles].astype(np.float32)
    return Keypoints(frames, (512 * roots).clip(0, 255).astype(np.uint8))


class Scales(NamedTuple):
    """How a picture of unknown scale is searched."""

    pixels: tuple[float, float]
    """It is resized into this range of areas."""
    counts: dict[float, int]
    """The most keypoints, for each factor by which that is then reduced."""

    def keypoints(self, grey: np.ndarray) -> tuple[Keypoints, tuple[int, int], float]:
        """With the size and the factor of the resized picture, in whose pixels they are given."""
        factor = min(float(np.clip(1, *np.sqrt(np.array(self.pixels) / grey.size))), tuning.MOST_ZOOM)
        width, height = (max(8, round(side * factor)) for side in grey.shape[::-1])
        grey, parts = resized(grey, width, height), []
        for reduction, count in self.counts.items():
            small = resized(grey, max(8, round(width / reduction)), max(8, round(height / reduction)))
            frames, descriptors = keypoints(small, count)
            frames = frames * (width / small.shape[1], height / len(small), 1, 1) + (0, 0, np.log(reduction), 0)
            parts.append((frames.astype(np.float32), descriptors))
        return Keypoints(*map(np.concatenate, zip(*parts, strict=True))), (width, height), factor


def _crowding(x: np.ndarray, y: np.ndarray, size: np.ndarray, response: np.ndarray) -> np.ndarray:
    """How many stronger keypoints of about its size lie near each. Large and lonely ones outlast a change of view."""
    octave = np.floor(np.log2(size))
    cells = (octave * 4096 + y // 2 ** (octave + 4)) * 4096 + x // 2 ** (octave + 4)
    order, ranks = np.lexsort((-response, cells)), np.empty(len(cells))
    ranks[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    return ranks


def closest_words(descriptors: np.ndarray, words: np.ndarray, count: int) -> np.ndarray:
    """[n, count]. RootSIFT descriptors are all of one length, so the largest product is the nearest."""
    closest = np.empty((len(descriptors), min(count, len(words))), np.int64)
    for start in range(0, len(descriptors), 256):  # A block stays in the cache, where a few passes beat one sort.
        products = descriptors[start : start + 256].astype(np.float32) @ words.T
        for column in closest[start : start + 256].T:
            column[:] = products.argmax(1)
            products[np.arange(len(column)), column] = -np.inf
    return closest


def k_means(descriptors: np.ndarray, first: np.ndarray, rounds: int) -> np.ndarray:
    """Spherical, from the `first` rows: the mean descriptor of each word."""
    values = torch.from_numpy(descriptors).float()
    means = values[first]
    for _ in range(rounds):
        word_of = torch.from_numpy(closest_words(descriptors, torch.nn.functional.normalize(means).numpy(), 1)[:, 0])
        means = means.index_add(0, word_of, values) / (1 + word_of.bincount(minlength=len(means)))[:, None]
    return means.numpy()
