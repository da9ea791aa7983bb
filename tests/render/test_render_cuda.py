"""The gsplat path. Without a GPU, it runs on stand-ins that have the signatures of gsplat's two kernels."""

import gc
import inspect
import weakref
from collections import Counter

import gsplat
import numpy as np
import pytest
import torch
from gsplat.cuda import _torch_impl as oracle
from scenes import cloud, layers, lens, orbit, textured_ball
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from benchmarks.plain_renderer import blend
from benchmarks.speed import outputs
from w2m_ns.cameras import View
from w2m_ns.render import cuda, frame_shares, lay_out, render
from w2m_ns.render.device import choose_device, default_device
from w2m_ns.render.styles import Style
from w2m_ns.scene.config import FitConfig
from w2m_ns.scene.fit import Fitter
from w2m_ns.scene.targets import draw_target

PROJECTION, RASTERIZATION = (
    inspect.signature(gsplat.fully_fused_projection),
    inspect.signature(gsplat.rasterize_to_pixels),
)


class Kernel(torch.autograd.Function):
    """A function as one opaque operation, each way."""

    @staticmethod
    def forward(context, function, *inputs):
        with _disable_current_modes(), torch.enable_grad():
            context.inputs = [each.detach().requires_grad_() for each in inputs]
            context.outputs = function(*context.inputs)
            return tuple(each.detach() for each in context.outputs)

    @staticmethod
    def backward(context, *d_outputs):
        with _disable_current_modes():
            pairs = [pair for pair in zip(context.outputs, d_outputs, strict=True) if pair[0].requires_grad]
            outputs, weights = zip(*pairs, strict=True)
            return None, *torch.autograd.grad(outputs, context.inputs, weights, allow_unused=True)


def projection(*values, **named):
    means, _, quats, scales, pose, intrinsics, width, height = PROJECTION.bind(*values, **named).args[:8]

    def project(means, quats, scales):
        covariances, _ = oracle._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
        return oracle._fully_fused_projection(means, covariances, pose, intrinsics, width, height, **named)[:count]

    count = 4 + named["calc_compensations"]
    return (*Kernel.apply(project, means, quats, scales), None)[:5]


def rasterization(*values, **named):
    *inputs, width, height, side, offsets, entries = RASTERIZATION.bind(*values, **named).args[:9]

    def draw(centres, conics, colours, opacities):
        image = torch.zeros(offsets.shape[1] * side, offsets.shape[2] * side, colours.shape[2] + 1)
        ends, image[..., -1] = [*offsets.flatten().tolist(), len(entries)], 1
        for tile in named["masks"].flatten().nonzero()[:, 0].tolist():
            top, left = (side * each for each in divmod(tile, offsets.shape[2]))
            pixels = torch.cartesian_prod(torch.arange(side) + top, torch.arange(side) + left).flip(1) + 0.5
            if len(own := entries[ends[tile] : ends[tile + 1]].long()):
                drawn = blend(pixels, centres[0, own], conics[0, own], opacities[0, own], colours[0, own])
                image[top : top + side, left : left + side] = drawn.view(side, side, -1)
        return image[None, :height, :width, :-1], 1 - image[None, :height, :width, -1:]

    inputs[0].absgrad = torch.ones_like(inputs[0])
    return Kernel.apply(draw, *inputs)


@pytest.fixture
def device(monkeypatch):
    device = choose_device()
    if device.type == "cpu":
        monkeypatch.setattr(gsplat, "fully_fused_projection", projection)
        monkeypatch.setattr(gsplat, "rasterize_to_pixels", rasterization)
    return device


def rasterized(scene, camera, absgrad=None):
    rasterizer = cuda.Rasterizer(scene.device)
    rasterizer.aim(camera)
    return rasterizer(scene, absgrad)


@pytest.mark.parametrize("seed", range(4))
def test_the_gsplat_path_agrees_with_the_cpu(device, seed):
    scene, camera = cloud(seed, degree=seed), lens(seed)
    assert (rasterized(scene.to(device), camera).cpu() - layers(scene, camera)).abs().mean() < 1e-4
    free = scene.to(device).map(lambda values: values.clone().requires_grad_())
    rasterized(free, camera).sum().backward()
    assert all(values.grad is not None for values in free.tensors().values())
    picture = torch.rand(4, camera.height, camera.width, generator=torch.Generator().manual_seed(0))
    got, expected = (
        cuda.Layout(scene.to(device), camera).unpaint(picture.to(device)),
        lay_out(scene, camera).unpaint(picture),
    )
    assert (got.cpu() - expected).norm().item() == pytest.approx(0, abs=0.01 * expected.norm().item())


@pytest.mark.parametrize(
    "style", [Style(blur=2.0), Style(compensated=True), Style(by_distance=True), Style(least_variance=4.0)], ids=str
)
def test_both_renderers_follow_a_style(device, style):
    scene, camera = cloud(3), lens(3)
    colours = lay_out(scene, camera).colours(low=0.0)
    plain, expected = (lay_out(scene, camera, each).paint(colours) for each in (Style(), style))
    got = cuda.Layout(scene.to(device), camera, style).paint(colours.to(device)).cpu()
    assert (got - expected).abs().mean() < 0.2 * (plain - expected).abs().mean()


