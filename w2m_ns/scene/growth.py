"""Where the scaffold gains and loses anchors."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from w2m_ns.gaussians import Gaussians
from w2m_ns.scene.scaffold import Rows, Scaffold, new_anchors


def survivors(scaffold: Scaffold, gaussians: Gaussians, min_opacity: float) -> Tensor:
    """[A] bool: anchors with a child that is not faint."""
    return gaussians.opacity_logits.view(len(scaffold), -1).amax(1).sigmoid() > min_opacity


def densify(
    scaffold: Scaffold, gaussians: Gaussians, absgrad: Tensor, threshold: float, room: int, rng: torch.Generator
) -> Rows:
    """Up to `room` new anchors, in the free voxels where the mean `absgrad` [N] is highest, and above `threshold`.

    Each grid is twice as fine as the last, and a Gaussian gets its anchor on the one that matches its own size.
    """
    order = absgrad.argsort(descending=True)[: 3 * room]
    parents = gaussians.select(order[absgrad[order] > threshold])
    sizes = parents.log_scales.topk(2).values.mean(1).exp()
    radii = torch.cat([scaffold.radii, sizes.log2().round().exp2()])
    cells = (torch.cat([scaffold.centres, parents.means]) / radii[:, None]).floor()
    _, voxel = torch.cat([cells, radii[:, None]], 1).unique(dim=0, return_inverse=True)
    rank = torch.arange(len(voxel), device=voxel.device)
    first = rank.scatter_reduce(0, voxel, rank, "amin", include_self=False)[voxel] == rank
    chosen = first[len(scaffold) :].nonzero()[:room, 0]
    parents, rows = parents.select(chosen), chosen + len(scaffold)
    parents = replace(parents, opacity_logits=(parents.opacity_logits - 1).clamp(-2.5, -1))
    return new_anchors((cells[rows] + 0.5) * radii[rows, None], radii[rows], parents, scaffold.n_offsets, rng)
