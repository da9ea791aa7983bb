"""What happens to a stolen copy: conversions, cuts, a new fit, a clip, and collusion."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from w2m_ns.cameras import Camera, View
from w2m_ns.evaluate.tampering import cut
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.gaussians import Gaussians
from w2m_ns.render import render
from w2m_ns.scene.config import FitConfig
from w2m_ns.scene.fit import Fitter
from w2m_ns.viewpoints import focus_distance
from w2m_ns.viewpoints.moves import swing

_MOVE = "-r", "37,112,-64", "-s", "1.7", "-t", "5,-2,9"


def convert(source: Path, target: Path, *actions: str) -> Path:
    """By splat-transform, which must be on the PATH."""
    subprocess.run(["splat-transform", "-q", "-w", "-g", "cpu", source, *actions, target], check=True)
    return target


def stolen_files(copy: Path, host: Gaussians, folder: Path) -> Iterator[tuple[str, Path]]:
    """`host` is another scene, into which the copy is pasted at a fifth of its size."""
    yield "converted", convert(copy, folder / "converted.spz")
    moved = convert(copy, folder / "moved.compressed.ply", *_MOVE)
    scene = read_splat(moved).usable_rows()
    yield "moved and scaled", moved
    write_splat(folder / "quarter.ply", cut(scene, 0.75, seed=0))
    yield "moved, cut to a quarter", folder / "quarter.ply"
    yield "decimated by half", convert(copy, folder / "decimated.ply", "--decimate", "50%")
    middles = [part.means.median(0).values for part in (scene, host)]
    radii = [(part.means - middle).norm(dim=1).median() for part, middle in zip((scene, host), middles, strict=True)]
    scale = radii[1] / radii[0] / 5
    guest = replace(
        scene, means=(scene.means - middles[0]) * scale + middles[1], log_scales=scene.log_scales + scale.log()
    )
    both = Gaussians.cat([replace(part, sh_rest=part.sh_rest[:, :0]) for part in (host, guest)])
    write_splat(
        folder / "pasted.ply", both.select(torch.randperm(len(both), generator=torch.Generator().manual_seed(0)))
    )
    yield "pasted into another scene", folder / "pasted.ply"


def retrained(scene: Gaussians, cameras: Sequence[Camera], path: Path, steps: int) -> Path:
    """A new fit to 60 renders at 640x360, from grey points at a tenth of the centres."""
    rng, views = np.random.default_rng(0), []
    for index in range(60):
        start = cameras[index % len(cameras)].scaled(0.5)
        camera = swing(start, focus_distance(scene, start), rng.uniform(0, 15), rng.uniform(0, 360))
        drawn = render(scene, camera)
        straight = torch.cat([drawn.rgb / drawn.alpha.clamp(min=1e-6), drawn.alpha[None]])
        views.append(View(camera, (255 * straight.clamp(0, 1)).round().byte()))
    points = scene.means[torch.from_numpy(rng.permutation(len(scene))[: len(scene) // 10])]
    fitter = Fitter(views, (points, torch.full_like(points, 0.5)), FitConfig(steps=steps), "cpu")
    while fitter.steps_done < steps:
        fitter.step()
    write_splat(path, fitter.scene()[0])
    return path


def orbit(scene: Gaussians, camera: Camera, degrees: float) -> Iterator[torch.Tensor]:
    """Five seconds at 30 frames a second, drawn by W2M."""
    distance = focus_distance(scene, camera)
    for angle in np.linspace(-degrees / 2, degrees / 2, 150):
        yield render(scene, swing(camera, distance, angle), 0.15).rgb.clamp(0, 1)


def averaged(copies: Sequence[Path], path: Path) -> Path:
    first = read_splat(copies[0]).usable_rows()
    write_splat(path, replace(first, sh0=sum(read_splat(copy).usable_rows().sh0 for copy in copies) / len(copies)))
    return path
