"""Captures in nerfstudio, COLMAP, Blender and instant-ngp layouts, read in their own coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os.path import isfile
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files.datasets.colmap import find_models, read_colmap
from w2m_ns.files.datasets.frame import Frame, Listing, photo_header
from w2m_ns.files.datasets.masks import with_masks, without_borders
from w2m_ns.files.datasets.origin import local_origin, shifted
from w2m_ns.files.datasets.paths import MIN_PHOTOS
from w2m_ns.files.datasets.points import seed_points
from w2m_ns.files.datasets.transforms import read_blender, read_transforms
from w2m_ns.files.pointers import refuse_pointer

__all__ = ["Dataset", "Frame", "read_cameras", "read_dataset", "read_unprocessed_cameras"]

_FIND_POSES = "colmap automatic_reconstructor --workspace_path DIR --image_path DIR/images --dense 0"


@dataclass(frozen=True, eq=False)
class Dataset:
    kind: str
    train: list[Frame]
    held_out: list[Frame]
    points: tuple[Tensor, Tensor] | None
    """Seed positions [N, 3] and their colours in 0..1."""
    skipped: int
    """Listed frames whose photo is missing."""
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """Frames and points are relative to this position, which is zero unless the capture is georeferenced."""
    notes: tuple[str, ...] = ()
    """Choices that the user should hear of."""


def read_dataset(path: Path | str, as_version_1: bool = False) -> Dataset:
    """Recognise a dataset folder, or a JSON file of frames. Only a few photos are decoded here.

    Version 1 checkpoints were fitted to the first COLMAP model, whatever its size, and with no origin.
    """
    listing = _list(Path(path), first_model=as_version_1)
    frames = [frame for frame in listing.frames if isfile(frame.path)]
    listed = len(listing.frames) + listing.unsized
    if len(frames) < MIN_PHOTOS:
        missing = next((f"; {frame.path} is missing" for frame in listing.frames if not isfile(frame.path)), "")
        raise W2MError(f"{path}: {len(frames)} of {listed} listed photos exist and {MIN_PHOTOS} are needed{missing}")
    for complete in with_masks, _as_photographed, without_borders:
        frames, notes = complete(frames, listing.folder)
        listing.notes += notes
    seeds, positions = seed_points(listing), np.array([frame.raw.position for frame in frames])
    origin = np.zeros(3) if as_version_1 else local_origin(Path(path), positions, seeds[:, :3])
    if origin.any():
        frames = [replace(frame, raw=shifted(frame.raw, origin)) for frame in frames]
        place = ", ".join(f"{value:.12g}" for value in origin)
        listing.notes.append(f"The capture lies far from zero, so the scene's coordinates are relative to ({place}).")
    points = torch.from_numpy(seeds[:, :3] - origin).float(), torch.from_numpy(seeds[:, 3:]).float()
    held_out = [frame for frame in frames if frame.path in listing.held_out]
    rest = [frame for frame in frames if frame.path not in listing.held_out]
    train = [frame for frame in rest if listing.train is None or frame.path in listing.train]
    held_out = held_out or [frame for frame in rest if listing.train is not None and frame.path not in listing.train]
    if len(train) < 2:
        raise W2MError(f"{path}: its split lists leave {len(train)} existing photos to train on")
    if not held_out:
        chosen = _default_held_out(len(train), listing.kind)
        held_out = [frame for index, frame in enumerate(train) if index in chosen]
        train = [frame for index, frame in enumerate(train) if index not in chosen]
    skipped = listed - len(frames)
    return Dataset(listing.kind, train, held_out, points if len(seeds) else None, skipped, origin, tuple(listing.notes))


def read_cameras(path: Path | str, origin: ArrayLike | None = None) -> list[Camera]:
    """Every listed camera, undistorted and relative to ``origin``. Photos are needed only where no size is stated."""
    frames = _list(Path(path)).frames
    if not frames:
        raise W2MError(f"{path} lists no camera with a stated size (w and h) or an existing photo")
    return [frame.camera if origin is None else shifted(frame.camera, np.asarray(origin)) for frame in frames]


def read_unprocessed_cameras(path: Path) -> list[Camera]:
    """Every listed camera in the coordinates from before `ns-process-data`, from which nerfstudio's runs count."""
    listing = _list(path)
    applied = np.vstack([listing.applied_transform, np.eye(4)[3]])
    return [replace(each.camera, world_to_camera=each.camera.world_to_camera @ applied) for each in listing.frames]


