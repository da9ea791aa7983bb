"""Stage one on a small synthetic capture."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from scenes import orbit, textured_ball

from w2m_ns.cameras import View
from w2m_ns.errors import W2MError
from w2m_ns.render import render
from w2m_ns.scene import growth
from w2m_ns.scene.fit import FitConfig, Fitter, training_scale
from w2m_ns.scene.grouping import group
from w2m_ns.scene.seeding import random_points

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
    fitter = Fitter(scaled, None, FitConfig(steps=250, max_anchors=800), "cpu")
    first = len(fitter.scaffold)
    while fitter.steps_done < 250:
        fitter.step()
    scene, anchor_of = fitter.scene()
    assert first < len(fitter.scaffold) <= 800
    assert len(anchor_of) == len(scene) and anchor_of.bincount().max() <= 6
    for camera in orbit(3, size=64, seed=1):
        error = render(scene, in_units(camera, unit), 1.0).rgb - render(BALL, camera, 1.0).rgb
        assert -10 * error.square().mean().log10() > 28


def test_the_random_start_lies_on_the_visual_hull(views):
    points, _ = random_points(views, 2000, torch.Generator().manual_seed(0))
    assert points.norm(dim=1).quantile(0.05) > 0.95 and points.norm(dim=1).quantile(0.95) < 1.35


def test_a_resume_continues_exactly(views):
    config = FitConfig(steps=90, max_anchors=400, sh_degree=0)
    straight, resumed = (Fitter(views, (BALL.means, BALL.sh0.sigmoid()), config, "cpu") for _ in range(2))
    for _ in range(30):
        straight.step()
    stored = io.BytesIO()
    torch.save(straight.state_dict(), stored)
    resumed.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    for _ in range(20):
        assert resumed.step() == straight.step()


def test_faint_anchors_are_pruned_and_a_voxel_gets_one_anchor(views):
    scaffold = Fitter(views, (BALL.means, BALL.sh0.sigmoid()), FitConfig(max_anchors=400), "cpu").scaffold
    with torch.no_grad():
        scaffold.opacity_logits[:7] = -9
        gaussians = scaffold()
        assert growth.survivors(scaffold, gaussians).tolist() == [False] * 7 + [True] * (len(scaffold) - 7)
        absgrad = (gaussians.means[:, 2] > 0.5).float()
        rows = growth.densify(scaffold, gaussians, absgrad, 1000, torch.Generator())
    assert 0 < len(rows["centres"]) <= absgrad.sum() and rows["centres"][:, 2].min() > 0.3
    assert len(rows["centres"].unique(dim=0)) == len(rows["centres"])


def test_photos_from_one_place_are_refused(views):
    with pytest.raises(W2MError, match="one place"):
        Fitter([views[0]] * 2, None, FitConfig(), "cpu")


@pytest.mark.parametrize(
    ("size", "width"), [((800, 800), 400), ((1008, 756), 504), ((800, 533), 400), ((320, 240), 320)]
)
def test_training_size_on_the_cpu(size, width):
    assert size[0] * training_scale(*size, "cpu") == pytest.approx(width)


def test_groups_are_neighbours():
    anchor_of = group(BALL)
    assert anchor_of.bincount().tolist() == [10] * 300
    assert np.median([BALL.means[anchor_of == a].std(0).norm() for a in range(300)]) < 0.2
