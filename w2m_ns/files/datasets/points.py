"""A capture's seed points."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from w2m_ns.errors import W2MError
from w2m_ns.files.datasets.colmap import read_points
from w2m_ns.files.datasets.frame import Listing
from w2m_ns.files.pointers import refuse_pointer


def seed_points(listing: Listing) -> np.ndarray:
    """[N, 6] float64: position, and colour in 0..1."""
    clouds = (
        _ply_points(path) if path.suffix not in (".bin", ".txt") else read_points(path) for path in listing.points_files
    )
    rows = next((cloud for cloud in clouds if len(cloud)), np.empty((0, 6)))
    rows = rows[np.isfinite(rows).all(1)]
    positions = rows[:, :3] @ listing.points_transform[:, :3].T + listing.points_transform[:, 3]
    return np.hstack([positions, rows[:, 3:] / 255])


def _ply_points(path: Path) -> np.ndarray:
    """Colours are in 0..255, and grey where the file has none."""
    from trimesh.exchange.ply import load_ply

    refuse_pointer(path)
    try:
        with path.open("rb") as file:
            cloud = load_ply(file, skip_materials=True)
        positions = np.reshape(cloud.get("vertices", ()), (-1, 3)).astype(np.float64)
        colours = cloud.get("vertex_colors")
        if np.ndim(colours) != 2 or colours.shape[1] < 3:
            colours = np.full(positions.shape, 128)
        brightest = np.nanmax(colours[:, :3], initial=0)
        white = 65535 if brightest > 255 else 1 if colours.dtype.kind == "f" and brightest < 2 else 255
        return np.hstack([positions, colours[:, :3] * (255 / white)])
    except (OSError, ValueError, KeyError, IndexError, TypeError) as error:
        raise W2MError(f"{path}, the dataset's point cloud, cannot be read as a PLY file: {error}") from error
