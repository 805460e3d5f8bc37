"""The loop of the action-value network: for each row, advance the memory, predict, and learn."""

import math
from typing import NamedTuple

import numpy as np

from psu_agents.core.action_values.spec import (
    ADAM_BETAS,
    ADAM_EPSILON,
    BATCH_SIZE,
    CONTEXT_SIZE,
    CONTINUOUS_GAIN,
    COUNT_SCALE,
    DECAY_STEPS,
    DISCOUNT,
    POOLED_SIZE,
    RETURN_GAIN,
)
from psu_agents.core.learner import IDLE, RESET, EncodedBatch
from psu_agents.kernels.action_values.action_memory import advance_rows
from psu_agents.kernels.action_values.layers import (
    Matrices,
    Offsets,
    Sizes,
    copy_entries,
)
from psu_agents.kernels.action_values.network import Cache, accumulate_gradients, predict_values
from psu_agents.kernels.action_values.selective_read import advance_delay_line
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import FLUSH_THRESHOLD, Array, clear
from psu_agents.kernels.simd.lanes import LANES, absolute, load, sqrt, store, where

WEIGHTS, GRADIENTS, ADAM_MEAN, ADAM_SQUARE, LEARNING_RATES = range(5)
"""The rows of ``LearnerArrays.buffers``."""

LOW, HIGH, IS_CONTINUOUS = range(3)
"""The rows of ``LearnerArrays.entry_ranges``."""

ROW_COUNT, STEP_COUNT, REWARD_SQUARE = range(3)
"""The entries of ``LearnerArrays.totals``: two counts of what was learned from, and a mean."""


class LearnerArrays(NamedTuple):
    sizes: Sizes
    offsets: Offsets
    weights: Matrices
    gradients: Matrices
    buffers: Array  # the matrices are views of it
    entry_ranges: Array
    input_means: Array
    totals: Array
    entry_columns: Array  # each entry's raw column, or -1 if it is one-hot
    targets: Array  # see ``InputStructure``
    signs: Array
    action_columns: Array  # [lowest value and stride, raw column]; no columns unless enumerated
    reward_column: int


class Scratch(NamedTuple):
    cache: Cache
    previous: Array
    entries: Array
    code: Array


def advance_states(
    learner: LearnerArrays,
    scratch: Scratch,
    states: Array,
    raw: Array,
    batch: EncodedBatch,
    row_indices: Array,
    learn: bool,
) -> None:
    """Advance ``states[stream]`` by the rows in ``row_indices[vector step, stream]``."""
    sizes = learner.sizes
    at = learner.offsets
    previous = scratch.previous
    is_enumerated = learner.action_columns.size > 0
    for step in range(len(row_indices)):
        for stream, row in enumerate(row_indices[step]):
            if row == IDLE:
                continue
            state = states[stream]
            is_first = batch.action_indices[row] == RESET
            if is_first:
                clear(previous)
            else:
                copy_entries(state, previous, len(state))
            action = (
                -1 if is_first else _encode_action(learner, raw[row], batch.inputs[row], scratch)
            )
            _scale_entries(learner, raw[row], batch.inputs[row], scratch.entries, learn)
            _advance_inputs(learner, previous, state, scratch.entries, is_first, learn)
            advance_delay_line(sizes, at, previous, state, learner.input_means)
            advance_rows(sizes, at, previous, state, action)
            _write_context(sizes, at, state, is_first)
            predict_values(learner.weights, sizes, at, state, scratch.cache, is_enumerated)
            if learn and not is_first:
                state_value = state[at.value_summary + CONTEXT_SIZE + POOLED_SIZE]
                next_value = 0.0 if batch.terminated[row] else state_value
                _learn_step(learner, scratch, action, raw[row, learner.reward_column], next_value)


@inline
def _encode_action(learner: LearnerArrays, raw: Array, inputs: Array, scratch: Scratch) -> int:
    """Write the action's code, and return its index if it is enumerated."""
    action = 0
    columns = learner.action_columns
    code = scratch.code
    for column in range(columns.shape[1]):
        action += (int(raw[column]) - columns[0, column]) * columns[1, column]
    for entry in range(len(code) - 1):
        code[entry] = np.float32(entry == action) if columns.size else inputs[entry]
    return action


@inline
def _scale_entries(
    learner: LearnerArrays, raw: Array, inputs: Array, out: Array, learn: bool
) -> None:
    ranges = learner.entry_ranges
    encoded = inputs[len(inputs) - len(out) :]
    for entry, column in enumerate(learner.entry_columns):
        if column < 0:
            out[entry] = encoded[entry]
            continue
        value = raw[column]
        low = ranges[LOW, entry]
        high = ranges[HIGH, entry]
        if learn and value != low and value != high:
            if high > low:
                ranges[IS_CONTINUOUS, entry] = 1
            else:  # the first value replaces the empty range, and the second widens it
                low, high = (value, value) if high < low else (min(low, value), max(high, value))
                ranges[LOW, entry] = low
                ranges[HIGH, entry] = high
        if ranges[IS_CONTINUOUS, entry]:
            out[entry] = CONTINUOUS_GAIN * encoded[entry]
        else:
            out[entry] = min(max((value - low) / (high - low), 0), 1) if high > low else 0


