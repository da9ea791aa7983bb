"""Datasets in nerfstudio's types. The scene is never moved or rescaled: viewer, camera paths, crop boxes and
exports all use the input's own coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.datamanagers.base_datamanager import DataManager
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig, DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files.datasets import Dataset, Frame, read_dataset
from w2m_ns.scene.scoring import on_white
from w2m_ns.studio.console import one_line

_FLIP = np.array([1.0, -1.0, -1.0])
"""Between OpenCV's camera axes and OpenGL's."""


def to_nerfstudio(cameras: Sequence[Camera]) -> Cameras:
    poses = np.array([np.column_stack([c.world_to_camera[:3, :3].T * _FLIP, c.position]) for c in cameras])
    fx, fy, cx, cy, width, height = (
        torch.tensor([[c.fx, c.fy, c.cx, c.cy, c.width, c.height] for c in cameras]).float().T
    )
    return Cameras(torch.from_numpy(poses).float(), fx, fy, cx, cy, width.long(), height.long())


def from_nerfstudio(camera: Cameras, near: float) -> Camera:
    if int(camera.camera_type) != CameraType.PERSPECTIVE.value:
        raise W2MError("Gaussian splats render only through perspective cameras.")
    to_world = camera.camera_to_worlds.reshape(-1, 4).double().cpu().numpy()
    pose = np.eye(4)
    pose[:3, :3] = (to_world[:3, :3] * _FLIP).T
    pose[:3, 3] = -pose[:3, :3] @ to_world[:3, 3]
    fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    return Camera(pose, fx, fy, cx, cy, max(1, int(camera.width)), max(1, int(camera.height)), near)


def camera_positions(dataset: Dataset) -> np.ndarray:
    return np.array([frame.camera.position for frame in dataset.train])


def dataset_of(checkpoint: dict[str, Any], path: Path, insist: bool = True) -> Dataset:
    """The dataset as the checkpoint saw it. Version 1 chose among COLMAP models otherwise, and never recentred."""
    before, dataset = checkpoint["positions"].numpy(), read_dataset(path)

    def same(dataset: Dataset) -> bool:
        return len(before) == len(dataset.train) and np.allclose(before, camera_positions(dataset))

    if same(dataset):
        return dataset
    with suppress(W2MError):
        if same(earlier := read_dataset(path, as_version_1=True)):
            return earlier
    if insist:
        raise W2MError(f"The checkpoint was trained on other views than those now in {path}.")
    return dataset


class Photos(InputDataset):
    """Undistorted photos on white, decoded when asked for."""

    def __init__(self, frames: Sequence[Frame], scale: float) -> None:
        self.frames, self.scale = frames, scale
        cameras = to_nerfstudio([frame.camera.scaled(scale) for frame in frames])
        super().__init__(DataparserOutputs([frame.path for frame in frames], cameras))

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        with one_line():
            view = self.frames[image_idx].load(self.scale)
        mask = {} if view.mask is None else {"mask": view.mask[..., None]}
        return {"image_idx": image_idx, "image": on_white(view).permute(1, 2, 0), **mask}


@dataclass
class W2MDataParserConfig(DataParserConfig):
    downscale_factor: float = 1.0
    """The training size, unless `ns-render dataset --downscale-factor` replaces it."""


@dataclass
class W2MDataManagerConfig(FullImageDatamanagerConfig):
    """`ns-render dataset` accepts only this base class."""

    _target: type = field(default_factory=lambda: W2MDataManager)
    dataparser: W2MDataParserConfig = field(default_factory=W2MDataParserConfig)
    checkpoint: dict[str, Any] | None = None
    """What a loaded checkpoint knows of its dataset. It is here because `ns-render` makes its own data managers."""


class W2MDataManager(DataManager):
    """Reads the dataset on first use, so that `ns-export` and `ns-render camera-path` work without it."""

    def __init__(self, config: W2MDataManagerConfig, device: torch.device | str = "cpu", **_: object) -> None:
        if isinstance(self, torch.nn.Module):  # It is one in release 1.1.5, and not in nerfstudio's git main.
            torch.nn.Module.__init__(self)
        self.config, self.device, self.world_size = config, device, 1

    @cached_property
    def dataset(self) -> Dataset:
        with one_line():
            path, checkpoint = self.get_datapath(), self.config.checkpoint
            return read_dataset(path) if checkpoint is None else dataset_of(checkpoint, path, insist=False)

    @cached_property
    def train_dataset(self) -> Photos:  # type: ignore[override]
        return Photos(self.dataset.train, 1 / self.config.dataparser.downscale_factor)

    @cached_property
    def eval_dataset(self) -> Photos:  # type: ignore[override]
        return Photos(self.dataset.held_out, 1 / self.config.dataparser.downscale_factor)

    @cached_property
    def train_dataparser_outputs(self) -> DataparserOutputs:
        return self.train_dataset._dataparser_outputs

    @cached_property
    def fixed_indices_eval_dataloader(self) -> FixedIndicesEvalDataloader:
        return FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)

    def next_eval_image(self, step: int) -> tuple[Cameras, dict[str, Any]]:
        """Always the same view, so that a logged curve shows progress and not which view was drawn."""
        return self.fixed_indices_eval_dataloader.get_camera(len(self.eval_dataset) // 2)

    def get_train_rays_per_batch(self) -> int:
        camera = self.dataset.train[0].raw
        return int(camera.width * camera.height / self.config.dataparser.downscale_factor**2)

    def get_datapath(self) -> Path:
        assert self.config.data is not None
        return self.config.data

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {}
