"""COLMAP sparse models, binary and text."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files.datasets.frame import Frame, Listing, locate

MODELS = {
    0: ("SIMPLE_PINHOLE", "f cx cy"),
    1: ("PINHOLE", "fx fy cx cy"),
    2: ("SIMPLE_RADIAL", "f cx cy k1"),
    3: ("RADIAL", "f cx cy k1 k2"),
    4: ("OPENCV", "fx fy cx cy k1 k2 p1 p2"),
    5: ("OPENCV_FISHEYE", "fx fy cx cy k1 k2 k3 k4"),
    6: ("FULL_OPENCV", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    8: ("SIMPLE_RADIAL_FISHEYE", "f cx cy k1"),
    9: ("RADIAL_FISHEYE", "f cx cy k1 k2"),
}
PARAMETERS = {name: parameters.split() for name, parameters in MODELS.values()}


def find_model(folder: Path) -> Path | None:
    """The cameras file of the dataset's sparse model."""
    places = "sparse/0", "colmap/sparse/0", "sparse", "colmap/sparse"
    options = (folder / place / name for place in places for name in ("cameras.bin", "cameras.txt"))
    return next((path for path in options if path.is_file()), None)


def read_colmap(folder: Path, cameras_file: Path) -> Listing:
    with _reading(cameras_file):
        lenses = {row[0]: row[1:] for row in _cameras(cameras_file)}
    images_file, frames = cameras_file.with_stem("images"), []
    with _reading(images_file):
        for _, (w, x, y, z, *shift), lens, name in sorted(_images(images_file)):
            model, width, height, terms = lenses[lens]
            pose = np.eye(4)
            pose[:3, :3], pose[:3, 3] = Rotation.from_quat((x, y, z, w)).as_matrix(), shift
            fx, fy = (terms["f"],) * 2 if "f" in terms else (terms["fx"], terms["fy"])
            camera = Camera(pose, fx, fy, terms["cx"], terms["cy"], width, height)
            fisheye = "FISHEYE" in model
            distortion = [terms.get(term, 0.0) for term in PARAMETERS["OPENCV_FISHEYE" if fisheye else "FULL_OPENCV"]]
            masks = (locate(folder, f"masks/{stem}.png") for stem in (name, Path(name).with_suffix("")))
            mask = next((path for path in masks if path.is_file()), None)
            frames.append(Frame(locate(folder, f"images/{name}"), camera, tuple(distortion[4:]), fisheye, mask))
    points = cameras_file.with_stem("points3D")
    held_out = _named(folder, "test") or _named(folder, "val") or _named(folder, "validation")
    return Listing("COLMAP", frames, _named(folder, "train") or None, held_out, points if points.is_file() else None)


def read_points(path: Path) -> np.ndarray:
    """[N, 6]: position, and colour in 0..255."""
    with _reading(path):
        if path.suffix == ".txt":
            rows: list[Any] = [line.split(None, 7)[1:7] for line in _lines(path) if line]
        else:
            data, rows = _Binary(path), []
            for _ in range(*data.take("Q")):
                *row, track = data.take("8x3d3B8xQ")
                data.at += 8 * track
                rows.append(row)
        return np.array(rows, dtype=np.float64).reshape(len(rows), 6)


def _cameras(path: Path) -> Iterator[tuple[int, str, int, int, dict[str, float]]]:
    def names(model: str) -> list[str]:
        if model not in PARAMETERS:
            raise W2MError(f"{path}: camera model {model!r} is not supported; run `colmap image_undistorter` first")
        return PARAMETERS[model]

    if path.suffix == ".txt":
        for number, model, width, height, *values in (line.split() for line in _lines(path) if line):
            yield int(number), model, int(width), int(height), dict(zip(names(model), map(float, values), strict=True))
        return
    data = _Binary(path)
    for _ in range(*data.take("Q")):
        index, code, columns, rows = data.take("IiQQ")
        model = MODELS[code][0] if code in MODELS else str(code)
        yield index, model, columns, rows, {name: data.take("d")[0] for name in names(model)}


def _images(path: Path) -> Iterator[tuple[int, list[float], int, str]]:
    if path.suffix == ".txt":
        lines = iter(_lines(path))
        for line in filter(None, lines):
            number, *pose, lens, name = line.split(None, 9)
            yield int(number), [float(value) for value in pose], int(lens), name
            if len(next(lines, "").split()) % 3:
                raise ValueError(f"the line of 2D points after {name} is missing")
        return
    data = _Binary(path)
    for _ in range(*data.take("Q")):
        index, *values, camera = data.take("I7dI")
        name = data.take(f"{data.content.index(0, data.at) - data.at}sx")[0].decode()
        features = data.take("Q")[0]
        data.at += 24 * features
        yield index, values, camera, name


def _named(folder: Path, split: str) -> set[Path]:
    path = folder / f"{split}_list.txt"
    with _reading(path):
        return {locate(folder, f"images/{name}") for name in _lines(path) if name} if path.is_file() else set()


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if not line.startswith("#")]


class _Binary:
    def __init__(self, path: Path) -> None:
        self.content, self.at = path.read_bytes(), 0

    def take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from("<" + layout, self.content, self.at)
        self.at += struct.calcsize("<" + layout)
        return values


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise W2MError(f"{path} names camera {error.args[0]}, which the model lacks") from error
    except (ValueError, OverflowError, struct.error) as error:
        raise W2MError(f"{path} is cut short or is not a COLMAP file: {error}") from error