@inline
def _advance_inputs(
    learner: LearnerArrays, old: Array, new: Array, entries: Array, is_first: bool, learn: bool
) -> None:
    sizes = learner.sizes
    at = learner.offsets
    inputs = new[at.inputs : at.inputs + sizes.inputs]
    for index in range(len(inputs)):
        inputs[index] = 0
    for entry, target in enumerate(learner.targets):
        if target >= 0:
            inputs[target] += learner.signs[entry] * entries[entry]
    for start in range(0, sizes.actions * sizes.cell, max(sizes.cell, 1)):
        for index in range(sizes.cell):
            position = at.board + start + index
            new[position] = entries[sizes.board_start + start + index]
            if not is_first:
                inputs[index] = max(inputs[index], new[position] - old[position])
    learner.totals[ROW_COUNT] += learn
    for index, value in enumerate(inputs):
        is_unchanged = value == old[at.inputs + index] and not is_first
        new[at.clocks + index] = (old[at.clocks + index] + 1) * is_unchanged
        new[at.counts + index] = old[at.counts + index] + value
        new[at.observation_counts + index] = math.asinh(new[at.counts + index] / COUNT_SCALE)
        if is_first:
            new[at.initial_observation + index] = value
        if learn:
            deviation = value - learner.input_means[index]
            learner.input_means[index] += deviation / learner.totals[ROW_COUNT]
    new[at.clocks + sizes.inputs] = 0 if is_first else old[at.clocks + sizes.inputs] + 1


@inline
def _write_context(sizes: Sizes, at: Offsets, state: Array, is_first: bool) -> None:
    taken_count = 0
    for row in range(sizes.rows):
        taken_count += state[at.visits + row] > 0
    state[at.value_summary] = taken_count / sizes.actions
    state[at.value_summary + 1] = math.log1p(state[at.clocks + sizes.inputs]) / 4
    state[at.value_summary + 2] = is_first


@inline
def _learn_step(
    learner: LearnerArrays, scratch: Scratch, action: int, reward: float, next_value: float
) -> None:
    totals = learner.totals
    totals[STEP_COUNT] += 1
    totals[REWARD_SQUARE] += (reward * reward - totals[REWARD_SQUARE]) / totals[STEP_COUNT]
    scaled = reward / math.sqrt(totals[REWARD_SQUARE]) if totals[REWARD_SQUARE] > 0 else 0.0
    accumulate_gradients(
        learner.weights,
        learner.gradients,
        learner.sizes,
        learner.offsets,
        scratch.previous,
        scratch.cache,
        scratch.code,
        action,
        (scaled, RETURN_GAIN * scaled + DISCOUNT * next_value),
    )
    if totals[STEP_COUNT] % BATCH_SIZE == 0:
        _apply_adam(learner.buffers, totals[STEP_COUNT])


@inline
def _apply_adam(buffers: Array, step_count: float) -> None:
    """Kingma and Ba (2015), on the mean gradient, at a rate that decays as 1 / sqrt(steps)."""
    (first, second) = ADAM_BETAS
    update_count = step_count / BATCH_SIZE
    rate = np.float32(1 / math.sqrt(1 + step_count / DECAY_STEPS) / (1 - first**update_count))
    correction = np.float32(1 / (1 - second**update_count))
    for index in range(0, buffers.shape[1], LANES):
        gradient = load(buffers, (GRADIENTS, index)) * (1 / BATCH_SIZE)
        gradient = where(absolute(gradient) > FLUSH_THRESHOLD, gradient, 0)
        mean = first * load(buffers, (ADAM_MEAN, index)) + (1 - first) * gradient
        square = second * load(buffers, (ADAM_SQUARE, index)) + (1 - second) * gradient * gradient
        change = rate * load(buffers, (LEARNING_RATES, index)) * mean
        change = change / (sqrt(correction * square) + ADAM_EPSILON)
        store(buffers, (WEIGHTS, index), load(buffers, (WEIGHTS, index)) - change)
        store(buffers, (GRADIENTS, index), 0)
        store(buffers, (ADAM_MEAN, index), where(absolute(mean) > FLUSH_THRESHOLD, mean, 0))
        store(buffers, (ADAM_SQUARE, index), where(square > FLUSH_THRESHOLD**2, square, 0))
