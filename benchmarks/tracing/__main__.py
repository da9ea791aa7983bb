"""Needs playwright (pip), chromium, ffmpeg and splat-transform, and `npm install --prefix benchmarks/tracing`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, get_args

import tyro

from benchmarks.tracing.case import Case
from benchmarks.tracing.scenes import SPLATS, STREAMED, TRAINED
from benchmarks.tracing.tables import tables
from w2m_ns.kernels import keep_freed_memory
from w2m_ns.mark.key import create_key

Step = Literal["seen", "shots", "pictures", "clip", "files", "retrained", "collusion", "innocents", "levels"]
NAMES = (*SPLATS, *TRAINED, STREAMED)


def main(
    folder: Path,
    /,
    data: Path,
    fitted: Path,
    scenes: tuple[str, ...] = NAMES,
    steps: tuple[Step, ...] = get_args(Step),
    seed: int = 1,
) -> None:
    """Do what is missing in FOLDER, and print the tables of all that it holds.

    Args:
        folder: For the key, the copies, the pictures and the results.
        data: The folder of real data, with splats/, scenes/ and photos/.
        fitted: A folder with an unmarked fit of each dataset in scenes/, as NAME.ply.
        scenes: Which to work on.
        steps: What to do with each.
        seed: Of the cameras and the edits.
    """
    keep_freed_memory()
    if not (key := folder / "key").exists():
        create_key(key)
    for name in scenes:
        source = fitted / f"{name}.ply" if name in TRAINED else data / "splats" / SPLATS.get(name, name)
        case = Case(name, source, data, folder / name, key, seed)
        for step in steps:
            if (step == "levels") == (name == STREAMED):
                print(name, step, flush=True)
                case.run(step)
    print(tables(folder, NAMES))


tyro.cli(main)
