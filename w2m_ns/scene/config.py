"""Settings of stage one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError

MAX_SIDE = 1600
"""Larger photos are fitted at this longer side, as in nerfstudio and the papers."""


class Schedule(NamedTuple):
    steps: int
    steps_per_photo: int
    """Added for each of the first `_COUNTED_PHOTOS`."""
    max_anchors: int
    sh_degree: int
    densify_threshold: float


_COUNTED_PHOTOS = 260
SCHEDULES = {
    ("w2m", "cpu"): Schedule(2000, 10, 36_000, 2, 6e-4),
    ("w2m-big", "cpu"): Schedule(7000, 25, 45_000, 3, 4e-4),
    ("w2m", "cuda"): Schedule(15_000, 0, 160_000, 3, 4e-4),
    ("w2m-big", "cuda"): Schedule(30_000, 0, 500_000, 3, 3e-4),
}
"""By method and device. The CPU's keep a whole run under 8 and 45 minutes on two cores. The GPU's allow one and
three million Gaussians, and are untested."""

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
    children: int = 6
    """Gaussians per anchor."""
    max_anchors: int = 26_000
    densify_threshold: float = 0.0006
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
    def scheduled(method: str, device: str, photos: int) -> FitConfig:
        plan = SCHEDULES[method, device]
        steps = plan.steps + plan.steps_per_photo * min(photos, _COUNTED_PHOTOS)
        return FitConfig(steps, plan.sh_degree, max_anchors=plan.max_anchors, densify_threshold=plan.densify_threshold)

    def check(self) -> None:
        for name, (low, high) in LIMITS.items():
            if not low <= (value := getattr(self, name)) <= high:
                flag = "fit-steps" if name == "steps" else name.replace("_", "-")
                raise W2MError(f"--{flag} must be from {low} to {high}, not {value}.")


def training_scale(camera: Camera) -> float:
    return min(1.0, MAX_SIDE / max(camera.width, camera.height))
