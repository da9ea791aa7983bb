"""Pictures that no pinhole explains: a photo of a screen, a lens that distorts, a render of a bent copy.

The Gaussians' centres are moved across the view until the render lies on the picture, which is never resampled. With
optical flow f and the render's gradient g, the shift at a place in space is Lucas and Kanade's (1981)

    (sum w g g^T)^-1 sum w g g^T f

over the pixels of the Gaussians near it, in depth too, so that a near edge can move against what lies behind it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.planes import blur, resized, sampled
from w2m_ns.locate import tuning
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.refinement import backdrop, band, slopes

_LEAST_SIDE = 48
"""OpenCV's search needs a few levels of patches, and may crash on a narrower picture."""


@dataclass(frozen=True, eq=False)
class Bend:
    camera: Camera
    depths: tuple[float, float]
    """The logarithms of the nearest and the farthest."""
    shifts: np.ndarray
    """[2, D, H, W] pixels, on a grid over the picture and those depths."""

    def __call__(self, scene: Gaussians) -> Gaussians:
        places, depths = _in_grid(scene, self.camera, self.depths)
        shifts = torch.nn.functional.grid_sample(
            torch.from_numpy(self.shifts)[None], places[None, None, None], padding_mode="border", align_corners=False
        )
        axes = self.camera.world_to_camera[:2, :3] / np.array([[self.camera.fx], [self.camera.fy]])
        return replace(scene, means=scene.means + (shifts.view(2, -1) * depths).T @ scene.means.new_tensor(axes))


@dataclass(frozen=True, eq=False)
class Flow:
    """From a render to the picture, as the five planes of the sums above."""

    moments: list[np.ndarray]
    power: float
    """The weighted mean of the squared differences."""

    @staticmethod
    def between(drawing: Drawing, grey: np.ndarray, far: bool) -> Flow:
        """Up to a pixel by the gradient alone; if `far`, after a dense inverse search (Kroeger et al. 2016)."""
        ours, theirs = band(drawing.grey(backdrop(drawing, grey)), 1.0), band(grey, 1.0)
        flow = searched(drawing, grey) if far else np.zeros(2, np.float32)
        (dx, dy), error = slopes(ours), ours - (pulled(theirs, flow) if far else theirs)
        weights = 1 / (tuning.FLOW_FLOOR + blur(error * error, 4.0)) ** 2
        error += dx * flow[..., 0] + dy * flow[..., 1]
        x, y = weights * dx, weights * dy
        return Flow(
            [x * dx, x * dy, y * dy, x * error, y * error],
            float(np.vdot(weights * error, error * drawing.alpha)) / error.size,
        )

    def promising(self, drawing: Drawing) -> bool:
        """Whether its smooth part is more than a slight shift, and would take away more than it does of noise."""
        cells = [max(1, side // tuning.FLOW_CELL) for side in drawing.alpha.shape[::-1]]
        sums = np.stack([resized(plane * drawing.alpha, *cells) for plane in self.moments])
        shifts = _solved(sums, np.zeros_like(sums[:2]), 0.05 * (sums[0] + sums[2]) + 1e-9)
        slight = tuning.LEAST_FLOW**2 * (sums[0] + sums[2]).mean() / 2
        return bool((shifts * sums[3:]).sum(0).mean() > max(slight, tuning.LEAST_EXPLAINED * self.power))

    def bend(self, scene: Gaussians, drawing: Drawing, cell: float) -> Bend:
        """Smooth over about two cells of so many pixels. Each grid leans on one of half its fineness."""
        camera, moments = drawing.camera, drawing.gather(self.moments)
        weights = moments[:, 0] + moments[:, 2]
        seen = weights > 0.01 * weights.mean()
        logs = _in_grid(scene := scene.select(torch.from_numpy(seen)), camera, (0, 1))[1].log().numpy()
        near, far = np.quantile(logs, [0.005, 0.995]) + np.array([-1e-3, 1e-3]) if seen.any() else (0, 1)
        layers = min((far - near) * camera.fx / tuning.DEPTH_CELLS / cell, tuning.MOST_LAYERS)
        shape = np.ceil([layers, camera.height / cell, camera.width / cell]).astype(int)
        places = (_in_grid(scene, camera, (near, far))[0].numpy()[:, ::-1] + 1) / 2 * shape
        cells = np.ravel_multi_index(tuple(places.astype(int).T), tuple(shape), mode="clip")
        sums = np.stack([np.bincount(cells, column, shape.prod()) for column in moments[seen].T]).astype(np.float32)
        return Bend(camera, (near, far), _smoothed(torch.from_numpy(sums).view(1, 5, *shape)).numpy()[0])


def searched(drawing: Drawing, grey: np.ndarray) -> np.ndarray:
    """The flow [H, W, 2]. Contrast is evened out first, since the search takes brightness to be kept."""
    if min(grey.shape) < _LEAST_SIDE:
        return np.zeros((*grey.shape, 2), np.float32)
    search, pair = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM), []
    search.setVariationalRefinementIterations(2)
    for plane in drawing.grey(backdrop(drawing, grey)), grey:
        detail = plane - blur(plane, tuning.FLOW_EVENING)
        even = detail / np.sqrt(blur(detail * detail, tuning.FLOW_EVENING) + tuning.FAINTEST**2)
        pair.append((128 + 40 * even).clip(0, 255).astype(np.uint8))
    return search.calc(*pair, None)  # type: ignore[call-overload]


def pulled(plane: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Back along the flow, onto the render."""
    places = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in plane.shape[::-1])))
    return sampled(plane, places + flow)


def _in_grid(scene: Gaussians, camera: Camera, depths: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """[N, 3] from -1 to 1 across, down and away; and the depths [N]."""
    pose = scene.means.new_tensor(camera.world_to_camera[:3])
    x, y, z = torch.addmm(pose[:, 3:], pose[:, :3], scene.means.T)
    z = z.clamp(min=camera.near)
    across, down = (camera.fx * x / z + camera.cx) / camera.width, (camera.fy * y / z + camera.cy) / camera.height
    return 2 * torch.stack([across, down, (z.log() - depths[0]) / (depths[1] - depths[0])], 1) - 1, z


def _smoothed(sums: Tensor) -> Tensor:
    """[1, 5, D, H, W] to the shifts [1, 2, D, H, W]."""
    shape, prior = sums.shape[2:], torch.zeros_like(sums[:, :2])
    if max(shape) > 2:
        coarse = torch.nn.functional.adaptive_avg_pool3d(sums, tuple((side + 1) // 2 for side in shape))  # type: ignore[arg-type]
        coarse *= sums.numel() / coarse.numel()
        prior = torch.nn.functional.interpolate(_smoothed(coarse), shape, mode="trilinear")
    for axis, side in enumerate(shape, 2):
        padded = torch.nn.functional.pad(sums, [0, 0] * (4 - axis) + [1, 1])
        sums = sums + 0.5 * (padded.narrow(axis, 0, side) + padded.narrow(axis, 2, side))
    return torch.from_numpy(_solved(sums[0].numpy(), prior[0].numpy(), tuning.STIFFNESS))[None]


def _solved(sums: np.ndarray, prior: np.ndarray, ridge: np.ndarray | float) -> np.ndarray:
    xx, xy, yy, (x, y) = sums[0] + ridge, sums[1], sums[2] + ridge, sums[3:] + ridge * prior
    return np.stack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy)
