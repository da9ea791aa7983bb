"""What a stolen scene is shown against and inside: backgrounds and a viewer's window."""

from __future__ import annotations

import functools
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

Background = Literal["white", "grey", "black", "photo"]
_LEVELS = {"white": 1.0, "grey": 0.5, "black": 0.0}
_CONTROLS = ("Position", "Rotation", "Scale", "Field of view", "Exposure", "Splat size", "Background", "Show grid")


def against(rgb: Tensor, alpha: Tensor, background: Background) -> Tensor:
    """A render that was made on black, as if it had been made on `background`."""
    behind = _photo(*alpha.shape).to(rgb) if background == "photo" else _LEVELS[background]
    return rgb + (1 - alpha) * behind


def screenshot(image: Tensor) -> Tensor:
    """The picture, unscaled, in a browser window with a tab, an address bar and a panel of controls, on a desktop.

    The picture takes up half of the result.
    """
    _, height, width = image.shape
    x, y = width / 100, height / 100
    canvas = Image.new("RGB", (round(150 * x), round(133 * y)), "#2f5d8a")
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(max(6, 2.4 * min(x, y)))

    def box(left: float, top: float, right: float, bottom: float, colour: str, text: str = "", ink: str = "") -> None:
        draw.rectangle((left * x, top * y, right * x, bottom * y), colour)
        if text:
            draw.text(((left + 1) * x, (top + 0.6) * y), text, ink, font)

    box(6, 6, 144, 123, "#dee1e6")
    for index, colour in enumerate(("#ff5f57", "#febc2e", "#28c840")):
        box(8 + 3 * index, 8, 10 + 3 * index, 10, colour)
    box(19, 7, 50, 12, "#ffffff", "Scene viewer", "#202124")
    box(8, 14, 142, 19, "#ffffff", "example.com/gallery/scene?view=orbit", "#202124")
    box(107, 22, 143, 122, "#26282e")
    for index, label in enumerate(_CONTROLS):
        box(109, 24 + 12 * index, 141, 29 + 12 * index, "#26282e", label, "#e8eaed")
        box(110, 30 + 12 * index, 116 + 7 * index % 24, 31 + 12 * index, "#f28b30")
    box(0, 127, 150, 133, "#17191d", "Start      Files      Browser      Mail", "#e8eaed")
    result, left, top = _tensor(canvas).to(image), round(7 * x), round(22 * y)
    result[:, top : top + height, left : left + width] = image
    return result


@functools.lru_cache(maxsize=1)
def _photo(height: int, width: int) -> Tensor:
    from skimage.data import coffee  # CC0, and part of scikit-image's wheel

    return _tensor(ImageOps.fit(Image.fromarray(coffee()), (width, height)))


def _tensor(picture: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous() / 255
