"""Seeds for what stands in front of the fitted scene and had none, since growth only refines what is there.

A point x on the ray of a badly drawn pixel, with that pixel's colour c, would lower the other photos' errors by

    gain(x) = Σ_j [photo j has x in frame, and nothing drawn before it] (|render_j(x) - photo_j(x)| - |c - photo_j(x)|)

which is negative in empty space, where they see past it to something that is drawn well.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from w2m_ns.cameras import View
from w2m_ns.gaussians import Gaussians
from w2m_ns.render import render
from w2m_ns.sampling import spread
from w2m_ns.scene import stereo, tuning


@torch.no_grad()
def missed_seeds(scene: Gaussians, views: Sequence[View], limit: int) -> np.ndarray:
    """At most `limit` rows of position, colour and voxel, those that gain most first."""
    photos = [stereo.Thumbnail(views[index]) for index in spread(range(len(views)), tuning.STEREO_PHOTOS)]
    maps, rays = [], []
    for own, photo in enumerate(photos):
        drawn, colours = render(scene, photo.camera, 0.5, depth=True), photo.colours / np.float32(255)
        assert drawn.depth is not None
        errors = np.abs(drawn.rgb.permute(1, 2, 0).cpu().numpy() - colours).mean(2) * photo.usable
        inverse = 1 / drawn.depth.cpu().numpy().clip(min=photo.camera.near)
        maps.append((colours, errors, inverse))
        ranked = np.argsort(-errors, axis=None)[: tuning.MISSED_RAYS // len(photos)]
        worst = np.unravel_index(ranked[errors.flat[ranked] > tuning.MISSED_ERROR], errors.shape)
        surface = stereo.lifted(photo.camera, inverse)[worst]
        eyes, footprints = np.broadcast_to(photo.camera.position, surface.shape), 1 / (inverse[worst] * photo.camera.fx)
        rays.append(np.c_[eyes, surface - eyes, colours[worst], footprints, np.full(len(surface), own)])
    eyes, lines, colour, footprint, owner = np.split(np.concatenate(rays), [3, 6, 9, 10], 1)
    shares = 1 / np.linspace(1 / (1 - tuning.IN_FRONT), 1 / tuning.MISSED_NEAREST, tuning.STEREO_PLANES)
    points = eyes[:, None] + lines[:, None] * shares[:, None]
    gains, witnesses = np.zeros((2, *points.shape[:2]))
    for index, (photo, (colours, errors, inverse)) in enumerate(zip(photos, maps, strict=True)):
        row, column, nearness, inside = stereo.project(photo.camera, points)
        shown = inside & (nearness > inverse[row, column]) & photo.usable[row, column] & (owner != index)
        gain = shown * (errors[row, column] - np.abs(colours[row, column] - colour[:, None]).mean(2))
        gains, witnesses = gains + gain, witnesses + (gain > tuning.MISSED_ERROR / 2)
    gains *= witnesses >= tuning.STEREO_VOTES
    best, most = gains.argmax(1), gains.max(1)
    seeds = np.c_[points[np.arange(len(best)), best], colour, tuning.STEREO_CELL * footprint[:, 0] * shares[best]]
    return seeds[np.argsort(-most)[: min(limit, int((most > tuning.MISSED_ERROR).sum()))]]
