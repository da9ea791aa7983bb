import io
import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from skimage import data

from w2m_ns.cameras import Camera
from w2m_ns.evaluate import tampering as model
from w2m_ns.evaluate.suites import SUITES, Draw
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging import distortions as image
from w2m_ns.imaging.surroundings import against as over
from w2m_ns.imaging.surroundings import screenshot
from w2m_ns.viewpoints.moves import dolly, framed, swing

PIXELS = np.ascontiguousarray(data.astronaut()[40:120, 160:280])
PHOTO = torch.from_numpy(PIXELS).permute(2, 0, 1) / 255
CHANGES = {
    "noise": lambda x: image.noise(x, 0.05, 1),
    "rotate": lambda x: image.rotate(x, 20, torch.tensor([1.0, 0.5, 0.0])),
    "mirror": image.mirror,
    "rescale": lambda x: image.rescale(x, 0.6),
    "blur": lambda x: image.blur(x, 1.5),
    "crop": lambda x: image.crop(x, 5, 7, 30, 20),
    "jpeg": lambda x: image.jpeg(x, 30),
    "webp": lambda x: image.webp(x, 30),
    "tone": lambda x: image.tone(x, 0.7, 1.8, 0.7),
    "grey": image.grey,
    "quantise": image.quantise,
}


def cloud(count=2000, units=1.0):
    generator = torch.Generator().manual_seed(0)
    means, *rest = (torch.randn(count, *shape, generator=generator) for shape in [(3,), (3,), (4,), (), (3,), (3, 3)])
    return Gaussians(means * units, rest[0] - 3 + math.log(units), *rest[1:])


def row(suite, name):
    return next(row for row in SUITES[suite] if row.name == name)


@pytest.mark.parametrize("name", CHANGES)
def test_a_distortion_replays_and_passes_a_finite_gradient(name):
    source = (0.99 * PHOTO).requires_grad_()
    result = CHANGES[name](source)
    assert torch.allclose(result, CHANGES[name](source.detach()), atol=1e-6)
    assert result.shape != source.shape or not torch.equal(result, source)
    assert result.min() >= -1e-6 and result.max() <= 1 + 1e-6
    result.sum().backward()
    assert source.grad.isfinite().all() and source.grad.abs().sum() > 0


def test_noise_has_the_stated_strength_and_follows_its_seed():
    flat = torch.full((3, 100, 100), 0.5)
    assert image.noise(flat, 0.1, 0).std() == pytest.approx(0.1, rel=0.02)
    assert not torch.equal(image.noise(flat, 0.1, 0), image.noise(flat, 0.1, 1))


@pytest.mark.parametrize("degrees", [-140.0, 0.0, 17.0, 90.0])
def test_rotation_matches_scipy_on_an_oblong_picture(degrees):
    expected = ndimage.rotate(PHOTO.numpy(), degrees, (1, 2), reshape=False, order=1, mode="grid-constant", cval=0.3)
    np.testing.assert_allclose(image.rotate(PHOTO, degrees, 0.3), expected, atol=1e-4)


