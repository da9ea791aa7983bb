"""Stage one on a small synthetic capture."""

import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scenes import orbit, textured_ball
from scipy.spatial.transform import Rotation

from w2m_ns.cameras import Camera, View
from w2m_ns.errors import W2MError
from w2m_ns.gaussians import Gaussians
from w2m_ns.render import cpu, render
from w2m_ns.scene import growth, tuning
from w2m_ns.scene.config import FitConfig, detail, training_scale
from w2m_ns.scene.fit import Fitter
from w2m_ns.scene.grouping import group
from w2m_ns.scene.photos import PhotoStore
from w2m_ns.scene.reseeding import missed_seeds
from w2m_ns.scene.scoring import held_out_psnr
from w2m_ns.scene.seeding import first_anchors, random_points
from w2m_ns.scene.targets import draw_target

BALL = textured_ball(3000)


def photo(camera):
    drawn = render(BALL, camera)
    straight = torch.cat([drawn.rgb / drawn.alpha.clamp(min=1e-6), drawn.alpha[None]])
    return View(camera, (255 * straight.clamp(0, 1)).round().byte())


@pytest.fixture(scope="module")
def views():
    return [photo(camera) for camera in orbit(24, size=64)]


def in_units(camera, unit):
    pose = camera.world_to_camera.copy()
    pose[:3, 3] *= unit
    return replace(camera, world_to_camera=pose, near=camera.near * unit)


@pytest.mark.parametrize("unit", [1.0, 500.0])
def test_a_random_start_grows_into_the_scene_in_any_units(views, unit):
    scaled = [replace(view, camera=in_units(view.camera, unit)) for view in views]
    fitter = Fitter(scaled, None, FitConfig(steps=250, max_anchors=2400), "cpu")
    first = len(fitter.scaffold)
    while fitter.steps_done < 250:
        fitter.step()
    scene, anchor_of = fitter.scene()
    assert first < len(fitter.scaffold) <= 2400
    assert len(anchor_of) == len(scene) and anchor_of.bincount().max() <= 2
    for camera in orbit(3, size=64, seed=1):
        error = render(scene, in_units(camera, unit), 1.0).rgb - render(BALL, camera, 1.0).rgb
        assert -10 * error.square().mean().log10() > 28


def test_the_random_start_lies_on_the_visual_hull(views):
    points, _ = random_points(views, 2000, torch.Generator().manual_seed(0))
    assert points.norm(dim=1).quantile(0.05) > 0.95 and points.norm(dim=1).quantile(0.95) < 1.35


