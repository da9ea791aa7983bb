"""Stage one: fitting the scaffold to photos."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import Camera, View
from w2m_ns.errors import W2MError
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import resize, ssim
from w2m_ns.render import render
from w2m_ns.scene import growth, seeding
from w2m_ns.scene.scaffold import FIXED, LEARNED, Rows, Scaffold

_RATES = {
    "features": (3e-2, 0.15),
    "tints": (2e-2, 0.15),
    "offsets": (5e-2, 0.04),
    "log_scales": (1e-2, 0.15),
    "quats": (4e-3, 0.15),
    "opacity_logits": (5e-2, 0.15),
    "hidden": (2e-3, 0.05),
    "opacity_head": (4e-3, 0.05),
    "scale_head": (2e-3, 0.05),
    "rotation_head": (2e-3, 0.05),
    "harmonics_head": (4e-4, 0.1),
}
"""Each parameter's first learning rate, and the share of it that is left at the end."""


@dataclass
class FitConfig:
    """How the scene is fitted to the photos."""

    steps: int = 3000
    """Fitting steps, one photo each."""
    sh_degree: int = 2
    """Degree of the spherical harmonics, 0 to 3."""
    children: int = 6
    """Gaussians per anchor."""
    max_anchors: int | None = None
    """The most anchors to grow; by default 26,000 on the CPU and 160,000 on a GPU."""


@dataclass(frozen=True)
class FitStats:
    loss: float
    psnr: float
    anchors: float
    gaussians: float


def training_scale(width: int, height: int, device: torch.device | str) -> float:
    """The factor that shrinks photos to at most 0.2 megapixels on the CPU and 2 on a GPU; 1/n where that is close."""
    pixels = width * height
    if torch.device(device).type != "cpu":
        return 1 / math.ceil(math.sqrt(pixels / 2e6))
    whole = math.ceil(math.sqrt(pixels / 2e5))
    return 1 / whole if whole == 1 or pixels / whole**2 >= 1e5 else math.sqrt(1.6e5 / pixels)


