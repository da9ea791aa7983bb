"""What of a photo is not the scene: what its mask hides, and what its lens left black."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from w2m_ns.errors import W2MError
from w2m_ns.files.datasets.frame import Frame
from w2m_ns.files.datasets.paths import MIN_PHOTOS, entries
from w2m_ns.files.pictures import is_picture
from w2m_ns.sampling import spread

_FOLDER = re.compile(r"(images?[_-])?masks?(_\d+)?")
_BESIDE = "{}.mask", "{}_mask", "{}-mask", "mask_{}", "dynamic_mask_{}"
"""By RealityScan; Metashape and 3DGRUT; two by hand; and instant-ngp. In a folder of masks, so is the bare name."""

_SAMPLE, _SIDE = 8, 512
_BLACK = 12
"""Of 255: what JPEG leaves of black beside a bright edge."""
_TWELVE_BITS = 16
"""Of 255: white, for twelve bits in a 16-bit file."""


def with_masks(frames: Sequence[Frame], root: Path) -> tuple[list[Frame], list[str]]:
    """Gives each photo that names no mask the one that is named like it. The notes are on masks that fit no photo."""
    listed, photos = cache(entries), {frame.path for frame in frames}
    folders = [path for name, path in listed(root).items() if _FOLDER.fullmatch(name) and path.is_dir()]

    def named(photo: Path) -> Path | None:
        # The path under the root, and under the folder of photos: never less, which could be another camera's.
        parts = photo.parent.relative_to(root).parts if photo.is_relative_to(root) else ()
        places = [folder.joinpath(*below) for below in (parts[1:], parts) for folder in folders]
        forms = [(place, form) for place in places for form in ("{}", *_BESIDE)]
        forms += [(photo.parent, form) for form in _BESIDE]
        options = (
            listed(place).get(form.format(name).casefold())
            for place, form in forms
            for name in (photo.name, photo.stem)
        )
        return next((path for path in options if path and path not in photos and is_picture(path)), None)

    masked = [replace(frame, mask_path=frame.mask_path or named(frame.path)) for frame in frames]
    if any(frame.mask_path for frame in masked):
        return masked, []
    strays = [path for folder in folders for path in folder.rglob("*")]
    for folder in sorted({photo.parent for photo in photos}):
        strays += [path for name, path in listed(folder).items() if "mask" in name and path not in photos]
    stray = next((path for path in strays if os.path.isfile(path) and not path.name.startswith(".")), None)
    advice = (
        f"No mask is used: {stray} matches no photo. That of {frames[0].path.name} is masks/{frames[0].path.name}.png."
    )
    return masked, [advice] if stray else []


def without_borders(frames: Sequence[Frame], root: Path) -> tuple[list[Frame], list[str]]:
    """Masks the black outside a fisheye's circle, round an undistorted photo or beside a video, by a few photos."""
    sizes: dict[tuple[int, int], list[Frame]] = {}
    for frame in frames:
        sizes.setdefault((frame.raw.width, frame.raw.height), []).append(frame)
    groups = sorted(sizes.items(), key=lambda group: -len(group[1]))[:_SAMPLE]
    samples = {size: np.stack([*map(_thumbnail, spread(group, _SAMPLE))]) for size, group in groups}
    if 0 < max(sample.max() for sample in samples.values()) <= _TWELVE_BITS:
        raise W2MError(f"{root}: the photos are nearly black. If they hold 10 or 12 bits of 16, scale them to all 16.")
    lit = {size: _lit(sample) for size, sample in samples.items() if len(sample) >= MIN_PHOTOS}
    marked = [replace(frame, lit=lit.get((frame.raw.width, frame.raw.height))) for frame in frames]
    count = sum(frame.lit is not None for frame in marked)
    return marked, [f"{count} photos have a black border, which is not fitted."] if count else []


def _thumbnail(frame: Frame) -> np.ndarray:
    """[H, W]: the brightest channel. What is transparent is no border, so it counts as white."""
    small = frame.raw.scaled(min(1.0, _SIDE / max(frame.raw.width, frame.raw.height)))
    pixels = cv2.resize(frame.pixels(small), (small.width, small.height), interpolation=cv2.INTER_AREA)
    return np.maximum(pixels[..., :3].max(2), 255 - pixels[..., 3] if pixels.shape[2] == 4 else 0)


def _lit(sample: np.ndarray) -> np.ndarray | None:
    """[H, W] bool, or None if there is no border. A border is black in every photo, and reaches the edge. Just inside
    it most photos are bright, whereas a black backdrop or a night sky ends at another place in each."""
    dark = (sample <= _BLACK).mean(0)
    labels = cv2.connectedComponents((dark == 1).astype(np.uint8))[1]
    border = np.zeros(dark.shape, bool)
    for label in np.setdiff1d(np.r_[labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()], 0):
        near, far = (cv2.dilate((labels == label).astype(np.uint8), np.ones((side, side))) > 0 for side in (5, 9))
        if (far & ~near).any() and dark[far & ~near].mean() < 0.25:
            border |= near
    return ~border if border.any() else None
