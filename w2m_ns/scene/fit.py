"""Stage one: fitting the scaffold to photos."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import View
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import ssim
from w2m_ns.render import Render, render
from w2m_ns.scene import growth, seeding, tuning
from w2m_ns.scene.config import FitConfig
from w2m_ns.scene.corrections import Exposures, Poses
from w2m_ns.scene.scaffold import FIXED, LEARNED, Rows, Scaffold
from w2m_ns.scene.targets import Target, draw_target


@dataclass(frozen=True)
class FitStats:
    loss: float
    psnr: float
    anchors: float
    gaussians: float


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
        config.check()
        self.views, self.config, self.device, self.seed = views, config, torch.device(device), seed
        self.steps_done, self.poses, self.exposures = 0, Poses(len(views)), Exposures(len(views))
        self._rates = tuning.HEAD_RATES | {
            "features": config.feature_lr,
            "tints": config.colour_lr,
            "offsets": config.offset_lr,
            "log_scales": config.scale_lr,
            "quats": config.rotation_lr,
            "opacity_logits": config.opacity_lr,
        }
        rng = torch.Generator().manual_seed(seed)
        if points is not None:
            finite = points[0].isfinite().all(1)
            points = points[0][finite], points[1][finite]
        if points is None or len(points[0].unique(dim=0)) < seeding.MIN_POINTS:
            points = seeding.random_points(views, min(config.max_anchors // 2, 20_000), rng)
        rows = seeding.voxel_anchors(*points, config.max_anchors // 2, config.children, rng)
        self.scaffold = Scaffold(rows, config.sh_degree, rng).to(self.device)
        self._restart({})

    def _restart(self, moments: dict[str, dict[str, Tensor]]) -> None:
        """A new optimizer and new statistics for the present anchors."""
        named = dict(self.scaffold.named_parameters())
        groups = [{"params": [named[name]], "name": name} for name in self._rates]
        self.optimizer = torch.optim.Adam(groups, betas=tuning.BETAS, eps=1e-15, fused=True)
        for name, state in moments.items():
            self.optimizer.state[named[name]] = {key: value.to(self.device) for key, value in state.items()}
        self.absgrad_sum, self.views_seen = torch.zeros(2, self.scaffold.tints[..., 0].numel(), device=self.device)

    def _moments(self) -> dict[str, dict[str, Tensor]]:
        return {name: dict(self.optimizer.state[value]) for name, value in self.scaffold.named_parameters()}

    def step(self) -> FitStats:
        config, done, count = self.config, self.steps_done / self.config.steps, len(self.views)
        epoch, place = divmod(self.steps_done, count)
        index = int(np.random.default_rng([self.seed, epoch]).permutation(count)[place])
        rng = torch.Generator().manual_seed(self.seed * 1_000_003 + self.steps_done)
        background = torch.rand(3, generator=rng).to(self.device, non_blocking=True)
        target_rng = np.random.default_rng([self.seed, self.steps_done, 1])
        target = draw_target(self.views[index], done, background, target_rng)
        camera = self.poses.corrected(index, target.camera) if config.optimize_cameras else target.camera

        anchors = self.scaffold.in_view(camera).nonzero()[:, 0]
        if not 0 < len(anchors) < tuning.CULL_BELOW * len(self.scaffold):
            anchors = torch.arange(len(self.scaffold), device=self.device)
        gaussians = self.scaffold(anchors if len(anchors) < len(self.scaffold) else None)
        gaussians.means.retain_grad()
        absgrad = gaussians.means.new_zeros(len(gaussians)) if done < config.densify_until else None
        drawn = render(gaussians, camera, background, absgrad=absgrad)
        if config.correct_exposure:
            image = self._exposed(index, drawn, target, background)
        else:
            image = target.reduced(drawn.rgb)
        if target.mask is not None:
            image = torch.lerp(target.photo, image, target.mask)
        error = image - target.photo
        loss = (1 - tuning.SSIM_WEIGHT) * error.abs().mean() + tuning.SSIM_WEIGHT * (1 - ssim(image, target.photo))
        self.optimizer.zero_grad()
        (loss * target.share).backward()  # A pixel counts the same in a window as in the whole photo.
        cooling = min(1.0, max(0.0, 1 - done) / tuning.COOLDOWN)
        self._update(cooling, hold_harmonics=config.correct_exposure and done < tuning.EXPOSURES_FIRST)
        if config.optimize_cameras and done > tuning.DENSIFY_FROM and gaussians.means.grad is not None:
            self.poses.update(index, camera, gaussians.means.detach(), gaussians.means.grad, cooling)
        self.steps_done += 1

        if absgrad is not None:
            for tally, added in ((self.absgrad_sum, absgrad * target.half_side), (self.views_seen, absgrad.sign())):
                tally.view(len(self.scaffold), -1).index_add_(0, anchors, added.view(len(anchors), -1))
            if self.steps_done % max(20, min(100, config.steps // 30)) == 0 and done > tuning.DENSIFY_FROM:
                self._densify_and_prune(rng)
        squared = error.detach().flatten().dot(error.detach().flatten()) / error.numel()
        total, psnr = torch.stack([loss.detach(), -10 * squared.log10()]).tolist()
        return FitStats(total, psnr, len(self.scaffold), len(self.scaffold) * self.scaffold.n_offsets)

    def _update(self, cooling: float, hold_harmonics: bool) -> None:
        if hold_harmonics and self.scaffold.harmonics_head.grad is not None:
            self.scaffold.harmonics_head.grad.zero_()
        for group in self.optimizer.param_groups:
            power = tuning.OFFSET_POWER if group["name"] == "offsets" else 1
            group["lr"] = self._rates[group["name"]] * cooling**power
        self.optimizer.step()

    def _exposed(self, index: int, drawn: Render, target: Target, background: Tensor) -> Tensor:
        """The render with this photo's gain on the scene, and none on the background."""
        behind = target.reduced((1 - drawn.alpha[None]) * background[:, None, None])
        scene = target.reduced(drawn.rgb) - behind
        with torch.no_grad():  # A photo's clipped highlights say nothing of its gain.
            counted = (target.photo.amax(0) < tuning.CLIPPED) * (1.0 if target.mask is None else target.mask)
            self.exposures.update(index, *((part * counted).sum((1, 2)) for part in (scene, target.photo - behind)))
        exposed = torch.addcmul(behind, scene, self.exposures.gain(index).to(scene)[:, None, None])
        return torch.where(target.photo < tuning.CLIPPED, exposed, exposed.clamp(max=1))

    @torch.no_grad()
    def _densify_and_prune(self, rng: torch.Generator) -> None:
        gaussians, rows, moments = self.scaffold(), self.scaffold.rows(), self._moments()
        config = self.config
        kept = growth.survivors(self.scaffold, gaussians, config.prune_opacity)
        if not kept.any():
            kept = ~kept
        room = max(0, min(config.max_anchors - int(kept.sum()), config.max_anchors // 20))
        absgrad = self.absgrad_sum / (self.views_seen + 2)
        added = growth.densify(self.scaffold, gaussians, absgrad, config.densify_threshold, room, rng)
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
        state = {"steps_done": self.steps_done, "scaffold": scaffold, "moments": self._moments(), "pull": absgrad}
        return state | {"poses": self.poses.state, "exposures": self.exposures.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        rows: Rows = {name: state["scaffold"][name].clone() for name in FIXED + LEARNED}
        children, columns = rows["offsets"].shape[1], state["scaffold"]["harmonics_head"].shape[1]
        self.scaffold = Scaffold(rows, math.isqrt(columns // (3 * children) + 1) - 1, torch.Generator())
        self.scaffold.load_state_dict(state["scaffold"])
        self.scaffold.to(self.device)
        self._restart({name: {k: v.clone() for k, v in saved.items()} for name, saved in state["moments"].items()})
        self.absgrad_sum, self.views_seen = state["pull"].to(self.device, copy=True)
        for name, part in (("poses", self.poses.state), ("exposures", self.exposures.state)):
            part[:] = state.get(name, 0)  # Checkpoints have them from version 3.
        self.steps_done = int(state["steps_done"])
