"""Finding the pictures on a page."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from w2m_ns.locate.panels import content, panels


@pytest.mark.parametrize("seed", range(6))
def test_pictures_are_found_among_text_on_any_ground(seed):
    rng, ground = np.random.default_rng(seed), (255, 18, 240)[seed % 3]
    page = Image.new("L", (1600, 1000), ground)
    for top in range(10, 1000, 30):
        ImageDraw.Draw(page).text((10, top), "Some words of a post " * 9, 255 - ground, ImageFont.load_default(18))
    boxes = [(*rng.integers(20, 200, 2), 700, 450), (*rng.integers((1000, 100), (1200, 600)), 360, 300)]
    for box, photo in zip(boxes, (data.chelsea(), data.brick()), strict=True):
        page.paste(Image.fromarray(photo).convert("L").resize(box[2:]), box[:2])
    np.testing.assert_allclose(panels(np.asarray(page) / 255), boxes, atol=12)


@pytest.mark.parametrize("photo", [data.camera(), data.moon(), data.page(), np.zeros((300, 200)), np.zeros((3, 2))])
def test_a_photo_or_a_blank_has_none(photo):
    assert panels(photo / 255) == []


def test_a_thing_on_the_pages_own_ground_is_found_with_its_thin_parts():
    page = Image.new("L", (1600, 1000), 255)
    page.paste(Image.fromarray(data.brick()).resize((400, 300)), (1100, 50))
    ImageDraw.Draw(page).ellipse((300, 400, 440, 520), 60)
    ImageDraw.Draw(page).line((370, 520, 370, 560), 60, 5)
    left, top, width, height = panels(np.asarray(page) / 255)[1]
    assert 200 < left < 300 and 300 < top < 400 and 440 < left + width < 540 and 560 < top + height < 660


@pytest.mark.parametrize("seed", range(3))
def test_plain_margins_are_no_content(seed):
    grey, (x, y) = np.full((600, 800), seed / 2, np.float32), np.random.default_rng(seed).integers(50, 300, 2)
    assert content(grey) == (0, 0, 800, 600)
    grey[y : y + 200, x : x + 200] = data.brick()[:200, :200] / 255
    left, top, width, height = content(grey)
    assert x - 30 < left <= x and y - 30 < top <= y and 200 <= width < 260 and 200 <= height < 260
