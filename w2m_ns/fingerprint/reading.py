"""From a located picture or file to evidence on each chip: match the viewer's way of drawing, subtract, and fold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from w2m_ns.cameras import Camera
from w2m_ns.fingerprint import tuning
from w2m_ns.fingerprint.carrier import Carrier, Reference
from w2m_ns.fingerprint.residual import misfit_near, weighted_residual, weighted_tint
from w2m_ns.fingerprint.settings import RenderSettings, search_settings
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.panoramas import flat_view
from w2m_ns.imaging.planes import luma, resized
from w2m_ns.locate.bending import Bend, Flow
from w2m_ns.locate.drawing import Drawing, in_view
from w2m_ns.locate.refinement import Agreement, align, backdrop
from w2m_ns.locate.tuning import SUPERSAMPLED_FROM
from w2m_ns.locate.verification import Location
from w2m_ns.render.styles import PLAYCANVAS, pack


@dataclass(frozen=True, eq=False)
class Sighting:
    location: Location
    camera: Camera
    """Of the location's box, at the size that was read."""
    settings: RenderSettings
    bends: tuple[Bend, ...] = ()
    """What the scene goes through, in turn, where no pinhole explains the picture."""
    face: Camera | None = None
    """Of a panorama: its flat view, to which the other fields refer."""

    def shown(self, planes: np.ndarray) -> np.ndarray:
        """[C, H, W]: the picture in which the location lies, from the one that was given."""
        return planes if self.face is None else flat_view(planes, self.face)

    def values(self, rgb: np.ndarray, levels: Sequence[Reference]) -> tuple[np.ndarray, np.ndarray]:
        """The level's rows in view, and their `values_in` the picture that is `shown`."""
        reference = levels[self.settings.level]
        scene = reference.gaussians.select(rows := in_view(reference.gaussians, self.camera, tuning.VIEW_MARGIN))
        drawing = self.settings.draw(_as_drawn(scene, self.settings, self.bends), self.camera)
        return rows.numpy(), values_in(_boxed(rgb, self.location, self.camera), drawing, reference.carrier)


def read(rgb: np.ndarray, location: Location, levels: Sequence[Reference]) -> tuple[np.ndarray, Sighting]:
    """Evidence [CHIPS] from the whole picture [3, H, W], as it was given."""
    boxed, small = location.camera.cropped(*location.box), max(rgb.shape) < tuning.LEAST_CANVAS
    rough, camera = (boxed.scaled(min(1.0, math.sqrt(most / math.prod(location.box[2:])))) for most in tuning.PIXELS)
    settings = RenderSettings(0, PLAYCANVAS, max(tuning.ZOOMS) if small else 1.0)
    scene = levels[0].gaussians.select(rows := in_view(levels[0].gaussians, camera, tuning.VIEW_MARGIN))

    # Styles differ only in detail, which must be in place first.
    picture = luma(_boxed(rgb, location, rough))
    reduced = settings._replace(zoom=max(settings.zoom, min(camera.fx / rough.fx, SUPERSAMPLED_FROM)))
    rough, drawing, agreement = _settled(scene, rough, reduced, picture, *tuning.ROUGH)
    settings, bends = settings._replace(background=backdrop(drawing, picture)), tuple[Bend, ...]()
    if location.bent or agreement.share() < tuning.RIGID_SHARE:
        bends, bent = _bends(scene, drawing, reduced, picture, tuning.ROUGH_BENDS)
        rough, agreement = (bent.camera, Agreement.of(bent, picture)) if bends else (rough, agreement)
    camera, scenes = rough.resized(camera.width, camera.height), [scene, *(level.gaussians for level in levels[1:])]
    picture, trusted = luma(_boxed(rgb, location, camera)), resized(agreement.trusted, camera.width, camera.height)
    settings = search_settings(picture, camera, scenes, trusted, settings, partial(_bent, bends=bends))

    if settings.zoom < 1:  # An enlarged picture has no more than its canvas had.
        camera, settings = camera.scaled(settings.zoom), settings._replace(zoom=1.0)
    if settings.level:
        scene = scenes[settings.level].select(rows := in_view(scenes[settings.level], camera, tuning.VIEW_MARGIN))
    scene, picture = _as_drawn(scene, settings, bends), luma(rgb := _boxed(rgb, location, camera))
    drawing = _settled(scene, camera, settings, picture, *tuning.FINE)[1]
    finer, drawing = _bends(scene, drawing, settings, picture, tuning.FURTHER_BENDS * bool(bends) + tuning.FINE_BENDS)
    found = sums(drawing, rgb, levels[settings.level].carrier.select(rows.numpy()))
    return found, Sighting(location, drawing.camera, settings, bends + finer)