def test_a_resume_continues_exactly(views):
    config = FitConfig(steps=90, max_anchors=400, sh_degree=0, optimize_cameras=True, correct_exposure=True)
    straight = Fitter(views, (BALL.means, BALL.sh0.sigmoid()), config, "cpu")
    for _ in range(30):
        straight.step()
    stored = io.BytesIO()
    torch.save(straight.state_dict(), stored)
    resumed = Fitter(views, None, config, "cpu", state=torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    for _ in range(20):
        assert resumed.step() == straight.step()


def test_faint_anchors_are_pruned_and_a_voxel_gets_one_anchor(views):
    scaffold = Fitter(views, (BALL.means, BALL.sh0.sigmoid()), FitConfig(max_anchors=400), "cpu").scaffold
    with torch.no_grad():
        scaffold.opacity_logits[:7] = -9
        gaussians = scaffold()
        assert growth.survivors(scaffold, gaussians, 0.03).tolist() == [False] * 7 + [True] * (len(scaffold) - 7)
        absgrad = (gaussians.means[:, 2] > 0.5).float()
        rows = growth.densify(scaffold, gaussians, absgrad, 0.5, 1000, torch.Generator())
    assert 0 < len(rows["centres"]) <= absgrad.sum() and rows["centres"][:, 2].min() > 0.3
    assert len(rows["centres"].unique(dim=0)) == len(rows["centres"])


@pytest.mark.parametrize("seed", range(6))
def test_anchors_out_of_view_would_have_drawn_nothing(views, seed):
    rng = np.random.default_rng(seed)
    scaffold = Fitter(views, (BALL.means, BALL.sh0.sigmoid()), FitConfig(max_anchors=3000), "cpu", seed).scaffold
    camera = Camera.look_at(rng.normal(0, 0.6, 3), rng.normal(0, 0.3, 3), (0, 0, 1), 90, 70, rng.uniform(30, 100))
    camera = camera.cropped(*rng.integers(0, 30, 2), 60, 40)
    with torch.no_grad():
        scaffold.opacity_logits += 4
        scaffold.log_scales += torch.from_numpy(rng.normal(-0.5, 0.4, (len(scaffold), 3)))
        anchors = scaffold.in_view(camera).nonzero()[:, 0]
        culled, whole = (render(scaffold(chosen), camera).rgb for chosen in (anchors, None))
    assert 0 < len(anchors) < 0.7 * len(scaffold) and whole.max() > 0.2
    torch.testing.assert_close(culled, whole, rtol=0, atol=1e-4)


def started(views, **settings):
    return Fitter(views, (BALL.means, BALL.sh0.sigmoid()), FitConfig(**{"max_anchors": 600, **settings}), "cpu")


@pytest.mark.parametrize("field", BALL.tensors())
def test_one_bad_gradient_never_reaches_the_heads(views, monkeypatch, field):
    """Each fault leaves the fit exactly as if that Gaussian had had no gradient."""
    draw, heads = cpu.Rasterizer.__call__, []
    for fault in [0.0, torch.nan, torch.inf] + [-1e12] * (field in ("log_scales", "quats", "opacity_logits")):

        def faulty(rasterizer, gaussians, absgrad, fault=fault):
            getattr(gaussians, field).register_hook(lambda gradient: gradient.index_fill(0, torch.tensor([9]), fault))
            return draw(rasterizer, gaussians, absgrad)

        monkeypatch.setattr(cpu.Rasterizer, "__call__", faulty)
        fitter = started(views)
        for _ in range(3):
            fitter.step()
        heads.append(fitter.scaffold.state_dict())
        torch.testing.assert_close(heads[-1], heads[0], rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(4))
def test_an_endless_needle_is_drawn_as_a_line(seed):
    """Its centre lies a million pixels away. In double precision the line is 0.55 px wide, as the blur makes it."""
    angle = np.random.default_rng(seed).uniform(0.3, 1.2)
    along = torch.tensor([np.cos(angle), np.sin(angle), 0]).float()
    needle = Gaussians(
        means=(1e3 * along + torch.tensor([0, 0, 1.0]))[None],
        log_scales=torch.tensor([[9.0, -19, -19]]),
        quats=torch.tensor([[np.cos(angle / 2), 0, 0, np.sin(angle / 2)]]).float(),
        opacity_logits=torch.zeros(1),
        sh0=torch.ones(1, 3),
        sh_rest=torch.zeros(1, 0, 3),
    ).map(torch.Tensor.requires_grad_)
    alpha = render(needle, Camera(np.eye(4), 1000, 1000, 32, 32, 64, 64)).alpha
    alpha.sum().backward()
    assert alpha.min() >= 0 and 0.4 < alpha.max() <= 0.5 and 20 < alpha.sum() < 100
    assert needle.sh0.grad.isfinite().all()


def test_scales_are_drawn_back_into_their_range(views):
    fitter = started(views, scale_lr=0.2, densify_until=0)
    with torch.no_grad():
        fitter.scaffold.log_scales[:, 0] = -19
    for _ in range(80):
        fitter.step()
    assert (fitter.scaffold().log_scales.view(-1, 6).T - fitter.scaffold.radii.log()).min() > -7


@pytest.mark.parametrize(("steps", "until"), [(300, 0.7), (250, 1.0)])
def test_the_fit_ends_within_its_budget_and_drops_what_no_photo_shows(views, steps, until):
    hidden = 0.1 * torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    points = torch.cat([BALL.means, hidden + torch.tensor([0, 0, -30.0])])
    config = FitConfig(steps, max_anchors=300, densify_threshold=0, densify_until=until)
    fitter = Fitter(views, (points, torch.full_like(points, 0.5)), config, "cpu")
    assert (fitter.scaffold.centres[:, 2] < -20).any()
    counts = [fitter.step().anchors for _ in range(steps)]
    assert counts[0] < counts[-1] <= 300 < max(counts)
    assert not (fitter.scaffold.centres[:, 2] < -20).any()


def test_the_budget_follows_the_detail_in_the_photos(views):
    plain = replace(views[0], pixels=torch.full_like(views[0].pixels, 128))
    masked = replace(views[0], mask=torch.zeros(64, 64, dtype=torch.bool))
    assert detail(views[0]) > 500 and detail(plain) == detail(masked) == 0
    small, large = (FitConfig.scheduled("w2m", "cuda", photos, 100_000) for photos in (50, 200))
    assert large.max_anchors == pytest.approx(2 * small.max_anchors, rel=0.02) and large.steps > small.steps


def test_stereo_seeds_a_wall_on_which_there_is_no_point():
    """The wall is the plane z = 4 + x / 4, and its photos are traced here, not rendered."""
    texture = cv2.GaussianBlur(np.random.default_rng(0).uniform(0, 255, (200, 200, 3)).astype(np.float32), (0, 0), 1.5)
    photos = []
    for x, y in np.random.default_rng(1).uniform(-0.6, 0.6, (6, 2)):
        camera = Camera.look_at((x, y, 0), (x / 2, y / 2, 4), (0, -1, 0), 96, 72)
        v, u = np.indices((72, 96)) + 0.5
        rays = np.dstack([(u - 48) / camera.fx, (v - 36) / camera.fy, u * 0 + 1]) @ camera.world_to_camera[:3, :3]
        hits = camera.position + rays * ((4 + x / 4) / (rays[..., 2] - rays[..., 0] / 4))[..., None]
        pixels = 128 + 4 * (cv2.remap(texture, (100 + 25 * hits[..., :2]).astype(np.float32), None, 1) - 128)
        photos.append(View(camera, torch.from_numpy(pixels).clamp(0, 255).byte().permute(2, 0, 1).contiguous()))
    decoy = torch.tensor([0, 0, 2.0]) + 0.01 * torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
    for points in None, (decoy, torch.ones(60, 3)):
        seeds = first_anchors(photos, points, FitConfig(), torch.Generator())["centres"]
        x, _, z = seeds[(seeds - decoy[0]).norm(dim=1) > 0.1].T
        assert len(x) > 300 and x.max() - x.min() > 3 and (z - 4 - x / 4).abs().quantile(0.95) < 0.15


def test_photos_from_one_place_are_refused(views):
    with pytest.raises(W2MError, match="one place"):
        Fitter([views[0]] * 2, None, FitConfig(), "cpu")


@pytest.mark.parametrize(("size", "side"), [((800, 533), 800), ((1600, 1200), 1600), ((3024, 4032), 1600)])
def test_photos_are_fitted_at_their_size_up_to_1600(size, side):
    camera = orbit(1)[0].resized(*size)
    assert max(size) * training_scale(camera) == pytest.approx(side)


def test_the_store_gives_back_each_photo_and_leaves_no_file(tmp_path):
    rng, given = torch.Generator().manual_seed(0), []
    for index in range(12):
        width, height = torch.randint(1, 40, (2,), generator=rng).tolist()
        pixels = torch.randint(256, (3 + index % 2, height, width), generator=rng).byte()
        given.append(View(orbit(1)[0].resized(width, height), pixels, pixels[0] > 99 if index % 3 else None))
    store = PhotoStore(iter(given), tmp_path)
    assert len(list(store)) == 12 and not list(tmp_path.iterdir())
    for index in torch.randperm(12, generator=rng).tolist():
        assert store[index].camera is given[index].camera and torch.equal(store[index].pixels, given[index].pixels)
        torch.testing.assert_close(store[index].mask, given[index].mask)


@pytest.mark.parametrize("alpha", [False, True])
def test_a_target_is_what_its_camera_sees_at_every_scale_and_no_pixel_is_neglected(monkeypatch, alpha):
    """Each pixel of the photo holds its own x and y."""
    monkeypatch.setattr(tuning, "WINDOW_PIXELS", {"cpu": 9000})
    monkeypatch.setattr(tuning, "COARSEST_PIXELS", 1000)
    camera = Camera(np.eye(4), 100, 100, 0, 0, 203, 131)
    y, x = torch.meshgrid(torch.arange(131), torch.arange(203), indexing="ij")
    view = View(camera, torch.stack([x, y, x, x * 0 + 255][: 3 + alpha]).byte(), x != 50)
    rng, visits, zooms = np.random.default_rng(0), torch.zeros(131, 203), set()
    for done in np.linspace(0, 1, 1500):
        target = draw_target(view, done, torch.device("cpu"), rng)
        pixels, mask = target.photo(target.planes, torch.zeros(3))
        seen, zoom = target.camera, round(target.camera.fx / 100, 6)
        v, u = torch.meshgrid(torch.arange(seen.height) + 0.5, torch.arange(seen.width) + 0.5, indexing="ij")
        places = target.reduced(torch.stack([u - seen.cx, v - seen.cy]) / zoom - 0.5)
        torch.testing.assert_close(255 * pixels[:2], places, rtol=0, atol=1e-3)
        assert seen.width * seen.height <= 9000
        assert torch.equal(mask[0] == 0, (places[0] - 50).abs() < 0.5 / min(zoom, 1))
        zooms.add(zoom)
        if zoom == 1:
            visits[places[1].round().long(), places[0].round().long()] += 1
    assert zooms == {0.25, 0.5, 1, 2}
    assert visits.min() > 0.15 * visits.mean()  # A corner expects a quarter; with windows placed evenly, nothing.


def fitted(views, **settings):
    config = FitConfig(**{"steps": 500, "max_anchors": 2400, "sh_degree": 1, **settings})
    fitter = Fitter(views, (BALL.means, BALL.sh0.sigmoid()), config, "cpu")
    while fitter.steps_done < config.steps:
        fitter.step()
    return fitter.scene()[0]


def score(scene, size=64, zoom=1):
    return np.mean([held_out_psnr(scene, photo(camera), 1.0, zoom) for camera in orbit(4, size, seed=1)])


@pytest.mark.slow
def test_wrong_poses_are_refined_and_the_scene_stays_in_place(views):
    turns = np.random.default_rng(5).normal(0, 0.012, (len(views), 3))
    shaken = []
    for view, turn in zip(views, Rotation.from_rotvec(turns - turns.mean(0)), strict=True):
        ahead, up = turn.apply([view.camera.forward, view.camera.up])
        shaken.append(replace(view, camera=view.camera.aimed(view.camera.position, view.camera.position + ahead, up)))
    assert score(fitted(shaken, optimize_cameras=True)) > 31.5 > 28 > score(fitted(shaken))


@pytest.mark.slow
def test_exposures_stay_out_of_the_scene(views):
    """As with automatic exposure, part of the change follows the direction of view."""
    logs = np.random.default_rng(5).normal(0, 0.05, (len(views), 3)) + [[0.3 * v.camera.forward[0]] for v in views]
    logs = torch.from_numpy(logs)
    gains = torch.nn.functional.pad(logs - logs.mean(0), (0, 1)).exp()[:, :, None, None]
    uneven = [
        replace(view, pixels=(view.pixels * gain).round().clamp(max=255).byte())
        for view, gain in zip(views, gains, strict=True)
    ]
    assert score(fitted(uneven, correct_exposure=True)) > 32 > 25 > score(fitted(uneven))


def test_groups_are_neighbours():
    anchor_of = group(BALL)
    assert anchor_of.bincount().tolist() == [10] * 300
    assert np.median([BALL.means[anchor_of == a].std(0).norm() for a in range(300)]) < 0.2


def test_a_thing_in_front_that_has_no_gaussians_gets_seeds_and_a_whole_scene_gets_none():
    wall, thing = textured_ball(4000), textured_ball(300, seed=1)
    place = torch.tensor([1.7, 0.0, 0.0])
    thing = replace(thing, means=0.15 * thing.means + place, log_scales=thing.log_scales - 1.5, sh0=thing.sh0 * 0 + 2)
    eyes = np.array([4.0, 0, 0]) + np.random.default_rng(0).uniform(-0.6, 0.6, (10, 3))
    cameras, whole = (
        [Camera.look_at(eye, (0, 0, 0), (0, 0, 1), 96, 96, 25) for eye in eyes],
        Gaussians.cat([wall, thing]),
    )
    views = [View(camera, (render(whole, camera, 0.5).rgb.clamp(0, 1) * 255).round().byte()) for camera in cameras]
    seeds = missed_seeds(wall, views, 500)
    assert len(seeds) > 100 and np.quantile(np.linalg.norm(seeds[:, :3] - place.numpy(), axis=1), 0.9) < 0.4
    assert len(missed_seeds(whole, views, 500)) == 0
