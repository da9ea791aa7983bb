"""What one step compares the scene with: a photo at some scale, or a window on it.

Renderers widen each Gaussian by a third of a pixel, so a scene fitted on one pixel grid draws thin on a finer one and
thick on a coarser one. The fit therefore climbs to the photos' size, and then mixes in views from nearer and farther.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.cameras import Camera, View
from w2m_ns.scene import tuning

Window = tuple[int, int, int, int]
"""Left, top, width and height."""


@dataclass(frozen=True)
class Target:
    camera: Camera
    """To render with. A near view has twice the photo's size, and its render is halved."""
    planes: Tensor
    """uint8: the window's three or four channels, and then its mask if it is `masked`."""
    masked: bool
    block: int
    """The side of the squares of the photo's pixels that a far view averages."""
    share: float
    """The window's part of the whole photo."""
    half_side: float
    """Half the whole picture's longer side, in the camera's pixels."""

    def photo(self, planes: Tensor, background: Tensor) -> tuple[Tensor, Tensor | None]:
        """From `planes` on any device: [3, H, W] over the background, and the mask [1, H, W]."""
        photo, mask = (planes[:-1] / 255, planes[-1:].float()) if self.masked else (planes / 255, None)
        if len(photo) == 4:
            photo = torch.lerp(background[:, None, None], photo[:3], photo[3:])
        if self.block == 1:
            return photo, mask
        mask = None if mask is None else functional.avg_pool2d(mask, self.block).floor_()
        return functional.avg_pool2d(photo, self.block), mask

    def reduced(self, image: Tensor) -> Tensor:
        return image if image.shape[1] <= self.planes.shape[1] else functional.avg_pool2d(image, 2)


def draw_zoom(camera: Camera, done: float, rng: np.random.Generator) -> float:
    """A power of two: the render's size over the photo's."""
    octaves = max(0, math.floor(math.log(camera.width * camera.height / tuning.COARSEST_PIXELS, 4)))
    if done < tuning.FULL_FROM and octaves:
        return 0.5 ** math.ceil(octaves * (1 - (done / tuning.FULL_FROM) ** tuning.CLIMB_POWER))
    far, near = tuning.FAR_SHARE * bool(octaves), tuning.NEAR_SHARE
    return float(rng.choice([0.5, 1.0, 2.0], p=[far, 1 - far - near, near]))


def _subject(view: View) -> Window:
    """What is not transparent, with a margin."""
    spans = []
    for axis, side in enumerate((view.camera.width, view.camera.height)):
        shown = view.pixels[3].amax(axis).nonzero()[:, 0].tolist() if len(view.pixels) == 4 else []
        low, high = (shown[0] - tuning.MARGIN, shown[-1] + 1 + tuning.MARGIN) if shown else (0, side)
        spans.append((max(0, low), min(side, high) - max(0, low)))
    return spans[0][0], spans[1][0], spans[0][1], spans[1][1]


def draw_window(bounds: Window, pixels: float, rng: np.random.Generator) -> Window:
    """At most `pixels` within `bounds`. A window that reaches past an edge is pushed back, so edges get their due."""
    left, top, width, height = bounds
    shrink = min(1.0, math.sqrt(pixels / (width * height)))
    sides = np.array([width, height])
    size = (sides * shrink).astype(int).clip(min=1)
    start = np.clip(rng.integers(-size // 2, sides - size // 2, endpoint=True), 0, sides - size)
    return left + int(start[0]), top + int(start[1]), int(size[0]), int(size[1])


def draw_target(view: View, done: float, device: torch.device, rng: np.random.Generator) -> Target:
    whole, zoom = view.camera, draw_zoom(view.camera, done, rng)
    budget = tuning.WINDOW_PIXELS[device.type] / zoom**2
    # Far views keep the empty margins, where nothing else would remove a floater. So does a GPU, which needs a graph
    # for each size.
    margins = device.type == "cuda" or (zoom < 1 and whole.width * whole.height <= budget)
    left, top, width, height = draw_window(
        (0, 0, whole.width, whole.height) if margins else _subject(view), budget, rng
    )
    block = min(max(1, round(1 / zoom)), width, height)
    width, height = width // block * block, height // block * block
    planes = view.pixels if view.mask is None else torch.cat([view.pixels, view.mask[None].byte()])
    planes, zoom = planes[:, top : top + height, left : left + width].contiguous(), max(zoom, 1 / block)
    camera, share = whole.cropped(left, top, width, height).scaled(zoom), width * height / (whole.width * whole.height)
    return Target(camera, planes, view.mask is not None, block, share, zoom * max(whole.width, whole.height) / 2)
