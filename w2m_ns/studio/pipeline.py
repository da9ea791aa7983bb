"""What `ns-train`, `ns-viewer`, `ns-eval`, `ns-render` and `ns-export` load."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from nerfstudio.data.scene_box import SceneBox
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig
from nerfstudio.utils.rich_utils import CONSOLE
from rich import box
from rich.table import Table

from w2m_ns.errors import W2MError
from w2m_ns.evaluate.robustness import robustness_metrics
from w2m_ns.imaging import metrics
from w2m_ns.kernels import keep_freed_memory
from w2m_ns.render.device import choose_device
from w2m_ns.sampling import spread
from w2m_ns.studio import checkpoints
from w2m_ns.studio.console import one_line, say
from w2m_ns.studio.data import W2MDataManager, W2MDataManagerConfig
from w2m_ns.studio.exposure import Audience, typed
from w2m_ns.studio.model import W2MModel, W2MModelConfig
from w2m_ns.studio.panel import Panel

ROBUSTNESS_VIEWS = 8


@dataclass
class W2MPipelineConfig(VanillaPipelineConfig):
    _target: type = field(default_factory=lambda: W2MPipeline)
    datamanager: W2MDataManagerConfig = field(default_factory=W2MDataManagerConfig)
    model: W2MModelConfig = field(default_factory=W2MModelConfig)
    key_file: Path | None = None
    decoder_file: Path | None = None
    """Both as at the top of config.yml, where they can be edited after a move, unlike in the checkpoint."""


class W2MPipeline(VanillaPipeline):
    config: W2MPipelineConfig
    datamanager: W2MDataManager
    _model: W2MModel

    def __init__(
        self,
        config: W2MPipelineConfig,
        device: str,
        test_mode: Literal["test", "val", "inference"] = "val",
        **_: object,
    ) -> None:
        torch.nn.Module.__init__(self)
        keep_freed_memory()
        self.config, self.test_mode, self.world_size = config, test_mode, 1
        # Only ns-train lets the user choose; the other commands take any GPU, even one that gsplat cannot use.
        place = torch.device(device) if test_mode == "val" else choose_device()
        self.datamanager = config.datamanager.setup(device=place)
        box = SceneBox(100 * config.model.near * torch.tensor([[-1.0] * 3, [1.0] * 3]))
        self._model = config.model.setup(scene_box=box, num_train_data=0).to(place)
        if {name.removeprefix("raw-") for name in typed("--rendered-output-names")} & {"original", "difference"}:
            self._model.audience = Audience.OWNER
        self.panel = Panel(self._model, self.datamanager)

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        with one_line():
            stages = self._model.stages = checkpoints.restore(loaded_state, self.device)
            self.config.datamanager.checkpoint = {"positions": loaded_state["positions"]}
            key_file = self.config.key_file or stages.settings.key_file
            stages.settings = replace(stages.settings, key_file=key_file, decoder_file=self.config.decoder_file)
            if self.test_mode == "inference" and stages.stage != "verified":  # ns-export and ns-render
                label, done, total = stages.position
                raise W2MError(
                    f"This run has no verified mark ({label.lower()} stopped at step {done} of {total}), so nothing "
                    "is exported or rendered from it. `ns-train w2m --load-config RUN/config.yml` goes on with it."
                )

    def robustness(self, views: int, short: bool) -> dict[str, float]:
        """On held-out views at the dataset's size; empty before stage two."""
        stages, frames = self._model.stages, self.datamanager.dataset.held_out
        scene = stages.snapshot()
        if scene is None or scene.marked is None:
            return {}
        cameras = [frame.camera for frame in spread(frames, views)]
        cameras = [camera.scaled(min(1.0, 1920 / max(camera.width, camera.height))) for camera in cameras]
        lpips = self._model.with_lpips
        return robustness_metrics(scene.original, scene.marked, cameras, stages.verifier(), short, lpips)

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        """`ns-eval`: the usual metrics against the photos, and the robustness table."""
        try:
            metrics.load_lpips(self.device)
            self._model.with_lpips = True
        except W2MError as error:
            say(f"{error} LPIPS is left out.", "yellow")
        with one_line():
            mark = self.robustness(ROBUSTNESS_VIEWS, short=False)
        if self._model.stages.stage != "verified":
            say("This run has no verified mark: the figures are those of an unfinished scene.", "yellow")
        usual = super().get_average_eval_image_metrics(step, output_path, get_std)
        for name in ("psnr", "ssim", "lpips", *(name for name in mark if name.startswith("mark_"))):
            if name in usual | mark:
                say(f"{name:<20}{(usual | mark)[name]:.4f}")
        if mark:
            CONSOLE.print(_table(mark))
        return {name: value for name, value in (usual | mark).items() if math.isfinite(value)}


def _table(figures: dict[str, float]) -> Table:
    table = Table("Distortion", "Bit accuracy", "Found from one view", box=box.SIMPLE)
    for name, accuracy in figures.items():
        if name.startswith("bit_accuracy"):
            row = name.removeprefix("bit_accuracy")
            table.add_row(
                row.replace("_", " ").strip() or "none", f"{accuracy:.1%}", f"{figures['found_rate' + row]:.0%}"
            )
    return table
