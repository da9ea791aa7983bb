"""The first anchors: voxels of the SfM points, or of random points that the photos allow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from w2m_ns.cameras import Camera, View
from w2m_ns.errors import W2MError
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.scene.scaffold import Rows, new_anchors

MIN_POINTS = 50


def _subject_distance(cameras: Sequence[Camera]) -> float:
    """How far ahead the cameras' axes meet; for parallel axes, a few times the width of the rig."""
    eyes, axes = np.array([c.position for c in cameras]), np.array([c.forward for c in cameras])
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    meeting = np.linalg.lstsq(across.sum(0), np.einsum("nij,nj->i", across, eyes), rcond=None)[0]
    ahead, rig = float(np.median(((meeting - eyes) * axes).sum(1))), float(np.linalg.norm(eyes.std(0)))
    if rig == 0:
        raise W2MError("All photos were taken from one place, so they give no depth.")
    return ahead if 0.3 * rig < ahead < 30 * rig else 5 * rig


def _carve(points: Tensor, view: View) -> tuple[Tensor, Tensor]:
    """Which points the photo has in frame, and which it does not show to be empty space."""
    camera, pose = view.camera, torch.tensor(view.camera.world_to_camera, dtype=torch.float32)
    x, y, z = torch.addmm(pose[:3, 3:], pose[:3, :3], points.T)
    u, v = (x / z * camera.fx + camera.cx).floor().long(), (y / z * camera.fy + camera.cy).floor().long()
    inside = (z > 0) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
    return inside, ~inside | (view.pixels[3].cpu()[v * inside, u * inside] > 0)


def random_points(views: Sequence[View], count: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Points and colours on the rays of random pixels: on the visual hull if photos have alpha, else at any depth."""
    distance = _subject_distance([view.camera for view in views])
    views = [views[index] for index in range(0, len(views), -(-len(views) // 50))]
    cut_outs = [view for view in views if len(view.pixels) == 4 and view.pixels[3].min() == 0]
    depths = distance * (torch.linspace(0.4, 1.6, 160) if cut_outs else torch.logspace(-0.3, 0.5, 160))
    lines, colours = [], []
    for view in views:
        camera, pixels = view.camera, view.pixels.cpu()
        v, u = (pixels[3] > 127 if len(pixels) == 4 else torch.ones_like(pixels[0])).nonzero().T
        chosen = torch.randperm(len(u), generator=rng)[: count // len(views) + 1]
        u, v = u[chosen], v[chosen]
        local = torch.stack([(u + 0.5 - camera.cx) / camera.fx, (v + 0.5 - camera.cy) / camera.fy, u * 0 + 1.0], 1)
        rays = local @ torch.tensor(camera.world_to_camera[:3, :3], dtype=torch.float32)
        lines.append(torch.tensor(camera.position, dtype=torch.float32) + rays[:, None] * depths[:, None])
        colours.append(pixels[:3, v, u].T / 255)
    along = torch.cat(lines)
    if not len(along):
        raise W2MError("Every photo is fully transparent.")
    remaining = torch.arange(along.shape[0] * along.shape[1])
    votes = torch.zeros(along.shape[:2])
    for view in cut_outs:
        inside, possible = _carve(along.view(-1, 3)[remaining], view)
        votes.view(-1)[remaining] = (votes.view(-1)[remaining] + inside) * possible
        remaining = remaining[possible]
    score = torch.rand(along.shape[:2], generator=rng)
    # The nearest point on each ray that most photos agree on: just before a lens, few can see it.
    score += (votes > 0.8 * votes.amax(1, keepdim=True)) * 2 * torch.arange(len(depths), 0, -1)
    best, step = score.max(1)
    kept = best > 1 if (best > 1).sum() >= MIN_POINTS else best >= 0
    return along[torch.arange(len(along)), step][kept], torch.cat(colours)[kept]


def voxel_anchors(xyz: Tensor, rgb: Tensor, limit: int, children: int, rng: torch.Generator) -> Rows:
    """An anchor per occupied voxel, on the finest grid that needs no more than `limit`."""
    points = xyz.double().cpu().numpy()
    gaps = KDTree(distinct := np.unique(points, axis=0)).query(distinct, 2)[0][:, 1]
    voxel = float(np.median(gaps))
    while len((found := np.unique(np.floor(points / voxel), axis=0, return_inverse=True))[0]) > limit:
        voxel *= 1.15
    member = torch.from_numpy(found[1].reshape(-1))
    sums = torch.zeros(len(found[0]), 6).index_add_(0, member, torch.cat([xyz, rgb], 1).float().cpu())
    means, colours = (sums / member.bincount()[:, None]).split(3, 1)
    spacing = KDTree(means).query(means, [2, 3, 4])[0].mean(1)
    radii = torch.tensor(np.clip(spacing, voxel / 2, 30 * voxel), dtype=torch.float32)
    shape = Gaussians(
        means=means,
        log_scales=(0.6 * radii).log()[:, None].repeat(1, 3),
        quats=torch.randn(len(means), 4, generator=rng),
        opacity_logits=torch.full((len(means),), -1.0),
        sh0=(colours - 0.5) / SH_C0,
        sh_rest=torch.zeros(len(means), 0, 3),
    )
    return new_anchors(torch.tensor((found[0] + 0.5) * voxel, dtype=torch.float32), radii, shape, children, rng)
