"""Stage one: fitting the scaffold to photos."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import View
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.filters import ssim
from w2m_ns.render import rasterizer
from w2m_ns.render.graphs import Graphs
from w2m_ns.scene import flatness, tuning
from w2m_ns.scene.config import FitConfig
from w2m_ns.scene.corrections import Exposures, Poses
from w2m_ns.scene.frozen import FrozenScaffold
from w2m_ns.scene.growth import Growth
from w2m_ns.scene.scaffold import LEARNED, Scaffold
from w2m_ns.scene.seeding import first_anchors
from w2m_ns.scene.targets import Target, draw_target

_Moments = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class FitStats:
    """The first two stay on the device, so that only a step whose figures are read waits for it."""

    loss: Tensor
    psnr: Tensor
    anchors: int
    gaussians: int


class Fitter:
    """Owns the scaffold and its optimizer. Step n depends only on the seed, n and the state, so a resume is exact."""

    def __init__(
        self,
        views: Sequence[View],
        points: tuple[Tensor, Tensor] | None,
        config: FitConfig,
        device: torch.device | str,
        seed: int = 0,
        state: dict[str, Any] | None = None,
    ) -> None:
        """`state` is an earlier fitter's `state_dict`."""
        config.check()
        self.views, self.config, self.device, self.seed = views, config, torch.device(device), seed
        self.steps_done, self.poses, self.exposures = 0, Poses(len(views)), Exposures(len(views), self.device)
        self._rasterizer, self._graphs = rasterizer(self.device), Graphs(self.device)
        self._depths, self._flatten_every = rasterizer(self.device), flatness.interval(views)
        self._rates = torch.zeros(len(self._scheduled_rates(0.0)), device=self.device)
        rng, moments = torch.Generator().manual_seed(seed), _Moments()
        if state is None:
            self.scaffold = Scaffold(first_anchors(views, points, config, rng), config.sh_degree, rng)
        else:
            self.scaffold = Scaffold.restored(state["scaffold"])
        self.growth = Growth(self.scaffold.to(self.device), views, config)
        if state is not None:
            moments = {name: {k: v.clone() for k, v in saved.items()} for name, saved in state["moments"].items()}
            parts = {"poses": self.poses.state, "exposures": self.exposures.state} | self.growth.state_dict()
            for name in parts.keys() & state.keys():  # Earlier versions of checkpoints have fewer.
                parts[name].copy_(state[name])
            self.steps_done = int(state["steps_done"])
        self._restart(moments)

    def _restart(self, moments: _Moments) -> None:
        """A new optimizer for the present anchors. It reads its rates from a tensor, which a graph can follow."""
        named, on_gpu = dict(self.scaffold.named_parameters()), self.device.type == "cuda"
        rates = zip(self._scheduled_rates(0.0), self._rates, strict=True)
        groups = [{"params": [named[name]], "lr": rate} for name, rate in rates]
        fused = on_gpu or torch.__version__ >= "2.4"  # the first with a fused kernel for the CPU
        self.optimizer = torch.optim.Adam(groups, betas=tuning.BETAS, eps=1e-15, fused=fused, capturable=on_gpu)
        for name, state in moments.items():
            self.optimizer.state[named[name]] = {key: value.to(self.device) for key, value in state.items()}
        self._graphs.forget()

    def _moments(self) -> _Moments:
        return {name: dict(self.optimizer.state[value]) for name, value in self.scaffold.named_parameters()}

    def _scheduled_rates(self, done: float) -> dict[str, float]:
        config, cooling = self.config, _cooling(done)
        rates = tuning.HEAD_RATES | {
            "features": config.feature_lr,
            "tints": config.colour_lr,
            "offsets": config.offset_lr * tuning.OFFSET_DECAY**done * cooling,
            "log_scales": config.scale_lr,
            "quats": config.rotation_lr,
            "opacity_logits": config.opacity_lr,
        }
        rates["harmonics_head"] *= not (config.correct_exposure and done < tuning.EXPOSURES_FIRST)
        patience = min(1.0, tuning.BRISK_STEPS / config.steps) ** tuning.PATIENCE_POWER
        return {name: rate * cooling * patience for name, rate in rates.items()}

    def step(self) -> FitStats:
        config, done, count = self.config, self.steps_done / self.config.steps, len(self.views)
        epoch, place = divmod(self.steps_done, count)
        index = int(np.random.default_rng([self.seed, epoch]).permutation(count)[place])
        rng = np.random.default_rng([self.seed, self.steps_done, 1])
        target = draw_target(self.views[index], done, self.device, rng)
        camera = self.poses.corrected(index, target.camera) if config.optimize_cameras else target.camera
        self._rasterizer.aim(camera)
        anchors = self.scaffold.in_view(camera).nonzero()[:, 0] if self.device.type == "cpu" else None
        if anchors is not None and not 0 < len(anchors) < tuning.CULL_BELOW * len(self.scaffold):
            anchors = None

        growing = done < config.densify_until
        if (
            flattening := tuning.DENSIFY_FROM < done < tuning.FULL_FROM
            and (self.steps_done + 1) % self._flatten_every == 0
        ):
            self._depths.aim(camera.sized(tuning.FLATNESS_SIZE))
        numbers = [*rng.random(3), index, target.share, target.half_side, *camera.world_to_camera[2]]
        numbers += self._scheduled_rates(done).values()
        figures, means, d_means = self._graphs(
            (camera.width, camera.height, target.block, target.masked, growing, flattening),
            partial(self._descend, target, anchors, growing, flattening),
            target.planes,
            torch.tensor(numbers, dtype=torch.float32),
        )
        loss, psnr = figures.clone()
        if config.optimize_cameras and done > tuning.DENSIFY_FROM:
            self.poses.update(index, camera, means, d_means, _cooling(done))
        self.steps_done += 1
        if self.steps_done % self.growth.interval == 0:
            if growing:
                self._regrow()
            elif self._rasterizer.cramped() or self._depths.cramped():
                self._graphs.forget()
        return FitStats(loss, psnr, len(self.scaffold), len(self.scaffold) * self.scaffold.n_offsets)

    def _descend(
        self, target: Target, anchors: Tensor | None, growing: bool, flattening: bool, planes: Tensor, numbers: Tensor
    ) -> list[Tensor]:
        """The step's work on the device. It waits for no result, and takes all that varies from its last two inputs."""
        background, (index, share, half_side) = numbers[:3], numbers[3:6]
        self._rates.copy_(numbers[10:])
        photo, mask = target.photo(planes, background)
        decoded = self.scaffold(anchors)
        gaussians = decoded.map(lambda values: values.detach().requires_grad_())
        absgrad = gaussians.means.new_zeros(len(gaussians)) if growing else None
        scene, light = target.reduced(self._rasterizer(gaussians, absgrad)).split(3)
        if self.config.correct_exposure:
            behind = light * background[:, None, None]
            image, levelling = self.exposures.exposed(index.long()[None], scene, behind, photo, mask)
        else:
            image, levelling = torch.addcmul(scene, light, background[:, None, None]), scene.new_zeros(())
        image = image if mask is None else torch.lerp(photo, image, mask)
        error = image - photo
        loss = (1 - tuning.SSIM_WEIGHT) * error.abs().mean() + tuning.SSIM_WEIGHT * (1 - ssim(image, photo))
        prior = flatness.roughness(gaussians, numbers[6:10], photo, self._depths) if flattening else 0.0

        # A pixel counts the same in a window as in the whole photo.
        weighted = (loss + levelling + prior * self._depths.complete) * (share * self._rasterizer.complete)
        gradient = _sound(Gaussians(*torch.autograd.grad(weighted, list(gaussians.tensors().values()))))
        gradient.log_scales.add_(self.scaffold.excess(decoded.log_scales.detach(), anchors), alpha=tuning.EXCESS_WEIGHT)
        torch.autograd.backward(list(decoded.tensors().values()), list(gradient.tensors().values()))
        self.optimizer.step()
        self.optimizer.zero_grad()
        if absgrad is not None:
            self.growth.observe(absgrad.nan_to_num_(0.0, 0.0, 0.0) * half_side, anchors)
        figures = torch.stack([loss.detach(), -10 * error.detach().square().mean().log10()])
        return [figures, decoded.means.detach(), gradient.means]

    @torch.no_grad()
    def _regrow(self) -> None:
        moments, rng = self._moments(), torch.Generator().manual_seed(self.seed * 1_000_003 + self.steps_done)
        kept = self.growth.revise(self.steps_done, rng)
        for name in LEARNED:
            state, new = moments[name], getattr(self.scaffold, name)[len(kept) :]
            # From zero, a new anchor's first steps would be huge.
            typical = state["exp_avg_sq"][:: 1 + len(kept) // 2000].median(0).values.expand_as(new)
            state["exp_avg"] = torch.cat([state["exp_avg"][kept], torch.zeros_like(new)])
            state["exp_avg_sq"] = torch.cat([state["exp_avg_sq"][kept], typical])
        self._restart(moments)

    @torch.no_grad()
    def scene(self) -> tuple[Gaussians, Tensor]:
        """The Gaussians that can be seen, with unit quaternions, and the anchor of each."""
        frozen = FrozenScaffold.of(self.scaffold)
        return frozen(frozen.features), frozen.anchor_of.unique(return_inverse=True)[1]

    def state_dict(self) -> dict[str, Any]:
        state = {
            "steps_done": self.steps_done,
            "scaffold": dict(self.scaffold.state_dict()),
            "moments": self._moments(),
        }
        return state | {"poses": self.poses.state, "exposures": self.exposures.state} | self.growth.state_dict()


def _cooling(done: float) -> float:
    return min(1.0, max(0.0, 1 - done) / tuning.COOLDOWN)


def _sound(gradient: Gaussians) -> Gaussians:
    """Without what is no number or is absurd, since every Gaussian's gradient is summed into the shared heads.

    The loss is a mean of values up to 1, and a colour moves it by its share of the pixels at most. Only a shape's
    gradient goes through an inverse, and so can be finite and still wrong.
    """
    for values in gradient.tensors().values():
        values.nan_to_num_(0.0, 0.0, 0.0)
    for values in gradient.log_scales, gradient.quats, gradient.opacity_logits:
        values.mul_(values.abs().lt_(1))
    return gradient
