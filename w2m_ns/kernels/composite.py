"""Front-to-back blending of one tile at a time, and its gradients.

A tile is 8 x 8 blocks of 4 x 4 pixels, so one 64-bit mask says where an ellipse falls and which blocks still let light
through. A block is two vectors. Its state is planes of 16 values: transmittance (negated once the pixel is done), then
three or six colours; or three gradients and the loss's share of all that lies behind. Both directions walk
from the front, so they make the same decisions. The rules are gsplat's: alpha is capped at 0.999 and skipped under
1/255, and a pixel stops before its transmittance would fall to 1e-4.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import prange

from w2m_ns.kernels.project import CHUNK, FAINTEST, GRADIENT_ROW, ROW
from w2m_ns.kernels.simd import (
    absolute,
    bit_spans,
    clamp,
    exp2,
    floor,
    inline,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    ramp,
    serial,
    some,
    sqrt,
    store,
    store_four,
    take_ticket,
    threaded,
    totals,
    where,
)
from w2m_ns.kernels.tiles import TILE, Tiles

_BLOCK = 112
_AHEAD = 6
_HALF_LOG2E = np.float32(0.7213475204444817)


@inline
def _cell(x: int, y: int) -> int:
    return (y >> 2) * 8 * _BLOCK + (x >> 2) * _BLOCK + (y & 3) * 4 + (x & 3)


@inline
def _window(tiles: Any, tile: int, image: Any) -> Any:
    left, top = tile % tiles.across * TILE, tile // tiles.across * TILE
    return left, top, min(TILE, image.shape[2] - left), min(TILE, image.shape[1] - top)


@serial
def _centres() -> Any:
    """For each block, the x of its eight lanes and the y of its upper half."""
    table = np.empty((64, 2, 8), np.float32)
    for block in range(64):
        for k in range(8):
            table[block, 0, k], table[block, 1, k] = (block & 7) * 4 + (k & 3) + 0.5, (block >> 3) * 4 + (k >> 2) + 0.5
    return table


@inline
def _ellipse(projected: Any, g: int, left: int, top: int, tiles: Any) -> Any:
    """Its centre and inverse covariance, log2 of its alpha at the centre and at the edge, what alpha loses, and the
    factors of the completed square:  a dx² + 2 b dx dy + c dy² = a (dx + dy b / a)² + dy² (a c - b b) / a.

    Far along a needle the terms on the left cancel, and what rounding leaves of them would overflow alpha.
    """
    x, y, level = projected[g, 0] - np.float32(left), projected[g, 1] - np.float32(top), projected[g, 5]
    edge = maximum(level - tiles.cutoff, FAINTEST)
    lowering = exp2(lanes(level - tiles.cutoff)) if tiles.lowered else lanes(0.0)
    a, b, narrow = projected[g, 2], projected[g, 3], np.float32(1) / projected[g, 2]
    square = _HALF_LOG2E * a, b * narrow, _HALF_LOG2E * projected[g, 7] * narrow
    return x, y, a, b, projected[g, 4], level, edge, lowering, square


@inline
def _cover(ellipse: Any, det: Any) -> int:
    """The blocks that the ellipse reaches: its exact extent in x within each of the eight rows of blocks."""
    x, y, a, b, c, level, edge, _, _ = ellipse
    limit = (level - edge) * 1.3870
    low = ramp(0.0) * 4.0 + 0.5 - y
    turn = b * sqrt(limit / (c * det))
    widest_left, widest_right = clamp(turn, low, low + 3.0), clamp(0.0 - turn, low, low + 3.0)
    room_left, room_right = a * limit - det * widest_left * widest_left, a * limit - det * widest_right * widest_right
    narrow = np.float32(1) / a
    first = x - (b * widest_left + sqrt(maximum(room_left, 0.0))) * narrow
    last = x - (b * widest_right - sqrt(maximum(room_right, 0.0))) * narrow
    start, stop = clamp(floor(first * 0.25 + 0.124), 0.0, 8.0), clamp(floor(last * 0.25 + 0.876), 0.0, 8.0)
    return bit_spans(start, where(maximum(room_left, room_right) > 0.0, maximum(stop, start), start))


@inline
def _blend(ellipse: Any, dx: Any, dy: Any, state: Any, at: int) -> Any:
    """Lays the Gaussian on eight pixels. Returns its alpha (0 where not drawn) and the light before and after."""
    _, _, _, _, _, level, edge, lowering, (across, shear, along) = ellipse
    slant = dx + shear * dy
    power = level - (along * dy) * dy - (across * slant) * slant
    alpha = where(power > edge, minimum(exp2(power) - lowering, 0.999), 0.0)
    before = load(state, at)
    after = before - before * alpha
    lit = after > 1e-4
    after = where(lit, after, 0.0 - absolute(before))
    store(state, at, after)
    return where(lit, alpha, 0.0), before, after


@inline
def _triple(colours: Any, g: int, column: int) -> Any:
    return colours[g, column], colours[g, column + 1], colours[g, column + 2]


@inline
def _add(state: Any, at: int, weight: Any, colour: Any) -> None:
    store(state, at, load(state, at) + weight * colour[0])
    store(state, at + 16, load(state, at + 16) + weight * colour[1])
    store(state, at + 32, load(state, at + 32) + weight * colour[2])


@inline
def _clear(state: Any, width: int, height: int) -> int:
    """Empties a tile, and returns the blocks that lie inside the picture."""
    inside = 0
    for block in range(64):
        for k in range(0, _BLOCK, 8):
            store(state, block * _BLOCK + k, 1.0 if k < 16 else 0.0)
        if (block & 7) * 4 < width and (block >> 3) * 4 < height:
            inside |= 1 << block
    return inside


@serial
def _forward(projected: Any, colours: Any, tiles: Any, again: bool, counter: Any, image: Any) -> None:
    channels = colours.shape[1]
    state, centres, entries, blocks = np.empty(64 * _BLOCK, np.float32), _centres(), tiles.entries, tiles.blocks
    while True:
        ticket = take_ticket(counter)
        if ticket >= len(tiles.queue):
            break
        tile = tiles.queue[ticket]
        left, top, width, height = _window(tiles, tile, image)
        alive, end = _clear(state, width, height), tiles.starts[tile + 1]
        for e in range(tiles.starts[tile], end):
            soon = entries[min(e + _AHEAD, end - 1), 0]
            prefetch(projected, ROW * soon)
            prefetch(colours, channels * soon)
            g = entries[e, 0]
            ellipse = _ellipse(projected, g, left, top, tiles)
            todo = blocks[e] if again else _cover(ellipse, projected[g, 7]) & alive
            blocks[e] = todo
            first, last = _triple(colours, g, 0), _triple(colours, g, channels - 3)
            while todo:
                block = lowest_bit(todo)
                todo &= todo - 1
                dx, dy = load(centres, 16 * block) - ellipse[0], load(centres, 16 * block + 8) - ellipse[1]
                light = lanes(0.0)
                for half in range(2):
                    at = block * _BLOCK + 8 * half
                    alpha, before, after = _blend(ellipse, dx, dy, state, at)
                    weight, light, dy = alpha * before, maximum(light, after), dy + 2.0
                    _add(state, at + 16, weight, first)
                    if channels == 6:
                        _add(state, at + 64, weight, last)
                alive &= ~(np.int64(not some(light > 0.0)) << block)
            if not alive:
                break
        for y in range(height):
            for x in range(width):
                at = _cell(x, y)
                for k in range(channels):
                    image[k, top + y, left + x] = state[at + 16 * k + 16]
                image[channels, top + y, left + x] = abs(state[at])


@inline
def _next_drawn_tile(tiles: Any, counter: Any) -> int:
    """The next tile with entries for this thread, or -1. The queue is fullest first, so an empty one ends it."""
    ticket = take_ticket(counter)
    if ticket >= len(tiles.queue):
        return -1
    tile = tiles.queue[ticket]
    return tile if tiles.starts[tile + 1] > tiles.starts[tile] else -1


@inline
def _start_backward(state: Any, window: Any, d_image: Any) -> None:
    left, top, width, height = window
    state[:] = 0
    for y in range(height):
        for x in range(width):
            state[_cell(x, y)] = 1
            for k in range(4):
                state[_cell(x, y) + 16 * k + 16] = d_image[k, top + y, left + x]


@serial
def _backward(projected: Any, colours: Any, tiles: Any, image: Any, d_image: Any, counter: Any, shares: Any) -> None:
    state, centres, entries, blocks = np.empty(64 * _BLOCK, np.float32), _centres(), tiles.entries, tiles.blocks
    while True:
        tile = _next_drawn_tile(tiles, counter)
        if tile < 0:
            break
        end = tiles.starts[tile + 1]
        left, top, width, height = window = _window(tiles, tile, image)
        _start_backward(state, window, d_image)
        for y in range(height):
            for x in range(width):
                whole = np.float32(0)
                for k in range(4):
                    whole += image[k, top + y, left + x] * d_image[k, top + y, left + x]
                state[_cell(x, y) + 64] = whole
        for e in range(tiles.starts[tile], end):
            soon = min(e + _AHEAD, end - 1)
            prefetch(projected, ROW * entries[soon, 0])
            prefetch(colours, 3 * entries[soon, 0])
            prefetch(shares, GRADIENT_ROW * entries[soon, 1])
            g, todo = entries[e, 0], blocks[e]
            if not todo:  # Hidden, or only its bounding box reaches this tile.
                store(shares, GRADIENT_ROW * entries[e, 1], 0.0)
                store_four(shares, GRADIENT_ROW * entries[e, 1] + 8, 0.0)
                continue
            _, _, a, b, c, _, _, _, _ = ellipse = _ellipse(projected, g, left, top, tiles)
            colour = _triple(colours, g, 0)
            by_x = by_y = by_xx = by_xy = by_yy = by_level = absgrad = by_red = by_green = by_blue = lanes(0.0)
            while todo:
                block = lowest_bit(todo)
                todo &= todo - 1
                dx, dy = load(centres, 16 * block) - ellipse[0], load(centres, 16 * block + 8) - ellipse[1]
                for half in range(2):
                    at = block * _BLOCK + 8 * half
                    alpha, before, _ = _blend(ellipse, dx, dy, state, at)
                    weight = alpha * before
                    red, green, blue = load(state, at + 16), load(state, at + 32), load(state, at + 48)
                    by_red, by_green, by_blue = (
                        by_red + weight * red,
                        by_green + weight * green,
                        by_blue + weight * blue,
                    )
                    own = weight * (red * colour[0] + green * colour[1] + blue * colour[2])
                    behind = load(state, at + 64) - own
                    store(state, at + 64, behind)
                    push = where(alpha < 0.999, own - behind * alpha / (1.0 - alpha), 0.0)
                    push_x, push_y = push * dx, push * dy
                    by_level, by_x, by_y = by_level + push, by_x + push_x, by_y + push_y
                    by_xx, by_xy, by_yy = by_xx + push_x * dx, by_xy + push_x * dy, by_yy + push_y * dy
                    absgrad += absolute(a * push_x + b * push_y) + absolute(b * push_x + c * push_y)
                    dy += 2.0
            at = GRADIENT_ROW * entries[e, 1]
            store_four(shares, at, totals(a * by_x + b * by_y, b * by_x + c * by_y, -0.5 * by_xx, 0.0 - by_xy))
            store_four(shares, at + 4, totals(-0.5 * by_yy, by_level, absgrad, 0.0))
            store_four(shares, at + 8, totals(by_red, by_green, by_blue, 0.0))


@serial
def _backward_colours(projected: Any, tiles: Any, d_image: Any, counter: Any, shares: Any) -> None:
    state, centres, entries, blocks = np.empty(64 * _BLOCK, np.float32), _centres(), tiles.entries, tiles.blocks
    while True:
        tile = _next_drawn_tile(tiles, counter)
        if tile < 0:
            break
        end = tiles.starts[tile + 1]
        window = _window(tiles, tile, d_image)
        _start_backward(state, window, d_image)
        for e in range(tiles.starts[tile], end):
            soon = min(e + _AHEAD, end - 1)
            prefetch(projected, ROW * entries[soon, 0])
            prefetch(shares, 4 * entries[soon, 1])
            todo, ellipse = blocks[e], _ellipse(projected, entries[e, 0], window[0], window[1], tiles)
            red = green = blue = extra = lanes(0.0)
            while todo:
                block = lowest_bit(todo)
                todo &= todo - 1
                dx, dy = load(centres, 16 * block) - ellipse[0], load(centres, 16 * block + 8) - ellipse[1]
                for half in range(2):
                    at = block * _BLOCK + 8 * half
                    alpha, before, _ = _blend(ellipse, dx, dy, state, at)
                    weight, dy = alpha * before, dy + 2.0
                    red, green = red + weight * load(state, at + 16), green + weight * load(state, at + 32)
                    blue, extra = blue + weight * load(state, at + 48), extra + weight * load(state, at + 64)
            store_four(shares, 4 * entries[e, 1], totals(red, green, blue, extra))


@threaded
def _forward_all(projected: Any, colours: Any, tiles: Any, again: bool, counter: Any, image: Any, threads: int) -> None:
    for _ in prange(threads):
        _forward(projected, colours, tiles, again, counter, image)


@threaded
def _backward_all(
    projected: Any, colours: Any, tiles: Any, image: Any, d_image: Any, counter: Any, shares: Any, threads: int
) -> None:
    for _ in prange(threads):
        _backward(projected, colours, tiles, image, d_image, counter, shares)


@threaded
def _backward_colours_all(projected: Any, tiles: Any, d_image: Any, counter: Any, shares: Any, threads: int) -> None:
    for _ in prange(threads):
        _backward_colours(projected, tiles, d_image, counter, shares)


@serial
def _sum(shares: Any, slots: Any, out: Any, start: int, stop: int) -> None:
    row = out.shape[1]
    for i in range(start, stop):
        low = high = lanes(0.0)
        for slot in range(slots[i], slots[i + 1]):
            low, high = low + load(shares, row * slot), high + load(shares, row * slot + row - 4)
        if row > 4:
            store(out, row * i, low)
        store_four(out, row * i + row - 4, high)


@threaded
def _sum_all(shares: Any, slots: Any, out: Any, threads: int) -> None:
    for worker in prange(threads):
        for start in range(np.int64(worker) * CHUNK, len(out), threads * CHUNK):
            _sum(shares, slots, out, start, min(start + CHUNK, len(out)))


def _shares(tiles: Tiles, row: int) -> np.ndarray:
    """A gradient row per entry, and a zeroed one more so that whole vectors can be read at the end."""
    shares = np.empty((len(tiles.entries) + 1, row), np.float32)
    shares[-1] = 0
    return shares


def forward(
    projected: np.ndarray, colours: np.ndarray, tiles: Tiles, width: int, height: int, threads: int, again: bool = False
) -> np.ndarray:
    """[N, 3 or 6] colours over black, and transmittance. `again` reuses the blocks that an earlier call found."""
    if colours.shape not in ((len(projected), 3), (len(projected), 6)):
        raise ValueError(f"cannot blend values of shape {colours.shape} for {len(projected)} Gaussians")
    image = np.empty((colours.shape[1] + 1, height, width), np.float32)
    _forward_all(projected, colours, tiles, again, np.zeros(1, np.int64), image, threads)
    return image


def backward(
    projected: np.ndarray, colours: np.ndarray, tiles: Tiles, image: np.ndarray, d_image: np.ndarray, threads: int
) -> np.ndarray:
    """[N, GRADIENT_ROW], the same for any number of threads."""
    shares, out = _shares(tiles, GRADIENT_ROW), np.empty((len(projected), GRADIENT_ROW), np.float32)
    _backward_all(projected, colours, tiles, image, d_image, np.zeros(1, np.int64), shares, threads)
    _sum_all(shares, tiles.slots, out, threads)
    return out


def backward_colours(projected: np.ndarray, tiles: Tiles, d_image: np.ndarray, threads: int) -> np.ndarray:
    """[4, H, W] to [N, 4]: the gradient by colour alone, for four channels."""
    shares, out = _shares(tiles, 4), np.empty((len(projected), 4), np.float32)
    _backward_colours_all(projected, tiles, d_image, np.zeros(1, np.int64), shares, threads)
    _sum_all(shares, tiles.slots, out, threads)
    return out
