"""The scales and windows at which a picture is read, since nothing is known of how it was zoomed or framed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from w2m_ns.imaging.distortions import grey
from w2m_ns.imaging.filters import blur, resize

LADDER = tuple(2 ** (step / 3) for step in range(-5, 4))
"""The picture's size at each rung, over the working size: low for crops and close-ups, high for distant views."""
WINDOWS = (1.0, 0.6, 0.35)
"""Central shares of each side, which leave out window chrome and most of a busy background."""
CELL = 32
_MOST_ENLARGEMENT = 2.6


def rungs(picture: Tensor, size: int) -> Iterator[tuple[int, Tensor]]:
    """The picture at each rung that it has enough pixels for, largest first."""
    height, width = picture.shape[1:]
    source = picture
    for rung in reversed(range(len(LADDER))):
        factor = LADDER[rung] * size / math.sqrt(height * width)
        shape = round(height * factor), round(width * factor)
        if factor <= _MOST_ENLARGEMENT and min(shape) >= 8:
            image = resize(source, *shape)
            yield rung, image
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


def best_guess(logits: np.ndarray, blanks: np.ndarray) -> np.ndarray:
    """[rungs, windows, B] to [B], without any message.

    A mark makes the logits longer than the blanks and alike in size, and shows on nearby rungs too. Other things
    being equal, the whole picture at the working size is likeliest, and a scene's own bias grows on the higher rungs.
    """
    blend = np.eye(len(LADDER)) + 0.15 * (np.eye(len(LADDER), k=1) + np.eye(len(LADDER), k=-1))
    logits, blanks = np.tensordot(blend, logits, 1), np.tensordot(blend, blanks, 1)
    power, noise = np.square(logits).mean(2) + 1e-12, np.square(blanks).mean(2) + 0.4
    evenness = np.abs(logits).mean(2) ** 2 / power + 1e-12
    steps = 3 * np.log2(LADDER)[:, None]
    prior = -np.maximum(1.2 * steps, -0.8 * steps) - 1.6 * np.arange(len(WINDOWS))
    score = 4.7 * np.log(power) - 6.1 * np.log(noise) + 20 * np.log(evenness) + prior
    weights = np.exp(score - score.max())
    return np.tensordot(weights / weights.sum(), logits / np.sqrt(noise)[..., None])
