"""The gaussforge library, a codec for most of the lossy formats. It trusts its input, so check that first."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from w2m_ns.files.splats import plain, ply
from w2m_ns.files.splats.limits import FormatError
from w2m_ns.gaussians import Gaussians

_KEYS = {
    "means": "positions",
    "log_scales": "scales",
    "quats": "rotations",
    "opacity_logits": "alphas",
    "sh0": "colors",
    "sh_rest": "sh",
}
_STDOUT = threading.Lock()


def decode(data: bytes, kind: str, count: int, degree: int) -> Gaussians:
    """By way of PLY, since the library's ``read`` fails without higher SH."""
    data = _call("convert", data, kind, "ply", strict=False)
    if data:
        header = ply.parse_header(data)
        rows = np.frombuffer(data, *header.locate("vertex", len(data)))
        if len(rows) == count and ply.sh_degree(header.properties("vertex")) == degree:
            return plain.decode(rows, plain.columns_for(degree))
    raise FormatError("is damaged: a part of it cannot be decoded")


def encode(gaussians: Gaussians, kind: str, **options: int) -> bytes:
    cloud: dict[str, Any] = {_KEYS[name]: value.numpy().tobytes() for name, value in gaussians.tensors().items()}
    cloud |= {"numPoints": len(gaussians), "meta": {"shDegree": gaussians.sh_degree}}
    return _call("write", cloud, kind, **options)


def _call(verb: str, *arguments: object, **options: int) -> Any:
    from gaussforge import GaussForge

    with _muted():
        result = getattr(GaussForge(), verb)(*arguments, **options)
    if "bad_alloc" in result.get("error", ""):
        raise MemoryError
    if "error" in result:
        raise FormatError(f"is damaged or cannot be converted: {result['error']}")
    return result["data"]


@contextmanager
def _muted() -> Iterator[None]:
    """The SPZ code logs to the process's own stdout, which would corrupt JSON output."""
    with _STDOUT, open(os.devnull, "wb") as sink:
        saved = os.dup(1)
        try:
            os.dup2(sink.fileno(), 1)
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)
