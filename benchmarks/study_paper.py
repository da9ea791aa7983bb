"""The paper's algorithm on a `w2m-paper` run's own scaffold, or on its Gaussians one by one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from w2m_ns.blind.paper import Field
from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.metrics import psnr
from w2m_ns.publish.run import load_tensors
from w2m_ns.render import render
from w2m_ns.scene.frozen import FrozenScaffold


def frozen_scaffold(run: Path, device: torch.device) -> FrozenScaffold:
    checkpoint = max(run.glob("nerfstudio_models/step-*.ckpt"))
    if not (state := load_tensors(checkpoint)["pipeline"].get("frozen")):
        raise W2MError(f"{run} is no run of `ns-train w2m-paper`, which the algorithm part needs.")
    return FrozenScaffold.restored(state, device)


class SingleGaussians:
    """Each Gaussian is its own anchor, and its features are all its values but its centre."""

    def __init__(self, scene: Gaussians) -> None:
        self.scene, self.anchor_of = scene, torch.arange(len(scene), device=scene.device)
        self._shapes = {name: values.shape for name, values in scene.tensors().items() if name != "means"}
        self.features = torch.cat([getattr(scene, name).reshape(len(scene), -1) for name in self._shapes], 1)

    def __call__(self, features: Tensor) -> Gaussians:
        parts = features.split([shape[1:].numel() for shape in self._shapes.values()], 1)
        named = zip(self._shapes.items(), parts, strict=True)
        return Gaussians(self.scene.means, **{name: part.reshape(shape).contiguous() for (name, shape), part in named})


def levelled(field: Field, features: Tensor, cameras: Sequence[Camera], level: float) -> Gaussians:
    """With the features' change scaled, by bisection, until these views have that mean PSNR."""
    clean, low, high = [render(field(field.features), camera, 1.0).rgb.clamp(0, 1) for camera in cameras], -14.0, 6.0
    for _ in range(10):
        scene = field(field.features.lerp(features, 2 ** (middle := (low + high) / 2)))
        pictures = (render(scene, camera, 1.0).rgb.clamp(0, 1) for camera in cameras)
        low, high = (middle, high) if fmean(map(psnr, pictures, clean)) > level else (low, middle)
    return field(field.features.lerp(features, 2**low))
