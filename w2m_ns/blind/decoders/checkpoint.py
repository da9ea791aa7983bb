"""Tensors from a stranger's checkpoint, without running any of its code."""

from __future__ import annotations

import argparse
import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

MAX_CHECKPOINT_BYTES = 256 << 20


def read_tensors(content: bytes) -> dict[str, Tensor]:
    """Every tensor of a safetensors, ``torch.save`` or TorchScript file, on the CPU, under its dotted name."""
    if content[8:9] == b"{":
        return safetensors.torch.load(content)
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        if sum(entry.file_size for entry in archive.infolist()) > MAX_CHECKPOINT_BYTES:
            raise ValueError("it unpacks past the size limit")
        folder = archive.namelist()[0].split("/")[0]
        if f"{folder}/constants.pkl" in archive.namelist():
            return dict(_flattened(_ScriptUnpickler(archive, folder).load()))
    with torch.serialization.safe_globals([argparse.Namespace]):
        return dict(_flattened(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)))


class _Module:
    """Holds the attributes of a scripted module in its place."""


class _ScriptUnpickler(pickle.Unpickler):
    """Reads a TorchScript archive's attributes. ``torch.jit.load`` would also compile and run the file's code."""

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(io.BytesIO(archive.read(f"{folder}/data.pkl")))
        self.archive, self.folder = archive, folder

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "__torch__":
            return type("Module", (_Module,), {})
        if module == "torch.jit._pickle":  # these only tag a list or dict with its type
            return lambda value, *tags: value
        allowed = {
            "collections.OrderedDict": OrderedDict,
            "torch.FloatStorage": torch.float32,
            "torch.HalfStorage": torch.float16,
            "torch.DoubleStorage": torch.float64,
            "torch.LongStorage": torch.int64,
            "torch._utils._rebuild_tensor_v2": lambda data, at, size, stride, *_: data.as_strided(size, stride, at),
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return allowed[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> Tensor:
        _, dtype, name, _device, _count = pid
        return torch.frombuffer(bytearray(self.archive.read(f"{self.folder}/data/{name}")), dtype=dtype)


def _flattened(value: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, dict | _Module):
        for part, child in (value if isinstance(value, dict) else vars(value)).items():
            yield from _flattened(child, f"{name}.{part}" if name else str(part))
