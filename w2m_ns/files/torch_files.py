"""Files of `torch.save` and TorchScript, read without running anything that they hold.

`weights_only` would not do: before torch 2.6 it can be made to run code, and its list of types cannot be added to.
"""

from __future__ import annotations

import io
import pickle
import zipfile
from collections import OrderedDict
from types import SimpleNamespace
from typing import Any, BinaryIO

import torch
from torch import Tensor


class Module:
    """Holds the attributes of a scripted module in its place."""


class _Ignored:
    """Stands for a value that no reader needs."""

    def __init__(self, *values: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def _tensor(storage: Any, start: int, size: Any, stride: Any, *_: object) -> Tensor:
    if not isinstance(storage, Tensor):
        storage = torch.empty(0, dtype=storage.dtype).set_(storage._untyped_storage)
    return storage.as_strided(size, stride, start)


_ALLOWED = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": tuple,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    # A trainer's options, and the NumPy scalars of nerfstudio's schedulers.
    **dict.fromkeys(("argparse.Namespace", "numpy.dtype", "_codecs.encode", "torch.device"), _Ignored),
    **dict.fromkeys(("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"), _Ignored),
}
_STORAGES = {"Float": torch.float32, "Half": torch.float16, "Double": torch.float64, "Long": torch.int64}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return _ALLOWED[f"{module}.{name}"]


class _ScriptUnpickler(_Unpickler):
    """Reads a TorchScript archive's attributes. ``torch.jit.load`` would also compile and run the file's code."""

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        super().__init__(io.BytesIO(archive.read(f"{folder}/data.pkl")))
        self.archive, self.folder = archive, folder

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "__torch__":
            return type("Module", (Module,), {})
        if module == "torch.jit._pickle":  # these only tag a list or dict with its type
            return lambda value, *tags: value
        return (module == "torch" and _STORAGES.get(name.removesuffix("Storage"))) or super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Tensor:
        _, dtype, name, _device, _count = pid
        return torch.frombuffer(bytearray(self.archive.read(f"{self.folder}/data/{name}")), dtype=dtype)


def load(file: BinaryIO) -> Any:
    """Tensors come on the CPU. Anything but tensors and plain types raises `pickle.UnpicklingError`."""
    if file.read(4) == b"PK\x03\x04":
        try:
            archive = zipfile.ZipFile(file)
        except zipfile.BadZipFile as error:
            raise ValueError("it is cut short") from error
        if script := next((name for name in archive.namelist() if "constants.pkl" in name.lower()), None):
            return _ScriptUnpickler(archive, script.split("/")[0]).load()
    file.seek(0)
    restricted = SimpleNamespace(
        __name__="pickle", Unpickler=_Unpickler, load=lambda *a, **k: _Unpickler(*a, **k).load()
    )
    return torch.load(file, map_location="cpu", pickle_module=restricted, weights_only=False)
