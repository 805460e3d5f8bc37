"""The arrays of the action-value network, and its dense layers.

A matrix is [inputs and a bias, outputs], and its rows are padded to ``BLOCK`` columns. Padding
stays 0. Gradients are those of the loss.
"""

from typing import NamedTuple

import numpy as np

from psu_agents.kernels.simd.compiling import inline, subroutine
from psu_agents.kernels.simd.functions import Array, sigmoid
from psu_agents.kernels.simd.lanes import (
    LANES,
    Vector,
    load,
    load_like,
    load_masked,
    make_zeros,
    maximum,
    reduce_sum,
    store,
    store_masked,
    where,
)

BLOCK = 2 * LANES


class Matrices(NamedTuple):
    """The weights, or their gradients. See ``ActionValueSpec.weight_shapes``."""

    lag_table: Array
    clock_gates: Array
    count_query: Array
    first_layer: Array
    second_layer: Array
    action_heads: Array
    state_head: Array
    row_context: Array
    first_row_layer: Array
    second_row_layer: Array
    row_heads: Array


class Sizes(NamedTuple):
    inputs: int
    lags: int
    count_bins: int
    actions: int
    rows: int
    row_units: int
    cell: int
    board_start: int


class Offsets(NamedTuple):
    """The start of each field in a state. See ``ActionValueSpec.state_shapes``."""

    inputs: int
    counts: int
    clocks: int
    averages: int
    delay_line: int
    board: int
    visits: int
    recencies: int
    mean_outcomes: int
    last_outcomes: int
    initial_observation: int
    observation_counts: int
    value_summary: int
    action_values: int


@subroutine
def apply_affine(weights: Array, x: Array, out: Array) -> None:
    """out = x @ weights[:-1] + weights[-1]. Inputs past the end of ``x`` are 0.

    Rows go two at a time, which hides the latency of the sums.
    """
    bias_row = len(weights) - 1
    count = min(len(x), bias_row)
    for column in range(0, weights.shape[1], BLOCK):
        other_sums = make_zeros(2)
        sums = load_like(weights, (bias_row, column), other_sums)
        for pair in range(count // 2):
            row = np.uintp(2 * pair)
            other_row = np.uintp(2 * pair + 1)
            sums += x[row] * load_like(weights, (row, column), sums)
            other_sums += x[other_row] * load_like(weights, (other_row, column), sums)
        if count % 2:
            sums += x[count - 1] * load_like(weights, (count - 1, column), sums)
        store(out, column, sums + other_sums)


@subroutine
def backpropagate_affine(
    weights: Array, gradients: Array, x: Array, d_out: Array, d_x: Array
) -> None:
    """Add to ``gradients``, and to the first ``len(d_x)`` entries of the gradient of ``x``."""
    bias_row = len(weights) - 1
    for row in range(bias_row + 1):
        factor = x[row] if row < bias_row else np.float32(1)
        if factor:
            add_scaled(gradients[row], factor, d_out)
    for row in range(min(len(d_x), bias_row)):
        d_x[row] += compute_dot(weights[row], d_out)


@inline
def copy_entries(source: Array, target: Array, count: int) -> None:
    """Neither array needs padding."""
    whole_count = count - count % LANES
    last_source = source[:count]
    last_target = target[:count]
    for index in range(0, whole_count, LANES):
        store(target, index, load(source, index))
    if whole_count < count:
        store_masked(last_target, whole_count, load_masked(last_source, whole_count))


@inline
def add_scaled(target: Array, factor: float, source: Array) -> None:
    """target += factor * source, on all of the padded ``target``."""
    for index in range(0, len(target), LANES):
        store(target, index, load(target, index) + np.float32(factor) * load(source, index))


@inline
def compute_dot(padded: Array, other: Array) -> float:
    sums = make_zeros(1)
    for index in range(0, len(padded), LANES):
        sums += load(padded, index) * load(other, index)
    return reduce_sum(sums)


@inline
def apply_relu(values: Array) -> None:
    for index in range(0, len(values), LANES):
        store(values, index, maximum(load(values, index), 0))


@inline
def backpropagate_relu(outputs: Array, d_outputs: Array, d_inputs: Array) -> None:
    for index in range(0, len(outputs), LANES):
        store(d_inputs, index, where(load(outputs, index) > 0, load(d_outputs, index), 0))


@inline
def compute_exponential(x: Vector) -> Vector:
    """exp(x) for x ≤ 0, as the odds of the logistic function."""
    probability = sigmoid(x)
    return probability / (1 - probability)