class Fitter:
    """Owns the scaffold and its optimizer. Step n depends only on the seed, n and the state, so a resume is exact."""

    def __init__(
        self,
        views: Sequence[View],
        points: tuple[Tensor, Tensor] | None,
        config: FitConfig,
        device: torch.device | str,
        seed: int = 0,
    ) -> None:
        self.views, self.config, self.device, self.seed = views, config, torch.device(device), seed
        self.most_anchors = config.max_anchors or (26_000 if self.device.type == "cpu" else 160_000)
        if not (0 <= config.sh_degree <= 3 and config.children >= 1 and config.steps >= 1 and self.most_anchors >= 100):
            raise W2MError("Fitting needs an SH degree from 0 to 3, a step, a child per anchor and 100 anchors.")
        self.steps_done = 0
        rng = torch.Generator().manual_seed(seed)
        if points is not None:
            finite = points[0].isfinite().all(1)
            points = points[0][finite], points[1][finite]
        if points is None or len(points[0].unique(dim=0)) < seeding.FEWEST_POINTS:
            points = seeding.random_points(views, min(self.most_anchors // 2, 20_000), rng)
        rows = seeding.voxel_anchors(*points, self.most_anchors // 2, config.children, rng)
        self.scaffold = Scaffold(rows, config.sh_degree, rng).to(self.device)
        self._restart({})

    def _restart(self, moments: dict[str, dict[str, Tensor]]) -> None:
        """A new optimizer and new statistics for the present anchors."""
        named = dict(self.scaffold.named_parameters())
        groups = [{"params": [named[name]], "name": name} for name in _RATES]
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.995), eps=1e-15, fused=True)
        for name, state in moments.items():
            self.optimizer.state[named[name]] = {key: value.to(self.device) for key, value in state.items()}
        self._pull = torch.zeros(2, len(self.scaffold) * self.scaffold.brood, device=self.device)

    def _moments(self) -> dict[str, dict[str, Tensor]]:
        return {name: dict(self.optimizer.state[value]) for name, value in self.scaffold.named_parameters()}

    def _photo(self, view: View, background: Tensor, coarse: bool) -> tuple[Camera, Tensor, Tensor | None]:
        photo = view.pixels.to(self.device, non_blocking=True) / 255
        if len(photo) == 4:
            photo = torch.lerp(background[:, None, None], photo[:3], photo[3:])
        mask = None if view.mask is None else view.mask.to(photo)[None]
        camera = view.camera.scaled(0.5) if coarse else view.camera
        size = camera.height, camera.width
        return camera, resize(photo, *size), None if mask is None else resize(mask, *size)

    def step(self) -> FitStats:
        done, count = self.steps_done / self.config.steps, len(self.views)
        order = np.random.default_rng([self.seed, self.steps_done // count]).permutation(count)
        view = self.views[order[self.steps_done % count]]
        rng = torch.Generator().manual_seed(self.seed * 1_000_003 + self.steps_done)
        background = torch.rand(3, generator=rng).to(self.device, non_blocking=True)
        camera, photo, mask = self._photo(view, background, coarse=done < 0.15 and view.camera.width >= 256)

        gaussians = self.scaffold()
        pull = torch.zeros_like(self._pull[0]) if done < 0.6 else None
        image = render(gaussians, camera, background, absgrad=pull).rgb
        if mask is not None:
            image = torch.lerp(photo, image, mask)
        error = image - photo
        loss = 0.8 * error.abs().mean() + 0.2 * (1 - ssim(image, photo))
        self.optimizer.zero_grad()
        loss.backward()
        for group in self.optimizer.param_groups:
            rate, left = _RATES[group["name"]]
            group["lr"] = rate * left ** (max(0.0, min(done, 1.0) - 0.3) / 0.7)
        self.optimizer.step()
        self.steps_done += 1

        if pull is not None:
            self._pull[0].add_(pull, alpha=max(camera.width, camera.height) / 2)
            self._pull[1].add_(pull.sign())
            if self.steps_done % max(20, min(100, self.config.steps // 30)) == 0 and done > 0.06:
                self._regrow(rng)
        figures = torch.stack([loss.detach(), -10 * error.detach().square().mean().log10()]).tolist()
        return FitStats(figures[0], figures[1], len(self.scaffold), len(self.scaffold) * self.scaffold.brood)

    @torch.no_grad()
    def _regrow(self, rng: torch.Generator) -> None:
        gaussians, rows, moments = self.scaffold(), self.scaffold.rows(), self._moments()
        kept = growth.survivors(self.scaffold, gaussians)
        if not kept.any():
            kept = ~kept
        standing = int(kept.sum())
        room = max(0, min(self.most_anchors - standing, self.most_anchors // 20))
        pull = self._pull[0] / (self._pull[1] + 2)
        added = growth.sprouts(self.scaffold, gaussians, pull, room, rng)
        self.scaffold.set_rows({name: torch.cat([rows[name][kept], added[name]]) for name in rows})
        for name in LEARNED:
            state, new = moments[name], added[name]
            state["exp_avg"] = torch.cat([state["exp_avg"][kept], torch.zeros_like(new)])
            typical = state["exp_avg_sq"].median(0).values.expand_as(new)  # From zero, the first steps would be huge.
            state["exp_avg_sq"] = torch.cat([state["exp_avg_sq"][kept], typical])
        self._restart(moments)

    @torch.no_grad()
    def scene(self) -> tuple[Gaussians, Tensor]:
        """The Gaussians that can be seen, with unit quaternions, and the anchor of each."""
        every = self.scaffold()
        finite = torch.stack([value.reshape(len(every), -1).sum(1) for value in every.tensors().values()]).sum(0)
        rows = (finite.isfinite() & (every.opacity_logits.sigmoid() > 0.005)).nonzero()[:, 0]
        shown = every.select(rows)
        shown.quats.div_(shown.quats.norm(dim=1, keepdim=True).clamp(min=1e-12))
        return shown, (rows // self.scaffold.brood).unique(return_inverse=True)[1]

    def state_dict(self) -> dict[str, Any]:
        scaffold = dict(self.scaffold.state_dict())
        return {"steps_done": self.steps_done, "scaffold": scaffold, "moments": self._moments(), "pull": self._pull}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        rows: Rows = {name: state["scaffold"][name].clone() for name in FIXED + LEARNED}
        children, columns = rows["offsets"].shape[1], state["scaffold"]["harmonics_head"].shape[1]
        self.scaffold = Scaffold(rows, math.isqrt(columns // (3 * children) + 1) - 1, torch.Generator())
        self.scaffold.load_state_dict(state["scaffold"])
        self.scaffold.to(self.device)
        self._restart({name: {k: v.clone() for k, v in saved.items()} for name, saved in state["moments"].items()})
        self._pull.copy_(state["pull"])
        self.steps_done = int(state["steps_done"])
