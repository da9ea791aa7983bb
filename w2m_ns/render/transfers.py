"""Getting values to a GPU without waiting for it. A plain copy from ordinary memory first drains the GPU's queue."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor


def upload(values: Any, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def constant(values: tuple[Any, ...], like: Tensor) -> Tensor:
    """As `like.new_tensor`, but copied only once, and shared: never write to it."""
    return _constant(values, like.device, like.dtype)


@cache
def _constant(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)
