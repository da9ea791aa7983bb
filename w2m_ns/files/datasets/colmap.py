"""COLMAP sparse models, binary and text."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from os.path import isfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files.datasets.frame import Frame, Listing
from w2m_ns.files.datasets.paths import entries, photo_finder
from w2m_ns.files.pictures import is_picture
from w2m_ns.files.pointers import refuse_pointer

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
    14: ("SIMPLE_FISHEYE", "f cx cy"),
    15: ("FISHEYE", "fx fy cx cy"),
}
PARAMETERS = {name: parameters.split() for name, parameters in MODELS.values()}
UNREAD = {
    7: "FOV",
    10: "THIN_PRISM_FISHEYE",
    11: "RAD_TAN_THIN_PRISM_FISHEYE",
    12: "SIMPLE_DIVISION",
    13: "DIVISION",
    16: "EUCM",
    17: "EQUIRECTANGULAR",
}
_SPLITS = "train", "test", "val", "validation"
_UNDISTORT = "colmap image_undistorter --image_path IMAGES --input_path MODEL --output_path NEW"


def find_models(path: Path) -> list[Path]:
    """The cameras files of a dataset's sparse models, which one run of the mapper numbers from 0.

    ``path`` may also be the folder of the models, that of one model, or one of its files.
    """
    if path.is_file():
        cameras = path.with_stem("cameras")
        return [cameras] if path.suffix in (".bin", ".txt") and cameras.is_file() else []

    def models(*folders: Path) -> list[Path]:
        files = ([each / name for name in ("cameras.bin", "cameras.txt") if isfile(each / name)] for each in folders)
        return [found[0] for found in files if found]

    def numbered(folder: Path) -> list[Path]:
        return models(*sorted((each for each in folder.glob("*") if each.name.isdecimal()), key=lambda p: int(p.name)))

    usual = path / "sparse", path / "colmap/sparse"
    options = chain(
        (numbered(folder) for folder in usual if models(folder / "0")),
        map(models, usual),
        map(numbered, usual),
        (find(folder) for folder in (path, path / "colmap", path / "colmap_text") for find in (models, numbered)),
    )
    return next(filter(None, options), [])


def read_colmap(path: Path, models: list[Path]) -> Listing:
    """The model that registers most photos: the mapper often leaves a false start before it."""
    cameras_file, notes = _largest(models) if len(models) > 1 else (models[0], [])
    with _reading(cameras_file):
        lenses = {row[0]: row[1:] for row in _cameras(cameras_file)}
    folder, images_file, frames = _root(path, cameras_file), cameras_file.with_stem("images"), []
    with _reading(images_file):
        images = sorted(_images(images_file))
        find = photo_finder(folder, [f"images/{name}" for *_, name in images])
        for _, (w, x, y, z, *shift), lens, name in images:
            model, width, height, terms = lenses[lens]
            pose = np.eye(4)
            pose[:3, :3], pose[:3, 3] = Rotation.from_quat((x, y, z, w)).as_matrix(), shift
            fx, fy = (terms["f"],) * 2 if "f" in terms else (terms["fx"], terms["fy"])
            camera = Camera(pose, fx, fy, terms["cx"], terms["cy"], width, height)
            fisheye = "FISHEYE" in model
            distortion = [terms.get(term, 0.0) for term in PARAMETERS["OPENCV_FISHEYE" if fisheye else "FULL_OPENCV"]]
            frames.append(Frame(find(f"images/{name}"), camera, tuple(distortion[4:]), fisheye))
    beside = (entries(each).get("points3d.ply") for each in (cameras_file.parent, folder))
    points = [each for each in (cameras_file.with_stem("points3D"), *beside) if each and each.is_file()]
    train, *tests = ({find(f"images/{name}") for name in _named(folder, split)} for split in _SPLITS)
    held_out = next(filter(None, tests), set())
    return Listing("COLMAP", folder, frames, train or None, held_out, points, notes=notes)


def _largest(models: list[Path]) -> tuple[Path, list[str]]:
    counts, notes = {}, []
    for model in models:
        try:
            with _reading(images := model.with_stem("images")):
                counts[model] = sum(1 for _ in _images(images))
        except (W2MError, OSError):
            if model == models[0]:
                raise
            notes.append(f"The COLMAP model {model.parent} cannot be read, and is left out.")
    best = max(counts, key=counts.__getitem__)
    sizes = ", ".join(f"{model.parent.parent.name}/{model.parent.name} has {count}" for model, count in counts.items())
    return best, [f"Using the COLMAP model with the most photos, {best.parent} ({sizes}).", *notes]


def _root(path: Path, cameras_file: Path) -> Path:
    """The dataset's folder, which is further up if the user named the model's."""
    if cameras_file.parent.is_relative_to(path / "sparse") or cameras_file.parent.is_relative_to(path / "colmap"):
        return path
    folder = cameras_file.parent
    while not (folder / "images").is_dir() and not any(map(is_picture, folder.iterdir())):
        name = folder.resolve().name
        if not (name.isdecimal() or name in ("sparse", "colmap", "colmap_text")):
            break
        folder = folder.resolve().parent
    return folder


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
        if model == "EQUIRECTANGULAR":
            raise W2MError(f"{path}: camera model {model} is not supported. Cut the panoramas into perspective photos.")
        if model not in PARAMETERS:
            raise W2MError(f"{path}: camera model {model[:40]!r} is not supported. Run `{_UNDISTORT}`, and use NEW.")
        return PARAMETERS[model]

    if path.suffix == ".txt":
        for number, model, width, height, *values in (line.split() for line in _lines(path) if line):
            yield int(number), model, int(width), int(height), dict(zip(names(model), map(float, values), strict=True))
        return
    data = _Binary(path)
    for _ in range(*data.take("Q")):
        index, code, columns, rows = data.take("IiQQ")
        if not 0 <= code < 100:
            raise ValueError(f"{code} is no camera model")
        model = MODELS[code][0] if code in MODELS else UNREAD.get(code, f"number {code}")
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


def _named(folder: Path, split: str) -> list[str]:
    path = folder / f"{split}_list.txt"
    with _reading(path):
        return list(filter(None, _lines(path))) if path.is_file() else []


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
    refuse_pointer(path)
    try:
        yield
    except KeyError as error:
        raise W2MError(f"{path} names camera {error.args[0]}, which the model lacks") from error
    except (ValueError, OverflowError, struct.error) as error:
        raise W2MError(f"{path} is cut short or is not a COLMAP file: {error}") from error
