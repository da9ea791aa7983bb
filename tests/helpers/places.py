"""Synthetic scenes of each kind that cameras must be found for."""

from dataclasses import replace

import torch
from scenes import textured_ball
from torch.nn.functional import normalize

from w2m_ns.gaussians import Gaussians


def blobs(means, sizes):
    """Round, nearly opaque Gaussians, coloured by where they are."""
    count = len(means)
    return Gaussians(
        means=means,
        log_scales=torch.as_tensor(sizes).log().reshape(-1, 1).expand(count, 3).clone(),
        quats=torch.tensor([1.0, 0, 0, 0]).repeat(count, 1),
        opacity_logits=torch.full((count,), 3.0),
        sh0=torch.sin(4 * means + 2 * means.roll(1, 1)),
        sh_rest=torch.zeros(count, 0, 3),
    )


def uniform(count, seed):
    return 2 * torch.rand(count, 3, generator=torch.Generator().manual_seed(seed)) - 1


def moved(gaussians, scale=1.0, shift=(0.0, 0.0, 0.0), rotation=None):
    """For Gaussians that are nearly round, so that their own rotations do not matter."""
    means = gaussians.means if rotation is None else gaussians.means @ torch.as_tensor(rotation).float().T
    log_scales = gaussians.log_scales + torch.tensor(scale).log()
    return replace(gaussians, means=scale * means + torch.tensor(shift), log_scales=log_scales)


def ball_under_sky(sky=3000, floaters=200):
    """The unit ball, floaters out to 30 units, and a closed shell at 50."""
    shell = 50 * normalize(torch.randn(sky, 3, generator=torch.Generator().manual_seed(1)), dim=1)
    return Gaussians.cat([textured_ball(), blobs(shell, 3.0), blobs(30 * uniform(floaters, 2), 0.2)])


ROOM = (4.0, 1.5, 3.0)
"""Half the sides of the rooms; the floor is at y = 1.5."""


def bare_room(count=12000):
    points = uniform(count, 3)
    wall = torch.multinomial(1 / torch.tensor(ROOM), count, True, generator=torch.Generator().manual_seed(4))
    points[torch.arange(count), wall] = points[torch.arange(count), wall].sign()
    return blobs(points * torch.tensor(ROOM), 0.1)


def furnished_room():
    spots = [(0.0, 1.0, 0.0), (2.5, 1.0, 1.5), (-2.5, 1.0, -1.5), (-2.0, 1.0, 2.0)]
    return Gaussians.cat([bare_room(), *(moved(textured_ball(2000, i), 0.5, spot) for i, spot in enumerate(spots))])


def garden(count=14000):
    """A ball on ground (y = 1) that gets coarser with distance."""
    u = uniform(count, 5)
    radius = 0.8 * 30 ** (0.5 + 0.5 * u[:, 0])
    ground = torch.stack([radius * (torch.pi * u[:, 1]).cos(), 1 + 0 * radius, radius * (torch.pi * u[:, 1]).sin()], 1)
    return Gaussians.cat([textured_ball(), blobs(ground, 0.04 * radius)])


def shop_window(count=16000):
    """What a camera at the origin, looking along z, would capture: a wall at 8 with things in front of it."""
    u = uniform(count, 6)
    pattern = torch.sin(7 * u[:, 0]) * torch.sin(6 * u[:, 1] + 1)
    depth = torch.where(pattern > 0.3, 3.0, torch.where(pattern < -0.4, 4.5, 8.0)) + 0.1 * u[:, 2]
    rays = torch.stack([0.65 * u[:, 0], 0.5 * u[:, 1], torch.ones(count)], 1)
    return blobs(rays * depth[:, None], 0.009 * depth)