def _list(path: Path, first_model: bool = False) -> Listing:
    try:
        if not path.exists():
            raise W2MError(f"{path} does not exist")
        refuse_pointer(path)
        if path.name == "transforms_train.json":
            listing = read_blender(path.parent)
        elif path.suffix.lower() == ".json":
            listing = read_transforms(path)
        elif (path / "transforms.json").is_file():
            listing = read_transforms(path / "transforms.json")
        elif (path / "transforms_train.json").is_file():
            listing = read_blender(path)
        elif models := find_models(path):
            listing = read_colmap(path, models[:1] if first_model else models)
        elif (path / "cameras.json").is_file():
            listing = read_transforms(path / "cameras.json")
        else:
            raise W2MError(_not_a_dataset(path))
    except OSError as error:
        raise W2MError(f"{error.filename} cannot be read: {error.strerror}") from error
    for frame in listing.frames:
        lens = frame.raw
        numbers = [lens.fx, lens.fy, lens.cx, lens.cy, *frame.distortion, frame.k4, *lens.world_to_camera.flat]
        if not np.isfinite(numbers).all() or min(lens.fx, lens.fy, lens.width, lens.height) <= 0:
            raise W2MError(f"{path}: the camera of {frame.path.name} has an impossible size, focal length or pose")
    if listing.frames:
        positions = np.array([frame.raw.position for frame in listing.frames])
        near = 0.01 * (float(np.abs(positions - positions.mean(0)).max()) or 1.0)  # As in nerfstudio's unit box.
        listing.frames = [replace(frame, raw=replace(frame.raw, near=near)) for frame in listing.frames]
    return listing


def _not_a_dataset(path: Path) -> str:
    from w2m_ns.files.splats import is_splat

    if is_splat(path):
        return (
            f"{path} is a splat or a point cloud, not a dataset of photos and cameras. Mark a splat with `w2m embed`."
        )
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        return f"{path} is an archive, not a dataset. Unpack it, and name the folder."
    inner = sorted(found.parent for name in ("transforms*.json", "sparse") for found in path.glob(f"*/{name}"))
    if inner:
        return f"{path} is not a dataset, but {inner[0]} looks like one."
    return (
        f"{path} is not a dataset: it has no transforms.json, transforms_train.json, cameras.json or COLMAP model. "
        f"Export the cameras in COLMAP's format, or put photos in DIR/images and run `{_FIND_POSES}`."
    )


def _as_photographed(frames: Sequence[Frame], root: Path) -> tuple[list[Frame], list[str]]:
    """Photos are often reduced after their poses were found, and only some tools obey their EXIF orientation."""

    def fits(size: tuple[int, ...], lens: Camera) -> bool:
        return abs(size[0] * lens.height - size[1] * lens.width) <= 1.5 * max(lens.width, lens.height)

    def size_of(header: tuple[tuple[int, int], int], upright: bool) -> tuple[int, ...]:
        return header[0][::-1] if upright and header[1] > 4 else header[0]

    headers = [photo_header(frame.path) for frame in frames]
    fitting = np.array(
        [
            [fits(size_of(each, turned), frame.raw) for turned in (False, True)]
            for frame, each in zip(frames, headers, strict=True)
        ]
    )
    obeyed, ignored = (fitting[:, 1] > fitting[:, 0]).any(), (fitting[:, 0] > fitting[:, 1]).any()
    sized = []
    for frame, header, (as_stored, as_turned) in zip(frames, headers, fitting, strict=True):
        lens, upright = frame.raw, bool(as_turned and (obeyed or not as_stored))
        for path in filter(None, (frame.path, frame.mask_path)):
            if not fits(size := size_of(header if path == frame.path else photo_header(path), upright), lens):
                raise W2MError(
                    f"{path} is {size[0]}x{size[1]} but its camera is {lens.width}x{lens.height}: "
                    "it was cropped or rotated after the poses were found"
                )
        sized.append(replace(frame, raw=lens.resized(*size_of(header, upright)), upright=upright))
    tagged = sum(tag != 1 for _, tag in headers)
    if obeyed:
        return sized, [f"{tagged} photos are turned by their EXIF tag, since only then do they fit their cameras."]
    doubt = f"{tagged} photos have an EXIF orientation, which is ignored, as in COLMAP. If the poses were found on the "
    return sized, [doubt + f"upright pictures, save them upright in {root}."] if tagged and not ignored else []


def _default_held_out(count: int, kind: str) -> set[int]:
    """nerfstudio's choice for this kind of folder, but never none."""
    if kind == "COLMAP":
        return set(range(0, count, 8))
    train = np.linspace(0, count - 1, math.ceil(0.9 * count), dtype=int)
    return set(range(count)) - set(train.tolist()) or {count // 2}
