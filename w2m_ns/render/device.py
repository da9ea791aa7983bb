"""Which device renders."""

from __future__ import annotations

import importlib.util
import os
import shutil
from pathlib import Path

import torch

from w2m_ns.errors import W2MError


def _can_build_gsplat() -> bool:
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    if shutil.which("nvcc") is None and (home / "bin" / "nvcc").exists():
        os.environ["PATH"] = f"{home / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"  # gsplat looks on PATH only.
    package = importlib.util.find_spec("gsplat")
    prebuilt = package is not None and package.origin is not None and any(Path(package.origin).parent.glob("csrc.*"))
    return prebuilt or shutil.which("nvcc") is not None


def default_device() -> torch.device:
    """CUDA where gsplat can run on it, otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() and _can_build_gsplat() else "cpu")


def check_device(device: torch.device | str) -> None:
    kind = torch.device(device).type
    if kind not in ("cpu", "cuda"):
        raise W2MError(f"Rendering runs on cpu or cuda, not on {kind}.")
    if kind == "cuda" and not torch.cuda.is_available():
        raise W2MError("CUDA was asked for, but torch finds no GPU; use the CPU.")
    if kind == "cuda" and not _can_build_gsplat():
        raise W2MError("gsplat needs nvcc to build its CUDA kernels: install the CUDA toolkit, or use the CPU.")
