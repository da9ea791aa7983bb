"""RootSIFT keypoints (Lowe 2004; Arandjelovic and Zisserman 2012) of a picture with its contrast evened out."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
import torch

from w2m_ns.imaging.planes import blur, resized
from w2m_ns.locate import tuning
from w2m_ns.locate.drawing import Drawing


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
    even = 128 + 40 * detail / np.sqrt(blur(detail * detail, tuning.EVENING) + tuning.FAINTEST**2)
    sift = cv2.SIFT.create(4 * count, contrastThreshold=0.012, edgeThreshold=14, enable_precise_upscale=True)
    allowed = np.ones(grey.shape, np.uint8) if mask is None else mask.astype(np.uint8)
    found, histograms = sift.detectAndCompute(even.clip(0, 255).astype(np.uint8), allowed)
    if not found:
        return Keypoints(np.zeros((0, 4), np.float32), np.zeros((0, 128), np.uint8))
    x, y, size, angle, response = np.array([(*point.pt, point.size, point.angle, point.response) for point in found]).T
    kept = np.argsort(-response * size * (1 + _crowding(x, y, size, response)) ** -tuning.CROWDING_POWER)[:count]
    frames = np.c_[x + 0.5, y + 0.5, np.log(size), np.radians(angle)][kept].astype(np.float32)
    roots = np.sqrt(histograms[kept] / (histograms[kept].sum(1, keepdims=True) + 1e-9))
    return Keypoints(frames, (512 * roots).clip(0, 255).astype(np.uint8))


def at_two_scales(
    grey: np.ndarray, count: int, pixels: tuple[float, float], reduction: float
) -> tuple[Keypoints, tuple[int, int], float]:
    """Of a picture whose scale is unknown, resized into this range of areas; with the size and the factor of that."""
    factor = min(float(np.clip(1, *np.sqrt(np.array(pixels) / grey.size))), tuning.MOST_ZOOM)
    width, height = (max(8, round(side * factor)) for side in grey.shape[::-1])
    grey = resized(grey, width, height)
    small = resized(grey, max(8, round(width / reduction)), max(8, round(height / reduction)))
    fine, coarse = keypoints(grey, count), keypoints(small, count // 4)
    frames = coarse.frames * (width / small.shape[1], height / len(small), 1, 1) + (0, 0, np.log(reduction), 0)
    found = Keypoints(np.r_[fine.frames, frames.astype(np.float32)], np.r_[fine.descriptors, coarse.descriptors])
    return found, (width, height), factor


def of_drawing(drawing: Drawing, background: float, count: int) -> Keypoints:
    return keypoints(drawing.grey(background), count, blur(drawing.alpha, 2.0) > tuning.SUBJECT_ALPHA)


def _crowding(x: np.ndarray, y: np.ndarray, size: np.ndarray, response: np.ndarray) -> np.ndarray:
    """How many stronger keypoints of about its size lie near each. Large and lonely ones outlast a change of view."""
    octave = np.floor(np.log2(size))
    cells = (octave * 4096 + y // 2 ** (octave + 4)) * 4096 + x // 2 ** (octave + 4)
    order, ranks = np.lexsort((-response, cells)), np.empty(len(cells))
    ranks[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    return ranks


def closest_words(descriptors: np.ndarray, words: np.ndarray, count: int) -> np.ndarray:
    """[n, count]. RootSIFT descriptors are all of one length, so the largest product is the nearest."""
    centres = torch.from_numpy(words).T
    blocks = torch.from_numpy(descriptors).split(4096)
    return torch.cat(
        [(block.float() @ centres).topk(min(count, len(words)), sorted=False)[1] for block in blocks]
    ).numpy()


def k_means(descriptors: np.ndarray, first: np.ndarray, rounds: int) -> np.ndarray:
    """Spherical, from the `first` rows: the mean descriptor of each word."""
    values = torch.from_numpy(descriptors).float()
    means = values[first]
    for _ in range(rounds):
        word_of = torch.from_numpy(closest_words(descriptors, torch.nn.functional.normalize(means).numpy(), 1)[:, 0])
        means = means.index_add(0, word_of, values) / (1 + word_of.bincount(minlength=len(means)))[:, None]
    return means.numpy()
