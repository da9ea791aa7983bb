"""gsplat's kernels, behind the same entry points as the CPU's.

gsplat's own listing of tiles waits for its length, which a CUDA graph cannot do. `_tile_lists` can take one in advance.
It also boxes each ellipse where its alpha ends, as the CPU does, and not in a square of three deviations.

gsplat blends whole Gaussians, so a style's `cutoff` ends one only at the next tile, and `lowered` has no effect.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import gsplat
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.render.styles import GSPLAT, Style
from w2m_ns.render.transfers import constant, upload

_TILE = 16
_WIDEST = 1.11
"""Derived: alpha falls to 1/255 within 3.33 deviations, and gsplat's radius is 3."""
_HEADROOM, _FADING = 1.4, 0.95
"""A graph has room for this many times the most entries that a view has needed, of which each new graph keeps this
share in mind. On bonsai, beer and studio-room, at most about one step in a hundred then lacks room."""


def _numbers(camera: Camera) -> np.ndarray:
    """The pose [4, 4], the intrinsics [3, 3] and the position."""
    intrinsics = camera.fx, 0, camera.cx, 0, camera.fy, camera.cy, 0, 0, 1
    return np.concatenate([camera.world_to_camera.ravel(), intrinsics, camera.position]).astype(np.float32)


def _colours(gaussians: Gaussians, numbers: Tensor) -> Tensor:
    """Not by gsplat, which starts its kernel for this on the default stream, where no graph can capture it."""
    terms = gaussians.sh_rest
    if count := terms.shape[1]:
        directions = functional.pad(functional.normalize(gaussians.means - numbers[25:]), (0, 1), value=1.0)
        first, second, third = (directions @ each.T for each in constant(_factors(count), terms))
        terms = (first * second * third)[..., None] * terms
    return torch.add(terms.sum(1) + 0.5, gaussians.sh0, alpha=SH_C0).nan_to_num(0.0, 0.0, 0.0)


@cache
def _factors(count: int) -> tuple[Any, ...]:
    """[3, count, 4]: each real harmonic of the INRIA layout is a product of three linear forms in (x, y, z, 1)."""
    x, y, z, one = np.eye(4)
    r3, r5 = 3**0.5, 5**0.5
    products = [
        (-0.48860251 * y, one, one),
        (0.48860251 * z, one, one),
        (-0.48860251 * x, one, one),
        (1.09254843 * x, y, one),
        (-1.09254843 * y, z, one),
        (0.31539157 * one, r3 * z - one, r3 * z + one),
        (-1.09254843 * x, z, one),
        (0.54627422 * one, x - y, x + y),
        (-0.59004359 * y, r3 * x - y, r3 * x + y),
        (2.89061144 * x, y, z),
        (-0.45704580 * y, r5 * z - one, r5 * z + one),
        (0.37317633 * z, r5 * z - r3 * one, r5 * z + r3 * one),
        (-0.45704580 * x, r5 * z - one, r5 * z + one),
        (1.44530572 * z, x - y, x + y),
        (-0.59004359 * x, x - r3 * y, x + r3 * y),
    ]
    return tuple(tuple(tuple(product[k].tolist()) for product in products[:count]) for k in range(3))


@dataclass(frozen=True)
class _Projection:
    means2d: Tensor  # [1, N, 2]
    conics: Tensor  # [1, N, 3]
    opacities: Tensor  # [1, N]
    offsets: Tensor  # [1, tiles down + 1, tiles across]: where each tile's entries start
    entries: Tensor  # The Gaussians of each tile, nearest first. The extra row of tiles holds the unused room.
    drawn: Tensor  # [N] bool
    camera: Camera

    def blend(self, values: Tensor, absgrad: bool = False) -> Tensor:
        """[N, C] to [C + 1, H, W]: over black, with the transmittance last."""
        real = torch.ones_like(self.offsets, dtype=torch.bool)
        real[:, -1].fill_(False)
        shape = self.camera.width, self.camera.height, _TILE, self.offsets, self.entries
        image, alpha = gsplat.rasterize_to_pixels(
            self.means2d, self.conics, values[None], self.opacities, *shape, masks=real, absgrad=absgrad
        )
        return torch.cat([image[0].permute(2, 0, 1), 1 - alpha[..., 0]])


def _project(
    gaussians: Gaussians, camera: Camera, numbers: Tensor, style: Style, room: Callable[[Tensor], int] = int
) -> _Projection:
    """`room` turns the number of entries that the view needs into the number that it gets."""
    scales = gaussians.log_scales.exp()
    sound = (gaussians.means.detach() + scales.detach()).sum(1).add_(gaussians.quats.detach().sum(1)).isfinite()
    opacities = gaussians.opacity_logits.sigmoid().nan_to_num(0.0) * sound
    pose, intrinsics = numbers[:16].view(1, 4, 4), numbers[16:25].view(1, 3, 3)
    radii, means2d, depths, conics, compensations = gsplat.fully_fused_projection(
        gaussians.means, None, gaussians.quats, scales, pose, intrinsics, camera.width, camera.height,
        near_plane=camera.near, eps2d=style.blur, calc_compensations=style.compensated,
    )  # fmt: skip
    opacities = opacities * compensations[0] if style.compensated else opacities
    with torch.no_grad():
        a, b, c = conics[0].unbind(1)
        level = (255 * opacities).log_().clamp_(max=style.cutoff / 2)
        radii2d = (torch.stack([c, a]) * (2 * level / (a * c - b * b))).sqrt_().fmin(_WIDEST * radii)
        drawn = (radii[0] > 0) & (level > 0)
        if style.least_variance:  # The larger variance is one over the conic's smaller eigenvalue.
            drawn &= 2 / (a + c - torch.hypot(a - c, 2 * b)) >= style.least_variance + style.blur
        keys = (gaussians.means - numbers[25:]).norm(dim=1) if style.by_distance else depths[0]
        lists = _tile_lists(means2d[0].T, radii2d, keys, drawn, camera, room)
    return _Projection(means2d, conics, opacities[None], *lists, drawn, camera)


