"""Marks a finished splat, then traces it from what might turn up. Needs ffmpeg and splat-transform on the PATH.

python -m benchmarks.leaks SPLAT FOLDER [--copies 8]
"""

from __future__ import annotations

import resource
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import tyro

from w2m_ns import api
from w2m_ns.evaluate.subject import read_usable
from w2m_ns.evaluate.tampering import cut
from w2m_ns.files.splats import write_splat
from w2m_ns.files.video import write_video
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.key import create_key
from w2m_ns.render import render
from w2m_ns.viewpoints import focus_distance, survey

CPU = torch.device("cpu")


def convert(source: Path, target: Path, *actions: str) -> Path:
    subprocess.run(["splat-transform", "-q", "-w", "-g", "cpu", source, *actions, target], check=True)
    return target


def fly_round(scene: Gaussians) -> Iterator[torch.Tensor]:
    """Five seconds at 30 frames a second, 720p, once round the subject."""
    start = survey(scene, 1, seed=2, size=720)[0].cropped(-280, 0, 1280, 720)
    distance = focus_distance(scene, start)
    focus, right = start.position + distance * start.forward, np.cross(start.forward, start.up)
    for angle in np.linspace(0, 2 * np.pi, 150, endpoint=False):
        eye = focus + distance * (np.sin(angle) * right - np.cos(angle) * start.forward)
        yield render(scene, start.aimed(eye, focus, start.up), 0.15).rgb.clamp(0, 1)


def suspects(marked: Path, folder: Path, endings: tuple[str, ...]) -> Iterator[Path]:
    for ending in endings:
        yield convert(marked, folder / f"converted{ending}")
    moved = read_usable(convert(marked, folder / "moved.ply", "-r", "37,112,-64", "-s", "7.3", "-t", "5,-2,9"), CPU)
    half = cut(moved, 0.5, seed=0)
    shuffled = half.select(torch.randperm(len(half), generator=torch.Generator().manual_seed(0)))
    write_splat(folder / "turned-scaled-shuffled-halved.ply", shuffled)
    yield folder / "turned-scaled-shuffled-halved.ply"
    write_video(folder / "fly-round.mp4", fly_round(read_usable(marked, CPU)), crf=28)
    yield folder / "fly-round.mp4"


def main(
    splat: tyro.conf.Positional[Path],
    folder: tyro.conf.Positional[Path],
    copies: int = 1,
    steps: int = api.EmbedConfig.steps,
    endings: tuple[str, ...] = (".ply", ".compressed.ply", ".spz", ".sog"),
    attack: bool = True,
) -> None:
    """Print what was written and each verdict. Every verdict is among 1,000 messages.

    Args:
        splat: The unmarked file.
        folder: Where the key, the copies and the suspects go.
        copies: How many recipients get a copy.
        steps: Marking steps.
        endings: The formats that splat-transform converts the first copy to.
        attack: Also convert, move, cut and film the first copy.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not (key := folder / "key").exists():
        create_key(key)
    listed, start = [f"recipient {number}" for number in range(1000)], time.perf_counter()
    made = api.embed(splat, folder / "copies", listed[:copies], key_file=key, config=api.EmbedConfig(steps=steps))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{splat.name}: {time.perf_counter() - start:.0f} s, {memory:.1f} GB")

    def report(path: Path) -> None:
        (finding,) = api.verify(path, made.record, listed, key_file=key).findings
        print(f"  {path.name}: {finding.message}, p = {finding.verdict.p_value:.0e}", flush=True)

    for copy in made.copies:
        print(f"  {copy.summary}")
        report(copy.path)
    for path in (splat, *(suspects(made.copies[0].path, folder, endings) if attack else ())):
        report(path)


if __name__ == "__main__":
    tyro.cli(main)
