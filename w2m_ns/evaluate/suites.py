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
Tampering = Callable[[Gaussians, int], Gaussians]
Move = Callable[[Camera, float, np.random.Generator], Camera]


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
    """For programs: it names the row in JSON and in logs."""
    title: str
    """For people: it stands alone, and no other row has it."""
    definition: str
    scene: Tampering | None = None
    """Takes a seed. One draw serves all views, as one stolen file would."""
    file_ending: str | None = None
    """The scene is written in this format and read back."""
    camera: Move | None = None
    """Takes the distance to the subject."""
    background: Background = "white"
    steps: tuple[Step, ...] = ()
    video: Video | None = None
    costed: bool = False
    """Whether to measure the PSNR that the change to the scene costs."""

    @property
    def changes_scene(self) -> bool:
        return self.scene is not None or self.file_ending is not None


def _noise(std: float) -> Step:
    return lambda picture, draw: image.noise(picture, std, int(draw.random.integers(2**31)))


def _fixed(change: Callable[..., Tensor], *arguments: float) -> Step:
    return lambda picture, draw: change(picture, *arguments)


def _drawn(change: Callable[[Gaussians, float, int], Gaussians], strength: float) -> Tampering:
    return lambda scene, seed: change(scene, strength, seed)


def _framed(width: int, height: int) -> Move:
    return lambda camera, distance, _: framed(camera, width, height)


def _dollied(factor: float) -> Move:
    return lambda camera, distance, _: dolly(camera, distance, factor)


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


NONE = Row("none", "Untouched", "the render as it is, on white")

PAPER = (
    NONE,
    Row("noise", "Faint noise", "standard deviation 0.01, clamped", steps=(_noise(0.01),)),
    Row("rotation", "Tilted", "uniform within 30 degrees, same canvas", steps=(_tilt,)),
    Row("scaling", "Shrunk a little", "75% of the side", steps=(_fixed(image.rescale, 0.75),)),
    Row("blur", "Slight blur", "3x3, sigma 0.8", steps=(_fixed(image.blur, 0.8, 1),)),
    Row("crop", "Cropped to the centre", "centre, 40% of the area", steps=(_crop_centre,)),
    Row("JPEG", "Ordinary JPEG", "quality 50", steps=(_fixed(image.jpeg, 50),)),
    Row(
        "combined",
        "Noise, crop and JPEG",
        "noise, crop, JPEG 50",
        steps=(_noise(0.01), _crop_centre, _fixed(image.jpeg, 50)),
    ),
    Row(
        "model noise",
        "Noise on the Gaussians' colours",
        "standard deviation 0.1 on f_dc",
        scene=_drawn(model.perturb, 0.1),
    ),
    Row("remove", "A fifth of the Gaussians deleted", "20% of the Gaussians", scene=_drawn(model.remove, 0.2)),
    Row("clone", "A fifth of the Gaussians doubled", "20% of the Gaussians", scene=_drawn(model.clone, 0.2)),
)

STRICT = (
    Row("noise", "Strong noise", "standard deviation 0.1, clamped", steps=(_noise(0.1),)),
    Row("rotation", "Turned and mirrored", "any angle, every second view mirrored", steps=(_spin,)),
    Row("scaling", "Shrunk to half", "50% of the side", steps=(_fixed(image.rescale, 0.5),)),
    Row("blur", "Strong blur", "sigma 2", steps=(_fixed(image.blur, 2.0),)),
    Row("crop", "Cropped to a detail", "40% of the side, anywhere on the subject", steps=(_crop_subject,)),
    Row("JPEG", "Very coarse JPEG", "quality 10", steps=(_fixed(image.jpeg, 10),)),
    Row(
        "combined",
        "Five harsh edits at once",
        "noise 0.05, rotation, scaling 75%, crop to 40% of the area, JPEG 50",
        steps=(_noise(0.05), _spin, _fixed(image.rescale, 0.75), _crop_centre, _fixed(image.jpeg, 50)),
    ),
    Row(
        "model noise",
        "Noise on the Gaussians' colours and shapes",
        "standard deviation 0.1 on f_dc, opacity, scale and position",
        scene=lambda scene, seed: model.perturb(scene, 0.1, seed, geometry=True),
        costed=True,
    ),
    Row("remove", "Half of the Gaussians deleted", "50% of the Gaussians", scene=_drawn(model.remove, 0.5)),
    Row("clone", "Half of the Gaussians doubled", "50% of the Gaussians", scene=_drawn(model.clone, 0.5)),
)

WILD = (
    Row("black background", "On black", "instead of white", background="black"),
    Row("grey background", "On grey", "mid-grey", background="grey"),
    Row("photo background", "On a photo", "a photo of a cup on a table", background="photo"),
    Row("full HD", "Drawn in full HD", "rendered at 1920x1080", camera=_framed(1920, 1080)),
    Row("closer", "From closer", "0.6 times the distance", camera=_dollied(0.6)),
    Row("farther", "From farther away", "1.6 times the distance", camera=_dollied(1.6)),
    Row(
        "off the path",
        "From an unusual angle",
        "swung 15 to 25 degrees in any direction, rolled within 15",
        camera=_off_path,
    ),
    Row(
        "screenshot", "Screenshot of a desktop", "in a window with controls, on a desktop", steps=(_fixed(screenshot),)
    ),
    Row(
        "viewer stream",
        "Streamed by a viewer",
        "512x288 at JPEG 75, shown at 1280x720, as by ns-viewer",
        camera=_framed(512, 288),
        steps=(_fixed(image.jpeg, 75), _fixed(image.rescale, 2.5)),
    ),
    Row("brightness", "Brightened or darkened", "30% up and down, on alternate views", steps=(_tone("brightness"),)),
    Row("contrast", "More or less contrast", "30% up and down, on alternate views", steps=(_tone("contrast"),)),
    Row("gamma", "Midtones shifted", "1.3 and 0.7, on alternate views", steps=(_tone("gamma"),)),
    Row("greyscale", "Black and white", "luma only", steps=(_fixed(image.grey),)),
    Row("WebP", "Saved as WebP", "lossy, quality 75", steps=(_fixed(image.webp, 75),)),
    Row(
        "H.264",
        "Filmed as a video",
        "frames of a 1280x720 video at CRF 28, orbiting 2 degrees a frame",
        camera=_framed(1280, 720),
        video=Video(crf=28, frames_per_shot=8, degrees_per_frame=2.0),
    ),
    Row(
        "SH degree 0",
        "View-dependent colour dropped",
        "higher harmonics dropped",
        scene=lambda scene, _: replace(scene, sh_rest=scene.sh_rest[:, :0]),
    ),
    Row("SPZ", "Converted to SPZ", "converted and read back", file_ending=".spz"),
    Row("SOG", "Converted to SOG", "converted and read back", file_ending=".sog"),
    Row(".splat", "Converted to .splat", "converted and read back", file_ending=".splat"),
    Row("compressed PLY", "Converted to compressed PLY", "converted and read back", file_ending=".compressed.ply"),
    Row("half cut away", "Half of the scene cut away", "by a plane of random direction", scene=_drawn(model.cut, 0.5)),
)

SUITES: dict[str, tuple[Row, ...]] = {"paper": PAPER, "strict": STRICT, "wild": WILD}

SHORT = tuple(row for row in PAPER if row.name in ("none", "JPEG", "combined"))
"""Cheap enough to log during training."""
