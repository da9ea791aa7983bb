"""Scaffold-GS: anchors that each decode to a few Gaussians, without the camera, so that the export is exact."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from w2m_ns.gaussians import Gaussians, rotation_matrices
from w2m_ns.scene import tuning

FEATURES = 32
FIXED = ("centres", "radii")
LEARNED = ("features", "tints", "offsets", "log_scales", "quats", "opacity_logits")
Rows = dict[str, Tensor]
"""Anchors as a tensor per name in FIXED and LEARNED."""


def new_anchors(centres: Tensor, radii: Tensor, shape: Gaussians, children: int, rng: torch.Generator) -> Rows:
    """Anchors whose children start as small copies of `shape`, a Gaussian per anchor, scattered within it."""
    draws = torch.randn(len(shape), children, 3, generator=rng).to(centres)
    scatter = (draws * shape.log_scales.exp()[:, None]) @ rotation_matrices(shape.quats).transpose(1, 2)
    return {
        "centres": centres,
        "radii": radii,
        "features": 0.1 * torch.randn(len(shape), FEATURES, generator=rng).to(centres),
        "tints": shape.sh0[:, None].repeat(1, children, 1),
        "offsets": ((shape.means - centres)[:, None] + tuning.CHILD_SCATTER * scatter) / radii[:, None, None],
        "log_scales": shape.log_scales - tuning.CHILD_SHRINK,
        "quats": nn.functional.normalize(shape.quats, dim=1),
        "opacity_logits": shape.opacity_logits,
    }


class Scaffold(nn.Module):
    """An anchor has a place, a base shape, learned offsets and a feature, from which heads vary each child.

    The feature has two parts: `features` feeds the heads, and `tints` goes straight to the children's base colours,
    which leaves the mark free to steer each of them.
    """

    centres: Tensor  # [A, 3]
    radii: Tensor  # [A]: the unit of the offsets
    features: nn.Parameter  # [A, FEATURES]
    tints: nn.Parameter  # [A, children, 3]
    offsets: nn.Parameter  # [A, children, 3]
    log_scales: nn.Parameter  # [A, 3]
    quats: nn.Parameter  # [A, 4]
    opacity_logits: nn.Parameter  # [A]

    def __init__(self, rows: Rows, sh_degree: int, rng: torch.Generator) -> None:
        super().__init__()
        self.set_rows(rows)
        self.n_offsets, self.harmonics = rows["offsets"].shape[1], (sh_degree + 1) ** 2 - 1

        def layer(outputs: int, gain: float) -> nn.Parameter:
            return nn.Parameter(torch.randn(FEATURES, outputs, generator=rng).to(self.centres) * gain / FEATURES**0.5)

        self.hidden = layer(FEATURES, 1.4)
        self.opacity_head = layer(self.n_offsets, 2.0)
        self.scale_head = layer(3 * self.n_offsets, 1.0)
        self.rotation_head = layer(4 * self.n_offsets, 0.5)
        self.harmonics_head = layer(3 * self.harmonics * self.n_offsets, 0.0)

    def __len__(self) -> int:
        return len(self.centres)

    def rows(self) -> Rows:
        return {name: getattr(self, name).detach() for name in FIXED + LEARNED}

    def set_rows(self, rows: Rows) -> None:
        for name in FIXED:
            self.register_buffer(name, rows[name])
        for name in LEARNED:
            setattr(self, name, nn.Parameter(rows[name].contiguous()))

    def forward(self) -> Gaussians:
        """Every child, those of one anchor together."""
        hidden, count = nn.functional.leaky_relu(self.features @ self.hidden, 0.3), len(self) * self.n_offsets

        def spread(base: Tensor) -> Tensor:
            # A product copies the anchor's value to each child; broadcasting over rows this short is far slower.
            return base @ torch.eye(base.shape[1], device=base.device).repeat(1, self.n_offsets)

        def vary(base: Tensor, head: Tensor) -> Tensor:
            return torch.addmm(spread(base), hidden, head).view(count, -1)

        return Gaussians(
            means=torch.addcmul(spread(self.centres), self.offsets.flatten(1), self.radii[:, None]).view(count, 3),
            log_scales=vary(self.log_scales, self.scale_head),
            quats=vary(self.quats, self.rotation_head),
            opacity_logits=vary(self.opacity_logits[:, None], self.opacity_head).view(count),
            sh0=self.tints.view(count, 3),
            sh_rest=(hidden @ self.harmonics_head).view(count, self.harmonics, 3),
        )
