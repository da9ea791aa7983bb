"""Choosing the scale that a scene's mark lives at."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from w2m_ns.blind.decoders.descriptors import LUMA, describe
from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import resize
from w2m_ns.render import frame_shares, lay_out, over

_AMPLE_DETAIL = 0.28
_PIXELS_PER_GAUSSIAN = 64
"""Of the whole frame. With more, the reader's finer bands see nothing that colours can write."""
_LEAST, _MOST = 0.75, 1.6


def _detail_and_count(gaussians: Gaussians, camera: Camera) -> tuple[float, float]:
    """The share of the view that the reader has a hold on, and in effect how many Gaussians draw the view."""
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
    wanted = size * np.clip(math.sqrt(_AMPLE_DETAIL / (detail + 1e-6)), 1, _MOST)
    finest = max(math.sqrt(_PIXELS_PER_GAUSSIAN * count), _LEAST * size, 32)
    return round(min(wanted, finest, 1024))
