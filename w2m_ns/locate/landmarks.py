"""Landmarks: keypoints of rendered views, lifted to 3D and indexed by visual word. They are only a cache."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from platformdirs import user_cache_path

from w2m_ns.cameras import Camera
from w2m_ns.files.cache import cached, read_arrays
from w2m_ns.gaussians import Gaussians
from w2m_ns.imaging.planes import blur
from w2m_ns.kernels.cores import side_by_side
from w2m_ns.locate import tuning
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.features import closest_words, k_means, keypoints
from w2m_ns.progress import Progress
from w2m_ns.render.styles import PLAYCANVAS, SPARK

if TYPE_CHECKING:
    from w2m_ns.viewpoints import Viewpoints

VERSION = 4
"""Raise it whenever keypoints or views change, so that caches are rebuilt."""
_STYLES = PLAYCANVAS, SPARK


class _Views(NamedTuple):
    """The fields of `Landmarks` that need no index."""

    frames: np.ndarray
    descriptors: np.ndarray
    points: np.ndarray
    view_of: np.ndarray
    views: np.ndarray


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Rows are in the order of their words."""

    frames: np.ndarray  # [L, 4], each in its view
    descriptors: np.ndarray  # [L, 128] uint8
    points: np.ndarray  # [L, 3] float32
    view_of: np.ndarray  # [L]
    words: np.ndarray  # [W, 128] float32, of unit length
    starts: np.ndarray  # [W + 1]: each word's rows
    views: np.ndarray  # [V, 23]: each camera's pose, then its lens

    def camera(self, view: int) -> Camera:
        fx, fy, cx, cy, width, height, near = self.views[view, 16:].tolist()
        return Camera(self.views[view, :16].reshape(4, 4), fx, fy, cx, cy, int(width), int(height), near)


