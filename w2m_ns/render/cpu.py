"""The Numba rasterizer, joined to autograd."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.kernels import composite, project, shade, tiles
from w2m_ns.kernels.simd import workers
from w2m_ns.render.styles import GSPLAT, Style


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().contiguous().numpy()


class Layout:
    """Where the Gaussians fall on one camera's screen."""

    def __init__(self, gaussians: Gaussians, camera: Camera, style: Style = GSPLAT) -> None:
        self.camera, self.threads, self._painted = camera, workers(), False
        means, log_scales, quats, logits, self.sh0, self.sh_rest = map(_array, gaussians.tensors().values())
        self.shape = means, log_scales, quats, logits
        optics = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, max(camera.near, 0.0)
        cutoff = min(style.cutoff / (2 * math.log(2)), 64.0)
        gain = -math.log2(1 - 2**-cutoff) if style.lowered else 0.0
        drawing = style.blur, style.compensated, style.by_distance, cutoff, gain, style.least_variance
        self.camera_row = np.array([*camera.world_to_camera[:3].ravel(), *optics, *drawing], np.float32)
        self.eye = camera.position.astype(np.float32)
        self.projected = np.empty((len(means), project.ROW), np.float32)
        self.radii = np.empty((len(means), 2), np.float32)
        project.forward(*self.shape, self.camera_row, self.projected, self.radii, self.threads)
        self.tiles = tiles.arrange(
            self.projected, self.radii, camera.width, camera.height, self.threads, cutoff, style.lowered
        )

    def drawn(self) -> Tensor:
        return torch.from_numpy(self.radii[:, 0] > 0)

    def colours(self, low: float = -np.inf) -> Tensor:
        out = np.empty_like(self.sh0)
        shade.forward(self.shape[0], self.sh0, self.sh_rest, self.eye, self.radii, np.float32(low), out, self.threads)
        return torch.from_numpy(out)

    def paint(self, values: Tensor) -> Tensor:
        width, height = self.camera.width, self.camera.height
        image = composite.forward(
            self.projected, _array(values), self.tiles, width, height, self.threads, self._painted
        )
        self._painted = True
        return torch.from_numpy(image)

    def unpaint(self, d_image: Tensor) -> Tensor:
        assert len(d_image) == 4  # The kernel checks no bounds.
        if not self._painted:
            self.paint(torch.zeros(self.sh0.shape))
        return torch.from_numpy(composite.backward_colours(self.projected, self.tiles, _array(d_image), self.threads))


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layout: Layout, absgrad: Tensor | None, *fields: Tensor) -> Tensor:
        context.layout, context.absgrad, context.colours = layout, absgrad, layout.colours(low=0.0)
        image = layout.paint(context.colours)
        context.save_for_backward(image)
        return image

    @staticmethod
    def backward(context: Any, d_image: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        at, colours, image = context.layout, context.colours.numpy(), _array(context.saved_tensors[0])
        d_projected = composite.backward(at.projected, colours, at.tiles, image, _array(d_image), at.threads)
        grads = [np.empty_like(field) for field in (*at.shape, at.sh0, at.sh_rest)]
        project.backward(*at.shape, at.camera_row, d_projected, *grads[:4], at.threads)
        shade.backward(at.shape[0], at.sh_rest, at.eye, colours, d_projected, grads[0], grads[4], grads[5], at.threads)
        if context.absgrad is not None:
            context.absgrad.copy_(torch.from_numpy(d_projected[:, 6]))
        return None, None, *map(torch.from_numpy, grads)


class Rasterizer:
    def __init__(self, device: torch.device) -> None:
        self.complete = torch.ones(())

    def aim(self, camera: Camera) -> None:
        self._camera = camera

    def cramped(self) -> bool:
        return False

    def __call__(self, gaussians: Gaussians, absgrad: Tensor | None) -> Tensor:
        return _Rasterize.apply(Layout(gaussians, self._camera), absgrad, *gaussians.tensors().values())
