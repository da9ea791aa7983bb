"""gsplat's rasterizer, behind the same two entry points as the CPU's."""

from __future__ import annotations

from typing import Any

import gsplat
import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians


def _upload(values: Any, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).to(device, non_blocking=True)


def _colours(gaussians: Gaussians, camera: Camera) -> Tensor:
    rays = gaussians.means - _upload(camera.position, gaussians.device)
    harmonics = torch.cat([gaussians.sh0[:, None], gaussians.sh_rest], 1)
    return (gsplat.spherical_harmonics(gaussians.sh_degree, rays, harmonics) + 0.5).nan_to_num(0.0, 0.0, 0.0)


def _draw(gaussians: Gaussians, camera: Camera, values: Tensor, absgrad: bool = False) -> tuple[Tensor, Tensor]:
    """Values over black with transmittance as a last channel, and the centres on the screen."""
    intrinsics = [[camera.fx, 0.0, camera.cx], [0.0, camera.fy, camera.cy], [0.0, 0.0, 1.0]]
    scales = gaussians.log_scales.exp()
    sound = (gaussians.means.sum(1) + scales.sum(1) + gaussians.quats.sum(1)).isfinite()
    image, alpha, details = gsplat.rasterization(
        means=gaussians.means.nan_to_num(0.0, 0.0, 0.0),
        quats=gaussians.quats.nan_to_num(1.0, 1.0, 1.0),
        scales=scales.nan_to_num(0.0, 0.0, 0.0),
        opacities=gaussians.opacity_logits.sigmoid().nan_to_num(0.0) * sound,
        colors=values,
        viewmats=_upload(camera.world_to_camera, gaussians.device)[None],
        Ks=_upload(intrinsics, gaussians.device)[None],
        width=camera.width,
        height=camera.height,
        near_plane=camera.near,
        packed=False,
        absgrad=absgrad,
    )
    return torch.cat([image[0], 1 - alpha[0]], -1).permute(2, 0, 1), details["means2d"]


class Layout:
    """The Gaussians as one camera sees them."""

    def __init__(self, gaussians: Gaussians, camera: Camera) -> None:
        self.gaussians, self.camera = gaussians.map(Tensor.detach), camera

    def colours(self) -> Tensor:
        return _colours(self.gaussians, self.camera)

    def paint(self, values: Tensor) -> Tensor:
        return _draw(self.gaussians, self.camera, values.detach())[0]

    @torch.enable_grad()
    def unpaint(self, d_image: Tensor) -> Tensor:
        values = d_image.new_zeros(len(self.gaussians), 4).requires_grad_()
        image = _draw(self.gaussians, self.camera, values)[0][:4]
        return torch.autograd.grad(image, values, d_image)[0]


def rasterize(gaussians: Gaussians, camera: Camera, absgrad: Tensor | None) -> Tensor:
    colours = _colours(gaussians, camera).clamp(min=0)
    if absgrad is None:
        return _draw(gaussians, camera, colours)[0]
    image, centres = _draw(gaussians, camera, colours.requires_grad_(), absgrad=True)

    def collect(_: Tensor) -> None:
        absgrad.copy_(centres.absgrad[0].sum(1))  # type: ignore[attr-defined]

    # One kernel yields both gradients. On `centres` the hook would close a cycle through autograd that is never freed.
    colours.register_hook(collect)
    return image