def _settled(
    scene: Gaussians,
    camera: Camera,
    settings: RenderSettings,
    picture: np.ndarray,
    bands: tuple[float, ...],
    enough: float,
) -> tuple[Camera, Drawing, Agreement]:
    """The camera, once aligning moves it by less than `enough` pixels; and the last drawing, from just before that."""
    for _ in range(tuning.TURNS):
        agreement = Agreement.of(drawing := settings.draw(scene, camera), picture)
        camera = align(drawing, picture, bands, agreement.trusted + tuning.LEAST_TRUST)
        if drawing.shift_to(camera, agreement.detail) < enough:
            break
    return camera, drawing, agreement


def sums(drawing: Drawing, rgb: np.ndarray, carrier: Carrier) -> np.ndarray:
    """Evidence [CHIPS] from a picture that lies on the drawing."""
    return folded(values_in(rgb, drawing, carrier), carrier)


def values_in(rgb: np.ndarray, drawing: Drawing, carrier: Carrier) -> np.ndarray:
    """[2, N]: each Gaussian's evidence of a change in brightness, and in tint."""
    brightness, kept = weighted_residual(drawing, grey := luma(rgb))
    values = limited(drawing.unpaint(brightness))
    if not carrier.tint:
        return np.stack([values, 0 * values])
    # A codec smooths the tint, and a thief the brightness. Either takes far more of a mark than of the scene's detail.
    tint, tint_kept = weighted_tint(drawing, rgb[2] - grey)
    weight = min((tint_kept / kept) ** tuning.TINT_POWER, tuning.MOST_TINT)
    return np.stack([values, tuning.TINT_WEIGHT * weight * limited(drawing.unpaint(tint))])


def folded(values: np.ndarray, carrier: Carrier) -> np.ndarray:
    return carrier.fold(values[0]) + carrier.fold_tint(values[1])


def limited(values: np.ndarray) -> np.ndarray:
    """With the largest held back, since a few large Gaussians would otherwise outvote all the rest."""
    sizes = np.sort(np.abs(values[values != 0]))
    if not len(sizes):
        return values
    running = np.cumsum(sizes, dtype=np.float64)
    limit = tuning.LIMIT * sizes[np.searchsorted(running, running[-1] / 2)]
    return values / np.sqrt(1 + np.square(values / limit))


def _boxed(rgb: np.ndarray, location: Location, camera: Camera) -> np.ndarray:
    """The location's box, at the camera's size."""
    left, top, width, height = location.box
    planes = (rgb[..., ::-1] if location.mirrored else rgb)[:, top : top + height, left : left + width]
    return np.stack([resized(np.ascontiguousarray(plane), camera.width, camera.height) for plane in planes])


def _as_drawn(scene: Gaussians, settings: RenderSettings, bends: Sequence[Bend]) -> Gaussians:
    return _bent(pack(scene) if settings.style.packed else scene, bends)


def _bent(scene: Gaussians, bends: Sequence[Bend]) -> Gaussians:
    return reduce(lambda scene, bend: bend(scene), bends, scene)


def _bends(
    scene: Gaussians,
    drawing: Drawing,
    settings: RenderSettings,
    picture: np.ndarray,
    steps: Sequence[tuple[float, bool]],
) -> tuple[tuple[Bend, ...], Drawing]:
    """The steps that leave clearly less than before, and the drawing after them. A bend also fits noise a little."""
    bends, misfit = list[Bend](), None
    for cell, far in steps:
        if not (flow := Flow.between(drawing, picture, far)).promising(drawing):
            break
        misfit = misfit or misfit_near(drawing, picture)
        after = settings.draw(moved := (bend := flow.bend(scene, drawing, cell))(scene), drawing.camera)
        if misfit(after) < misfit(drawing) - tuning.LEAST_GAIN:
            scene, drawing, misfit = moved, after, None
            bends.append(bend)
        elif not (far and bends):
            break
    return tuple(bends), drawing