def cached_landmarks(levels: Sequence[Gaussians], stage: str, build: Callable[[], Landmarks]) -> Landmarks:
    """From the user's cache folder, or built and left there if that can be written. The folder is private."""
    digest = hashlib.sha256(repr((VERSION, stage, [len(level) for level in levels])).encode())
    for values in levels[0].tensors().values():
        digest.update(values[:: 1 + len(values) // 50_000].contiguous().numpy().tobytes())
    return cached(
        user_cache_path("w2m") / "landmarks" / f"{digest.hexdigest()[:32]}.npz",
        build,
        lambda path: Landmarks(**read_arrays(path)),
        lambda path, landmarks: np.savez(path, **vars(landmarks)),
    )


def build_landmarks(levels: Sequence[Gaussians], progress: Progress) -> Landmarks:
    """Of the first views, which locate most pictures. They are drawn on the device that holds the Gaussians."""
    progress(label := "Learning the scene's landmarks (once)", 0, 1)
    scouted, count = _scouted(levels[0])
    first = min(count, max(tuning.FIRST_VIEWS, round(tuning.FIRST_SHARE * count)))
    return _indexed(_sightings(levels, scouted, first, 0, partial(progress, label)))


def extend_landmarks(levels: Sequence[Gaussians], first: Landmarks, progress: Progress) -> Landmarks:
    """With the rest of the views."""
    progress(label := "Learning more of the scene's landmarks (once)", 0, 1)
    (scouted, count), known = _scouted(levels[0]), len(first.views)
    parts = [_Views(first.frames, first.descriptors, first.points, first.view_of, first.views)]
    more = _sightings(levels, scouted, count - known, known, partial(progress, label))
    return _indexed(parts + more) if more else first


def _scouted(scene: Gaussians) -> tuple[Viewpoints, int]:
    """With the number of views that it takes. A coarse object has little that changes between nearby ones."""
    from w2m_ns.viewpoints import Viewpoints

    (of_object, most), scouted = tuning.VIEWS, Viewpoints(scene)
    if scouted.is_place:
        return scouted, round(np.clip(len(scene) / tuning.GAUSSIANS_PER_VIEW, 1.25 * of_object, most))
    return scouted, round(np.clip(len(scene) / 100, 0.4 * of_object, of_object))


def _sightings(
    levels: Sequence[Gaussians], scouted: Viewpoints, count: int, after: int, progress: Callable[[int, int], object]
) -> list[_Views]:
    """Views take the levels of detail, two viewers' styles and the backgrounds in turn."""
    # A few thousand Gaussians have no detail that a large picture would add.
    size = round(np.clip(3 * len(levels[0]) ** 0.5, 0.6 * tuning.VIEW_SIZE, tuning.VIEW_SIZE))
    cameras, parts = scouted.covering(count, size, after), list[_Views]()

    def sighted(number: int) -> _Views:
        level, style = levels[number % len(levels)], _STYLES[number % len(_STYLES)]
        drawing = Drawing(level, _framed(level, cameras[number]), style, tuning.VIEW_ZOOM)
        return _sighted(drawing, tuning.BACKGROUNDS[number % len(tuning.BACKGROUNDS)], tuning.PER_VIEW, after + number)

    for part in side_by_side(sighted, count, len(levels[0])):
        parts.append(part)
        progress(len(parts), count)
    return parts


def landmarks_near(scene: Gaussians, camera: Camera, background: float) -> Landmarks:
    """Of one view, in both styles. They match a picture from about there far better than the stored ones do."""
    return landmarks_in((Drawing(scene, camera, style) for style in _STYLES), background, 2 * tuning.PER_VIEW)


def landmarks_in(drawings: Iterable[Drawing], background: float, count: int) -> Landmarks:
    return _indexed([_sighted(drawing, background, count, number) for number, drawing in enumerate(drawings)])


def _sighted(drawing: Drawing, background: float, count: int, number: int) -> _Views:
    frames, descriptors = keypoints(drawing.grey(background), count, blur(drawing.alpha, 2.0) > tuning.SUBJECT_ALPHA)
    points, camera = drawing.lifted(frames[:, :2], spread=1.0).astype(np.float32), drawing.camera
    kept, lens = np.isfinite(points).all(1), (camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height)
    view = np.r_[camera.world_to_camera.ravel(), lens, camera.near][None]
    return _Views(frames[kept], descriptors[kept], points[kept], np.full(kept.sum(), number, np.int32), view)


def _indexed(parts: Sequence[_Views]) -> Landmarks:
    frames, descriptors, points, view_of, views = map(np.concatenate, zip(*parts, strict=True))
    count = 1 + len(descriptors) // tuning.PER_WORD
    sample = descriptors[np.random.default_rng(0).permutation(len(descriptors))[: 30 * count]]
    words = k_means(sample, np.arange(count), 3) if len(sample) else np.ones((1, 128), np.float32)
    words /= np.linalg.norm(words, axis=1, keepdims=True)
    word_of = closest_words(descriptors, words, 1)[:, 0]
    order = np.argsort(word_of, kind="stable")
    starts = np.searchsorted(word_of[order], np.arange(len(words) + 1))
    return Landmarks(frames[order], descriptors[order], points[order], view_of[order], words, starts, views)


def _framed(gaussians: Gaussians, camera: Camera) -> Camera:
    """Without empty margins, and enlarged to use the pixels that this saves."""
    if len(gaussians) > 300_000:  # Such a scene fills most views, and finding out would cost a third of the time.
        return camera
    step = camera.width / 48
    rows, columns = np.nonzero(Drawing(gaussians, camera.resized(48, 48), zoom=1.0).alpha > 0.5)
    if len(rows) < 10:
        return camera
    left, top, right, bottom = np.array([columns.min() - 1, rows.min() - 1, columns.max() + 2, rows.max() + 2]) * step
    window = camera.cropped(round(left), round(top), round(right - left), round(bottom - top))
    return window.scaled(min(tuning.MOST_FRAMING, camera.width / (window.width * window.height) ** 0.5))
