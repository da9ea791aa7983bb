"""Times rendering, a fitting step, a marking step and its parts, and verifying. No nerfstudio needed.

    python -m benchmarks.speed RUN... [--device cuda] [--size 800] [--crowd 10]
    python -m benchmarks.speed DATASET... --fit --device cuda

On CUDA it first checks that renders and gradients agree with the CPU's, and that a mark made there reads on the CPU.
"""

from __future__ import annotations

import math
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import tyro

from benchmarks.plain_renderer import render_plainly
from w2m_ns.blind.calibrate import calibrate
from w2m_ns.blind.config import LoopConfig
from w2m_ns.blind.decoders import Decoder
from w2m_ns.blind.detector import BlindDetector
from w2m_ns.blind.loop import Embedder
from w2m_ns.blind.visibility import Visibility
from w2m_ns.cameras import Camera, View
from w2m_ns.files.datasets import read_dataset
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.imaging.distortions import quantise
from w2m_ns.imaging.filters import blur
from w2m_ns.kernels import keep_freed_memory
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import DEFAULT_BITS
from w2m_ns.publish.run import load_run
from w2m_ns.render import lay_out, over, rasterizer, render
from w2m_ns.render.device import choose_device
from w2m_ns.scene.config import FitConfig, detail, training_scale
from w2m_ns.scene.fit import Fitter
from w2m_ns.scene.scoring import held_out_psnr

KEY, SALT = Key(b"benchmark"), b"benchmark"
SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], DEFAULT_BITS)
Rows = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Fitted:
    name: str
    original: Gaussians
    anchor_of: torch.Tensor
    train_cameras: list[Camera]
    held_out_cameras: list[Camera]


def loaded(folder: Path) -> tuple[Fitted, list[tuple[str, str]]]:
    run = load_run(folder)
    return Fitted(run.data.name, run.original, run.anchor_of, run.train_cameras, run.held_out_cameras), []


def fitted(folder: Path, device: torch.device) -> tuple[Fitted, list[tuple[str, str]]]:
    """Stage one with its defaults."""
    data = read_dataset(folder)
    views, held_out = (
        [each.load(training_scale(each.camera)) for each in part] for part in (data.train, data.held_out)
    )
    config = FitConfig.scheduled("w2m", device.type, len(views), np.mean([detail(view) for view in views]))
    fitter, memory, start = Fitter(views, data.points, config, device), [], time.perf_counter()
    for _ in range(fitter.config.steps):
        fitter.step()
        memory.append(torch.cuda.memory_allocated() / 2**20)
    rows = [("Stage one", f"{time.perf_counter() - start:.0f} s")]
    scene, anchor_of = fitter.scene()
    rows += [("Its held-out PSNR", f"{np.mean([held_out_psnr(scene, view, 1.0) for view in held_out]):.1f} dB")]
    if device.type == "cuda":
        rows += [("Its peak GPU memory", f"{torch.cuda.max_memory_allocated() / 2**30:.2f} GB")]
        rows += [
            ("GPU memory held after every 500 steps", ", ".join(f"{held:.0f}" for held in memory[499::500]) + " MB")
        ]
    cameras = [[view.camera for view in part] for part in (views, held_out)]
    return Fitted(folder.name, scene, anchor_of, *cameras), rows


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
        threads = simd.workers()
        lists = tiles.arrange(layout.projected, layout.radii, camera.width, camera.height, threads)
        image = composite.forward(layout.projected, colours, lists, camera.width, camera.height, threads)
        return composite.backward(layout.projected, colours, lists, image, d_image, threads)

    return work


def rendering(scene: Gaussians, camera: Camera, baseline: bool) -> Rows:
    yield "Render, forward", f"{milliseconds(lambda: render(scene, camera)):.1f} ms"
    both = milliseconds(lambda: gradients(scene, lambda g: render(g, camera).rgb))
    yield "Render, forward and backward", f"{both:.1f} ms"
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
    yield "Fitting step", f"{milliseconds(fitter.step):.1f} ms"


def marking(run: Fitted, scene: Gaussians, cameras: list[Camera], decoder: Decoder, steps: int) -> Rows:
    spent = {}
    for policy in ("uniform", "a2c"):
        embedder = Embedder(scene, run.anchor_of, cameras, decoder, SIGNS, LoopConfig(policy=policy))
        for _ in range(5):
            embedder.step()
        spent[policy] = milliseconds(embedder.step, steps, statistics.mean)
    yield "Marking step, uniform", f"{spent['uniform']:.0f} ms"
    yield "Marking step, A2C", f"{spent['a2c']:.0f} ms ({spent['a2c'] / spent['uniform']:.2f}x)"
    camera = embedder.views.draw(np.random.default_rng(0))
    layout = lay_out(scene, camera)
    colours = layout.colours().clamp(min=0)
    layers, twice = layout.paint(colours), colours.repeat(1, 2)
    image = over(layers, 1.0)
    parts = {
        "project and sort": lambda: lay_out(scene, camera).colours(),
        "draw clean and marked": lambda: layout.paint(twice),
        "decoder and its gradient": lambda: decoder.logits(image.detach().requires_grad_()).sum().backward(),
        "visible error": lambda: Visibility(image).measure(image),
        "colour gradient": lambda: layout.unpaint(layers),
    }
    for name, work in parts.items():
        yield f"- {name}", f"{milliseconds(work):.1f} ms"