def test_spare_room_changes_nothing_and_a_lack_of_it_loses_the_farthest(device, monkeypatch):
    scene, camera = cloud(3).to(device), lens(3)
    exact = rasterized(scene, camera)
    monkeypatch.setattr(cuda.Rasterizer, "_reserve", lambda _, total: int(total) + 999)
    assert torch.equal(rasterized(scene, camera), exact)
    monkeypatch.setattr(cuda.Rasterizer, "_reserve", lambda _, total: int(total) // 2)
    light = rasterized(scene, camera)[3]
    assert (light >= exact[3] - 1e-6).all() and exact[3].mean() < light.mean() < 0.9


@pytest.mark.parametrize("backward", [True, False])
def test_the_screen_centres_are_freed_without_the_garbage_collector(device, monkeypatch, backward):
    draw, seen = gsplat.rasterize_to_pixels, []

    def watched(centres, *values, **named):
        seen.append(weakref.ref(centres))
        return draw(centres, *values, **named)

    monkeypatch.setattr(gsplat, "rasterize_to_pixels", watched)
    scene = cloud(3).to(device).map(torch.Tensor.requires_grad_)
    absgrad = torch.zeros(len(scene), device=device)
    gc.disable()
    try:
        image = rasterized(scene, lens(3), absgrad)
        assert seen[0]() is not None
        if backward:
            image.sum().backward()
        del image
        assert seen[0]() is None
    finally:
        gc.enable()
    assert absgrad.any() == backward


class Operations(TorchDispatchMode):
    """Counts what a GPU would be asked to launch, copy or wait for."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, values=(), named=None):
        name = function.overloadpacket.__name__
        masked = name.startswith("index") and any(
            getattr(each, "dtype", None) == torch.bool for each in _listed(values)
        )
        waits = masked or name in ("_local_scalar_dense", "nonzero", "masked_select", "equal") or "unique" in name
        self.counts[
            "wait" if waits else "copy" if name == "lift_fresh" else "view" if function.is_view else "launch"
        ] += 1
        return function(*values, **(named or {}))


def _listed(values):
    return values[1] if isinstance(values[1], list | tuple) else ()


def ball_fitter(device, steps):
    ball = textured_ball(1500)
    views = [View(each, (255 * render(ball, each).rgb.clamp(0, 1)).byte()) for each in orbit(12, size=48)]
    return Fitter(views, (ball.means, ball.sh0.sigmoid()), FitConfig(steps, max_anchors=900), device)


@pytest.mark.parametrize(("flattening", "launches"), [(False, 330), (True, 640)])
def test_a_step_for_a_gpu_copies_nothing_and_waits_for_nothing(device, monkeypatch, flattening, launches):
    """Either would make the capture of its graph fail. SSIM and Adam are left out: on the CPU they take other paths."""
    fitter = ball_fitter(device, 100)
    target = draw_target(fitter.views[0], 0.9, device, np.random.default_rng(1))
    inputs = target.planes.to(device), torch.rand(10 + len(fitter._rates), device=device)
    fitter._rasterizer, fitter._depths = cuda.Rasterizer(device), cuda.Rasterizer(device)
    fitter._depths.aim(target.camera.sized(30))
    fitter._rasterizer.aim(target.camera)
    monkeypatch.setattr(cuda.Rasterizer, "_reserve", lambda *_: 20_000)
    monkeypatch.setattr("w2m_ns.scene.fit.ssim", lambda a, b: (a * b).mean())
    monkeypatch.setattr(fitter.optimizer, "step", lambda: None)
    fitter._descend(target, None, True, flattening, *inputs)
    with Operations() as seen:
        fitter._descend(target, None, True, flattening, *inputs)
    assert not seen.counts["wait"] and not seen.counts["copy"] and 100 < seen.counts["launch"] < launches, seen.counts


needs_gpu = pytest.mark.skipif(default_device().type != "cuda", reason="needs a GPU that gsplat can use")


@needs_gpu
def test_on_a_gpu_a_fit_by_graphs_ends_like_the_cpus(device):
    scores = []
    for place in "cpu", device:
        fitter = ball_fitter(place, 400)
        scores.append(np.mean([float(fitter.step().psnr) for _ in range(400)][-48:]))
    assert fitter._graphs._graphs and scores[1] == pytest.approx(scores[0], abs=1) and scores[0] > 22


@needs_gpu
@pytest.mark.parametrize("seed", range(4))
def test_on_a_gpu_every_output_and_gradient_agrees_with_the_cpu(device, seed):
    scene, camera = cloud(seed, degree=seed), lens(seed)
    here, there = outputs(scene, camera), outputs(scene.to(device), camera)
    errors = {name: float((ours - there[name].cpu()).norm() / ours.norm()) for name, ours in here.items()}
    assert max(errors.values()) < 0.01, errors


@needs_gpu
@pytest.mark.parametrize("field", ["means", "log_scales", "quats", "opacity_logits"])
def test_on_a_gpu_rows_with_nan_are_skipped(device, field):
    camera, scene = lens(1), cloud(1).to(device)
    sound = torch.arange(len(scene), device=device) % 5 != 0
    getattr(scene, field).view(len(scene), -1)[~sound, 0] = torch.nan
    scene = scene.map(torch.Tensor.requires_grad_)
    drawn = layers(scene, camera)
    assert torch.allclose(drawn, layers(scene.select(sound), camera), atol=1e-6)
    drawn.sum().backward()
    assert all(value.grad[sound].isfinite().all() for value in scene.tensors().values())


@needs_gpu
def test_on_a_gpu_an_empty_view_is_the_background(device):
    camera = lens(0)
    away = camera.aimed(100 * camera.position, 200 * camera.position, camera.up)
    for scene, view in ((cloud(0, count=0), camera), (cloud(0), away)):
        assert torch.equal(render(scene.to(device), view, 1.0).rgb.cpu(), torch.ones(3, view.height, view.width))
        assert not frame_shares(scene.to(device), view).any()
