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
from w2m_ns.scene import growth, seeding, tuning
from w2m_ns.scene.scaffold import FIXED, LEARNED, Rows, Scaffold

_RATES = tuning.ANCHOR_RATES | tuning.HEAD_RATES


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
        self.max_anchors = config.max_anchors or (26_000 if self.device.type == "cpu" else 160_000)
        if not (0 <= config.sh_degree <= 3 and config.children >= 1 and config.steps >= 1 and self.max_anchors >= 100):
            raise W2MError("Fitting needs an SH degree from 0 to 3, a step, a child per anchor and 100 anchors.")
        self.steps_done = 0
        rng = torch.Generator().manual_seed(seed)
        if points is not None:
            finite = points[0].isfinite().all(1)
            points = points[0][finite], points[1][finite]
        if points is None or len(points[0].unique(dim=0)) < seeding.MIN_POINTS:
            points = seeding.random_points(views, min(self.max_anchors // 2, 20_000), rng)
        rows = seeding.voxel_anchors(*points, self.max_anchors // 2, config.children, rng)
        self.scaffold = Scaffold(rows, config.sh_degree, rng).to(self.device)
        self._restart({})

    def _restart(self, moments: dict[str, dict[str, Tensor]]) -> None:
        """A new optimizer and new statistics for the present anchors."""
        named = dict(self.scaffold.named_parameters())
        groups = [{"params": [named[name]], "name": name} for name in _RATES]
        self.optimizer = torch.optim.Adam(groups, betas=tuning.BETAS, eps=1e-15, fused=True)
        for name, state in moments.items():
            self.optimizer.state[named[name]] = {key: value.to(self.device) for key, value in state.items()}
        self.absgrad_sum, self.views_seen = torch.zeros(2, self.scaffold.tints[..., 0].numel(), device=self.device)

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
        camera, photo, mask = self._photo(view, background, done < tuning.COARSE_UNTIL and view.camera.width >= 256)

        gaussians = self.scaffold()
        absgrad = torch.zeros_like(self.absgrad_sum) if done < tuning.DENSIFY_UNTIL else None
        image = render(gaussians, camera, background, absgrad=absgrad).rgb
        if mask is not None:
            image = torch.lerp(photo, image, mask)
        error = image - photo
        loss = (1 - tuning.SSIM_WEIGHT) * error.abs().mean() + tuning.SSIM_WEIGHT * (1 - ssim(image, photo))
        self.optimizer.zero_grad()
        loss.backward()
        decay = max(0.0, min(done, 1.0) - tuning.DECAY_FROM) / (1 - tuning.DECAY_FROM)
        for group in self.optimizer.param_groups:
            group["lr"] = _RATES[group["name"]] * tuning.FINAL_RATES[group["name"]] ** decay
        self.optimizer.step()
        self.steps_done += 1

        if absgrad is not None:
            self.absgrad_sum.add_(absgrad, alpha=max(camera.width, camera.height) / 2)
            self.views_seen.add_(absgrad.sign())
            if self.steps_done % max(20, min(100, self.config.steps // 30)) == 0 and done > tuning.DENSIFY_FROM:
                self._densify_and_prune(rng)
        total, psnr = torch.stack([loss.detach(), -10 * error.detach().square().mean().log10()]).tolist()
        return FitStats(total, psnr, len(self.scaffold), len(self.scaffold) * self.scaffold.n_offsets)

    @torch.no_grad()
    def _densify_and_prune(self, rng: torch.Generator) -> None:
        gaussians, rows, moments = self.scaffold(), self.scaffold.rows(), self._moments()
        kept = growth.survivors(self.scaffold, gaussians)
        if not kept.any():
            kept = ~kept
        room = max(0, min(self.max_anchors - int(kept.sum()), self.max_anchors // 20))
        absgrad = self.absgrad_sum / (self.views_seen + 2)
        added = growth.densify(self.scaffold, gaussians, absgrad, room, rng)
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
        rows = (finite.isfinite() & (every.opacity_logits.sigmoid() > tuning.MIN_OPACITY)).nonzero()[:, 0]
        shown = every.select(rows)
        shown.quats.div_(shown.quats.norm(dim=1, keepdim=True).clamp(min=1e-12))
        return shown, (rows // self.scaffold.n_offsets).unique(return_inverse=True)[1]

    def state_dict(self) -> dict[str, Any]:
        scaffold = dict(self.scaffold.state_dict())
        absgrad = torch.stack([self.absgrad_sum, self.views_seen])
        return {"steps_done": self.steps_done, "scaffold": scaffold, "moments": self._moments(), "pull": absgrad}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        rows: Rows = {name: state["scaffold"][name].clone() for name in FIXED + LEARNED}
        children, columns = rows["offsets"].shape[1], state["scaffold"]["harmonics_head"].shape[1]
        self.scaffold = Scaffold(rows, math.isqrt(columns // (3 * children) + 1) - 1, torch.Generator())
        self.scaffold.load_state_dict(state["scaffold"])
        self.scaffold.to(self.device)
        self._restart({name: {k: v.clone() for k, v in saved.items()} for name, saved in state["moments"].items()})
        self.absgrad_sum, self.views_seen = state["pull"].to(self.device, copy=True)
        self.steps_done = int(state["steps_done"])
