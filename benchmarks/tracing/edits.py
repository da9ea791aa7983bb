"""What people do to a screenshot before it turns up. Made with Pillow, apart from W2M's own distortions."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

_TEXT = "Look what I found today, a whole place in 3D that runs in the browser. Link in the comments"


@dataclass(frozen=True)
class Editor:
    rng: np.random.Generator
    photos: Sequence[Path]
    """Unrelated pictures, for backgrounds and for the rest of a page."""

    def photo(self, size: tuple[int, int]) -> Image.Image:
        with Image.open(self.photos[self.rng.integers(len(self.photos))]) as photo:
            return ImageOps.fit(photo.convert("RGB"), size)

    def combined(self, shot: Image.Image) -> Image.Image:
        """The paper's row: noise of 0.01, the central 40% of the area, JPEG 50."""
        pixels = np.asarray(shot) + self.rng.normal(0, 2.55, (shot.height, shot.width, 3))
        return _jpeg(_window(Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)), math.sqrt(0.4)), 50)

    def post(self, shot: Image.Image) -> Image.Image:
        """Turned by 3 to 12 degrees, cropped off centre, mirrored, filtered and captioned; 1080 px wide at JPEG 80."""
        turned = shot.rotate(self.rng.uniform(3, 12) * self.rng.choice([-1, 1]), Image.Resampling.BICUBIC)
        picture = ImageOps.mirror(_window(turned, 0.72, *self.rng.uniform(0.3, 0.7, 2)))
        picture = picture.resize((1080, 608), Image.Resampling.LANCZOS)
        for change, factor in (ImageEnhance.Contrast, 1.2), (ImageEnhance.Color, 1.35), (ImageEnhance.Sharpness, 1.6):
            picture = change(picture).enhance(factor)
        warm = [round(255 * (level / 255) ** gamma) for gamma in (0.8, 0.9, 1.1) for level in range(256)]
        picture = picture.point(warm)
        style = {"font": ImageFont.load_default(56), "anchor": "mm", "stroke_width": 4, "stroke_fill": "black"}
        ImageDraw.Draw(picture).text((540, 520), _TEXT[:33].upper(), "white", **style)
        return _jpeg(picture, 80)

    def page(self, shot: Image.Image) -> Image.Image:
        """A quarter of a 1920x1080 web page or of a 1170x2532 phone feed, among text and photos; JPEG 85."""
        phone = self.rng.random() < 0.5
        size, inner = ((1170, 2532), (1146, 645)) if phone else ((1920, 1080), (960, 540))
        left, top = (12, self.rng.integers(700, 1100)) if phone else self.rng.integers((40, 120), (400, 400))
        page = Image.new("RGB", size, "white")
        draw = ImageDraw.Draw(page)
        for y in range(20, size[1], 44):
            draw.text((24, y), _TEXT[y % 17 :], "#222222", ImageFont.load_default(26))
        for place in [(12, top - 720), (12, top + 800)] if phone else [(1420, 40), (1420, 380), (1420, 720)]:
            page.paste(self.photo((1146, 600) if phone else (460, 320)), place)
        page.paste(shot.resize(inner, Image.Resampling.LANCZOS), (left, top))
        return _jpeg(page, 85)

    def behind(self, transparent: Image.Image) -> Image.Image:
        return _jpeg(Image.alpha_composite(self.photo(transparent.size).convert("RGBA"), transparent), 90)


def _window(picture: Image.Image, side: float, across: float = 0.5, down: float = 0.5) -> Image.Image:
    left, top = round(picture.width * (1 - side) * across), round(picture.height * (1 - side) * down)
    return picture.crop((left, top, left + round(picture.width * side), top + round(picture.height * side)))


def _jpeg(picture: Image.Image, quality: int) -> Image.Image:
    stream = io.BytesIO()
    picture.convert("RGB").save(stream, "JPEG", quality=quality)
    return Image.open(stream)


EDITS: dict[str, tuple[str, Callable[[Editor, Image.Image], Image.Image]]] = {
    "untouched": ("view", lambda editor, shot: shot),
    "greyscale": ("view", lambda editor, shot: shot.convert("L")),
    "combined": ("view", Editor.combined),
    "512 px": ("view", lambda editor, shot: _jpeg(shot.resize((512, 288), Image.Resampling.LANCZOS), 75)),
    "post": ("view", Editor.post),
    "page": ("view", Editor.page),
    "photo behind": ("transparent", Editor.behind),
    "close-up": ("close", lambda editor, shot: shot),
}
"""The screenshot that each row starts from, and what is done to it."""
