"""Times rendering, a fitting step, a marking step and its parts, and verifying, on finished runs. No nerfstudio needed.

    python -m benchmarks.speed RUN... [--device cuda] [--size 800] [--crowd 10]

On CUDA it first checks that renders and gradients agree with the CPU's, and that a mark made on one reads on both.
"""

from __future__ import annotations

import math
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro

from benchmarks.plain_renderer import render_plainly
from w2m_ns.blind.calibrate import calibrate
from w2m_ns.blind.config import EmbedConfig
from w2m_ns.blind.decoders import Decoder
from w2m_ns.blind.detector import BlindDetector
from w2m_ns.blind.loop import Embedder
from w2m_ns.blind.visibility import Visibility
from w2m_ns.cameras import Camera, View
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.imaging.distortions import quantise
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import DEFAULT_BITS
from w2m_ns.publish.run import Run, load_run
from w2m_ns.render import lay_out, over, render
from w2m_ns.render.device import check_device
from w2m_ns.scene.fit import FitConfig, Fitter

KEY, SALT = Key(b"benchmark"), b"benchmark"
SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], DEFAULT_BITS)
Rows = Iterator[tuple[str, str]]


def milliseconds(work: Callable[[], object], repeats: int = 9, average: Callable = statistics.median) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * average(times[1:])


def gradients(scene: Gaussians, draw: Callable[[Gaussians], torch.Tensor]) -> list[torch.Tensor]:
    free = scene.map(lambda value: value.detach().requires_grad_())
    return list(torch.autograd.grad(draw(free).square().sum(), list(free.tensors().values()), allow_unused=True))


def compositing(scene: Gaussians, camera: Camera) -> Callable[[], object]:
    """Sorting into tiles, blending and its gradient, for Gaussians that are already projected."""
    from w2m_ns.kernels import composite, simd, tiles
    from w2m_ns.render.cpu import Layout

    layout = Layout(scene, camera)
    colours, d_image = layout.colours(0.0).numpy(), np.ones((4, camera.height, camera.width), np.float32)

    def work() -> object:
        team = simd.workers()
        lists = tiles.arrange(layout.screen, layout.reach, camera.width, camera.height, team)
        image = composite.forward(layout.screen, colours, lists, camera.width, camera.height, team)
        return composite.backward(layout.screen, colours, lists, image, d_image, team)

    return work


def rendering(scene: Gaussians, camera: Camera, baseline: bool) -> Rows:
    yield "Render, forward", f"{milliseconds(lambda: render(scene, camera)):.0f} ms"
    both = milliseconds(lambda: gradients(scene, lambda g: render(g, camera).rgb))
    yield "Render, forward and backward", f"{both:.0f} ms"
    if baseline:
        plain = milliseconds(lambda: gradients(scene, lambda g: render_plainly(g, camera, tile=16)[:3]), 1)
        yield "The same in plain PyTorch", f"{plain:.0f} ms ({plain / both:.0f}x)"
    if scene.device.type == "cpu":
        work, threads = compositing(scene, camera), torch.get_num_threads()
        together = milliseconds(work, 15)
        torch.set_num_threads(1)
        alone = milliseconds(work, 15)
        torch.set_num_threads(threads)
        yield "Compositing, forward and backward", f"{together:.1f} ms"
        yield "The same on one thread", f"{alone:.1f} ms ({alone / together:.2f}x)"


