"""The action-value network: its predictions from a state, and the gradient of its loss."""

from typing import NamedTuple

import numpy as np

from psu_agents.core.action_values.spec import (
    CONTEXT_SIZE,
    HIDDEN_GAIN,
    HIDDEN_SIZE,
    POOLED_SIZE,
    RETURN_LOSS_WEIGHT,
    VALUES_PER_ACTION,
)
from psu_agents.kernels.action_values.action_memory import (
    CONTEXT,
    D_CONTEXT,
    HEADS,
    RowCache,
    backpropagate_row,
    compute_first_layer,
    compute_row_heads,
)
from psu_agents.kernels.action_values.layers import (
    Matrices,
    Offsets,
    Sizes,
    apply_affine,
    apply_relu,
    backpropagate_affine,
    backpropagate_relu,
)
from psu_agents.kernels.action_values.selective_read import (
    ReadCache,
    backpropagate_reads,
    compute_reads,
)
from psu_agents.kernels.simd.compiling import inline, subroutine
from psu_agents.kernels.simd.functions import Array, clear

FIRST, SECOND, D_HIDDEN, D_LAYER, STATE_VALUE = range(5)
"""The rows of ``Cache.vectors``."""


class Cache(NamedTuple):
    """The activations of one state. Where there are two rows, the second is the gradient."""

    head_inputs: Array  # [HIDDEN_GAIN * hidden, features]
    heads: Array
    hidden: Array  # [hidden, pooled values]
    vectors: Array
    reads: ReadCache
    rows: RowCache


@subroutine
def _compute_trunk(
    weights: Matrices, sizes: Sizes, at: Offsets, state: Array, cache: Cache
) -> None:
    """Everything but the rows and the state's value."""
    size = sizes.inputs
    head_inputs = cache.head_inputs[0]
    hidden = cache.hidden
    features = head_inputs[HIDDEN_SIZE:]
    first = cache.vectors[FIRST]
    second = cache.vectors[SECOND]
    for index in range(size):
        features[index] = state[at.inputs + index]
    for index in range(2 * size + CONTEXT_SIZE):  # three consecutive fields
        features[size + index] = state[at.initial_observation + index]
    if sizes.lags:
        compute_reads(weights, sizes, at, state, cache.reads, features[3 * size + CONTEXT_SIZE :])
    apply_affine(weights.first_layer, features, first)
    apply_relu(first)
    apply_affine(weights.second_layer, first, second)
    apply_relu(second)
    for unit in range(HIDDEN_SIZE):
        hidden[unit] = first[unit] + second[unit]
        head_inputs[unit] = np.float32(HIDDEN_GAIN) * hidden[unit]
    apply_affine(weights.action_heads, head_inputs, cache.heads[0])
    apply_affine(weights.row_context, hidden, cache.rows.vectors[CONTEXT])


@inline
def _compute_state_value(weights: Matrices, at: Offsets, state: Array, cache: Cache) -> float:
    for index in range(POOLED_SIZE):
        cache.hidden[HIDDEN_SIZE + index] = state[at.value_summary + CONTEXT_SIZE + index]
    apply_affine(weights.state_head, cache.hidden, cache.vectors[STATE_VALUE])
    return cache.vectors[STATE_VALUE, 0]


@inline
def predict_values(
    weights: Matrices, sizes: Sizes, at: Offsets, state: Array, cache: Cache, centers: bool
) -> None:
    """Complete the state's ``value_summary``, and write its ``action_values``."""
    _compute_trunk(weights, sizes, at, state, cache)
    heads = cache.heads[0]
    rows = cache.rows
    values = state[at.action_values :]
    for action in range(sizes.rows):
        compute_first_layer(weights.first_row_layer, sizes, at, state, rows, action)
    for action in range(sizes.actions):
        reward = heads[2 * action]
        discounted = heads[2 * action + 1]
        novelty = np.float32(0)
        if sizes.rows:
            layers = weights.second_row_layer, weights.row_heads
            compute_row_heads(layers[0], layers[1], sizes.row_units, rows, action)
            reward += rows.vectors[HEADS, 0]
            discounted += rows.vectors[HEADS, 1]
            novelty = rows.rows[action, 1]
        start = VALUES_PER_ACTION * action
        values[start] = reward
        values[start + 1] = discounted
        values[start + 2] = novelty
    pooled = state[at.value_summary + CONTEXT_SIZE :]
    for kind in range(VALUES_PER_ACTION):
        mean = 0.0
        largest = values[kind]
        for index in range(kind, len(values), VALUES_PER_ACTION):
            mean += values[index] / sizes.actions
            largest = max(largest, values[index])
        if kind < 2:
            baseline = heads[2 * sizes.actions + kind]
            pooled[kind], pooled[2 + kind] = baseline + mean, baseline + largest
        for index in range(kind, len(values) if centers else 0, VALUES_PER_ACTION):
            values[index] -= mean
    pooled[POOLED_SIZE] = _compute_state_value(weights, at, state, cache)


