"""Lists, for each tile of the screen, of the Gaussians that may touch it, nearest first."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from w2m_ns.errors import W2MError
from w2m_ns.kernels.simd import inline, serial, take_ticket, threaded

TILE = 32
MOST_ENTRIES = 200_000_000
_PARTS = 16


class Tiles(NamedTuple):
    """An entry is one Gaussian in one tile."""

    starts: np.ndarray  # [tiles + 1]: each tile's entries
    entries: np.ndarray  # [entries, 2]: the Gaussian, and the entry's slot
    slots: np.ndarray  # [N + 1]: each Gaussian's slots, which lie together so that its gradient sums without locks
    blocks: np.ndarray  # [entries]: a bit for each 4 x 4 block of the tile that it was drawn in; set by compositing
    queue: np.ndarray  # [tiles]: fullest first, so that threads finish together
    across: int
    cutoff: np.float32  # the halvings of a Gaussian's alpha after which it is no longer drawn
    lowered: bool  # whether its alpha at the cutoff is taken off everywhere


@inline
def _span(centre: Any, radii: Any, tiles: int) -> Any:
    scale, end = np.float32(1 / TILE), np.float32(tiles - 1)
    return int(min(max((centre - radii) * scale, np.float32(0)), end)), int(min((centre + radii) * scale, end)) + 1


@serial
def _spread(projected: Any, radii: Any, across: int, down: int, part: int, cursor: Any, slots: Any, keyed: Any) -> None:
    """With `keyed` empty, counts entries into `cursor` and `slots`; otherwise writes them where those two say."""
    depth_bits = projected.view(np.int32)
    for i in range(len(projected) * part // _PARTS, len(projected) * (part + 1) // _PARTS):
        if radii[i, 0] > 0:
            left, right = _span(projected[i, 0], radii[i, 0], across)
            top, bottom = _span(projected[i, 1], radii[i, 1], down)
            slot = slots[i] if len(keyed) else 0
            for y in range(top, bottom):
                for x in range(left, right):
                    at = cursor[y * across + x]
                    cursor[y * across + x] = at + 1
                    if len(keyed):
                        keyed[at, 0], keyed[at, 1], keyed[at, 2] = depth_bits[i, 6], i, slot
                    slot += 1
            if not len(keyed):
                slots[i + 1] = slot


@threaded
def _spread_all(
    projected: Any, radii: Any, across: int, down: int, cursors: Any, slots: Any, keyed: Any, threads: int
) -> None:
    for worker in prange(threads):
        for part in range(np.int64(worker), _PARTS, threads):
            _spread(projected, radii, across, down, part, cursors[part], slots, keyed)


@serial
def _sort_digit(source: Any, target: Any, place: Any, shift: int, n: int) -> None:
    total = 0
    for bucket in range(256):
        place[bucket], total = total, total + place[bucket]
    for j in range(n):
        bucket = source[j] >> shift & 255
        target[place[bucket]] = source[j]
        place[bucket] += 1


@serial
def _sort(keyed: Any, starts: Any, queue: Any, counter: Any, entries: Any) -> None:
    """A stable radix sort of each tile by depth: positive floats order as their bits do."""
    keys, counts = np.empty((2, starts[queue[0] + 1] - starts[queue[0]]), np.int64), np.empty((4, 256), np.uint32)
    while True:
        ticket = take_ticket(counter)
        if ticket >= len(queue):
            break
        first = starts[queue[ticket]]
        n, side = starts[queue[ticket] + 1] - first, 0
        if n == 0:
            break
        counts[:] = 0
        for j in range(n):
            key = np.int64(keyed[first + j, 0])
            keys[0, j] = key << 32 | j
            for digit in range(4):
                counts[digit, key >> 8 * digit & 255] += 1
        for digit in range(4):
            if counts[digit, keys[side, 0] >> 32 + 8 * digit & 255] < n:
                _sort_digit(keys[side], keys[1 - side], counts[digit], 32 + 8 * digit, n)
                side = 1 - side
        for j in range(n):
            source = first + (keys[side, j] & 0xFFFFFFFF)
            entries[first + j, 0], entries[first + j, 1] = keyed[source, 1], keyed[source, 2]


@threaded
def _sort_all(keyed: Any, starts: Any, queue: Any, counter: Any, entries: Any, threads: int) -> None:
    for _ in prange(threads):
        _sort(keyed, starts, queue, counter, entries)


@serial
def _offsets(cursors: Any, slots: Any) -> Any:
    """Turns counts into starting places, and returns those of the tiles."""
    starts, total = np.empty(cursors.shape[1] + 1, np.int64), 0
    for tile in range(cursors.shape[1]):
        starts[tile] = total
        for part in range(_PARTS):
            cursors[part, tile], total = total, total + cursors[part, tile]
    starts[-1], total = total, 0
    for i in range(len(slots)):
        total += slots[i]
        slots[i] = total
    return starts


def arrange(
    projected: np.ndarray,
    radii: np.ndarray,
    width: int,
    height: int,
    threads: int,
    cutoff: float = 64.0,
    lowered: bool = False,
) -> Tiles:
    across, down = -(-width // TILE), -(-height // TILE)
    cursors, slots = np.zeros((_PARTS, across * down), np.int64), np.zeros(len(projected) + 1, np.uint32)
    _spread_all(projected, radii, across, down, cursors, slots, np.empty((0, 3), np.uint32), threads)
    starts = _offsets(cursors, slots)
    total = int(starts[-1])
    if total > MOST_ENTRIES:
        raise W2MError(f"The Gaussians overlap too much to draw: {total:,} tile entries, limit {MOST_ENTRIES:,}.")
    queue = np.argsort(starts[:-1] - starts[1:])
    keyed, entries = np.empty((total, 3), np.uint32), np.empty((total, 2), np.uint32)
    if total:
        _spread_all(projected, radii, across, down, cursors, slots, keyed, threads)
        _sort_all(keyed, starts, queue, np.zeros(1, np.int64), entries, threads)
    return Tiles(starts, entries, slots, np.zeros(total, np.int64), queue, across, np.float32(cutoff), lowered)
