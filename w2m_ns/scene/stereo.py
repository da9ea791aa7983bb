"""Coarse depth maps of the photos, for the surfaces on which structure from motion found no points.

A plane sweep (Collins 1996) scores each pixel at each inverse depth against the photos that overlap it most.
Semi-global matching (Hirschmüller 2008) carries depths across bare walls, and only those count that other maps confirm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from w2m_ns.cameras import Camera, View
from w2m_ns.kernels.cores import side_by_side
from w2m_ns.scene import tuning


@dataclass(frozen=True, eq=False)
class DepthMap:
    camera: Camera
    colours: np.ndarray  # [H, W, 3] uint8
    inverse: np.ndarray  # [H, W]: 1 / z
    confirmed: np.ndarray  # [H, W] bool

    def points(self) -> np.ndarray:
        """[H, W, 3]"""
        return lifted(self.camera, self.inverse)


def _matrix(camera: Camera) -> np.ndarray:
    return np.array([[camera.fx, 0, camera.cx - 0.5], [0, camera.fy, camera.cy - 0.5], [0, 0, 1]])


def lifted(camera: Camera, inverse: np.ndarray) -> np.ndarray:
    v, u = np.indices(inverse.shape)
    rays = np.dstack([u, v, np.ones_like(u)]) @ (np.linalg.inv(_matrix(camera)).T @ camera.world_to_camera[:3, :3])
    return camera.position + rays / inverse[..., None]


def project(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The row and column of each point [..., 3], its inverse depth, and whether it is in frame."""
    matrix = _matrix(camera) @ camera.world_to_camera[:3]
    x, y, z = np.moveaxis(points @ matrix[:, :3].T + matrix[:, 3], -1, 0)
    inverse = 1 / np.maximum(z, camera.near)
    u, v = np.rint(x * inverse), np.rint(y * inverse)
    inside = (z > camera.near) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
    return (v * inside).astype(int), (u * inside).astype(int), inverse, inside


class Thumbnail:
    """A thumbnail, with what is compared of it: its colour, its detail, and whether it is there at all."""

    def __init__(self, view: View) -> None:
        self.camera = view.camera.sized(min(tuning.STEREO_SIZE, math.isqrt(view.camera.width * view.camera.height)))
        size = self.camera.width, self.camera.height
        self.colours = np.dstack(
            [cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in view.pixels[:3].numpy()]
        )
        keep = np.ones(size[::-1], np.uint8) if view.mask is None else view.mask.byte().numpy()
        self.usable = cv2.resize(keep * 255, size, interpolation=cv2.INTER_AREA) == 255
        grey = self.colours.mean(2, dtype=np.float32)
        detail = grey - cv2.GaussianBlur(grey, (0, 0), 2.0)
        contrast = np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 2.0) + tuning.STEREO_NOISE**2)
        warmth = self.colours[..., 0].astype(np.float32) - self.colours[..., 2]
        planes = [grey, 128 + warmth / 2, 128 + 32 * detail / contrast, 255.0 * self.usable]
        self.features = np.dstack(planes).clip(0, 255).astype(np.uint8)


def _neighbours(index: int, cameras: Sequence[Camera], nearest: float) -> list[int]:
    """One by one, the photos that add most to what is seen of this one's frustum from a useful angle."""
    own = cameras[index].sized(6)
    inverses = np.geomspace(0.05, 0.6, 5) / nearest
    probes = np.concatenate([lifted(own, np.full((own.height, own.width), each)).reshape(-1, 3) for each in inverses])
    rays = [probes - camera.position for camera in cameras]
    rays = [each / np.linalg.norm(each, axis=1, keepdims=True) for each in rays]
    angles = np.degrees(np.arccos(np.clip((np.stack(rays) * rays[index]).sum(2), -1, 1)))
    low, high = tuning.STEREO_ANGLES
    worth = np.minimum(angles / low, 1) / (1 + (angles / high) ** 2) * [project(each, probes)[3] for each in cameras]
    worth[index], wanted, chosen = 0, np.ones(len(probes)), list[int]()
    while len(chosen) < tuning.STEREO_NEIGHBOURS and worth.any():
        chosen.append(best := int((worth @ wanted).argmax()))
        wanted *= 1 - 0.5 * worth[best]
        worth[best] = 0
    return chosen


