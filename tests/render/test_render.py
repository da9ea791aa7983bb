"""The CPU rasterizer against gsplat's torch projection, a dense compositor and autograd."""

from dataclasses import replace

import pytest
import torch
from scenes import cloud, layers, lens

from benchmarks.plain_renderer import render_plainly
from w2m_ns.cameras import Camera
from w2m_ns.render import lay_out, render


@pytest.mark.parametrize("seed", range(8))
def test_picture_and_gradients_match_the_dense_renderer(seed):
    camera, scene = lens(seed), cloud(seed, degree=seed % 4)
    ours = scene.map(lambda t: t.clone().requires_grad_())
    theirs = scene.map(lambda t: t.double().requires_grad_())
    got, expected = layers(ours, camera), render_plainly(theirs, camera)
    error = (got - expected).abs()
    assert expected[3].mean() < 0.7
    assert error.quantile(0.995) < 1e-4 and error.max() < 1e-2  # A pixel on a threshold may fall either way.
    weights = torch.randn(got.shape, generator=torch.Generator().manual_seed(seed)) * (error.amax(0) < 1e-4)
    (got * weights).sum().backward()
    (expected * weights).sum().backward()
    for (name, a), b in zip(ours.tensors().items(), theirs.tensors().values(), strict=True):
        if a.numel():
            assert (a.grad - b.grad).norm() < 2e-3 * b.grad.norm(), name


@pytest.mark.parametrize("seed", range(3))
def test_unpaint_is_the_transpose_of_paint(seed):
    torch.manual_seed(seed)
    camera, scene = lens(seed), cloud(seed)
    layout = lay_out(scene, camera)
    values, picture = torch.randn(len(scene), 6), torch.randn(4, camera.height, camera.width)
    back, painted = layout.unpaint(picture), layout.paint(values)
    assert torch.allclose((painted[:4] * picture).sum((1, 2)), (back * values[:, :4]).sum(0), rtol=1e-3, atol=1e-3)
    shown = layout.unpaint(torch.ones_like(picture))
    assert shown.sum(0).tolist() == pytest.approx([(1 - painted[6]).sum().item()] * 4, rel=1e-4)
    assert torch.allclose(layout.paint(layout.colours().clamp(min=0)), layers(scene, camera), atol=1e-6)


@pytest.mark.parametrize("field", ["means", "log_scales", "quats", "opacity_logits"])
def test_rows_with_nan_are_skipped(field):
    camera, scene = lens(1), cloud(1)
    sound = torch.arange(len(scene)) % 5 != 0
    getattr(scene, field).view(len(scene), -1)[~sound, 0] = torch.nan
    scene = scene.map(torch.Tensor.requires_grad_)
    drawn = layers(scene, camera)
    assert torch.equal(drawn, layers(scene.select(sound), camera))
    drawn.sum().backward()
    assert all(value.grad.isfinite().all() for value in scene.tensors().values())


def test_order_of_rows_and_number_of_threads_change_nothing():
    camera, scene = lens(2), cloud(2, count=5000)
    expected, threads = layers(scene, camera), torch.get_num_threads()
    torch.set_num_threads(1 if threads > 1 else 2)
    try:
        assert torch.equal(layers(scene, camera), expected)
    finally:
        torch.set_num_threads(threads)
    assert torch.allclose(layers(scene.select(torch.arange(5000).flip(0)), camera), expected, atol=1e-5)


def test_background_and_depth():
    camera = Camera.look_at((0, 0, -4), (0, 0, 0), (0, -1, 0), 33, 33)
    one = replace(cloud(0, count=1), means=torch.zeros(1, 3), opacity_logits=torch.zeros(1))
    drawn = render(one, camera, torch.tensor([0.1, 0.2, 0.3]), depth=True)
    assert drawn.depth[16, 16].item() == pytest.approx(4, abs=1e-4) and drawn.depth[0, 0] == 0
    assert drawn.alpha[16, 16].item() == pytest.approx(0.5, abs=1e-5)
    assert drawn.rgb[:, 0, 0].tolist() == pytest.approx([0.1, 0.2, 0.3])
    assert torch.equal(render(cloud(0, count=0), camera, 1.0).rgb, torch.ones(3, 33, 33))
