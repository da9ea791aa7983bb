"""The evaluation suites, as data. `w2m_ns.evaluate.robustness` runs them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.evaluate import tampering as model
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging import distortions as image
from w2m_ns.imaging.surroundings import Background, screenshot
from w2m_ns.viewpoints.moves import dolly, framed, swing


@dataclass(frozen=True, eq=False)
class Draw:
    """What a step may depend on, for one view of one row."""

    index: int
    random: np.random.Generator
    alpha: Tensor  # [H, W], of the render before any step

    @property
    def sign(self) -> int:
        """+1 and -1 on alternate views, so that a few views still try both directions."""
        return -1 if self.index % 2 else 1


Step = Callable[[Tensor, Draw], Tensor]


@dataclass(frozen=True)
class Video:
    """An H.264 film with one shot per view, in which the camera orbits through that view. Its middle frame is read."""

    crf: int
    frames_per_shot: int
    degrees_per_frame: float


@dataclass(frozen=True)
class Row:
    """One way to mistreat a marked scene. The fields apply in their order here."""

    name: str
    definition: str
    scene: Callable[[Gaussians, int], Gaussians] | None = None
    """Takes a seed. One draw serves all views, as one stolen file would."""
    file_ending: str | None = None
    """The scene is written in this format and read back."""
    camera: Callable[[Camera, float, np.random.Generator], Camera] | None = None
    """Takes the distance to the subject."""
    background: Background = "white"
    steps: tuple[Step, ...] = ()
    video: Video | None = None
    costed: bool = False
    """Whether to measure the PSNR that the change to the scene costs."""


def _noise(std: float) -> Step:
    return lambda picture, draw: image.noise(picture, std, int(draw.random.integers(2**31)))


def _fixed(change: Callable[..., Tensor], *arguments: float) -> Step:
    return lambda picture, draw: change(picture, *arguments)


def _tone(setting: str) -> Step:
    return lambda picture, draw: image.tone(picture, **{setting: 1 + 0.3 * draw.sign})


def _tilt(picture: Tensor, draw: Draw) -> Tensor:
    return image.rotate(picture, draw.random.uniform(-30, 30))


def _spin(picture: Tensor, draw: Draw) -> Tensor:
    return image.rotate(picture if draw.sign > 0 else image.mirror(picture), draw.random.uniform(-180, 180))


def _crop_centre(picture: Tensor, draw: Draw) -> Tensor:
    return _window(picture, picture.shape[2] / 2, picture.shape[1] / 2, math.sqrt(0.4))


def _crop_subject(picture: Tensor, draw: Draw) -> Tensor:
    covered = torch.nonzero(draw.alpha >= draw.alpha.max() / 2)
    y, x = covered[int(draw.random.integers(len(covered)))].tolist()
    return _window(picture, x, y, 0.4)


def _window(picture: Tensor, x: float, y: float, side: float) -> Tensor:
    """A share `side` of each side, centred as near to (x, y) as fits."""
    _, full_height, full_width = picture.shape
    width, height = max(1, round(full_width * side)), max(1, round(full_height * side))
    left = min(max(round(x - width / 2), 0), full_width - width)
    top = min(max(round(y - height / 2), 0), full_height - height)
    return image.crop(picture, left, top, width, height)


def _off_path(camera: Camera, distance: float, random: np.random.Generator) -> Camera:
    return swing(camera, distance, random.uniform(15, 25), random.uniform(0, 360), random.uniform(-15, 15))


NONE = Row("none", "the render as it is, on white")

PAPER = (
    NONE,
    Row("noise", "standard deviation 0.01, clamped", steps=(_noise(0.01),)),
    Row("rotation", "uniform within 30 degrees, same canvas", steps=(_tilt,)),
    Row("scaling", "75% of the side", steps=(_fixed(image.rescale, 0.75),)),
    Row("blur", "3x3, sigma 0.8", steps=(_fixed(image.blur, 0.8, 1),)),
    Row("crop", "centre, 40% of the area", steps=(_crop_centre,)),
    Row("JPEG", "quality 50", steps=(_fixed(image.jpeg, 50),)),
    Row("combined", "noise, crop, JPEG 50", steps=(_noise(0.01), _crop_centre, _fixed(image.jpeg, 50))),
    Row("model noise", "standard deviation 0.1 on f_dc", scene=lambda scene, seed: model.perturb(scene, 0.1, seed)),
    Row("remove", "20% of the Gaussians", scene=lambda scene, seed: model.remove(scene, 0.2, seed)),
    Row("clone", "20% of the Gaussians", scene=lambda scene, seed: model.clone(scene, 0.2, seed)),
)

STRICT = (
    Row("noise", "standard deviation 0.1, clamped", steps=(_noise(0.1),)),
    Row("rotation", "any angle, every second view mirrored", steps=(_spin,)),
    Row("scaling", "50% of the side", steps=(_fixed(image.rescale, 0.5),)),
    Row("blur", "sigma 2", steps=(_fixed(image.blur, 2.0),)),
    Row("crop", "40% of the side, anywhere on the subject", steps=(_crop_subject,)),
    Row("JPEG", "quality 10", steps=(_fixed(image.jpeg, 10),)),
    Row(
        "combined",
        "noise 0.05, rotation, scaling 75%, crop to 40% of the area, JPEG 50",
        steps=(_noise(0.05), _spin, _fixed(image.rescale, 0.75), _crop_centre, _fixed(image.jpeg, 50)),
    ),
    Row(
        "model noise",
        "standard deviation 0.1 on f_dc, opacity, scale and position",
        scene=lambda scene, seed: model.perturb(scene, 0.1, seed, geometry=True),
        costed=True,
    ),
    Row("remove", "50% of the Gaussians", scene=lambda scene, seed: model.remove(scene, 0.5, seed)),
    Row("clone", "50% of the Gaussians", scene=lambda scene, seed: model.clone(scene, 0.5, seed)),
)

WILD = (
    Row("black background", "instead of white", background="black"),
    Row("grey background", "mid-grey", background="grey"),
    Row("photo background", "a photo of a cup on a table", background="photo"),
    Row("full HD", "rendered at 1920x1080", camera=lambda camera, distance, _: framed(camera, 1920, 1080)),
    Row("closer", "0.6 times the distance", camera=lambda camera, distance, _: dolly(camera, distance, 0.6)),
    Row("farther", "1.6 times the distance", camera=lambda camera, distance, _: dolly(camera, distance, 1.6)),
    Row("off the path", "swung 15 to 25 degrees in any direction, rolled within 15", camera=_off_path),
    Row("screenshot", "in a window with controls, on a desktop", steps=(_fixed(screenshot),)),
    Row(
        "viewer stream",
        "512x288 at JPEG 75, shown at 1280x720, as by ns-viewer",
        camera=lambda camera, distance, _: framed(camera, 512, 288),
        steps=(_fixed(image.jpeg, 75), _fixed(image.rescale, 2.5)),
    ),
    Row("brightness", "30% up and down, on alternate views", steps=(_tone("brightness"),)),
    Row("contrast", "30% up and down, on alternate views", steps=(_tone("contrast"),)),
    Row("gamma", "1.3 and 0.7, on alternate views", steps=(_tone("gamma"),)),
    Row("greyscale", "luma only", steps=(_fixed(image.grey),)),
    Row("WebP", "lossy, quality 75", steps=(_fixed(image.webp, 75),)),
    Row(
        "H.264",
        "frames of a 1280x720 video at CRF 28, orbiting 2 degrees a frame",
        camera=lambda camera, distance, _: framed(camera, 1280, 720),
        video=Video(crf=28, frames_per_shot=8, degrees_per_frame=2.0),
    ),
    Row("SH degree 0", "higher harmonics dropped", scene=lambda scene, _: replace(scene, sh_rest=scene.sh_rest[:, :0])),
    Row("SPZ", "converted and read back", file_ending=".spz"),
    Row("SOG", "converted and read back", file_ending=".sog"),
    Row(".splat", "converted and read back", file_ending=".splat"),
    Row("compressed PLY", "converted and read back", file_ending=".compressed.ply"),
    Row("half cut away", "by a plane of random direction", scene=lambda scene, seed: model.cut(scene, 0.5, seed)),
)

SUITES: dict[str, tuple[Row, ...]] = {"paper": PAPER, "strict": STRICT, "wild": WILD}

SHORT = tuple(row for row in PAPER if row.name in ("none", "JPEG", "combined"))
"""Cheap enough to log during training."""
