"""Dense layers: how weights are tiled, and the products with them.

A layer is a matrix, some blocks of which may be absent. Its columns are cut into tiles of one to
four registers, each stored row by row, so that a product streams through memory once while its
sums stay in registers.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from psu_agents.kernels.simd.compiling import inline, subroutine
from psu_agents.kernels.simd.functions import Array
from psu_agents.kernels.simd.lanes import (
    LANES,
    Vector,
    allocate_aligned,
    load,
    load_like,
    make_zeros,
    mask_first_lanes,
    prevent_fusion,
    reduce_sum,
    reduce_sums,
    round_up,
    store,
    where,
)

WEIGHTS, AVERAGE, ADAM_MEAN, ADAM_SQUARE = range(4)
"""The buffers of a layer. TD(0) needs only the first."""

_ROW_GROUP = 8  # ``compute_row_dots`` takes this many rows at a time


class Layer(NamedTuple):
    values: Array  # [copy, buffer, position]
    tiles: Array  # [tiles, the fields of Tile]
    update_counts: Array  # [copy]


class Tile(NamedTuple):
    position: int
    top: int
    bottom: int
    column: int
    width: int


def make_layer(
    blocks: Iterable[tuple[range, range]], copy_count: int, buffer_count: int, flat_size: int = 0
) -> Layer:
    """A layer of zeros from its blocks of (rows, columns). Columns come in whole registers.

    The first ``flat_size`` positions belong to no block.
    """
    tiles = []
    size = round_up(flat_size)
    for rows, columns in blocks:
        starts = np.array(columns[::LANES])
        for group in np.array_split(starts, -(-len(starts) // 4)) if len(starts) else ():
            tiles.append(Tile(size, rows.start, rows.stop, group[0], LANES * len(group)))
            size += round_up(len(rows), _ROW_GROUP) * tiles[-1].width
    values = allocate_aligned(copy_count, buffer_count, size + LANES)
    return Layer(values, np.array(tiles, np.intp).reshape(-1, 5), np.zeros(copy_count, np.int64))


def compute_positions(layer: Layer, rows: int, columns: int) -> Array:
    """Where each entry of the matrix is stored."""
    table = np.full((rows, columns), -1, np.int32)
    for start, top, bottom, column, width in layer.tiles:
        stored = np.arange(start, start + (bottom - top) * width)
        table[top:bottom, column : column + width] = stored.reshape(-1, width)
    return table


@inline
def _get_tile(tiles: Array, t: int) -> Tile:
    return Tile(tiles[t, 0], tiles[t, 1], tiles[t, 2], tiles[t, 3], tiles[t, 4])


@inline
def get_copy_index(layer: Layer, action_index: int) -> int:
    """The last copy of the weights serves all larger action indices."""
    return min(action_index, len(layer.values) - 1)


def map_over_tiles(body: Callable[..., None]) -> Callable[..., None]:
    """Turn ``body(zero, values, tile, arguments)`` into ``f(layer, copy, buffer, arguments)``.

    ``zero`` is as wide as the tile, so the body is compiled once for each width.
    """
    run_on_tile = inline(body)

    def run_on_layer(layer: Layer, copy_index: int, buffer_index: int, arguments: Any) -> None:
        values = layer.values[np.uintp(copy_index)][np.uintp(buffer_index) :]
        tiles = layer.tiles
        for t in range(len(tiles)):
            tile = _get_tile(tiles, t)
            if tile.width == 4 * LANES:
                run_on_tile(make_zeros(4), values, tile, arguments)
            elif tile.width == 3 * LANES:
                run_on_tile(make_zeros(3), values, tile, arguments)
            elif tile.width == 2 * LANES:
                run_on_tile(make_zeros(2), values, tile, arguments)
            else:
                run_on_tile(make_zeros(1), values, tile, arguments)

    run_on_layer.__qualname__ = f"{body.__name__}_over_tiles"
    return inline(run_on_layer)


@subroutine
def matvec(layer: Layer, copy_index: int, buffer_index: int, arguments: Any) -> None:
    """out = x @ W. Whole tiles go two at a time, which hides the latency of the sums."""
    x, out = arguments
    w = layer.values[np.uintp(copy_index), np.uintp(buffer_index)]
    tiles = layer.tiles
    while len(tiles) > 1:
        left = _get_tile(tiles, 0)
        right = _get_tile(tiles, 1)
        if left[1:3] != right[1:3] or left.width + right.width < 8 * LANES:
            break
        sums = other_sums = make_zeros(4)
        for row in range(np.uintp(left.top), np.uintp(left.bottom)):
            offset = (np.intp(row) - left.top) * 4 * LANES
            sums += x[row] * load_like(w, left.position + offset, sums)
            other_sums += x[row] * load_like(w, right.position + offset, sums)
        store(out, left.column, sums)
        store(out, right.column, other_sums)
        tiles = tiles[2:]
    _matvec_tile(
        Layer(layer.values, tiles, layer.update_counts), copy_index, buffer_index, arguments
    )


@map_over_tiles
def _matvec_tile(sums: Vector, w: Array, tile: Tile, arguments: Any) -> None:
    x, out = arguments
    p = tile.position
    for row in range(np.uintp(tile.top), np.uintp(tile.bottom)):
        sums += x[row] * load_like(w, p, sums)
        p += tile.width
    store(out, tile.column, sums)


@map_over_tiles
def _matvec_pair(sums: Vector, w: Array, tile: Tile, arguments: Any) -> None:
    """``matvec`` for two inputs, bit for bit, with each weight loaded once."""
    x, out, other_x, other_out = arguments
    other_sums = sums
    p = tile.position
    for row in range(np.uintp(tile.top), np.uintp(tile.bottom)):
        weights = load_like(w, p, sums)
        sums = sums + x[row] * weights
        other_sums = other_sums + other_x[row] * weights
        p += tile.width
    store(out, tile.column, sums)
    store(other_out, tile.column, other_sums)


@subroutine
def matvec_timesteps(layer: Layer, cache: Any, timesteps: Array, xs: Array, outs: Array) -> None:
    """``matvec`` for each timestep. Two on the same weights share a pass over them."""
    unpaired = cache.unpaired
    for timestep in timesteps:
        copy_index = get_copy_index(layer, cache.action_indices[timestep])
        buffer_index = cache.buffer_indices[timestep]
        other = unpaired[buffer_index, copy_index]
        if other:
            _matvec_pair(
                layer,
                copy_index,
                buffer_index,
                (xs[other], outs[other], xs[timestep], outs[timestep]),
            )
        unpaired[buffer_index, copy_index] = np.uintp(0) if other else timestep
    for timestep in timesteps:
        copy_index = get_copy_index(layer, cache.action_indices[timestep])
        buffer_index = cache.buffer_indices[timestep]
        if unpaired[buffer_index, copy_index] == timestep:
            matvec(layer, copy_index, buffer_index, (xs[timestep], outs[timestep]))
            unpaired[buffer_index, copy_index] = 0


@map_over_tiles
def update_and_matvec(sums: Vector, w: Array, tile: Tile, arguments: Any) -> None:
    """W += outer(x_old, delta), then out = x @ W, in one pass over the weights."""
    x_old, delta, x, out = arguments
    change = load_like(delta, tile.column, sums)
    p = tile.position
    for row in range(np.uintp(tile.top), np.uintp(tile.bottom)):
        weights = load_like(w, p, sums) + prevent_fusion(x_old[row] * change)
        sums += x[row] * weights
        store(w, p, weights)
        p += tile.width
    store(out, tile.column, sums)


@map_over_tiles
def backward_and_update(sums: Vector, w: Array, tile: Tile, arguments: Any) -> None:
    """out = delta @ W, then W += outer(delta, x), on these ``rows`` of a layer of one block."""
    rows, delta, x, out = arguments
    inputs = load_like(x, tile.column, sums)
    for row in rows:
        p = tile.position + np.intp(row) * tile.width
        weights = load_like(w, p, sums)
        sums += delta[row] * weights
        store(w, p, weights + prevent_fusion(delta[row] * inputs))
    store(out, tile.column, sums)


@inline
def matvec_transposed(layer: Layer, copy_index: int, buffer_index: int, arguments: Any) -> None:
    """out[:rows] += W @ x. Up to a register past those rows may change too, and the range
    ``skipped_rows`` may be left unchanged."""
    x, out, rows, skipped_rows = arguments
    w = layer.values[np.uintp(copy_index), np.uintp(buffer_index)]
    tiles = layer.tiles
    start = 0
    for stop in range(1, len(tiles) + 1):
        first = tiles[np.uintp(start), 1]
        last = tiles[np.uintp(start), 2]
        if stop < len(tiles) and (tiles[stop, 1], tiles[stop, 2]) == (first, last):
            continue
        bottom = min(last, rows)
        for top in range(first, bottom, LANES):
            if not skipped_rows[0] <= top <= skipped_rows[1] - LANES:
                sums = compute_row_dots(w, tiles[start:stop], top - first, bottom - top, x)
                store(out, top, load(out, top) + sums)
        start = stop


@inline
def compute_row_dots(w: Array, tiles: Array, row: int, count: int, x: Array) -> Vector:
    """A register of W @ x from this row of a block on, of which ``count`` rows are needed."""
    sums = _compute_eight_row_dots(w, tiles, row, x)
    if LANES > _ROW_GROUP:
        more = (
            _compute_eight_row_dots(w, tiles, row + _ROW_GROUP, x)
            if count > _ROW_GROUP
            else make_zeros(1)
        )
        return where(mask_first_lanes(_ROW_GROUP), sums, more)
    return sums


@inline
def _compute_eight_row_dots(w: Array, tiles: Array, row: int, x: Array) -> Vector:
    """A horizontal sum is slow, so it comes after all tiles."""
    a = b = c = d = e = f = g = h = make_zeros(1)
    for t in range(np.uintp(len(tiles))):
        column = tiles[t, 3]
        step = tiles[t, 4]
        p = tiles[t, 0] + row * step
        end = column + step
        while column < end:
            inputs = load(x, column)
            a, b = a + inputs * load(w, p), b + inputs * load(w, p + step)
            c, d = c + inputs * load(w, p + 2 * step), d + inputs * load(w, p + 3 * step)
            e, f = e + inputs * load(w, p + 4 * step), f + inputs * load(w, p + 5 * step)
            g, h = g + inputs * load(w, p + 6 * step), h + inputs * load(w, p + 7 * step)
            column = column + LANES
            p = p + LANES
    return reduce_sums((a, b, c, d, e, f, g, h))


@inline
def compute_input_dot_products(layer: Layer, x_old: Array, x: Array, out: Array) -> None:
    """For each column, x_old · x over the rows that it has. Adding outer(x_old, delta) to W adds
    that times delta to x @ W."""
    tiles = layer.tiles
    top = 0
    bottom = 0
    dot_product = np.float32(0)
    for t in range(len(tiles)):
        if (tiles[t, 1], tiles[t, 2]) != (top, bottom):
            top = tiles[t, 1]
            bottom = tiles[t, 2]
            sums = make_zeros(1)
            for row in range(top, bottom, LANES):
                sums += where(mask_first_lanes(bottom - row), load(x_old, row) * load(x, row), 0)
            dot_product = reduce_sum(sums)
        for c in range(tiles[t, 3], tiles[t, 3] + tiles[t, 4], LANES):
            store(out, c, dot_product)
