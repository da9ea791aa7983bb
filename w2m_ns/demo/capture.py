"""A synthetic capture: marbled spheres, ray traced and saved in nerfstudio's layout."""

from __future__ import annotations

import json
import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from w2m_ns.cameras import Camera

CENTRES = torch.tensor([[0.0, 0.0, 0.0], [0.85, 0.45, -0.3], [-0.75, 0.6, -0.25], [0.05, -0.95, -0.35]])
RADII = torch.tensor([0.8, 0.5, 0.55, 0.45])
TINTS = torch.tensor([[0.7, 0.5, 0.35], [0.3, 0.5, 0.65], [0.4, 0.6, 0.35], [0.65, 0.35, 0.4]])
FIELD_OF_VIEW = 40.0


def write_capture(folder: Path, photos: int = 48, size: int = 400, points: int = 12_000) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    frames = []
    for index in range(photos):
        turn, rise = 2.4 * index, 0.1 + 0.8 * index / photos
        eye = 4 * np.array([math.cos(turn) * math.cos(rise), math.sin(turn) * math.cos(rise), math.sin(rise)])
        camera = Camera.look_at(eye, (0, 0, -0.1), (0, 0, 1), size, size, FIELD_OF_VIEW)
        name = f"images/{index:03d}.png"
        Image.fromarray(_photograph(camera.scaled(2))).reduce(2).save(folder / name)
        to_world = np.linalg.inv(camera.world_to_camera) * (1, -1, -1, 1)
        frames.append({"file_path": name, "transform_matrix": to_world.tolist()})
    lens = {"w": size, "h": size, "fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
    (folder / "transforms.json").write_text(json.dumps({**lens, "ply_file_path": "points.ply", "frames": frames}))
    _write_points(folder / "points.ply", points)


def _photograph(camera: Camera) -> np.ndarray:
    """[H, W, 4] bytes."""
    y, x = torch.meshgrid(torch.arange(camera.height) + 0.5, torch.arange(camera.width) + 0.5, indexing="ij")
    rays = torch.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, torch.ones_like(x)], -1)
    rays = torch.nn.functional.normalize(rays, dim=-1) @ torch.from_numpy(camera.world_to_camera[:3, :3]).float()
    eye = torch.from_numpy(camera.position).float()
    along = rays @ (CENTRES - eye).T
    half_chord = (along**2 - (CENTRES - eye).square().sum(1) + RADII**2).sqrt()  # NaN where a ray misses
    distance, sphere = (along - half_chord).nan_to_num(math.inf, math.inf).min(-1)
    hit = distance.isfinite()
    picture = torch.zeros(*hit.shape, 4, dtype=torch.uint8)
    picture[..., :3][hit] = _colour(eye + distance[hit][:, None] * rays[hit], sphere[hit])
    picture[..., 3] = 255 * hit
    return picture.numpy()


def _colour(positions: Tensor, sphere: Tensor) -> Tensor:
    random = torch.Generator().manual_seed(0)
    waves = torch.randn(3, 24, generator=random) * torch.logspace(0.4, 1.8, 24)
    swirl = torch.sin(positions @ waves + 6 * torch.rand(24, generator=random))
    veins = torch.sin(9 * positions[:, 2:] + 1.2 * swirl[:, :8].sum(1, keepdim=True))
    grain = swirl @ (0.03 * torch.randn(24, 1, generator=random) + 0.012 * torch.randn(24, 3, generator=random))
    light = 0.85 + 0.2 * (positions - CENTRES[sphere])[:, 2:] / RADII[sphere, None]
    return (255 * (light * (TINTS[sphere] + 0.1 * veins + grain)).clamp(0, 1)).to(torch.uint8)


def _write_points(path: Path, count: int) -> None:
    """Points on the surfaces, as structure from motion would find them."""
    from trimesh import PointCloud

    random = torch.Generator().manual_seed(1)
    sphere = torch.multinomial(RADII**2, count, replacement=True, generator=random)
    directions = torch.nn.functional.normalize(torch.randn(count, 3, generator=random), dim=1)
    positions = CENTRES[sphere] + RADII[sphere, None] * directions
    outside = (torch.cdist(positions, CENTRES) > RADII - 1e-2).all(1)
    PointCloud(positions[outside].numpy(), _colour(positions, sphere)[outside].numpy()).export(path)
