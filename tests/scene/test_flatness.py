"""The prior on plain surfaces, against walls whose shape is known."""

import math
from dataclasses import replace

import pytest
import torch
from places import blobs

from w2m_ns.cameras import Camera, View
from w2m_ns.render import rasterizer
from w2m_ns.scene.flatness import interval, roughness

CAMERA = Camera.look_at((0, 0, 0), (0, 0, 1), (0, -1, 0), 64, 48, 40)
PLAIN, BUSY = torch.full((3, 96, 128), 0.6), torch.rand(3, 96, 128, generator=torch.Generator().manual_seed(0))


def wall(depth, unit=1.0):
    x, y = torch.cartesian_prod(*[torch.linspace(-2.5, 2.5, 100)] * 2).T
    scene = blobs(unit * torch.stack([x, y, depth(x, y)], 1), 0.04 * unit)
    return replace(scene, means=scene.means.requires_grad_())


def cost(scene, photo=PLAIN):
    (draw := rasterizer(torch.device("cpu"))).aim(CAMERA)
    return roughness(scene, torch.tensor(CAMERA.world_to_camera[2]).float(), photo, draw)


def cloud(x, y):
    return 4 + 0.5 * torch.randn(len(x), generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("unit", [1.0, 300.0])
def test_a_tilted_plane_costs_far_less_than_a_cloud_in_any_units(unit):
    assert 4 * cost(wall(lambda x, y: 4 + 0.4 * x, unit)) < cost(wall(cloud, unit))
    assert cost(wall(cloud, unit)).item() == pytest.approx(cost(wall(cloud)).item(), rel=0.02)


def test_descending_it_gathers_a_cloud_where_the_photo_is_plain_and_nowhere_else():
    scene = wall(cloud)
    assert cost(scene, BUSY) < 1e-3 * (before := cost(scene).item())
    optimizer = torch.optim.Adam([scene.means], 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        cost(scene).backward()
        optimizer.step()
    assert cost(scene) < before / 2


def test_it_yields_to_many_photos_and_to_detail():
    plain, busy = (View(CAMERA, (255 * photo).byte()) for photo in (PLAIN, BUSY))
    assert interval([plain] * 20) < interval([plain] * 200) < interval([busy] * 20) == math.inf