def _tile_lists(
    centres: Tensor, radii2d: Tensor, depths: Tensor, drawn: Tensor, camera: Camera, room: Callable[[Tensor], int]
) -> tuple[Tensor, Tensor]:
    """`offsets` and `entries` for boxes of [2, N] centres and half sides."""
    across, down = -(-camera.width // _TILE), -(-camera.height // _TILE)
    corners = torch.stack([centres - radii2d, centres + radii2d + _TILE]).where(drawn, 0.0).div_(_TILE)
    corners[:, 0].clamp_(0, across)
    corners[:, 1].clamp_(0, down)
    order = depths.argsort()
    left, top, right, bottom = corners.int().view(4, -1)[:, order]
    widths = right - left
    counts = widths * (bottom - top)
    ends = counts.cumsum(0, dtype=torch.int32)
    total = counts.sum()
    slots = torch.arange(room(total), dtype=torch.int32, device=depths.device)
    owners = torch.searchsorted(ends[:-1], slots, right=True, out_int32=True)
    start, width, first = torch.stack([ends - counts, widths.clamp_(min=1), top * across + left]).index_select(
        1, owners
    )
    place = slots - start
    tiles = (first + place + place // width * (across - width)).masked_fill_(slots >= total, across * down)
    kind = torch.int16 if across * (down + 1) < 2**15 else torch.int32  # A radix sort takes a pass for each byte.
    tiles, by_tile = tiles.to(kind).sort(stable=True)
    offsets = torch.searchsorted(tiles, torch.arange(across * (down + 1), dtype=kind, device=tiles.device))
    return offsets.int().view(1, down + 1, across), order.int().index_select(0, owners[by_tile])


class Layout:
    """The Gaussians as one camera sees them."""

    def __init__(self, gaussians: Gaussians, camera: Camera, style: Style = GSPLAT) -> None:
        self._gaussians, self._numbers = gaussians.map(Tensor.detach), upload(_numbers(camera), gaussians.device)
        self.camera, self._projection = camera, _project(self._gaussians, camera, self._numbers, style)

    def drawn(self) -> Tensor:
        return self._projection.drawn

    def colours(self, low: float = -np.inf) -> Tensor:
        return _colours(self._gaussians, self._numbers).clamp_(min=low)

    def paint(self, values: Tensor) -> Tensor:
        return self._projection.blend(values.detach())

    @torch.enable_grad()
    def unpaint(self, d_image: Tensor) -> Tensor:
        values = d_image.new_zeros(len(self._gaussians), 4).requires_grad_()
        return torch.autograd.grad(self._projection.blend(values)[:4], values, d_image)[0]


class Rasterizer:
    """Its camera lies at one address, and while a graph is captured it waits for nothing."""

    def __init__(self, device: torch.device) -> None:
        self._numbers, self.complete = torch.zeros(28, device=device), torch.ones((), device=device)
        self._needed: dict[tuple[int, int], Tensor] = {}
        self._room: dict[tuple[int, int], int] = {}

    def aim(self, camera: Camera) -> None:
        self._camera = camera
        self._numbers.copy_(upload(_numbers(camera), self._numbers.device))

    def cramped(self) -> bool:
        return any(needed > self._room[size] for size, needed in self._needed.items())

    def __call__(self, gaussians: Gaussians, absgrad: Tensor | None) -> Tensor:
        projection = _project(gaussians, self._camera, self._numbers, GSPLAT, self._reserve)
        colours, means2d = _colours(gaussians, self._numbers).clamp(min=0), projection.means2d

        def collect(_: Tensor) -> None:
            torch.sum(means2d.absgrad[0], 1, out=absgrad)  # type: ignore[attr-defined]

        if absgrad is not None:
            # One kernel yields both gradients. On `means2d` the hook would close a cycle that is never freed.
            colours.requires_grad_().register_hook(collect)
        return projection.blend(colours, absgrad is not None)

    def _reserve(self, total: Tensor) -> int:
        size = self._camera.width, self._camera.height
        if total.is_cuda and torch.cuda.is_current_stream_capturing():
            self._needed[size].clamp_(min=total)
            self.complete.copy_(total <= self._room[size])
            return self._room[size]
        needed = self._needed.setdefault(size, total.float()).mul_(_FADING).clamp_(min=total)
        now, most = torch.stack([total, needed.long()]).tolist()
        self._room[size] = int(_HEADROOM * most) + 1
        self.complete.fill_(1)
        return now
