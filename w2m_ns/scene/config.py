"""Settings of stage one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from w2m_ns.cameras import Camera, View
from w2m_ns.errors import W2MError
from w2m_ns.scene import tuning

MAX_SIDE = 1600
"""Larger photos are fitted at this longer side, as in nerfstudio and the papers."""


class Schedule(NamedTuple):
    """The budget follows the capture, as the root of its `detail`, within the device's bounds. So do the steps."""

    anchors_per_root: float
    anchors: tuple[int, int]
    """The fewest and the most."""
    steps: int
    steps_per_anchor: float
    sh_degree: int
    densify_threshold: float
    steps_per_photo: int = 0


_COUNTED_PHOTOS = 30
"""Fewer photos are fitted sooner. More would gain from further steps, but the CPU has no time for them."""
SCHEDULES = {
    ("w2m", "cpu"): Schedule(32, (30_000, 84_000), 2000, 0, 2, 3e-4, steps_per_photo=40),
    ("w2m-big", "cpu"): Schedule(64, (60_000, 135_000), 9000, 0, 3, 2e-4),
    ("w2m", "cuda"): Schedule(32, (30_000, 750_000), 2500, 0.034, 3, 1e-4),
    ("w2m-big", "cuda"): Schedule(80, (100_000, 1_500_000), 10_000, 0.06, 3, 5e-5),
    ("w2m-paper", "cpu"): Schedule(32, (30_000, 84_000), 3000, 0, 2, 3e-4),
    ("w2m-paper", "cuda"): Schedule(32, (30_000, 84_000), 3000, 0, 2, 3e-4),
}
"""By method and device. The CPU's aim at a whole run of about 8 and 45 minutes on two cores."""
_MOST_STEPS = 60_000

LIMITS = {
    "steps": (1, 10**7),
    "sh_degree": (0, 3),
    "max_anchors": (100, 10**7),
    "densify_threshold": (0, 1),
    "densify_until": (0, 1),
    "prune_opacity": (0, 0.5),
    **dict.fromkeys(("offset_lr", "scale_lr", "rotation_lr", "opacity_lr", "colour_lr", "feature_lr"), (0, 1)),
}


@dataclass(frozen=True)
class FitConfig:
    """How the scene is fitted to the photos. `tuning.py` says where the defaults come from."""

    steps: int = 3000
    sh_degree: int = 2
    children: int = 2
    """Gaussians per anchor."""
    max_anchors: int = 60_000
    densify_threshold: float = 3e-4
    """A Gaussian whose mean absgrad, per half picture width, is higher is too coarse."""
    densify_until: float = 0.7
    """The share of the steps in which anchors are grown and pruned."""
    prune_opacity: float = 0.03
    """An anchor whose children are all fainter is pruned."""
    offset_lr: float = 5e-2
    """In units of the anchor's voxel, so it suits a scene of any size."""
    scale_lr: float = 1e-2
    rotation_lr: float = 4e-3
    opacity_lr: float = 5e-2
    colour_lr: float = 2e-2
    feature_lr: float = 3e-2
    optimize_cameras: bool = False
    correct_exposure: bool = False

    @staticmethod
    def scheduled(method: str, device: str, photos: int, detail: float) -> FitConfig:
        """`detail` is the number of pixels with detail in a typical photo."""
        plan = SCHEDULES[method, device]
        anchors = int(np.clip(round(plan.anchors_per_root * (photos * detail) ** 0.5, -3), *plan.anchors))
        further = plan.steps_per_photo * min(photos, _COUNTED_PHOTOS) + round(plan.steps_per_anchor * anchors)
        steps = min(plan.steps + further, _MOST_STEPS)
        return FitConfig(steps, plan.sh_degree, max_anchors=anchors, densify_threshold=plan.densify_threshold)

    def check(self) -> None:
        for name, (low, high) in LIMITS.items():
            if not low <= (value := getattr(self, name)) <= high:
                flag = "fit-steps" if name == "steps" else name.replace("_", "-")
                raise W2MError(f"--{flag} must be from {low} to {high}, not {value}.")


def detail(view: View) -> int:
    """How many of the photo's pixels differ from their neighbourhood."""
    pixels = view.pixels.float()
    grey = (pixels[:3].mean(0) * (pixels[3] / 255 if len(pixels) == 4 else 1)).numpy()
    busy = np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 2.0)) > tuning.DETAIL
    return int((busy if view.mask is None else busy & view.mask.numpy()).sum())


def training_scale(camera: Camera) -> float:
    return min(1.0, MAX_SIDE / max(camera.width, camera.height))
