"""The choice of device, on made-up machines; and that only entry points change the process."""

import os
import subprocess
import sys
import types

import pytest
import torch

from w2m_ns.errors import W2MError
from w2m_ns.gaussians import SH_C0
from w2m_ns.render import device
from w2m_ns.render.device import choose_device, default_device

NVCC = "echo Cuda compilation tools, release {}"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A GPU, a gsplat that can be imported, and no build tools. Returns a function that adds files."""
    gsplat = types.ModuleType("gsplat")
    gsplat.__spec__ = types.SimpleNamespace(origin=str(tmp_path / "gsplat/__init__.py"))
    gsplat.spherical_harmonics = lambda *_: torch.tensor(SH_C0)
    ones = torch.ones
    monkeypatch.setitem(sys.modules, "gsplat", gsplat)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: ones(*shape))
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path / "venv"))
    for name, folder in (("PATH", "path"), ("CUDA_HOME", "cuda"), ("TORCH_EXTENSIONS_DIR", "built")):
        monkeypatch.setenv(name, str(tmp_path / folder))

    def add(files):
        for name, script in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    device._failure.cache_clear()
    yield add
    device._failure.cache_clear()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "needs nvcc"),
        ({"path/nvcc": NVCC.format(12.4)}, "needs ninja"),
        ({"path/nvcc": NVCC.format(11.5), "path/ninja": ""}, "nvcc 11.8 or later"),
        ({"path/nvcc": "exit 1", "path/ninja": ""}, "nvcc 11.8 or later"),
        ({"cuda/bin/nvcc": NVCC.format(11.5), "path/nvcc": NVCC.format(12.4), "path/ninja": ""}, "nvcc 11.8 or later"),
        ({"path/nvcc": NVCC.format(12.4), "path/ninja": ""}, None),
        ({"cuda/bin/nvcc": NVCC.format(13.0), "venv/ninja": ""}, None),
        ({"path/nvcc": NVCC.format(11.8), "path/ninja": ""}, None),
        ({"path/nvcc": NVCC.format(11.5), "path/ninja": "", "built/gsplat_cuda/gsplat_cuda.so": ""}, None),
        ({"path/nvcc": NVCC.format(11.5), "path/ninja": "", "built/gsplat_cuda/gsplat_cuda.pyd": ""}, None),
        ({"gsplat/csrc.so": ""}, None),
    ],
)
def test_the_gpu_is_chosen_only_where_gsplat_can_run(machine, files, cause):
    machine(files)
    before = dict(os.environ)
    assert default_device().type == choose_device().type == ("cpu" if cause else "cuda")
    assert choose_device("cpu").type == "cpu"
    if cause:
        with pytest.raises(W2MError, match=cause):
            choose_device("cuda")
    assert dict(os.environ) == before


def test_a_build_finds_its_tools_and_its_failure_leaves_the_cpu(machine, capsys):
    def build(*_):
        print("Setting up CUDA")
        subprocess.run(["nvcc"], check=True)
        raise RuntimeError("Error building extension\n" + subprocess.check_output(["ninja"], text=True))

    machine({"cuda/bin/nvcc": NVCC.format(12.4), "venv/ninja": "echo error: unsupported GNU version; echo stopped"})
    sys.modules["gsplat"].spherical_harmonics = build
    assert choose_device().type == "cpu"
    with pytest.raises(W2MError, match=r"^[^\n]*\(error: unsupported GNU version\)[^\n]*$"):
        choose_device("cuda")
    assert capsys.readouterr().out == ""


def test_other_devices_are_refused():
    with pytest.raises(W2MError, match="auto, cpu or cuda, not mps"):
        choose_device("mps")


WATCH = """
import importlib, pkgutil, sys
import cv2, numba, scipy.spatial, skimage, torch, torchvision, tyro  # What they do is their own affair.
torch.cuda.is_available = lambda: True
changes = []
def watch(event, arguments):
    if event in ("os.putenv", "os.unsetenv", "os.chdir") or (event == "ctypes.dlsym" and arguments[1] == "mallopt"):
        changes.append(event)
sys.addaudithook(watch)
import w2m_ns
def walk(package):
    for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        if module.name.rpartition(".")[2] not in ("studio", "method_configs", "__main__"):
            loaded = importlib.import_module(module.name)
            assert not changes, (module.name, changes)
            if module.ispkg:
                walk(loaded)
walk(w2m_ns)
w2m_ns.render.device.default_device()  # The plugin calls it as it is imported.
assert not changes, changes
w2m_ns.cli.main(["keygen"])
import platform
assert ("ctypes.dlsym" in changes) == (platform.libc_ver()[0] == "glibc")
"""


@pytest.mark.slow
def test_importing_changes_nothing_in_the_process_and_the_command_does(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").touch()
    settings = os.environ | {"CUDA_HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", WATCH], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
