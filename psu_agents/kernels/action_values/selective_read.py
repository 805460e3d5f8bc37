"""Two attention reads of a memory without weights: across lags, and across inputs."""

from typing import NamedTuple

import numpy as np

from psu_agents.core.action_values.spec import HIGH_PASS_RATE, NORM_EPSILON, READ_GAIN
from psu_agents.kernels.action_values.layers import (
    Matrices,
    Offsets,
    Sizes,
    add_scaled,
    apply_affine,
    backpropagate_affine,
    compute_dot,
    compute_exponential,
    copy_entries,
)
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import FLUSH_THRESHOLD, Array, clear
from psu_agents.kernels.simd.lanes import (
    LANES,
    absolute,
    extract_lane,
    load,
    load_masked,
    make_zeros,
    mask_first_lanes,
    maximum,
    reduce_sum,
    store,
    where,
)


class ReadCache(NamedTuple):
    prior: Array
    query: Array
    slopes: Array
    d_query: Array
    attention: Array
    d_attention: Array


@inline
def _get_table_row(sizes: Sizes, at: Offsets, state: Array, clock: int) -> int:
    return int(min(max(0.0, state[at.clocks + clock]), sizes.lags - 1))


@inline
def _get_bin(sizes: Sizes, at: Offsets, state: Array, index: int) -> int:
    return int(min(max(0.0, state[at.counts + index]), sizes.count_bins - 1))


@inline
def advance_delay_line(sizes: Sizes, at: Offsets, old: Array, new: Array, means: Array) -> None:
    for index in range(sizes.inputs):
        centered = new[at.inputs + index] - np.float32(means[index])
        average = old[at.averages + index]
        average += np.float32(HIGH_PASS_RATE) * (centered - average)
        new[at.averages + index] = average if abs(average) > FLUSH_THRESHOLD else 0
        if sizes.lags:
            start = at.delay_line + index * sizes.lags
            new[start] = centered - average
            copy_entries(old[start:], new[start + 1 :], sizes.lags - 1)


@inline
def _convert_logits(cache: ReadCache) -> None:
    """Replace the logits in ``cache.query`` by the query, and keep its slopes before the norm."""
    query = cache.query
    largest = np.float32(0)
    maxima = make_zeros(1)
    for lag in range(0, len(query), LANES):
        maxima = maximum(maxima, absolute(load(query, lag)))
    for lane in range(LANES):
        largest = max(largest, extract_lane(maxima, lane))
    for lag in range(0, len(query), LANES):
        logits = load(query, lag)
        prior = load(cache.prior, lag)
        rising = compute_exponential(logits - largest)
        falling = compute_exponential(0 - logits - largest)
        store(query, lag, prior * (rising - falling))
        store(cache.slopes, lag, prior * (rising + falling))
    factor = np.float32(1 / np.sqrt(compute_dot(query, query) + NORM_EPSILON))
    for lag in range(0, len(query), LANES):
        store(query, lag, factor * load(query, lag))
        store(cache.slopes, lag, factor * load(cache.slopes, lag))


@inline
def _apply_softmax(logits: Array, count: int) -> None:
    """On the first ``count`` entries. The padding becomes 0."""
    largest = logits[0]
    sums = make_zeros(1)
    for index in range(count):
        largest = max(largest, logits[index])
    for start in range(0, len(logits), LANES):
        values = compute_exponential(load(logits, start) - largest)
        store(logits, start, where(mask_first_lanes(count - start), values, 0))
        sums += load(logits, start)
    for start in range(0, len(logits), LANES):
        store(logits, start, load(logits, start) / reduce_sum(sums))


@inline
def compute_reads(
    weights: Matrices, sizes: Sizes, at: Offsets, state: Array, cache: ReadCache, out: Array
) -> None:
    """Write the read across lags, and then the read across inputs."""
    query = cache.query
    attention = cache.attention
    clear(query)
    add_scaled(query, 1.0, weights.lag_table[sizes.lags])
    for clock in range(sizes.inputs + 1):
        row = weights.lag_table[_get_table_row(sizes, at, state, clock)]
        add_scaled(query, weights.clock_gates[0, clock], row)
    _convert_logits(cache)
    for index in range(sizes.inputs):
        line = state[at.delay_line + index * sizes.lags :][: sizes.lags]
        sums = make_zeros(1)
        for lag in range(0, sizes.lags, LANES):
            sums += load_masked(line, lag) * load(query, lag)
        out[index] = READ_GAIN * reduce_sum(sums)

    apply_affine(weights.count_query, state[at.inputs :], attention)
    _apply_softmax(attention, sizes.inputs)
    histogram = out[sizes.inputs :]
    for count in range(sizes.count_bins):
        histogram[count] = 0
    for index in range(sizes.inputs):
        histogram[_get_bin(sizes, at, state, index)] += attention[index]


@inline
def backpropagate_reads(
    weights: Matrices,
    gradients: Matrices,
    sizes: Sizes,
    at: Offsets,
    state: Array,
    cache: ReadCache,
    d_out: Array,
) -> None:
    query = cache.query
    slopes = cache.slopes
    d_query = cache.d_query
    attention = cache.attention
    d_attention = cache.d_attention
    clear(d_query)
    for index in range(sizes.inputs):
        line = state[at.delay_line + index * sizes.lags :][: sizes.lags]
        factor = np.float32(READ_GAIN) * d_out[index]
        for lag in range(0, sizes.lags, LANES):
            store(d_query, lag, load(d_query, lag) + factor * load_masked(line, lag))
    projection = compute_dot(query, d_query)
    for lag in range(0, len(query), LANES):  # to the gradient of the logits
        d_weight = load(d_query, lag) - projection * load(query, lag)
        store(d_query, lag, load(slopes, lag) * d_weight)
    add_scaled(gradients.lag_table[sizes.lags], 1.0, d_query)
    for clock in range(sizes.inputs + 1):
        row = _get_table_row(sizes, at, state, clock)
        add_scaled(gradients.lag_table[row], weights.clock_gates[0, clock], d_query)
        gradients.clock_gates[0, clock] += compute_dot(weights.lag_table[row], d_query)

    for index in range(sizes.inputs):
        d_attention[index] = d_out[sizes.inputs + _get_bin(sizes, at, state, index)]
    mean = compute_dot(attention, d_attention)
    for index in range(sizes.inputs):
        d_attention[index] = attention[index] * (d_attention[index] - mean)
    inputs = state[at.inputs :]
    backpropagate_affine(weights.count_query, gradients.count_query, inputs, d_attention, d_out[:0])
