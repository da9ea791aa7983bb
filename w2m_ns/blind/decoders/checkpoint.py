"""Tensors from a stranger's checkpoint, without running any of its code."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator

import safetensors.torch
from torch import Tensor

from w2m_ns.files import torch_files

MAX_CHECKPOINT_BYTES = 256 << 20


def read_tensors(content: bytes) -> dict[str, Tensor]:
    """Every tensor of a safetensors, ``torch.save`` or TorchScript file, on the CPU, under its dotted name."""
    if content[8:9] == b"{":
        return safetensors.torch.load(content)
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        if sum(entry.file_size for entry in archive.infolist()) > MAX_CHECKPOINT_BYTES:
            raise ValueError("it unpacks past the size limit")
    return dict(_flattened(torch_files.load(io.BytesIO(content))))


def _flattened(value: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, dict | torch_files.Module):
        for part, child in (value if isinstance(value, dict) else vars(value)).items():
            yield from _flattened(child, f"{name}.{part}" if name else str(part))
