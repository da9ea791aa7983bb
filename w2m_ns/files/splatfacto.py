"""A run of nerfstudio's splatfacto, read without nerfstudio or CUDA, and without running anything that it holds."""

from __future__ import annotations

import json
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files import torch_files
from w2m_ns.files.datasets import read_unprocessed_cameras
from w2m_ns.files.pointers import refuse_pointer
from w2m_ns.gaussians import SH_C0, Gaussians

_FIELDS = "means", "scales", "quats", "opacities", "features_dc", "features_rest"
_FAINTEST_LOGIT = -5.5373  # Cited: `ns-export` drops what is fainter than 1/255.
_DAMAGED = OSError, RuntimeError, EOFError, ValueError, LookupError, TypeError, AttributeError


@dataclass(frozen=True)
class SplatfactoRun:
    folder: Path
    config: dict[str, Any]
    """config.yml as plain text and lists. A path is the list of its parts."""

    @staticmethod
    def at(folder: Path) -> SplatfactoRun | None:
        """None for a run of W2M's own."""
        try:
            config = yaml.load((folder / "config.yml").read_bytes(), yaml.BaseLoader)
            return None if "w2m_version" in config.keys() else SplatfactoRun(folder, config)  # noqa: SIM118
        except (*_DAMAGED, yaml.YAMLError) as error:
            raise W2MError(f"{folder / 'config.yml'} is damaged, or is not nerfstudio's.") from error

    @property
    def name(self) -> str:
        return str(self._setting("experiment_name") or "").removesuffix("unnamed") or self.folder.resolve().name

    @property
    def antialiased(self) -> bool:
        return self._setting("pipeline", "model", "rasterize_mode") == "antialiased"

    def gaussians(self) -> Gaussians:
        """Those of the last checkpoint, row for row as `ns-export gaussian-splat` writes them."""
        models = self.folder.joinpath(*self._setting("relative_model_dir") or ["nerfstudio_models"])
        if (path := max(models.glob("step-*.ckpt"), default=None)) is None:
            raise W2MError(f"There is no checkpoint in {models}.")
        refuse_pointer(path)
        try:
            with path.open("rb") as file:
                stored = torch_files.load(file)["pipeline"]
            stored = {name.rpartition("_model.")[2]: value for name, value in stored.items()}
            stored = {name.removeprefix("module.").removeprefix("gauss_params."): each for name, each in stored.items()}
            if not stored.keys() >= set(_FIELDS):
                raise W2MError(f"{self.folder} is a run of {self._setting('method_name')}, which has no splat to mark.")
            means, scales, quats, opacities, base, rest = (stored[name].detach().float() for name in _FIELDS)
            base = base if rest.shape[1] else (base.sigmoid() - 0.5) / SH_C0  # at degree 0 it is a colour's logit
            scene = Gaussians(means, scales, quats, opacities.flatten(), base, rest)
            columns = torch.cat([each.reshape(len(scene), each[:1].numel()) for each in scene.tensors().values()], 1)
        except (*_DAMAGED, pickle.UnpicklingError) as error:
            raise W2MError(f"{path} is damaged, or holds more than tensors and numbers.") from error
        return scene.select(columns.isfinite().all(1) & (scene.opacity_logits >= _FAINTEST_LOGIT))

    def dataset(self) -> Path | None:
        """Where the dataset still is. A relative path began in the folder that `ns-train` was run in."""
        manager = "pipeline", "datamanager"
        parts = (
            self._setting("data") or self._setting(*manager, "data") or self._setting(*manager, "dataparser", "data")
        )
        places = (base.joinpath(*parts) for base in (*self.folder.resolve().parents[3:], Path())) if parts else ()
        return next(filter(Path.exists, places), None)

    def cameras(self, dataset: Path) -> list[Camera]:
        """The dataset's, turned, moved and scaled as the run did: x → scale (R x + t)."""
        try:
            stored = json.loads((path := self.folder / "dataparser_transforms.json").read_bytes())
            move, scale = np.vstack([np.reshape(stored["transform"], (3, 4)), np.eye(4)[3]]), float(stored["scale"])
            back = np.linalg.inv(move)
        except _DAMAGED as error:
            raise W2MError(f"{path} is missing or damaged, so the dataset's cameras cannot be placed.") from error
        cameras = []
        for camera in read_unprocessed_cameras(dataset):
            pose = camera.world_to_camera @ back
            pose[:3, 3] *= scale
            cameras.append(replace(camera, world_to_camera=pose, near=camera.near * scale))
        return cameras

    def _setting(self, *names: str) -> Any:
        value: Any = self.config
        for name in names:
            value = value.get(name) if isinstance(value, dict) else None
        return None if value == "null" else value
