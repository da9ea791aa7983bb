"""Which device renders. A GPU counts only where gsplat's kernels run on it."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch
from platformdirs import user_cache_dir

from w2m_ns.errors import W2MError
from w2m_ns.gaussians import SH_C0

_OLDEST_NVCC = 11, 8
"""With which gsplat's own wheels are built."""


def _build_path() -> str:
    """PATH with the toolkit that torch compiles with, and with this environment's programs, activated or not."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    given = [os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")]
    return os.pathsep.join([os.path.join(home, "bin"), *given] if home else [*given, "/usr/local/cuda/bin"])


def _obstacle() -> str | None:
    """What keeps gsplat off the GPU, as far as can be told without building it."""
    if not torch.cuda.is_available():
        return "torch finds no GPU"
    package = importlib.util.find_spec("gsplat")
    if package is None or package.origin is None:
        return "gsplat is not installed"
    if any(Path(package.origin).parent.glob("csrc.*")):  # A wheel with compiled kernels.
        return None
    # gsplat runs both programs even to load kernels that it built earlier.
    if (nvcc := shutil.which("nvcc", path=_build_path())) is None:
        return "gsplat needs nvcc, from the CUDA toolkit, to build its kernels"
    if shutil.which("ninja", path=_build_path()) is None:
        return "gsplat needs ninja (pip install ninja) to build its kernels"
    built = os.environ.get("TORCH_EXTENSIONS_DIR") or user_cache_dir("torch_extensions")
    if any(path.suffix in (".so", ".pyd") for path in Path(built).glob("**/gsplat_cuda.*")):
        return None
    with contextlib.suppress(OSError):
        release = re.search(rb"release (\d+)\.(\d+)", subprocess.run([nvcc, "--version"], capture_output=True).stdout)
        if release and (int(release[1]), int(release[2])) >= _OLDEST_NVCC:
            return None
    return f"gsplat needs nvcc {_OLDEST_NVCC[0]}.{_OLDEST_NVCC[1]} or later to build its kernels, which {nvcc} is not"


@functools.cache
def _failure() -> str | None:
    """Loads gsplat's kernels, building them the first time, and runs one. Returns what went wrong."""
    # One compiler can take 2.6 GB, and gsplat would start ten.
    settings = {"PATH": _build_path(), "MAX_JOBS": os.environ.get("MAX_JOBS") or "4"}
    former = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # gsplat shows a spinner, and stdout may be carrying JSON.
            import gsplat

            ones = torch.ones(1, 1, 3, device="cuda")
            colour = float(gsplat.spherical_harmonics(0, ones[0], ones).mean())
        return None if abs(colour - SH_C0) < 1e-4 else "gsplat's kernels were built for another GPU"
    except Exception as error:  # The compiler, the linker, the loader and the driver each raise their own kind.
        lines = str(error).splitlines() or [type(error).__name__]
        cause = next((line for line in lines if re.search("error:|fatal", line)), lines[0])
        return f"gsplat's kernels failed to build or run ({cause.strip()[-200:]})"
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(former)


def default_device() -> torch.device:
    """The device that `choose_device` will most likely give. It builds nothing, so it can be a config's default."""
    return torch.device("cpu" if _obstacle() else "cuda")


def choose_device(name: torch.device | str = "auto") -> torch.device:
    """The device for a `--device` value. "auto" is the GPU where gsplat runs on it, and otherwise the CPU."""
    if str(name) not in ("auto", "cpu", "cuda") and not (isinstance(name, torch.device) and name.type == "cuda"):
        raise W2MError(f"The device must be auto, cpu or cuda, not {name}.")
    if str(name) == "cpu":
        return torch.device("cpu")
    problem = _obstacle() or _failure()
    if name == "auto":
        return torch.device("cpu" if problem else "cuda")
    if problem:
        raise W2MError(f"CUDA cannot be used: {problem}. The CPU needs none of this.")
    return torch.device(name)
