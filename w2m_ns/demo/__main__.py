"""Make a capture, train and mark it, and verify a cropped JPEG screenshot beside an unmarked one."""

from __future__ import annotations

import shlex
import subprocess
import sys
import sysconfig
from datetime import datetime
from pathlib import Path

import torch
import tyro
from PIL import Image

from w2m_ns.cameras import Camera
from w2m_ns.demo.capture import write_capture
from w2m_ns.files.splats import read_splat
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.key import create_key
from w2m_ns.publish.run import load_run
from w2m_ns.render import render


def demo(folder: Path | None = None, size: int = 400, photos: int = 48, train_flags: str = "--fit-steps 1000") -> int:
    """Exits with 0 if the marked screenshot is found and the unmarked one is not.

    Args:
        folder: A new folder for everything, the demo's own key included. By default one under outputs/.
        size: The photos' width and height.
        photos: How many photos to make.
        train_flags: Passed on to `ns-train w2m`.
    """
    folder = folder or Path("outputs") / f"demo-{datetime.now():%Y-%m-%d_%H%M%S}"
    if folder.exists():
        print(f"{folder} exists already. Name a new folder.", file=sys.stderr)
        return 2
    print(f"Photographing a scene into {folder / 'capture'}", flush=True)
    write_capture(folder / "capture", photos, size)
    create_key(key := folder / "demo.key")

    where = "--output-dir", folder, "--experiment-name", "spheres", "--timestamp", "run"
    what = "--data", folder / "capture", "--message", "Licensed to the demo", "--key-file", key
    if status := _run("ns-train", "w2m", *what, *where, *shlex.split(train_flags)):
        return status

    run = load_run(folder / "spheres/w2m/run")
    marked, unmarked = folder / "marked.jpg", folder / "unmarked.jpg"
    _screenshot(read_splat(run.splat).gaussians, run.held_out_cameras[0], marked)
    _screenshot(run.original, run.held_out_cameras[0], unmarked)
    print("\nTwo screenshots of a held-out view, cropped and saved as JPEG:", flush=True)
    statuses = [_run("w2m", "verify", path, "--record", run.record, "--key-file", key) for path in (marked, unmarked)]
    if statuses != [0, 1]:
        print("\nThe demo failed: only the marked screenshot should have been found.", file=sys.stderr)
        return 1
    print(f"\nThe mark is found in {marked} and not in {unmarked}. Open both and compare them.")
    return 0


def _run(program: str, *words: object) -> int:
    arguments = [str(word) for word in words]
    print(f"\n$ {shlex.join([program, *arguments])}", flush=True)
    return subprocess.run([Path(sysconfig.get_path("scripts")) / program, *arguments]).returncode


def _screenshot(scene: Gaussians, camera: Camera, path: Path) -> None:
    """At twice the photos' size, with a fifth of the width and of the height cut away off centre."""
    camera = camera.scaled(2)
    with torch.no_grad():
        pixels = (render(scene, camera, 1.0).rgb.clamp(0, 1) * 255).round().to(torch.uint8)
    box = 0.07 * camera.width, 0.12 * camera.height, 0.87 * camera.width, 0.92 * camera.height
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).crop(box).save(path, quality=75)


if __name__ == "__main__":
    raise SystemExit(tyro.cli(demo))
