"""Whether the optional parts of a file could hold its unmarked colours, which no copy may.

These tests find what tools leave behind: repeated colours, previews and encoded blobs. The original is the owner's own,
so nothing in it is hidden on purpose.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

TINY = 64
"""Bytes too few for a picture, whatever they are."""
SAMPLE = 8192
BINS = 32
EXPLAINED = 0.8
"""The share of the colours' variance from which a column counts as repeating them. An exact repeat scores over 0.97
in 32 bins and an unrelated column about BINS / SAMPLE. What is left at 0.8 is many times the size of a mark."""
MAX_LABELS = 8
"""A column with no more values than this is a label or a flag."""

_ENCODED = re.compile(r"[A-Za-z0-9+/]{40,}")
_NUMBER = re.compile(r"(?<![\w=.])\d+\b")
_MAX_ENCODED, _MAX_NUMBERS = 256, 256  # room for a few digests, and for a few matrices


def sample_rows(count: int) -> np.ndarray:
    return np.arange(0, count, 1 + count // SAMPLE)


def repeating(columns: Mapping[str, np.ndarray], sh0: np.ndarray) -> set[str]:
    """The columns that predict the colours, under any name, type or curve, packed into bytes or mixed linearly.

    A column x scores var(E[c | x]) / var(c), over quantile bins of x, for each channel c and for the brightness.
    """
    rows = sample_rows(len(sh0))
    rows = rows[np.isfinite(sh0[rows]).all(axis=1)]
    if not len(rows):
        return set(columns)
    rgb = sh0[rows].astype(np.float64)
    shown = rgb.clip(-1.77, 1.77)  # as 0..1 would hold them
    targets = np.c_[rgb, shown, shown.mean(axis=1), shown.max(axis=1)]
    targets -= targets.mean(axis=0)
    found, others = set(), {}
    for name, column in columns.items():
        values = np.ascontiguousarray(column[rows])
        with np.errstate(invalid="ignore"):
            numbers = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
        if len(np.unique(values.view(f"u{values.itemsize}"))) <= MAX_LABELS:
            continue
        readings = [numbers, *values.view(np.uint8).reshape(len(rows), -1).T]
        if any(_explains(_binned(reading, targets), targets) for reading in readings):
            found.add(name)
        else:
            others[name] = numbers / max(np.abs(numbers).max(), 1e-300)
    if 1 < len(others) < len(rows) / 4:
        mixed = np.column_stack([*others.values(), np.ones(len(rows))])
        if _explains(mixed @ np.linalg.lstsq(mixed, targets, rcond=None)[0], targets):
            found.update(others)
    return found


def _binned(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's target, as predicted by the mean of its bin."""
    edges = np.unique(np.sort(values)[:: max(8, len(values) // BINS)])
    bins = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    sizes = np.bincount(bins).clip(1)
    return np.column_stack([(np.bincount(bins, target) / sizes)[bins] for target in targets.T])


def _explains(predicted: np.ndarray, targets: np.ndarray) -> bool:
    return bool(((predicted**2).sum(axis=0) > EXPLAINED * (targets**2).sum(axis=0) + 1e-12).any())


def is_prose(text: str) -> bool:
    """Whether it is free of encoded blobs and of long lists of numbers."""
    return sum(map(len, _ENCODED.findall(text))) <= _MAX_ENCODED and len(_NUMBER.findall(text)) <= _MAX_NUMBERS


def harmless_lines(lines: Sequence[str]) -> list[str]:
    """All the lines if together they are prose; otherwise the plainest of them."""
    if is_prose("\n".join(lines)):
        return list(lines)
    plain = [line for line in lines if not _ENCODED.search(line) and len(_NUMBER.findall(line)) <= 16]
    return plain if is_prose("\n".join(plain)) else [line for line in plain if not _NUMBER.search(line)]


def pruned(fields: Mapping[str, Any], known: Collection[str] = ()) -> dict[str, Any]:
    """A JSON object with its known fields, and as much of the others as is prose."""
    kept = {}
    for key, value in fields.items():
        if key in known or _is_plain(value):
            kept[key] = value
        elif isinstance(value, dict) and _is_plain(part := pruned(value)):
            kept[key] = part
    return kept


def _is_plain(value: object) -> bool:
    text = json.dumps(value)
    return is_prose(text) and "base64," not in text
