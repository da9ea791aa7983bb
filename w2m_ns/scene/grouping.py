"""Anchors for a splat that has none."""

from __future__ import annotations

import torch
from scipy.spatial import KDTree
from torch import Tensor

from w2m_ns.gaussians import Gaussians


def group(gaussians: Gaussians, size: int = 10) -> Tensor:
    """[N]: the anchor of each Gaussian. Runs of `size` in a k-d tree's order are neighbours, whatever the units."""
    order = KDTree(gaussians.means.nan_to_num(0.0, 0.0, 0.0).cpu().numpy(), leafsize=size).indices
    anchor_of = torch.empty(len(gaussians), dtype=torch.long)
    anchor_of[order] = torch.arange(len(gaussians)) // size
    return anchor_of.to(gaussians.device)
