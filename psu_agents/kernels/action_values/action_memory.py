"""A row of memory for each action, and the layers that all rows share."""

from typing import NamedTuple

import numpy as np

from psu_agents.core.action_values.spec import NEIGHBOR_GAIN, OWN_ROW_SIZE, RECENCY_DECAYS
from psu_agents.kernels.action_values.layers import (
    Matrices,
    Offsets,
    Sizes,
    add_scaled,
    apply_affine,
    apply_relu,
    backpropagate_affine,
    backpropagate_relu,
    copy_entries,
)
from psu_agents.kernels.simd.compiling import inline, subroutine
from psu_agents.kernels.simd.functions import FLUSH_THRESHOLD, Array, clear

_RECENCY_COUNT = len(RECENCY_DECAYS)

CONTEXT, MESSAGES, SECOND, TOTAL, HEADS, D_CONTEXT, D_TOTAL, D_LAYER = range(8)
"""The rows of ``RowCache.vectors``."""


class RowCache(NamedTuple):
    neighbors: Array  # see ``ActionStructure``
    neighbor_rings: Array
    rows: Array  # [action, entry]
    first: Array  # [action, unit], the outputs of the first layer
    both: Array  # [value and gradient, unit]: the inputs of the second layer
    vectors: Array


@inline
def advance_rows(sizes: Sizes, at: Offsets, old: Array, new: Array, action: int) -> None:
    """Record the new inputs as the outcome of ``action``, which is -1 at a reset."""
    for index in range(at.visits, at.initial_observation if action < 0 else 0):
        new[index] = 0
    for row in range(sizes.rows):
        for index in range(_RECENCY_COUNT):
            position = at.recencies + row * _RECENCY_COUNT + index
            decayed = np.float32(RECENCY_DECAYS[index]) * old[position]
            new[position] = 1 if row == action else decayed * (decayed > FLUSH_THRESHOLD)
    if sizes.rows and action >= 0:
        new[at.visits + action] += 1
        for index in range(sizes.inputs):
            outcome = new[at.inputs + index]
            position = action * sizes.inputs + index
            deviation = outcome - old[at.mean_outcomes + position]
            new[at.mean_outcomes + position] += deviation / new[at.visits + action]
            new[at.last_outcomes + position] = outcome


@subroutine
def compute_first_layer(
    weights: Array, sizes: Sizes, at: Offsets, state: Array, cache: RowCache, action: int
) -> None:
    """Build the row of ``action``, and apply the first layer to it and to the context."""
    row = cache.rows[action]
    size = sizes.inputs
    visits = state[at.visits + action]
    mean = state[at.mean_outcomes + action * size :]
    last = state[at.last_outcomes + action * size :]
    row[0], row[1] = min(visits, 1), 1 / np.sqrt(1 + visits)
    for index in range(_RECENCY_COUNT):
        row[2 + index] = state[at.recencies + action * _RECENCY_COUNT + index]
    similarity = np.float32(0)
    inputs = state[at.inputs :]
    for index in range(np.uintp(sizes.cell if sizes.cell > 1 else size)):
        similarity += last[index] * inputs[index]
    row[OWN_ROW_SIZE - 1] = similarity
    copy_entries(mean, row[OWN_ROW_SIZE:], size)
    copy_entries(last, row[OWN_ROW_SIZE + size :], size)
    start = OWN_ROW_SIZE + 2 * size
    copy_entries(state[at.board + action * sizes.cell :], row[start:], sizes.cell)
    rings = row[start + sizes.cell :]
    gain = np.float32(NEIGHBOR_GAIN)
    for index in range(len(rings)):
        rings[index] = 0
    for offset, neighbor in enumerate(cache.neighbors[action]):
        if neighbor >= 0:
            ring = rings[cache.neighbor_rings[offset] * (2 + size) :]
            ring[0] += gain
            if state[at.visits + neighbor]:
                ring[1] += gain
                for index in range(size):
                    ring[2 + index] += gain * state[at.mean_outcomes + neighbor * size + index]
    apply_affine(weights, row, cache.first[action])
    add_scaled(cache.first[action], 1.0, cache.vectors[CONTEXT])
    apply_relu(cache.first[action])


@subroutine
def compute_row_heads(
    second_layer: Array, heads: Array, units: int, cache: RowCache, action: int
) -> None:
    """From the first layer of ``action`` and its neighbors to ``cache.vectors[HEADS]``."""
    vectors = cache.vectors
    both = cache.both[0]
    clear(vectors[MESSAGES])
    for neighbor in cache.neighbors[action]:
        if neighbor >= 0:
            add_scaled(vectors[MESSAGES], NEIGHBOR_GAIN**2, cache.first[neighbor])
    copy_entries(cache.first[action], both, units)
    copy_entries(vectors[MESSAGES], both[units:], units)
    apply_affine(second_layer, both if cache.neighbors.size else both[:units], vectors[SECOND])
    apply_relu(vectors[SECOND])
    copy_entries(vectors[SECOND], vectors[TOTAL], units)
    add_scaled(vectors[TOTAL], 1.0, cache.first[action])
    apply_affine(heads, vectors[TOTAL], vectors[HEADS])


@inline
def backpropagate_row(
    weights: Matrices, gradients: Matrices, units: int, cache: RowCache, action: int
) -> None:
    """From the gradient in ``cache.vectors[HEADS]`` to that in ``cache.vectors[D_CONTEXT]``."""
    vectors = cache.vectors
    both = cache.both[0]
    d_both = cache.both[1]
    d_total = vectors[D_TOTAL]
    d_layer = vectors[D_LAYER]
    clear(d_total)
    clear(d_both)
    clear(vectors[D_CONTEXT])
    total = vectors[TOTAL]
    d_heads = vectors[HEADS]
    backpropagate_affine(weights.row_heads, gradients.row_heads, total, d_heads, d_total)
    backpropagate_relu(vectors[SECOND], d_total, d_layer)
    second_layer = weights.second_row_layer
    d_second_layer = gradients.second_row_layer
    backpropagate_affine(second_layer, d_second_layer, both, d_layer, d_both)
    for unit in range(units):
        d_total[unit] += d_both[unit]
    for offset in range(-1, cache.neighbors.shape[1]):  # the action itself, then its neighbors
        source = action if offset < 0 else cache.neighbors[action, offset]
        for unit in range(units if offset == 0 else 0):
            d_total[unit] = NEIGHBOR_GAIN**2 * d_both[units + unit]
        if source >= 0:
            backpropagate_relu(cache.first[source], d_total, d_layer)
            add_scaled(vectors[D_CONTEXT], 1.0, d_layer)
            first_layer = weights.first_row_layer
            d_first_layer = gradients.first_row_layer
            row = cache.rows[source]
            backpropagate_affine(first_layer, d_first_layer, row, d_layer, d_layer[:0])
