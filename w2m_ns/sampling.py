"""A few of many, evenly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

_Item = TypeVar("_Item")


def spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """Up to `count` of them in order, each from the middle of an equal share."""
    count = min(count, len(items))
    return [items[(2 * share + 1) * len(items) // (2 * count)] for share in range(count)]