def fitting(scene: Gaussians, cameras: list[Camera]) -> Rows:
    """Steps of a scaffold as large as the scene, started from its centres and fitted to its own renders."""
    views = [View(camera, (255 * quantise(render(scene, camera).rgb)).byte()) for camera in cameras[:8]]
    points = scene.means.cpu(), (0.5 + SH_C0 * scene.sh0).cpu()
    fitter = Fitter(views, points, FitConfig(max_anchors=max(100, len(scene) // 3)), scene.device)
    fitter.steps_done = fitter.config.steps * 2 // 3
    yield "Fitting step", f"{milliseconds(fitter.step):.0f} ms"


def marking(run: Run, scene: Gaussians, cameras: list[Camera], reader: Decoder, steps: int) -> Rows:
    spent = {}
    for policy in ("uniform", "a2c"):
        embedder = Embedder(scene, run.anchor_of, cameras, reader, SIGNS, EmbedConfig(policy=policy))
        for _ in range(5):
            embedder.step()
        spent[policy] = milliseconds(embedder.step, steps, statistics.mean)
    yield "Marking step, uniform", f"{spent['uniform']:.0f} ms"
    yield "Marking step, A2C", f"{spent['a2c']:.0f} ms ({spent['a2c'] / spent['uniform']:.2f}x)"
    camera = embedder.stage.draw(np.random.default_rng(0))
    layout = lay_out(scene, camera)
    colours = layout.colours().clamp(min=0)
    layers, twice = layout.paint(colours), colours.repeat(1, 2)
    image = over(layers, 1.0)
    parts = {
        "project and sort": lambda: lay_out(scene, camera).colours(),
        "draw clean and marked": lambda: layout.paint(twice),
        "reader and its gradient": lambda: reader.logits(image.detach().requires_grad_()).sum().backward(),
        "visible error": lambda: Visibility(image).slope(image),
        "colour gradient": lambda: layout.unpaint(layers),
    }
    for name, work in parts.items():
        yield f"- {name}", f"{milliseconds(work):.1f} ms"


def crowding(run: Run, scene: Gaussians, cameras: list[Camera], reader: Decoder, times: int) -> Rows:
    """Each Gaussian split into `times` smaller ones, as a finer capture of the same scene would have them."""
    many = scene.map(lambda value: value.repeat_interleave(times, 0))
    spread = many.log_scales.exp().median(1, keepdim=True).values * torch.randn_like(many.means)
    many = replace(many, means=many.means + spread, log_scales=many.log_scales - math.log(times) / 2)
    anchor_of = torch.arange(len(many)) // 6
    costs = []
    for gaussians, anchors in ((scene, run.anchor_of), (many, anchor_of)):
        embedder = Embedder(gaussians, anchors, cameras, reader, SIGNS, EmbedConfig())
        costs.append(milliseconds(embedder.step, 12, statistics.mean))
    yield f"Marking step, {times} times the Gaussians", f"{costs[1]:.0f} ms ({costs[1] / costs[0]:.1f}x)"
    yield "Peak memory so far", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB"


def across_devices(run: Run, cameras: list[Camera], size: int) -> Rows:
    scenes = {"cpu": run.original.to("cpu"), "cuda": run.original.to("cuda")}
    here, there = (render(scene, cameras[0]).rgb.cpu() for scene in scenes.values())
    yield "CUDA against CPU, PSNR", f"{-10 * (here - there).square().mean().log10():.1f} dB"
    ours, theirs = (gradients(scene, lambda g: render(g, cameras[0]).rgb) for scene in scenes.values())
    worst = max(float((a - b.cpu()).norm() / a.norm()) for a, b in zip(ours, theirs, strict=True) if a.numel())
    yield "CUDA against CPU, worst relative gradient error", f"{worst:.1e}"
    for maker, checker in (("cuda", "cpu"), ("cpu", "cuda")):
        torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        reader = calibrate(scenes[maker], cameras, KEY, SALT, DEFAULT_BITS)
        marked = Embedder(scenes[maker], run.anchor_of, cameras, reader, SIGNS, EmbedConfig()).run().to(checker)
        yield f"Stage two on {maker}", f"{time.perf_counter() - start:.0f} s"
        if maker == "cuda":
            yield "Its GPU memory", f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GB"
        pictures = (quantise(render(marked, camera.sized(size), 1.0).rgb) for camera in run.held_out_cameras[:8])
        right = np.mean([BlindDetector(reader.to(checker)).read(picture).logits * SIGNS > 0 for picture in pictures])
        yield f"Marked on {maker}, read on {checker}", f"{100 * right:.1f}%"


def main(
    runs: tyro.conf.Positional[list[Path]],
    device: str = "cpu",
    size: int = 400,
    steps: int = 32,
    crowd: int = 0,
    baseline: bool = True,
) -> None:
    """Print a Markdown table with a column per run.

    Args:
        runs: Folders of finished `ns-train w2m` runs.
        device: cpu or cuda.
        size: The root of the area, in pixels, for rendering and fitting.
        steps: Marking steps to average.
        crowd: Also time a marking step with this many times the Gaussians.
        baseline: Also time the plain PyTorch renderer.
    """
    check_device(device)
    table: dict[str, list[str]] = {}
    for folder in runs:
        run = load_run(folder)
        scene, cameras = run.original.to(device), [camera.sized(size) for camera in run.train_cameras]
        reader = calibrate(scene, cameras[:8], KEY, SALT, DEFAULT_BITS, views=4)
        screen = render(scene, cameras[0].resized(1920, 1080), 1.0).rgb
        rows = [("Scene", run.data.name), ("Gaussians", f"{len(scene):,}")]
        rows += across_devices(run, cameras, size) if device == "cuda" else []
        rows += [*rendering(scene, cameras[0], baseline), *fitting(scene, cameras)]
        rows += marking(run, scene, cameras[:32], reader, steps)
        rows += [
            (
                "Reading a 1080p picture",
                f"{milliseconds(lambda r=reader, s=screen: BlindDetector(r).read(s), 3):.0f} ms",
            )
        ]
        rows += crowding(run, scene, cameras[:32], reader, crowd) if crowd else []
        for name, value in rows:
            table.setdefault(name, []).append(value)
    for index, (name, values) in enumerate(table.items()):
        print("|", " | ".join([name, *values]), "|" + ("\n" + "|---" * (len(runs) + 1) + "|") * (index == 0))


if __name__ == "__main__":
    tyro.cli(main)
