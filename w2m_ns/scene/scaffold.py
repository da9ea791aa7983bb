"""Scaffold-GS: anchors that each decode to a few Gaussians, without the camera, so that the export is exact."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians, rotation_matrices
from w2m_ns.scene import tuning

FIXED = ("centres", "radii")
LEARNED = ("features", "tints", "offsets", "log_scales", "quats", "opacity_logits")
Rows = dict[str, Tensor]
"""Anchors as a tensor per name in FIXED and LEARNED."""
_DEVIATIONS, _BLUR_PIXELS = 4.4, 2
"""Derived: alpha falls to 1/255 within 3.33 deviations, which a projection stretches by up to 1.3 and then blurs."""


def new_anchors(centres: Tensor, radii: Tensor, shape: Gaussians, children: int, rng: torch.Generator) -> Rows:
    """Anchors whose children start as small copies of `shape`, a Gaussian per anchor, scattered within it."""
    draws = torch.randn(len(shape), children, 3, generator=rng).to(centres)
    scatter = (draws * shape.log_scales.exp()[:, None]) @ rotation_matrices(shape.quats).transpose(1, 2)
    return {
        "centres": centres,
        "radii": radii,
        "features": 0.1 * torch.randn(len(shape), tuning.FEATURES, generator=rng).to(centres),
        "tints": shape.sh0[:, None].repeat(1, children, 1),
        "offsets": ((shape.means - centres)[:, None] + tuning.CHILD_SCATTER * scatter) / radii[:, None, None],
        "log_scales": shape.log_scales - tuning.CHILD_SHRINK,
        "quats": nn.functional.normalize(shape.quats, dim=1),
        "opacity_logits": shape.opacity_logits,
    }


@cache
def _repeater(width: int, times: int, device: torch.device) -> Tensor:
    return torch.eye(width, device=device).repeat(1, times)


class Scaffold(nn.Module):
    """An anchor has a place, a base shape, learned offsets and a feature, from which heads vary each child.

    The feature has two parts: `features` feeds the heads, and `tints` goes straight to the children's base colours,
    which leaves the mark free to steer each of them.
    """

    centres: Tensor  # [A, 3]
    radii: Tensor  # [A]: the unit of the offsets
    features: nn.Parameter  # [A, features]
    tints: nn.Parameter  # [A, children, 3]
    offsets: nn.Parameter  # [A, children, 3]
    log_scales: nn.Parameter  # [A, 3]
    quats: nn.Parameter  # [A, 4]
    opacity_logits: nn.Parameter  # [A]

    def __init__(self, rows: Rows, sh_degree: int, rng: torch.Generator) -> None:
        super().__init__()
        self.set_rows(rows)
        self.n_offsets, self.harmonics = rows["offsets"].shape[1], (sh_degree + 1) ** 2 - 1

        width = rows["features"].shape[1]

        def layer(outputs: int, gain: float) -> nn.Parameter:
            return nn.Parameter(torch.randn(width, outputs, generator=rng).to(self.centres) * gain / width**0.5)

        self.hidden = layer(width, 1.4)
        self.opacity_head = layer(self.n_offsets, 2.0)
        self.scale_head = layer(3 * self.n_offsets, 1.0)
        self.rotation_head = layer(4 * self.n_offsets, 0.5)
        self.harmonics_head = layer(3 * self.harmonics * self.n_offsets, 0.0)

    @staticmethod
    def restored(state: dict[str, Tensor]) -> Scaffold:
        """From its `state_dict`, whatever its number of anchors, children, features and harmonics."""
        rows = {name: state[name].clone() for name in FIXED + LEARNED}
        harmonics = state["harmonics_head"].shape[1] // (3 * rows["offsets"].shape[1])
        scaffold = Scaffold(rows, math.isqrt(harmonics + 1) - 1, torch.Generator())
        scaffold.load_state_dict(state)
        return scaffold

    def __len__(self) -> int:
        return len(self.centres)

    def rows(self) -> Rows:
        return {name: getattr(self, name).detach() for name in FIXED + LEARNED}

    def set_rows(self, rows: Rows) -> None:
        for name in FIXED:
            self.register_buffer(name, rows[name])
        for name in LEARNED:
            setattr(self, name, nn.Parameter(rows[name].contiguous()))

    def _hidden(self, features: Tensor) -> Tensor:
        return nn.functional.leaky_relu(features @ self.hidden, 0.3)

    def _spread(self, base: Tensor) -> Tensor:
        """An anchor's value for each child. A product does it, as broadcasting over rows this short is far slower."""
        return base @ _repeater(base.shape[1], self.n_offsets, base.device)

    def excess(self, log_scales: Tensor, anchors: Tensor | None) -> Tensor:
        """How far these children's log scales lie beyond their range. Adam would otherwise thin a flat Gaussian for
        ever, however little that gains."""
        radii = self.radii if anchors is None else self.radii[anchors]
        relative = log_scales.view(len(radii), -1) - radii.log()[:, None]
        return (relative - relative.clamp(*tuning.SCALE_RANGE)).view_as(log_scales)

    @torch.no_grad()
    def in_view(self, camera: Camera) -> Tensor:
        """[A] bool: the anchors whose bounding sphere reaches the view. The others have no child that is drawn."""
        log_scales = torch.addmm(self._spread(self.log_scales), self._hidden(self.features), self.scale_head)
        reach = 3**0.5 * self.offsets.flatten(1).abs().amax(1) * self.radii + _DEVIATIONS * log_scales.amax(1).exp()
        left, top, right, bottom = camera.cx, camera.cy, camera.width - camera.cx, camera.height - camera.cy
        sides = [camera.fx, 0, left], [-camera.fx, 0, right], [0, camera.fy, top], [0, -camera.fy, bottom], [0, 0, 1]
        normals = np.add(sides, (0, 0, _BLUR_PIXELS))
        planes = normals / np.linalg.norm(normals, axis=1, keepdims=True) @ camera.world_to_camera[:3]
        inward = self.centres.new_tensor(planes)
        return torch.addmm(inward[:, 3:], inward[:, :3], self.centres.T).amin(0) > -reach

    def forward(self, anchors: Tensor | None = None) -> Gaussians:
        """Every child of these `anchors`, or of all; those of one anchor together."""
        rows = {name: getattr(self, name) for name in FIXED + LEARNED}
        rows = rows if anchors is None else {name: value.index_select(0, anchors) for name, value in rows.items()}
        hidden, count = self._hidden(rows["features"]), len(rows["radii"]) * self.n_offsets

        def vary(base: Tensor, head: Tensor) -> Tensor:
            return torch.addmm(self._spread(base), hidden, head)

        means = torch.addcmul(self._spread(rows["centres"]), rows["offsets"].flatten(1), rows["radii"][:, None])
        return Gaussians(
            means=means.view(count, 3),
            log_scales=vary(rows["log_scales"], self.scale_head).view(count, 3),
            quats=vary(rows["quats"], self.rotation_head).view(count, 4),
            opacity_logits=vary(rows["opacity_logits"][:, None], self.opacity_head).view(count),
            sh0=rows["tints"].view(count, 3),
            sh_rest=(hidden @ self.harmonics_head).view(count, self.harmonics, 3),
        )
