"""Whole runs of `ns-train`: their time and memory, and the exported file against the held-out photos.

    python -m benchmarks.fitting OUT DATASET... [--method w2m-big] [--busy] [--flags="--fit-steps 300"]

The file is compared at the photos' size, from twice as far (with the photos halved), and from twice as near (drawn at
twice the size and halved). A run that OUT already holds is measured again and not repeated.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import tyro

from w2m_ns.files.datasets import read_dataset
from w2m_ns.files.splats import read_splat
from w2m_ns.kernels import keep_freed_memory
from w2m_ns.publish.run import SPLAT, SUMMARY
from w2m_ns.scene.config import training_scale
from w2m_ns.scene.scoring import held_out_psnr

COST = "cost.json"
HEADINGS = (
    "Scene",
    "Gaussians",
    "PSNR",
    "Farther",
    "Nearer",
    "Unmarked",
    "Bits right",
    "Worst CIEDE2000",
    "Time",
    "Memory",
)


def train(run: Path, dataset: Path, method: str, flags: str, busy: bool) -> None:
    where = "--output-dir", run.parents[2], "--experiment-name", run.parents[1].name, "--timestamp", run.name
    command = [sys.executable, "-m", "nerfstudio.scripts.train", method, "--data", dataset, *where, *shlex.split(flags)]
    neighbour = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if busy else None
    try:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
        seconds = time.perf_counter() - start
    finally:
        if neighbour:
            neighbour.kill()
    if status:
        sys.exit(f"ns-train failed on {dataset}.")
    (run / COST).write_text(json.dumps({"seconds": seconds, "gigabytes": usage.ru_maxrss / 2**20}))


def row(run: Path, dataset: Path) -> list[str]:
    scene, frames = read_splat(run / SPLAT).gaussians, read_dataset(dataset).held_out
    summary, cost = (json.loads((run / name).read_text()) for name in (SUMMARY, COST))

    def psnr(scale: float, zoom: int) -> str:
        views = (frame.load(scale * training_scale(frame.camera)) for frame in frames)
        return f"{fmean(held_out_psnr(scene, view, float(len(view.pixels) == 4), zoom) for view in views):.2f}"

    fit = psnr(1, 1), psnr(0.5, 1), psnr(1, 2), f"{summary['fit']['psnr']:.2f}"
    mark = f"{summary['mark']['bit_accuracy']:.1%}", f"{summary['mark']['worst_ciede2000_p99']:.1f}"
    return [dataset.name, f"{len(scene):,}", *fit, *mark, f"{cost['seconds']:.0f} s", f"{cost['gigabytes']:.1f} GB"]


def main(output: Path, datasets: list[Path], /, method: str = "w2m", flags: str = "", busy: bool = False) -> None:
    """`busy` runs a program beside each that keeps one core busy."""
    keep_freed_memory()
    print("|", " | ".join(HEADINGS), "|\n" + "|---" * len(HEADINGS) + "|")
    for dataset in datasets:
        run = output.resolve() / dataset.name / method / "run"
        if not (run / COST).exists():
            train(run, dataset, method, flags, busy)
        print("|", " | ".join(row(run, dataset)), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