def crowding(run: Fitted, scene: Gaussians, cameras: list[Camera], decoder: Decoder, times: int) -> Rows:
    """Each Gaussian split into `times` smaller ones, as a finer capture of the same scene would have them."""
    many = scene.map(lambda value: value.repeat_interleave(times, 0))
    spread = many.log_scales.exp().median(1, keepdim=True).values * torch.randn_like(many.means)
    many = replace(many, means=many.means + spread, log_scales=many.log_scales - math.log(times) / 2)
    anchor_of = torch.arange(len(many)) // 6
    costs = []
    for gaussians, anchors in ((scene, run.anchor_of), (many, anchor_of)):
        embedder = Embedder(gaussians, anchors, cameras, decoder, SIGNS, LoopConfig())
        costs.append(milliseconds(embedder.step, 12, statistics.mean))
    yield f"Marking step, {times} times the Gaussians", f"{costs[1]:.0f} ms ({costs[1] / costs[0]:.1f}x)"
    yield "Peak memory so far", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB"


def outputs(scene: Gaussians, camera: Camera) -> dict[str, torch.Tensor]:
    """Everything that a renderer computes."""
    absgrad, layout = scene.means.new_zeros(len(scene)), lay_out(scene, camera)
    (draw := rasterizer(scene.device)).aim(camera)
    found = gradients(scene, lambda g: draw(g, absgrad)[:3])
    drawn, values = render(scene, camera, depth=True), torch.cat([scene.sh0, scene.means], 1)
    painted = layout.paint(values)
    named = {f"gradient of {name}": value for name, value in zip(scene.tensors(), found, strict=True) if value.numel()}
    others = {"absgrad": absgrad, "paint": painted, "unpaint": layout.unpaint(painted[:4].contiguous())}
    return {"render": drawn.rgb, "depth": drawn.depth * drawn.alpha} | named | others


def across_devices(run: Fitted, cameras: list[Camera], size: int) -> Rows:
    scenes = {"cpu": run.original.to("cpu"), "cuda": run.original.to("cuda")}
    here, there = (outputs(scene, cameras[0]) for scene in scenes.values())
    for name, ours in here.items():
        yield f"Relative difference from the CPU: {name}", f"{(ours - there[name].cpu()).norm() / ours.norm():.1e}"
    photo = torch.rand(3, 3000, 4000, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    blur(photo, 4.0)
    yield "Peak GPU memory of a blur at 12 megapixels", f"{(torch.cuda.max_memory_allocated() - held) / 2**30:.2f} GB"
    del photo, there
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    decoder = calibrate(scenes["cuda"], cameras, KEY, SALT, DEFAULT_BITS)
    marked = Embedder(scenes["cuda"], run.anchor_of, cameras, decoder, SIGNS, LoopConfig()).run()
    yield "Stage two", f"{time.perf_counter() - start:.0f} s"
    yield "Its peak GPU memory, marking", f"{torch.cuda.max_memory_allocated() / 2**30:.2f} GB"
    for name, scene in (("CUDA", marked), ("the CPU", marked.to("cpu")), ("the CPU, unmarked", scenes["cpu"])):
        detector = BlindDetector(decoder.to(scene.device))
        pictures = (quantise(render(scene, camera.sized(size), 1.0).rgb) for camera in run.held_out_cameras[:8])
        right = np.mean([detector.read(picture).logits * SIGNS > 0 for picture in pictures])
        yield f"Bits right in held-out views, drawn and read on {name}", f"{100 * right:.1f}%"


def main(
    runs: tyro.conf.Positional[list[Path]],
    device: str = "cpu",
    size: int = 400,
    steps: int = 32,
    crowd: int = 0,
    baseline: bool = True,
    fit: bool = False,
) -> None:
    """Print a Markdown table with a column per run.

    Args:
        runs: Folders of finished `ns-train w2m` runs.
        device: cpu or cuda.
        size: The root of the area, in pixels, for rendering and fitting.
        steps: Marking steps to average.
        crowd: Also time a marking step with this many times the Gaussians.
        baseline: Also time the plain PyTorch renderer.
        fit: The folders hold datasets, which are fitted first.
    """
    keep_freed_memory()
    place = choose_device(device)
    table: dict[str, list[str]] = {}
    for folder in runs:
        run, first = fitted(folder, place) if fit else loaded(folder)
        scene, cameras = run.original.to(place), [camera.sized(size) for camera in run.train_cameras]
        decoder = calibrate(scene, cameras[:8], KEY, SALT, DEFAULT_BITS, views=4)
        projected = render(scene, cameras[0].resized(1920, 1080), 1.0).rgb
        rows = [("Scene", run.name), ("Gaussians", f"{len(scene):,}"), *first]
        rows += across_devices(run, cameras, size) if place.type == "cuda" else []
        rows += [*rendering(scene, cameras[0], baseline), *fitting(scene, cameras)]
        rows += marking(run, scene, cameras[:32], decoder, steps)
        rows += [
            (
                "Reading a 1080p picture",
                f"{milliseconds(lambda r=decoder, s=projected: BlindDetector(r).read(s), 3):.0f} ms",
            )
        ]
        rows += crowding(run, scene, cameras[:32], decoder, crowd) if crowd else []
        for name, value in rows:
            table.setdefault(name, []).append(value)
    for index, (name, values) in enumerate(table.items()):
        print("|", " | ".join([name, *values]), "|" + ("\n" + "|---" * (len(runs) + 1) + "|") * (index == 0))


if __name__ == "__main__":
    tyro.cli(main)
