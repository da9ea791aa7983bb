"""Captures in nerfstudio, COLMAP, Blender and instant-ngp layouts, read in their own coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files.datasets.colmap import find_model, read_colmap, read_points
from w2m_ns.files.datasets.frame import Frame, Listing, photo_size
from w2m_ns.files.datasets.transforms import read_blender, read_transforms

__all__ = ["Dataset", "Frame", "read_cameras", "read_dataset"]

MIN_PHOTOS = 3


@dataclass(frozen=True, eq=False)
class Dataset:
    kind: str
    train: list[Frame]
    held_out: list[Frame]
    points: tuple[Tensor, Tensor] | None
    """Seed positions [N, 3] and their colours in 0..1."""
    skipped: int
    """Listed frames whose photo is missing."""


def read_dataset(path: Path | str) -> Dataset:
    """Recognise a dataset folder, or a JSON file of frames. Photos are decoded only by `Frame.load`."""
    listing = _list(Path(path))
    frames = [_at_photo_size(frame) for frame in listing.frames if frame.path.is_file()]
    listed = len(listing.frames) + listing.unsized
    if len(frames) < MIN_PHOTOS:
        missing = next((f"; {frame.path} is missing" for frame in listing.frames if not frame.path.is_file()), "")
        raise W2MError(f"{path}: {len(frames)} of {listed} listed photos exist and {MIN_PHOTOS} are needed{missing}")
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
    return Dataset(listing.kind, train, held_out, _points(listing), listed - len(frames))


def read_cameras(path: Path | str) -> list[Camera]:
    """Every listed camera, undistorted. The photos are needed only where the dataset states no size."""
    frames = _list(Path(path)).frames
    if not frames:
        raise W2MError(f"{path} lists no camera with a stated size (w and h) or an existing photo")
    return [frame.camera for frame in frames]


def _list(path: Path) -> Listing:
    try:
        if not path.exists():
            raise W2MError(f"{path} does not exist")
        if path.name == "transforms_train.json":
            listing = read_blender(path.parent)
        elif path.suffix.lower() == ".json":
            listing = read_transforms(path)
        elif (path / "transforms.json").is_file():
            listing = read_transforms(path / "transforms.json")
        elif (path / "transforms_train.json").is_file():
            listing = read_blender(path)
        elif cameras_file := find_model(path):
            listing = read_colmap(path, cameras_file)
        else:
            raise W2MError(
                f"{path} is not a dataset: it has no transforms.json, transforms_train.json or COLMAP model in "
                "sparse/0 (`ns-process-data` makes one from photos or a video)"
            )
    except OSError as error:
        raise W2MError(f"{error.filename} cannot be read: {error.strerror}") from error
    for frame in listing.frames:
        lens = frame.raw
        numbers = [lens.fx, lens.fy, lens.cx, lens.cy, *frame.distortion, *lens.world_to_camera.flat]
        if not np.isfinite(numbers).all() or min(lens.fx, lens.fy, lens.width, lens.height) <= 0:
            raise W2MError(f"{path}: the camera of {frame.path.name} has an impossible size, focal length or pose")
    if listing.frames:
        positions = np.array([frame.raw.position for frame in listing.frames])
        near = 0.01 * (float(np.abs(positions - positions.mean(0)).max()) or 1.0)  # As in nerfstudio's unit box.
        listing.frames = [replace(frame, raw=replace(frame.raw, near=near)) for frame in listing.frames]
    return listing


def _at_photo_size(frame: Frame) -> Frame:
    """Photos are often reduced after their poses were found."""
    (width, height), lens = photo_size(frame.path), frame.raw
    if abs(width * lens.height - height * lens.width) > 1.5 * max(lens.width, lens.height):
        raise W2MError(
            f"{frame.path} is {width}x{height} but its camera is {lens.width}x{lens.height}: "
            "it was cropped or rotated after the poses were found"
        )
    if frame.mask_path:
        photo_size(frame.mask_path)
    return replace(frame, raw=lens.resized(width, height))


def _default_held_out(count: int, kind: str) -> set[int]:
    """nerfstudio's choice for this kind of folder, but never none."""
    if kind == "COLMAP":
        return set(range(0, count, 8))
    train = np.linspace(0, count - 1, math.ceil(0.9 * count), dtype=int)
    return set(range(count)) - set(train.tolist()) or {count // 2}


def _points(listing: Listing) -> tuple[Tensor, Tensor] | None:
    path = listing.points_file
    if path is None:
        return None
    rows = read_points(path) if path.stem == "points3D" and path.suffix != ".ply" else _ply_points(path)
    rows = rows[np.isfinite(rows).all(1)]
    positions = rows[:, :3] @ listing.points_transform[:, :3].T + listing.points_transform[:, 3]
    return (torch.from_numpy(positions).float(), torch.from_numpy(rows[:, 3:] / 255).float()) if len(rows) else None


def _ply_points(path: Path) -> np.ndarray:
    from trimesh.exchange.ply import load_ply

    try:
        with path.open("rb") as file:
            cloud = load_ply(file, skip_materials=True)
    except (OSError, ValueError, KeyError, IndexError) as error:
        raise W2MError(f"{path}, the dataset's point cloud, cannot be read: {error}") from error
    positions = np.reshape(cloud.get("vertices", ()), (-1, 3))
    colours = np.asarray(cloud.get("vertex_colors", np.full(positions.shape, 128)))[:, :3]
    return np.hstack([positions, colours * 255 if colours.dtype.kind == "f" else colours])
