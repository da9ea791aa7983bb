"""A renderer in plain PyTorch, on gsplat's torch projection: the tests' oracle and the benchmark's baseline."""

from __future__ import annotations

import torch
from gsplat.cuda import _torch_impl as oracle
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians


def blend(pixels: Tensor, centres: Tensor, conics: Tensor, opacities: Tensor, values: Tensor) -> Tensor:
    """[P, 2] pixel centres and Gaussians in depth order to [P, C + 1]: the values over black, and transmittance."""
    dx, dy = (pixels[:, None] - centres).unbind(-1)
    a, b, c = conics.unbind(-1)
    alpha = (opacities * torch.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)).clamp(max=0.999)
    alpha = alpha * (alpha >= 1 / 255)
    alpha = alpha * (torch.cumprod(1 - alpha, 1) > 1e-4)
    light = torch.cumprod(torch.cat([alpha.new_ones(len(pixels), 1), 1 - alpha], 1), 1)
    return torch.cat([(alpha * light[:, :-1]) @ values, light[:, -1:]], 1)


def render_plainly(g: Gaussians, camera: Camera, tile: int | None = None) -> Tensor:
    """[4, H, W]: colour over black, and transmittance. Without `tile`, every pixel meets every Gaussian."""
    like = g.means.new_tensor
    covariances, _ = oracle._quat_scale_to_covar_preci(g.quats, g.log_scales.exp(), compute_preci=False)
    intrinsics = like([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    pose = like(camera.world_to_camera)
    projected = oracle._fully_fused_projection(
        g.means, covariances, pose[None], intrinsics[None], camera.width, camera.height, near_plane=camera.near
    )
    radii, centres, depths, conics = (part[0] for part in projected[:4])
    harmonics = torch.cat([g.sh0[:, None], g.sh_rest], 1)
    colours = (oracle._spherical_harmonics(g.sh_degree, g.means - like(camera.position), harmonics) + 0.5).clamp(min=0)
    order = depths.argsort()
    order = order[depths[order] > camera.near]
    places, reach, opacities = centres[order].detach(), 1.11 * radii[order, None], g.opacity_logits.sigmoid()
    grid = torch.stack(torch.meshgrid(torch.arange(camera.width), torch.arange(camera.height), indexing="xy"), -1) + 0.5
    rows = []
    for band in grid.to(g.means).split(tile or camera.height):
        row = []
        for pixels in band.split(tile or camera.width, 1):
            near = (
                order[((places + reach > pixels[0, 0]) & (places - reach < pixels[-1, -1])).all(1)] if tile else order
            )
            drawn = blend(pixels.reshape(-1, 2), centres[near], conics[near], opacities[near], colours[near])
            row.append(drawn.reshape(*pixels.shape[:2], 4))
        rows.append(torch.cat(row, 1))
    return torch.cat(rows).permute(2, 0, 1)