def test_blur_matches_scipy_inside_the_border():
    expected = ndimage.gaussian_filter(PHOTO.numpy(), 0.8, radius=1, axes=(1, 2))
    np.testing.assert_allclose(image.blur(PHOTO, 0.8, 1)[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=1e-5)


@pytest.mark.parametrize("codec", ["jpeg", "webp"])
def test_codecs_give_the_pixels_of_a_saved_file_with_an_identity_gradient(codec):
    saved = io.BytesIO()
    Image.fromarray(PIXELS).save(saved, codec, quality=40)
    source = PHOTO.clone().requires_grad_()
    result = getattr(image, codec)(source, 40)
    assert np.array_equal((result.detach() * 255).round().permute(1, 2, 0), Image.open(saved))
    assert torch.equal(torch.autograd.grad(result, source, PHOTO)[0], PHOTO)


def test_grey_matches_pillow_and_tone_its_definition():
    np.testing.assert_allclose(image.grey(PHOTO)[2] * 255, Image.fromarray(PIXELS).convert("L"), atol=0.51)
    level = torch.full((3, 1, 1), 0.4)
    toned = [image.tone(level, **{name: 1.3})[0].item() for name in ("brightness", "contrast", "gamma")]
    assert toned == pytest.approx([0.52, 0.37, 0.4**1.3])


def test_a_window_past_the_edge_is_an_error():
    with pytest.raises(ValueError, match="not inside"):
        image.crop(PHOTO, 100, 0, 21, 10)


def test_remove_clone_and_cut_take_the_stated_share():
    scene = cloud()
    rows = {tuple(mean) for mean in scene.means.tolist()}
    for change, count, distinct in [(model.remove, 1600, 1600), (model.clone, 2400, 2000), (model.cut, 1600, 1600)]:
        result = change(scene, 0.2, 3)
        kept = {tuple(mean) for mean in result.means.tolist()}
        assert (len(result), len(kept)) == (count, distinct) and kept <= rows
        assert torch.equal(result.sh0, change(scene, 0.2, 3).sh0)
        assert not torch.equal(result.sh0, change(scene, 0.2, 4).sh0)
    half_normal_mean = math.sqrt(2 / math.pi)
    assert model.cut(scene, 0.5, 0).means.mean(0).norm() == pytest.approx(half_normal_mean, abs=0.07)


def test_perturbing_touches_only_what_is_asked_in_any_units():
    scene, noisy = cloud(), model.perturb(cloud(), 0.1, 0)
    assert [name for name, value in noisy.tensors().items() if not torch.equal(value, getattr(scene, name))] == ["sh0"]
    assert (noisy.sh0 - scene.sh0).std() == pytest.approx(0.1, rel=0.05)
    metres, millimetres = (model.perturb(cloud(units=units), 0.1, 0, geometry=True) for units in (1, 1000))
    assert not torch.equal(metres.means, scene.means)
    torch.testing.assert_close(millimetres.means / 1000, metres.means)


@pytest.mark.parametrize(
    ("suite", "name", "area"),
    [
        ("paper", "scaling", 0.75**2),
        ("paper", "crop", 0.4),
        ("paper", "combined", 0.4),
        ("strict", "scaling", 0.25),
        ("strict", "crop", 0.16),
        ("strict", "combined", 0.4 * 0.75**2),
        ("wild", "screenshot", 2.0),
    ],
)
def test_rows_keep_the_stated_area(suite, name, area):
    picture, draw = PHOTO, Draw(0, np.random.default_rng(0), torch.ones(PHOTO.shape[1:]))
    for step in row(suite, name).steps:
        picture = step(picture, draw)
    assert picture.numel() / PHOTO.numel() == pytest.approx(area, rel=0.02)


def test_the_strict_crop_lands_on_the_subject_even_in_a_corner():
    alpha = torch.zeros(80, 120)
    alpha[:5, -5:] = 1
    (crop,) = row("strict", "crop").steps
    assert all(
        crop(alpha.expand(3, -1, -1), Draw(i, np.random.default_rng(i), alpha))[0].sum() == 25 for i in range(20)
    )


def test_surroundings_leave_the_subject_as_it_is():
    alpha = torch.zeros(80, 120)
    alpha[20:60] = 1
    shown = over(PHOTO * alpha, alpha, "photo")
    assert torch.equal(shown[:, 20:60], PHOTO[:, 20:60]) and shown[:, :20].std() > 0.05
    assert torch.equal(screenshot(PHOTO)[:, 18:98, 8:128], PHOTO)


def test_moved_cameras_keep_looking_at_the_subject():
    target = np.array([1.0, 2.0, 3.0])
    camera = Camera.look_at(target + np.array([0, 3, 4]), target, [0, 1, 0], 200, 100)
    for moved, depth in [(dolly(camera, 5, 0.6), 3), (swing(camera, 5, 20, 70, 10), 5)]:
        np.testing.assert_allclose(moved.world_to_camera @ [*target, 1], [0, 0, depth, 1], atol=1e-9)
    assert swing(camera, 5, 20, 70, 10).forward @ camera.forward == pytest.approx(math.cos(math.radians(20)))
    wide = framed(camera, 1920, 1080)
    assert (wide.width, wide.height, wide.cx, wide.fy / 1080) == pytest.approx((1920, 1080, 960, camera.fy / 100))
