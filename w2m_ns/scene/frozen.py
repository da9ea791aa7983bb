"""A fitted scaffold with its heads frozen: the exported Gaussians as a function of the anchors' features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.gaussians import Gaussians
from w2m_ns.scene import tuning
from w2m_ns.scene.scaffold import Scaffold

_FAINTEST_LOGIT = -5.4
"""`ns-export` drops Gaussians a little fainter than this, so none that is exported may fade past it."""


@dataclass(frozen=True, eq=False)
class FrozenScaffold:
    scaffold: Scaffold
    rows: Tensor
    """Of the children that are exported."""

    @staticmethod
    @torch.no_grad()
    def of(scaffold: Scaffold) -> FrozenScaffold:
        """With the children that can be seen."""
        every = scaffold()
        finite = torch.stack([value.reshape(len(every), -1).sum(1) for value in every.tensors().values()]).sum(0)
        shown = finite.isfinite() & (every.opacity_logits.sigmoid() > tuning.MIN_OPACITY)
        return FrozenScaffold(scaffold, shown.nonzero()[:, 0])

    @property
    def features(self) -> Tensor:
        """[A, d]: the part that feeds the heads, and then that which sets the children's base colours."""
        return torch.cat([self.scaffold.features, self.scaffold.tints.flatten(1)], 1).detach()

    @property
    def anchor_of(self) -> Tensor:
        return self.rows // self.scaffold.n_offsets

    def __call__(self, features: Tensor) -> Gaussians:
        """With unit quaternions."""
        fed, tints = features.tensor_split([self.scaffold.features.shape[1]], 1)
        values = dict(self.scaffold.state_dict()) | {"features": fed, "tints": tints.contiguous()}
        shown = torch.func.functional_call(self.scaffold, values, ()).map(lambda each: each.index_select(0, self.rows))
        logits = shown.opacity_logits.clamp(min=_FAINTEST_LOGIT)
        return replace(shown, quats=functional.normalize(shown.quats), opacity_logits=logits)

    def state_dict(self) -> dict[str, Any]:
        return {"scaffold": dict(self.scaffold.state_dict()), "rows": self.rows}

    @staticmethod
    def restored(state: dict[str, Any], device: torch.device) -> FrozenScaffold:
        return FrozenScaffold(Scaffold.restored(state["scaffold"]).to(device), state["rows"].to(device))
