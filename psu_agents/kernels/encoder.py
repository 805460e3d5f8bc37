"""Converts raw rows to an encoded batch: validation, one-hot entries and the questions' signals."""

from typing import NamedTuple

import numpy as np

from psu_agents.core.learner import RESET, EncodedBatch
from psu_agents.core.moments import MOMENT_ROWS, Moments
from psu_agents.kernels.input_standardizer import InputStandardizer
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import Array, copy
from psu_agents.kernels.simd.lanes import (
    LANES,
    absolute,
    any_lane,
    extract_lane,
    load,
    load_masked,
    load_rows,
    mask_first_lanes,
    where,
)
from ringcompass_envs.terms import CSRMatrix, add_feature, is_invalid_discount

REWARD, PROBABILITY, TERMINATED, TRUNCATED, FIRST, FUNCTIONS = range(6)
"""The columns of a raw row after the action and the observation."""

UNKNOWN_PROBABILITY = -1.0

NEVER, ONCE_FRACTIONAL, ALWAYS = range(3)
"""When a column is standardized. One in ``Box(0, 1)`` is left alone while it is only 0 or 1."""

CHECK_VALUES, CHECK_SIGNALS, COMMIT = range(3)
"""How far ``encode_rows`` goes. Only the last stage changes the running moments."""

OK, BAD_VALUE, BAD_DISCOUNT, NO_PROBABILITY = range(4)

_CATEGORY_COUNT, _FIRST_FEATURE, _IS_INTEGER = range(3)
_LOW, _HIGH, _SCALING = range(3)
_MAX_INPUT = 1e6  # an input that is not standardized must not overflow the network


class EncoderTables(NamedTuple):
    columns: Array  # [_CATEGORY_COUNT … _IS_INTEGER, raw column], up to the reward
    limits: Array  # [_LOW … _SCALING, raw column], padded
    standardizer: InputStandardizer
    checkpoint: Array  # the standardizer's table before the latest batch
    links: CSRMatrix
    off_policy_questions: Array  # those whose weight is π / b
    behaviour: Array  # b of each action, or UNKNOWN_PROBABILITY
    action_width: int
    has_discrete_actions: bool
    first_input: int  # the features before this one are no input of the network


def encode_rows(
    tables: EncoderTables, raw: Array, batch: EncodedBatch, stage: int, learn: bool
) -> tuple[int, int, int]:
    """Fill ``batch`` from ``raw``. Returns (OK, 0, 0), or an error code, its row and its column."""
    tail = tables.columns.shape[1] - 1
    for row in range(len(raw)):
        is_first = raw[row, tail + FIRST] != 0
        for column in range(tables.action_width if is_first else 0, tail + 1):
            value = raw[row, column]
            is_inside = tables.limits[_LOW, column] <= value <= tables.limits[_HIGH, column]
            if not is_inside or (tables.columns[_IS_INTEGER, column] and value != np.floor(value)):
                return BAD_VALUE, row, column
    for row in range(len(raw) if stage >= CHECK_SIGNALS else 0):
        error, question = _expand_row(tables, raw[row], batch, row, learn)
        if error != OK:
            return error, row, question
    if stage == COMMIT and learn:
        copy(tables.standardizer.table, tables.checkpoint)
    for row in range(len(raw) if stage == COMMIT else 0):
        _standardize_row(tables, raw[row], batch.inputs[row], learn)
    return OK, 0, 0


@inline
def _expand_row(
    tables: EncoderTables, raw: Array, batch: EncodedBatch, row: int, learn: bool
) -> tuple[int, int]:
    """Write a row's inputs and signals. Returns an error code and its question."""
    tail = tables.columns.shape[1] - 1
    inputs = batch.inputs[row]
    signals = batch.gvf_signals[row]
    is_first = raw[tail + FIRST] != 0
    flat_signals = signals.reshape(signals.size)
    for i in range(len(inputs)):
        inputs[i] = 0
    for i in range(len(flat_signals)):
        flat_signals[i] = 0
    for column in range(tables.action_width if is_first else 0, tail + 1):
        feature = tables.columns[_FIRST_FEATURE, column]
        value = raw[column]
        if tables.columns[_CATEGORY_COUNT, column]:
            feature = feature + int(value - tables.limits[_LOW, column])
            value = 1.0
        if tables.first_input <= feature < tables.first_input + len(inputs):
            inputs[feature - tables.first_input] = min(max(value, -_MAX_INPUT), _MAX_INPUT)
        if value:
            add_feature(tables.links, feature, value, flat_signals)
    constant_feature = tables.columns[_FIRST_FEATURE, tail] + 1  # the functions' values follow it
    for offset in range(1 + len(raw) - tail - FUNCTIONS):
        value = raw[tail + FIRST + offset] if offset else 1.0
        add_feature(tables.links, constant_feature + offset, value, flat_signals)
    has_action = tables.has_discrete_actions and not is_first
    action = int(raw[0] - tables.limits[_LOW, 0]) if has_action else 0
    batch.action_indices[row] = RESET if is_first else 1 + action
    batch.terminated[row] = raw[tail + TERMINATED]
    if is_first:
        return OK, 0
    for q in range(signals.shape[1]):
        if is_invalid_discount(signals[1, q]):
            return BAD_DISCOUNT, q
    probability = raw[tail + PROBABILITY]
    if probability == UNKNOWN_PROBABILITY:
        probability = tables.behaviour[action]
    for q in tables.off_policy_questions:
        if probability <= 0 and learn:
            return NO_PROBABILITY, q
        signals[2, q] = signals[2, q] / probability if probability > 0 else np.nan
    return OK, 0


@inline
def _standardize_row(tables: EncoderTables, raw: Array, inputs: Array, learn: bool) -> None:
    tail = tables.columns.shape[1] - 1
    standardizer = tables.standardizer
    skipped_columns = tables.action_width if raw[tail + FIRST] else 0
    for start in range(0, tail, LANES):
        value = load_masked(raw, start)
        moments = Moments(*load_rows(standardizer.table, 0, start, MOMENT_ROWS))
        is_skipped = mask_first_lanes(skipped_columns - start)
        scaling = where(is_skipped, NEVER, load(tables.limits, (_SCALING, start)))
        was_fractional = moments.sample_count + moments.outlier_streak > 0
        is_fractional = absolute(value * (1 - value)) > (0 if learn else np.inf)
        is_active = (scaling > ONCE_FRACTIONAL) | (
            (scaling > NEVER) & (was_fractional | is_fractional)
        )
        if any_lane(is_active):
            scaled = standardizer.standardize_columns(start, is_active, value, learn)
            entries = where(is_active, scaled, np.nan)
            for lane in range(min(LANES, tail - start)):
                entry = extract_lane(entries, lane)
                if not np.isnan(entry):
                    inputs[tables.columns[_FIRST_FEATURE, start + lane] - tables.first_input] = (
                        entry
                    )
