"""The scales and windows at which a picture is read, since nothing is known of how it was zoomed or framed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind import tuning
from w2m_ns.imaging.distortions import grey
from w2m_ns.imaging.filters import blur, resize

SCALES = tuple(2 ** (step / 3) for step in range(-5, 4))
"""The picture's size at each level, over the working size: low for crops and close-ups, high for distant views."""
WINDOWS = (1.0, 0.6, 0.35)
"""Central shares of each side, which leave out window chrome and most of a busy background."""
CELL = 32
_MAX_ENLARGEMENT = 2.6


def pyramid(picture: Tensor, size: int) -> Iterator[tuple[int, Tensor]]:
    """The picture at each level that it has enough pixels for, largest first."""
    height, width = picture.shape[1:]
    source = picture
    for level in reversed(range(len(SCALES))):
        factor = SCALES[level] * size / math.sqrt(height * width)
        shape = round(height * factor), round(width * factor)
        if factor <= _MAX_ENLARGEMENT and min(shape) >= 8:
            image = resize(source, *shape)
            yield level, image
            if source is picture and factor < 0.7:
                source = image


def windows(height: int, width: int) -> Tensor:
    """[windows, rows, columns]: the share of each cell that lies in each window."""

    def shares(side: int) -> Tensor:
        starts = torch.arange(0, side // 2 * 2, CELL)
        margin = side * (1 - torch.tensor(WINDOWS)[:, None]) / 2
        ends = (starts + CELL).clamp(max=side)
        return (torch.minimum(ends, side - margin) - torch.maximum(starts, margin)).clamp(min=0) / (ends - starts)

    return shares(height)[:, :, None] * shares(width)[:, None]


def colour_sharpened(frame: Tensor) -> Tensor:
    """Video codecs wear down fine colour, where most of a mark lies. This lifts it again and leaves the luma alone."""
    detail = frame - blur(frame, 3.0)
    return frame + 1.5 * (detail - grey(detail))


def best_guess(logits: np.ndarray, nulls: np.ndarray) -> np.ndarray:
    """[levels, windows, B] to [B], without any message.

    A mark makes the logits longer than the null channels and alike in size, and shows on nearby levels too. The prior
    favours the whole picture at the working size, and a scene's own bias grows on the larger levels.
    """
    blend = np.eye(len(SCALES)) + tuning.NEIGHBOUR_SHARE * (np.eye(len(SCALES), k=1) + np.eye(len(SCALES), k=-1))
    logits, nulls = np.tensordot(blend, logits, 1), np.tensordot(blend, nulls, 1)
    power, noise = np.square(logits).mean(2) + 1e-12, np.square(nulls).mean(2) + tuning.NULL_FLOOR
    evenness = np.abs(logits).mean(2) ** 2 / power + 1e-12
    steps = 3 * np.log2(SCALES)[:, None]
    prior = -np.maximum(tuning.LARGER_COST * steps, -tuning.SMALLER_COST * steps)
    prior = prior - tuning.WINDOW_COST * np.arange(len(WINDOWS))
    score = tuning.POWER_WEIGHT * np.log(power) - tuning.NULL_WEIGHT * np.log(noise)
    score = score + tuning.EVENNESS_WEIGHT * np.log(evenness) + prior
    weights = np.exp(score - score.max())
    return np.tensordot(weights / weights.sum(), logits / np.sqrt(noise)[..., None])