def _sweep(own: Thumbnail, others: Sequence[Thumbnail], inverses: np.ndarray) -> np.ndarray:
    """[H, W, planes] costs: the mean of the two best photos', since the rest may be occluded."""
    height, width = own.usable.shape
    best, second = np.full((2, len(inverses) * height, width), tuning.STEREO_UNSEEN, np.uint8)
    repeated, warped = (
        np.tile(own.features, (len(inverses), 1, 1)),
        np.empty((len(inverses), height, width, 4), np.uint8),
    )
    for other in others:
        motion = other.camera.world_to_camera @ np.linalg.inv(own.camera.world_to_camera)
        homographies = motion[:3, :3] + inverses[:, None, None] * np.outer(motion[:3, 3], (0, 0, 1))
        homographies = _matrix(other.camera) @ homographies @ np.linalg.inv(_matrix(own.camera))
        for homography, plane in zip(homographies, warped, strict=True):
            cv2.warpPerspective(
                other.features, homography, (width, height), plane, cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
            )
        cost = cv2.transform(cv2.absdiff(repeated, warped.reshape(repeated.shape)), np.array([tuning.STEREO_WEIGHTS]))
        cost = cv2.blur(np.minimum(cost, tuning.STEREO_WORST), (3, 3))
        second, best = np.minimum(second, np.maximum(best, cost)), np.minimum(best, cost)
    return np.ascontiguousarray((best.astype(np.int16) + second).reshape(-1, height, width).transpose(1, 2, 0))


def _semi_global(costs: np.ndarray) -> np.ndarray:
    """[H, W]: the plane, between whole numbers, with the least sum over four directions of

    L(p, d) = C(p, d) + min(L(p - 1, d), L(p - 1, d ± 1) + P1, min L(p - 1) + P2) - min L(p - 1)
    """
    total, (slope, jump) = np.zeros_like(costs), tuning.STEREO_PENALTIES
    for own, sums in (costs, total), (costs.swapaxes(0, 1), total.swapaxes(0, 1)):
        paths = np.stack([own, own[::-1]], 1)
        for before, line in pairwise(paths):
            least = np.minimum(before - before.min(2, keepdims=True), jump)
            stepped = least + slope
            np.minimum(least[..., 1:], stepped[..., :-1], out=least[..., 1:])
            np.minimum(least[..., :-1], stepped[..., 1:], out=least[..., :-1])
            line += least
        sums += paths[:, 0] + paths[::-1, 1]
    plane = total.argmin(2).clip(1, costs.shape[2] - 2)
    low, at, high = (np.take_along_axis(total, plane[..., None] + k, 2)[..., 0].astype(np.float32) for k in (-1, 0, 1))
    return cv2.medianBlur(
        (plane + ((low - high) / (2 * (low + high - 2 * at).clip(min=1))).clip(-1, 1)).astype(np.float32), 5
    )


def depth_maps(views: Iterable[View], nearest_in: Callable[[Camera], float]) -> list[DepthMap]:
    """`nearest_in` gives the least depth to try for a camera."""
    photos = [Thumbnail(view) for view in views]
    cameras = [photo.camera for photo in photos]
    nearest = [nearest_in(camera) for camera in cameras]

    def match(index: int) -> tuple[list[int], np.ndarray]:
        others = _neighbours(index, cameras, nearest[index])
        planes = np.arange(tuning.STEREO_PLANES)
        # Between even steps of inverse depth and even ratios, since both near and far surfaces need seeds.
        inverses = ((planes + 3) / (len(planes) + 2)) ** 1.5 / nearest[index]
        found = _semi_global(_sweep(photos[index], [photos[other] for other in others], inverses))
        return others, np.interp(found, planes, inverses).astype(np.float32)

    def confirm(index: int) -> DepthMap:
        (others, inverse), photo = matches[index], photos[index]
        points, votes = lifted(photo.camera, inverse), np.zeros(inverse.shape)
        for other in others:
            row, column, expected, inside = project(cameras[other], points)
            votes += inside & (np.abs(matches[other][1][row, column] / expected - 1) < tuning.STEREO_TOLERANCE)
        confirmed = cv2.medianBlur(((votes >= tuning.STEREO_VOTES) & photo.usable).astype(np.uint8), 3)
        return DepthMap(photo.camera, photo.colours, inverse, confirmed > 0)

    matches = list(side_by_side(match, len(photos)))
    return list(side_by_side(confirm, len(photos)))