@inline
def accumulate_gradients(
    weights: Matrices,
    gradients: Matrices,
    sizes: Sizes,
    at: Offsets,
    state: Array,
    cache: Cache,
    code: Array,
    action: int,
    targets: tuple[float, float],
) -> None:
    """``code`` ends with the constant 1, and ``action`` is its index if it is one-hot."""
    _compute_trunk(weights, sizes, at, state, cache)
    heads = cache.heads[0]
    d_heads = cache.heads[1]
    rows = cache.rows
    vectors = cache.vectors
    reward_error = -targets[0]
    return_error = -targets[1]
    for entry in range(len(code)):
        reward_error += code[entry] * heads[2 * entry]
        return_error += code[entry] * heads[2 * entry + 1]
    if sizes.rows:
        for offset in range(-1, rows.neighbors.shape[1]):
            source = action if offset < 0 else rows.neighbors[action, offset]
            if source >= 0:
                compute_first_layer(weights.first_row_layer, sizes, at, state, rows, source)
        layers = weights.second_row_layer, weights.row_heads
        compute_row_heads(layers[0], layers[1], sizes.row_units, rows, action)
        reward_error += rows.vectors[HEADS, 0]
        return_error += rows.vectors[HEADS, 1]
    return_error *= RETURN_LOSS_WEIGHT
    state_error = _compute_state_value(weights, at, state, cache) - targets[1]

    d_hidden = vectors[D_HIDDEN]
    d_head_inputs = cache.head_inputs[1]
    clear(d_hidden)
    clear(d_head_inputs)
    d_value = vectors[STATE_VALUE]
    d_value[0] = RETURN_LOSS_WEIGHT * state_error
    backpropagate_affine(weights.state_head, gradients.state_head, cache.hidden, d_value, d_hidden)
    if sizes.rows:
        rows.vectors[HEADS, 0] = reward_error
        rows.vectors[HEADS, 1] = return_error
        backpropagate_row(weights, gradients, sizes.row_units, rows, action)
        layer = weights.row_context
        d_layer = gradients.row_context
        d_context = rows.vectors[D_CONTEXT]
        backpropagate_affine(layer, d_layer, cache.hidden, d_context, d_hidden)
    for entry in range(len(code)):
        d_heads[2 * entry] = code[entry] * reward_error
        d_heads[2 * entry + 1] = code[entry] * return_error
    head_inputs = cache.head_inputs[0]
    layer = weights.action_heads
    d_layer = gradients.action_heads
    backpropagate_affine(layer, d_layer, head_inputs, d_heads, d_head_inputs)
    for unit in range(HIDDEN_SIZE):
        d_hidden[unit] += np.float32(HIDDEN_GAIN) * d_head_inputs[unit]

    d_outputs = vectors[D_LAYER]
    features = head_inputs[HIDDEN_SIZE:]
    d_features = d_head_inputs[HIDDEN_SIZE:]
    backpropagate_relu(vectors[SECOND], d_hidden, d_outputs)
    layer = weights.second_layer
    d_layer = gradients.second_layer
    backpropagate_affine(layer, d_layer, vectors[FIRST], d_outputs, d_hidden)
    backpropagate_relu(vectors[FIRST], d_hidden, d_outputs)
    backpropagate_affine(
        weights.first_layer, gradients.first_layer, features, d_outputs, d_features
    )
    if sizes.lags:
        d_reads = d_features[3 * sizes.inputs + CONTEXT_SIZE :]
        backpropagate_reads(weights, gradients, sizes, at, state, cache.reads, d_reads)
