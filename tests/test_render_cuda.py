"""The gsplat path. Without a GPU, its glue runs against a dense stand-in that has gsplat's signature."""

import gc
import inspect
import weakref

import gsplat
import pytest
import torch
from gsplat.cuda import _torch_impl as oracle
from test_render import cloud, layers, lens

from benchmarks.plain_renderer import blend
from benchmarks.speed import outputs
from w2m_ns.render import cuda, frame_shares, lay_out, render
from w2m_ns.render.device import choose_device, default_device

SIGNATURE = inspect.signature(gsplat.rasterization)


def dense_rasterization(**given):
    SIGNATURE.bind(**given)
    width, height = given["width"], given["height"]
    covariances, _ = oracle._quat_scale_to_covar_preci(given["quats"], given["scales"], compute_preci=False)
    _, centres, depths, conics, _ = oracle._fully_fused_projection(
        given["means"], covariances, given["viewmats"], given["Ks"], width, height
    )
    order = depths[0].argsort()
    order = order[depths[0, order] > given["near_plane"]]
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1) + 0.5
    drawn = blend(pixels, centres[0, order], conics[0, order], given["opacities"][order], given["colors"][order])
    drawn = drawn.view(1, height, width, -1)
    if given["absgrad"]:
        centres.absgrad = torch.ones_like(centres)
    return drawn[..., :-1], 1 - drawn[..., -1:], {"means2d": centres}


@pytest.fixture
def device(monkeypatch):
    device = choose_device()
    if device.type == "cpu":
        monkeypatch.setattr(gsplat, "rasterization", dense_rasterization)
        monkeypatch.setattr(gsplat, "spherical_harmonics", oracle._spherical_harmonics)
    return device


def test_the_gsplat_path_agrees_with_the_cpu(device):
    scene, camera = cloud(3), lens(3)
    assert (cuda.rasterize(scene.to(device), camera, None).cpu() - layers(scene, camera)).abs().mean() < 1e-3
    picture = torch.rand(4, camera.height, camera.width, generator=torch.Generator().manual_seed(0))
    got, expected = (
        cuda.Layout(scene.to(device), camera).unpaint(picture.to(device)),
        lay_out(scene, camera).unpaint(picture),
    )
    assert (got.cpu() - expected).norm().item() == pytest.approx(0, abs=0.01 * expected.norm().item())


@pytest.mark.parametrize("backward", [True, False])
def test_the_screen_centres_are_freed_without_the_garbage_collector(device, monkeypatch, backward):
    draw, seen = gsplat.rasterization, []

    def watched(**given):
        result = draw(**given)
        seen.append(weakref.ref(result[2]["means2d"]))
        return result

    monkeypatch.setattr(gsplat, "rasterization", watched)
    scene = cloud(3).to(device).map(torch.Tensor.requires_grad_)
    absgrad = torch.zeros(len(scene), device=device)
    gc.disable()
    try:
        image = cuda.rasterize(scene, lens(3), absgrad)
        assert seen[0]() is not None
        if backward:
            image.sum().backward()
        del image
        assert seen[0]() is None
    finally:
        gc.enable()
    assert absgrad.any() == backward


needs_gpu = pytest.mark.skipif(default_device().type != "cuda", reason="needs a GPU that gsplat can use")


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
