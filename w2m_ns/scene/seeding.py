"""The first anchors: voxels of the SfM points, and of what stereo finds between them; or points on the visual hull."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from w2m_ns.cameras import Camera, View, meeting_point
from w2m_ns.errors import W2MError
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.sampling import spread
from w2m_ns.scene import stereo, tuning
from w2m_ns.scene.config import FitConfig
from w2m_ns.scene.scaffold import Rows, new_anchors

MIN_POINTS = 50
_MOST_RANDOM = 20_000
_WIDEST = 30
"""Voxels. A stray point's anchor is no larger, however far its neighbours are."""


def first_anchors(
    views: Sequence[View], points: tuple[Tensor, Tensor] | None, config: FitConfig, rng: torch.Generator
) -> Rows:
    """A seed is a row of position, colour, and the largest voxel that its anchor may have."""
    known = np.empty((0, 6)) if points is None else torch.cat(points, 1).double().numpy()
    known, limit = known[np.isfinite(known).all(1)], int(config.max_anchors * tuning.SFM_SHARE)
    enough = len(np.unique(known[:, :3], axis=0)) >= MIN_POINTS
    seeds = _thinned(known, limit) if enough else np.empty((0, 7))
    if len(views[0].pixels) == 3:
        seeds = np.r_[seeds, _stereo_seeds(views, seeds[:, :3], int(config.max_anchors * tuning.STEREO_SHARE))]
    if not enough and len(seeds) < min(limit // 4, 5 * MIN_POINTS):
        seeds = _thinned(torch.cat(random_points(views, min(limit, _MOST_RANDOM), rng), 1).double().numpy(), limit)
    return anchors_at(seeds, config.children, rng)


def _subject_distance(cameras: Sequence[Camera]) -> float:
    """How far ahead the cameras' axes meet; for parallel axes, a few times the width of the rig."""
    ahead = float(np.median(meeting_point(cameras)[1]))
    rig = float(np.linalg.norm(np.std([camera.position for camera in cameras], 0)))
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


def _merged(rows: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """The mean row of each occupied voxel. Every row has its own side of voxel."""
    cells = np.ascontiguousarray(np.c_[np.floor(rows[:, :3] / voxels[:, None]) + 0.0, voxels])
    member = np.unique(cells.view("V32")[:, 0], return_inverse=True)[1]
    return np.stack([np.bincount(member, column) for column in rows.T], 1) / np.bincount(member)[:, None]


def _thinned(points: np.ndarray, limit: int) -> np.ndarray:
    """A seed per occupied voxel, on the finest grid that needs no more than `limit`."""
    gaps = KDTree(distinct := np.unique(points[:, :3], axis=0)).query(distinct, 2)[0][:, 1]
    voxel = float(np.median(gaps))
    while len(seeds := _merged(points, np.full(len(points), voxel))) > limit:
        voxel *= 1.15
    return np.c_[seeds, np.full(len(seeds), _WIDEST * voxel)]


def _stereo_seeds(views: Sequence[View], known: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit`, where there is no `known` point, and no other photo sees through to something farther."""
    chosen = spread(range(len(views)), tuning.STEREO_PHOTOS)
    usual = _subject_distance([views[index].camera for index in chosen]) if not len(known) else 0.0

    def nearest_in(camera: Camera) -> float:
        *_, inverse, inside = stereo.project(camera, known)
        nearest = 1 / np.quantile(inverse[inside], 0.98) if inside.any() else 0.7 * (usual or 100 * camera.near)
        return float(tuning.NEAREST * nearest)

    maps, cell, parts = stereo.depth_maps((views[index] for index in chosen), nearest_in), tuning.STEREO_CELL, []
    for each in maps:
        footprints = 1 / (each.inverse * each.camera.fx)
        parts.append(
            np.dstack([each.points(), each.colours / 255, footprints])[::cell, ::cell][each.confirmed[::cell, ::cell]]
        )
    found = np.concatenate(parts)
    assent, dissent = np.zeros((2, len(found)))
    for each in maps:
        row, column, inverse, inside = stereo.project(each.camera, found[:, :3])
        ahead = np.where(inside & each.confirmed[row, column], inverse / each.inverse[row, column] - 1, np.nan)
        assent, dissent = assent + (np.abs(ahead) < tuning.IN_FRONT / 2), dissent + (ahead > tuning.IN_FRONT)
    found = found[dissent <= tuning.MOST_DISSENT * assent]
    gaps, side = KDTree(known).query(found[:, :3])[0], float(cell)
    while True:
        voxels = np.exp2(np.round(np.log2(side * found[:, 6])))
        apart = gaps > 0.7 * voxels
        if len(seeds := _merged(np.c_[found[:, :6], voxels][apart], voxels[apart])) <= limit:
            return seeds
        side *= 1.2


def anchors_at(seeds: np.ndarray, children: int, rng: torch.Generator) -> Rows:
    """Each is as large as the gaps to its neighbours, and lies flat in their plane."""
    gaps, nearest = KDTree(seeds[:, :3]).query(seeds[:, :3], list(range(1, min(13, len(seeds) + 1))))
    radii = torch.from_numpy(np.clip(gaps[:, 1:4].mean(1), seeds[:, 6] / (2 * _WIDEST), seeds[:, 6])).float()
    around = seeds[nearest, :3] - seeds[nearest, :3].mean(1, keepdims=True)
    axes = np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1]
    axes[..., 0] *= np.linalg.det(axes)[:, None]
    means, colours = torch.from_numpy(seeds[:, :6]).float().split(3, 1)
    shape = Gaussians(
        means=means,
        log_scales=radii.log()[:, None] + torch.tensor(tuning.SEED_SHAPE),
        quats=torch.from_numpy(np.roll(Rotation.from_matrix(axes).as_quat(), 1, 1)).float(),
        opacity_logits=torch.full((len(means),), tuning.NEW_LOGITS[1]),
        sh0=(colours - 0.5) / SH_C0,
        sh_rest=torch.zeros(len(means), 0, 3),
    )
    return new_anchors(means.contiguous(), radii, shape, children, rng)
