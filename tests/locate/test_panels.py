"""Finding the pictures on a page."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from w2m_ns.locate.retrieval.panels import panels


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
