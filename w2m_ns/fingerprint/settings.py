"""Finding how a picture was drawn: its viewer's style, the size of its canvas, and the level of detail."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from w2m_ns.cameras import Camera
from w2m_ns.fingerprint import tuning
from w2m_ns.fingerprint.residual import misfit_near
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.planes import blur
from w2m_ns.locate.drawing import Drawing, in_view
from w2m_ns.locate.refinement import align
from w2m_ns.render.styles import BABYLON, PLAYCANVAS, SPARK, STYLES, Style, pack


class RenderSettings(NamedTuple):
    level: int
    style: Style
    zoom: float
    background: float = 0.0

    def draw(self, scene: Gaussians, camera: Camera) -> Drawing:
        return Drawing(scene, camera, self.style, self.zoom, self.background)


def search_settings(
    picture: np.ndarray,
    camera: Camera,
    levels: Sequence[Gaussians],
    trusted: np.ndarray,
    best: RenderSettings,
    bent: Callable[[Gaussians], Gaussians],
) -> RenderSettings:
    """The one that leaves least, on the patch that agrees best. Level, colour, zoom and style are tried in turn."""
    height, width = (min(side, tuning.PATCH) for side in picture.shape)
    y, x = np.unravel_index(blur(trusted, tuning.PATCH / 4).argmax(), trusted.shape)
    left, top = np.clip((x - width // 2, y - height // 2), 0, (camera.width - width, camera.height - height)).tolist()
    window, patch = camera.cropped(left, top, width, height), picture[top : top + height, left : left + width].copy()

    @cache
    def scene(level: int, packed: bool) -> Gaussians:
        if packed:
            return pack(scene(level, False))
        return (whole := bent(levels[level])).select(in_view(whole, window, 0.02))

    @cache
    def drawn(settings: RenderSettings, window: Camera) -> Drawing:
        return settings.draw(scene(settings.level, settings.style.packed), window)

    def least(others: Iterable[RenderSettings], margin: float = 0.0) -> RenderSettings:
        return min([best, *others], key=lambda each: misfit(drawn(each, window)) + margin * (each != best))

    def styled(styles: Iterable[Style], **colour: bool) -> list[RenderSettings]:
        colour = {"harmonics": best.style.harmonics, "linear": best.style.linear} | colour
        return [best._replace(style=replace(style, **colour)) for style in styles]

    misfit = misfit_near(drawn(best, window), patch)
    best = least(each._replace(level=n) for n in range(len(levels)) for each in styled((PLAYCANVAS, SPARK, BABYLON)))
    best = least(styled([best.style], harmonics=not levels[best.level].sh_degree), tuning.RARE)
    best = least(styled([best.style], linear=True), tuning.RARE)
    if best.style.linear or not best.style.harmonics:  # Camera and tones were fitted to other colours.
        window = align(drawn(best, window), patch, tuning.FINE[0], np.ones_like(patch))
        misfit = misfit_near(drawn(best, window), patch)
    best = least((best._replace(zoom=zoom) for zoom in tuning.ZOOMS), tuning.RARE)
    return least(styled(STYLES))
