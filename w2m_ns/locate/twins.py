"""A stolen file whose Gaussians are still the original's, though moved, scaled, cut, shuffled or mixed with others.

A Gaussian's proportions, opacity and colour survive a similarity, so they pair it with its twin. One true pair gives
the whole similarity: the rotation from their orientations and the scale from their sizes. True pairs agree on it.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from w2m_ns.gaussians import SH_C0, Gaussians

_SAMPLE = 30_000
_FEWEST = 200
"""Twins that show the scene to be present."""
_TOLERANCES = np.array([0.05, 0.05, 0.01, 0.008, 0.008, 0.02])
"""What a lossy format or a mark does to two log proportions, the opacity, two colour differences and the brightness."""


def find_twins(suspect: Gaussians, original: Gaussians) -> tuple[np.ndarray, np.ndarray, cKDTree] | None:
    """The suspect's rows, their twins' rows, and a tree of the original's centres; None if there are too few."""
    places, theirs = original.means.double().numpy(), suspect.means.double().numpy()
    tree = cKDTree(places, balanced_tree=False)
    spacing = tree.query(places[:: 1 + len(places) // 2000], k=3)[0][:, 2]
    reach = float(np.median(spacing))
    if not reach > 0:
        return None
    rows, twins = _twins(suspect, original, theirs, tree, reach)
    if len(rows) < 0.5 * min(len(suspect), len(original)):
        moved = _moved_back(suspect, original, tree, reach)
        if moved is not None:
            rows, twins = max(
                (rows, twins), _twins(suspect, original, moved, tree, reach), key=lambda pair: len(pair[0])
            )
    return (rows, twins, tree) if len(rows) >= _FEWEST else None


def _proportions(gaussians: Gaussians) -> np.ndarray:
    """[N, 3]: the axes' lengths over the longest, and the opacity's share of them; very thin axes all count alike."""
    scales = gaussians.log_scales.numpy()
    ordered = np.sort(np.maximum(scales - scales.max(1, keepdims=True), -3.5), 1)
    return np.c_[ordered[:, :2], gaussians.opacity_logits.sigmoid().numpy()]


def looks(gaussians: Gaussians) -> np.ndarray:
    red, green, blue = (0.5 + SH_C0 * gaussians.sh0.numpy()).clip(0, 1).T
    return np.c_[_proportions(gaussians), red - green, blue - green, green] / _TOLERANCES


def _twins(
    suspect: Gaussians, original: Gaussians, places: np.ndarray, tree: cKDTree, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """The suspect's rows that, from `places`, have an original of their shape close by; and those originals."""
    distances, nearest = tree.query(places, distance_upper_bound=reach)
    rows = np.flatnonzero(np.isfinite(distances))
    unlike = np.abs(_proportions(suspect)[rows] - _proportions(original)[nearest[rows]]) / _TOLERANCES[:3]
    rows = rows[unlike.max(1) < 2.5]
    if len(rows) < 0.3 * len(unlike) or not len(rows) or np.median(distances[rows]) > 0.4 * reach:  # Mere neighbours.
        return rows[:0], rows[:0]
    return rows, nearest[rows]


def _moved_back(suspect: Gaussians, original: Gaussians, tree: cKDTree, reach: float) -> np.ndarray | None:
    """The suspect's centres in the original's coordinates, by the similarity that most look-alikes agree on."""
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.permutation(len(suspect))[:_SAMPLE], 2)
    pairs = cKDTree(looks(original), balanced_tree=False).query(looks(suspect)[rows[::2]], k=2, eps=0.5)[1].ravel()
    rows, pairs = rows[pairs < len(original)], pairs[pairs < len(original)]
    ours, theirs = (
        Rotation.from_quat(scene.quats.numpy()[part][:, [1, 2, 3, 0]])
        for scene, part in ((original, pairs), (suspect, rows))
    )
    turns = (ours * theirs.inv()).as_matrix()
    zooms = original.log_scales.numpy()[pairs].max(1) - suspect.log_scales.numpy()[rows].max(1)
    votes = np.c_[turns[:, :2].reshape(-1, 6), 0.5 * zooms]
    probes = votes[rng.permutation(len(votes))[:4000]]
    mode = probes[cKDTree(votes).query(probes, k=min(8, len(votes)))[0].reshape(len(probes), -1)[:, -1].argmin()]
    agreeing = np.linalg.norm(votes - mode, axis=1) < 0.08
    source, target = suspect.means.double().numpy(), tree.data
    rows, pairs = rows[agreeing], pairs[agreeing]
    if len(rows) < 8:
        return None
    moved = source @ (np.exp(np.median(zooms[agreeing])) * turns[agreeing].mean(0)).T
    moved += np.median(target[pairs] - moved[rows], 0)
    for _ in range(6):  # Least squares on the nearer pairs, again and again.
        errors = np.linalg.norm(moved[rows] - target[pairs], axis=1)
        near = errors <= max(np.quantile(errors, 0.6), 0.3 * reach)
        extended = np.c_[moved - moved[rows].mean(0), np.ones(len(moved))]
        moved = extended @ np.linalg.lstsq(extended[rows[near]], target[pairs[near]], rcond=None)[0]
    return moved
