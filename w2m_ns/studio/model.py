"""The scene as nerfstudio's viewer, renderer and exporter see it."""

from __future__ import annotations

import sys
from collections import UserDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor

from w2m_ns.evaluate.quality import policy_map, weight_range
from w2m_ns.gaussians import SH_C0, Gaussians
from w2m_ns.imaging import metrics
from w2m_ns.render import render
from w2m_ns.scene.scoring import photo_psnr
from w2m_ns.studio.console import one_line
from w2m_ns.studio.data import from_nerfstudio
from w2m_ns.studio.exposure import Audience
from w2m_ns.studio.stages import Snapshot, Stages

MAGNIFICATION = 10

_NOTHING = Gaussians(*(torch.zeros(0, *shape) for shape in ((3,), (3,), (4,), (), (3,), (0, 3))))


@dataclass
class W2MModelConfig(ModelConfig):
    _target: type = field(default_factory=lambda: W2MModel)
    sh_degree: int = 0
    near: float = 0.01
    """The near plane, in the input's units."""


class W2MModel(SplatfactoModel):
    """A view on `Stages`, which does the training. The exporter's properties give marked Gaussians or none."""

    config: W2MModelConfig  # type: ignore[assignment]  # none of splatfacto's options applies
    stages: Stages

    def populate_modules(self) -> None:
        self.crop_box: OrientedBox | None = None
        self.background_color: Tensor | None = None
        self.late_render_lock: AbstractContextManager[Any] = nullcontext()
        self.with_lpips = False
        self.audience = Audience.FILES

    @property
    def in_colour(self) -> bool:
        return self.audience is not Audience.NETWORK or self.stages.stage == "verified"

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {}

    def get_training_callbacks(self, training_callback_attributes: object) -> list[Any]:
        return []

    @property
    def gauss_params(self) -> dict[str, Tensor]:
        scene = self.stages.snapshot()
        marked = _NOTHING if scene is None or scene.marked is None else scene.marked
        return {
            "means": marked.means,
            "scales": marked.log_scales,
            "quats": marked.quats,
            "opacities": marked.opacity_logits[:, None],
            "features_dc": marked.sh0,
            "features_rest": marked.sh_rest,
        }

    @property
    def shs_0(self) -> Tensor:
        return self.features_dc

    @property
    def colors(self) -> Tensor:
        return 0.5 + SH_C0 * self.features_dc

    def get_outputs(self, camera: Cameras) -> Any:  # type: ignore[override]
        """[H, W, C] pictures. `rgb` is the marked scene once there is one; the rest are drawn only if they are read."""
        with _uninterrupted(), one_line():
            whole = self.stages.snapshot() or Snapshot(_NOTHING.to(self.device))
            scene = self._cropped(whole)
            view, marked, weights = from_nerfstudio(camera, self.config.near), scene.marked, scene.weights
            colour = (
                torch.full((3,), self.stages.background) if self.background_color is None else self.background_color
            )
            colour = colour.to(self.device)
            shown = render(scene.original if marked is None else marked, view, colour, depth=True)
            assert shown.depth is not None
            rgb, alpha = _picture(shown.rgb), shown.alpha[..., None]
            depth = torch.where(shown.depth > 0, shown.depth, shown.depth.max())[..., None]
            if not self.in_colour:
                rgb = torch.lerp(colour, (0.9 - 0.6 * _stretched(depth)).expand_as(rgb), alpha)
            outputs = Outputs(self.late_render_lock)
            # Split Screen opens with the last one.
            outputs.update(rgb=rgb, background=colour.expand_as(rgb), accumulation=alpha, depth=depth)
            if marked is None or weights is None:
                return outputs

            def original() -> Tensor:
                return _picture(render(scene.original, view, colour).rgb)

            every = whole.weights
            assert every is not None
            outputs.update(policy=lambda: _picture(policy_map(marked, weights, view, weight_range(every), colour)))
            if self.audience is Audience.OWNER:
                outputs.update(original=original)
                outputs.update(difference=lambda: (0.5 + MAGNIFICATION * (rgb - original())).clamp(0, 1))
            return outputs

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        alpha = outputs["accumulation"]
        straight = (outputs[output_name] - (1 - alpha) * outputs["background"]) / alpha.clamp(min=1e-6)
        return torch.cat([straight, alpha], -1).clamp(0, 1)

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        """Against the photo. Masked pixels count as perfect in SSIM and LPIPS, and not at all in PSNR."""
        photo, mask = batch["image"].to(self.device), batch.get("mask")
        images = {"img": torch.cat([photo, outputs["rgb"]], 1)}
        images |= {name: outputs[name] for name in ("difference", "policy") if name in outputs}
        picture = outputs["rgb"] if mask is None else torch.where(mask, outputs["rgb"], photo)
        pair = picture.permute(2, 0, 1).contiguous(), photo.permute(2, 0, 1).contiguous()
        figures = {"psnr": photo_psnr(*pair, None if mask is None else mask[..., 0]), "ssim": metrics.ssim(*pair)}
        return figures | ({"lpips": metrics.lpips(*pair)} if self.with_lpips else {}), images

    def _cropped(self, scene: Snapshot) -> Snapshot:
        if self.crop_box is None:
            return scene
        rows = self.crop_box.within(scene.original.means)
        if scene.marked is None or scene.weights is None:
            return Snapshot(scene.original.select(rows))
        return Snapshot(scene.original.select(rows), scene.marked.select(rows), scene.weights[rows])


class Outputs(UserDict[str, Any]):
    """Pictures by name. A function stands for a picture that is drawn, under `lock`, when it is first read."""

    def __init__(self, lock: AbstractContextManager[Any]) -> None:
        super().__init__()
        self._lock = lock

    def __getitem__(self, name: str) -> Tensor:
        value: Tensor | Callable[[], Tensor] = self.data[name]
        if not isinstance(value, Tensor):
            with self._lock, torch.no_grad():
                value = self.data[name] = value()
        return value

    def __iter__(self) -> Iterator[str]:
        """The viewer adds a shrunken depth map for its own use. Offered as an output, it ends the render thread."""
        return (name for name in self.data if name != "gl_z_buf_depth")

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _stretched(values: Tensor) -> Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)


def _picture(rgb: Tensor) -> Tensor:
    return rgb.clamp(0, 1).permute(1, 2, 0)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """The viewer aborts a render by raising from a trace function, which would wreck a kernel's import or build."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
