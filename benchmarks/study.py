"""Reproduce the study from finished runs: python -m benchmarks.study OUTPUT --runs RUN...

Stop it at any time and run it again to go on. Several processes may work on one output folder.
"""

from __future__ import annotations

import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import tyro
from filelock import Timeout

from benchmarks.study_cells import Effort, Scene, write_json
from benchmarks.study_plan import EVERY_SCENE, Cell, Part, plan
from benchmarks.study_tables import write_tables
from w2m_ns.blind.config import LoopConfig
from w2m_ns.blind.decoders.hidden import HiddenDecoder
from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import is_picture
from w2m_ns.kernels import keep_freed_memory
from w2m_ns.mark.reading import BITS


@dataclass(frozen=True)
class Job:
    """One line of one table, for one scene and seed."""

    part: str
    scene: str
    label: str
    seed: int
    order: int
    compute: Callable[[], Path]


@dataclass
class Study:
    """Mark fitted scenes in many ways, measure each, and write OUTPUT/tables.md."""

    output: tyro.conf.Positional[Path]
    """The folder for cells and tables."""
    runs: tuple[Path, ...] = ()
    """Finished `ns-train w2m` runs, one per scene. With none, only the tables are written again."""
    parts: tuple[Part, ...] = tuple(part for part in get_args(Part) if part != "algorithm")
    """What to compute; algorithm takes runs of w2m-paper. With none, results in RUN/evaluation* are still gathered."""
    bits: tuple[int, ...] = (32, 48, 64, 128)
    """The lines of the bits table."""
    suite_bits: tuple[int, ...] = (32,)
    """Those of them that also get the paper and strict suites, at 21 readings a view instead of one."""
    ablate: tuple[str, ...] = ("lego", "fern")
    """The scenes, by dataset folder name, for every part but paper, bits and claims."""
    ablation_bits: int = 48
    """The bit count of those parts."""
    ablation_psnr: float = 38.0
    """Their PSNR target on covered pixels, which is fixed so that they compare at equal PSNR."""
    seeds: int = 3
    """Salts for the paper, algorithm and policies parts, each with its own seed."""
    steps: int | None = None
    """Marking steps, instead of the default."""
    size: int | None = None
    """The working size in pixels, instead of the default."""
    psnr: float | None = None
    """The PSNR target on covered pixels for the bits table, instead of the default."""
    views: int = 16
    """The most held-out views to measure on."""
    lpips_views: int = 2
    """How many of those get LPIPS."""
    calibration_views: int | None = None
    """Views to calibrate a reader on, instead of the default."""
    decoder_file: Path | None = None
    """A HiDDeN decoder. The hidden part needs it."""
    photos: Path | None = None
    """A folder of unmarked pictures for the claims part."""

    def run(self) -> Path:
        self._check()
        effort = Effort(self.views, self.lpips_views, self.calibration_views)
        scenes = [Scene(folder, self.output, effort) for folder in self.runs]
        if len({scene.name for scene in scenes}) < len(scenes):
            raise W2MError("Two of the runs have datasets of the same name; give one run per scene.")
        for scene in scenes:
            for path in scene.run.record.parent.glob("evaluation*/evaluation.json"):
                write_json(self.output / path.parent.name / f"{scene.name}.json", json.loads(path.read_bytes()))
        pending = list(self._jobs(scenes))
        while pending := [job for job in pending if not self._attempt(job)]:
            time.sleep(2)  # another process holds what is left
        return write_tables(self.output)

    def _check(self) -> None:
        if not {*self.bits, self.ablation_bits} <= set(BITS):
            raise W2MError(f"A bit count is one of {', '.join(map(str, BITS))}.")
        if self.views < 1 or self.lpips_views < 0:
            raise W2MError("--views is at least 1, and --lpips-views at least 0.")
        if self.photos and not (self.photos.is_dir() and any(map(is_picture, self.photos.iterdir()))):
            raise W2MError(f"{self.photos} is not a folder with pictures in it.")

    def _jobs(self, scenes: list[Scene]) -> Iterator[Job]:
        config = LoopConfig()
        config = replace(config, steps=self.steps or config.steps, size=self.size or config.size, psnr=self.psnr)
        level = replace(config, psnr=self.ablation_psnr)
        config.check()
        level.check()
        file = self.decoder_file and self.decoder_file.resolve()
        decoder = (file, HiddenDecoder.load(file, config.size).bits) if file else None
        for part in self.parts if scenes else ():
            chosen = [scene for scene in scenes if part in EVERY_SCENE or scene.name in self.ablate]
            if not chosen:
                print(f"{part}: left out, since --ablate names none of the scenes")
            elif part == "hidden" and not decoder:
                print("hidden: left out, since there is no --decoder-file")
            for scene in chosen:
                if part == "claims":
                    yield Job(part, scene.name, "claims", 0, 0, functools.partial(scene.false_claims, self.photos))
                base = Cell(self.ablation_bits, config if part == "bits" else level)
                for index, (label, cell) in enumerate(
                    plan(part, base, self.bits, self.suite_bits, self.seeds, decoder)
                ):
                    order = cell.bits if part == "bits" else index
                    yield Job(part, scene.name, label, cell.config.seed, order, functools.partial(scene.marking, cell))

    def _attempt(self, job: Job) -> bool:
        """The index says which cell fills a line, so a later run with other settings replaces that line."""
        started = time.perf_counter()
        try:
            cell = job.compute()
        except Timeout:
            return False
        entry = {"part": job.part, "scene": job.scene, "label": job.label, "seed": job.seed, "order": job.order}
        write_json(self.output / "index" / f"{job.part}-{job.scene}-{job.order}.json", entry | {"file": cell.name})
        write_tables(self.output)
        print(
            f"{job.part}, {job.scene}, {job.label}, seed {job.seed}: {time.perf_counter() - started:.0f} s", flush=True
        )
        return True


if __name__ == "__main__":
    keep_freed_memory()
    try:
        print(tyro.cli(Study).run())
    except W2MError as error:
        sys.exit(str(error))
