"""Holds the scales, and converts a network's outputs to predictions in the user's units."""

from typing import NamedTuple, Protocol

import numpy as np

from psu_agents.core.heads import Heads
from psu_agents.core.learner import EncodedBatch
from psu_agents.core.outages import OUTAGE_ROWS, is_stuck
from psu_agents.core.scales import (
    MAX_RETURN,
    MEAN,
    MEAN_DISCOUNT,
    MIN_RETURN,
    OFFSET,
    SAMPLE_COUNT,
    SCALE_ROWS,
    SLOPE,
    VARIANCE,
    Step,
    clip_to_bounds,
    compute_deviation,
    compute_loss_weight,
)
from psu_agents.kernels.normalizer_rows import (
    CUMULANT,
    HELD_OUT,
    INVERSE_STD,
    IS_AUTOREGRESSIVE,
    IS_LINEAR,
    MAX_TARGET,
    PREDICTION,
    PREVIOUS_BASELINE,
    PREVIOUS_CUMULANT,
    STD,
    THEN_MAX_RETURN,
    THEN_OFFSET,
)
from psu_agents.kernels.scale_updates import add_step, restart_history
from psu_agents.kernels.simd.compiling import inline, kernel_interface
from psu_agents.kernels.simd.functions import Array, gather, store_where
from psu_agents.kernels.simd.lanes import (
    LANES,
    Vector,
    allocate_aligned,
    any_lane,
    is_unordered,
    load,
    load_masked,
    load_rows,
    round_up,
    store,
    store_masked,
    where,
)


@kernel_interface
class NormalizerHooks(Protocol):
    """The methods that the normalizer of format 1 replaces. See ``core.target_normalizer``."""

    def observe_cumulants(
        self, scratch: Array, history: Array, batch: EncodedBatch, row: int
    ) -> None:
        """Add a step to the scales, and write to ``scratch`` what its TD targets need."""

    def observe_targets(self, scratch: Array, batch: EncodedBatch, row: int) -> None:
        """Called with the target branch's raw TD targets in ``scratch``."""

    def clip_prediction(self, prediction: Vector, q: int) -> Vector:
        """Limit the predictions for the vector of questions from ``q`` on."""


class NormalizerKernel(NamedTuple):
    """Rows end in a vector of zeros, to which a question without a ``then`` points."""

    table: Array  # [the scales, then STD … MAX_TARGET; question], in float64
    outages: Array  # [an OutageState, then the backup of the scales; question]
    then: Array
    any_linear: bool
    any_bounded: bool
    any_then: bool
    any_autoregressive: bool

    def observe_cumulants(
        self, scratch: Array, history: Array, batch: EncodedBatch, row: int
    ) -> None:
        table = self.table
        continues = 1.0 - batch.terminated[row]
        for q in range(0, history.shape[1] if self.any_then else 0, LANES):
            for index, field in enumerate((OFFSET, STD, MIN_RETURN, MAX_RETURN)):
                store(scratch, (THEN_OFFSET + index, q), gather(table[field], self.then, q))
        for q in range(0, history.shape[1], LANES):
            cumulant = load_masked(batch.gvf_signals, (row, 0, q))
            active = load_active(self, batch, row, q)
            store(scratch, (CUMULANT, q), cumulant)
            store(scratch, (HELD_OUT, q), 0)
            if any_lane(active > 0):
                discount = load_masked(batch.gvf_signals, (row, 1, q))
                step = Step(cumulant, continues * discount, continues * (1 - discount))
                add_step(self, scratch, history, q, active, step)
                backup_count = active * load(self.outages, (OUTAGE_ROWS + SAMPLE_COUNT, q))
                stuck = is_stuck(load(table, (VARIANCE, q)), backup_count)
                store_where(scratch, (HELD_OUT, q), stuck, active)
            if self.any_autoregressive:
                previous = load(history, (PREVIOUS_CUMULANT, q))
                store(scratch, (PREVIOUS_BASELINE, q), _compute_slope_term(table, q, previous))
                is_valid = load(table, (IS_AUTOREGRESSIVE, q)) > load(scratch, (HELD_OUT, q))
                store(history, (PREVIOUS_CUMULANT, q), where(is_valid, cumulant, previous))

    def observe_targets(self, scratch: Array, batch: EncodedBatch, row: int) -> None:
        """These scales do not depend on the TD targets."""

    def clip_prediction(self, prediction: Vector, q: int) -> Vector:
        return clip_to_bounds(prediction, *load_rows(self.table, MIN_RETURN, q, 2))


def create_normalizer(heads: Heads, normalizer_type: type[NormalizerKernel]) -> NormalizerKernel:
    count = len(heads.is_linear)
    width = round_up(count)
    table = allocate_aligned(MAX_TARGET + 1, width + LANES, dtype=np.float64)
    table[:SCALE_ROWS, :count] = heads.create_scales()
    flags = heads.is_linear, heads.is_autoregressive, heads.is_observed
    table[IS_LINEAR:, :count] = *flags, heads.min_target, heads.max_target
    then = np.full(width, width, np.uint32)
    then[:count] = np.where(heads.then_indices < 0, width, heads.then_indices)
    normalizer = normalizer_type(
        table,
        allocate_aligned(OUTAGE_ROWS + SCALE_ROWS, width, dtype=np.float64),
        then,
        any_linear=bool(heads.is_linear.any()),
        any_bounded=not heads.is_linear.all(),
        any_then=bool((heads.then_indices >= 0).any()),
        any_autoregressive=bool(heads.is_autoregressive.any()),
    )
    update_derived_rows(normalizer, heads)
    return normalizer


def update_derived_rows(normalizer: NormalizerKernel, heads: Heads) -> None:
    """Call this after writing to the scales from Python."""
    table = normalizer.table[:, : len(heads.is_linear)]
    std = table[STD] = heads.compute_std(table)
    table[INVERSE_STD] = np.divide(1, std, out=np.zeros_like(std), where=std > 0)


def create_scratch(questions: int) -> Array:
    return allocate_aligned(THEN_MAX_RETURN + 1, round_up(questions) + LANES, dtype=np.float64)


@inline
def predict(
    normalizer: NormalizerKernel, scratch: Array, batch: EncodedBatch, row: int, outputs: Array
) -> None:
    """Write to the scratch the predictions that ``outputs`` give after ``row`` of ``batch``."""
    table = normalizer.table
    for q in range(0, len(outputs), LANES):
        baseline = load(table, (OFFSET, q))
        if normalizer.any_autoregressive:
            baseline += _compute_slope_term(table, q, load_masked(batch.gvf_signals, (row, 0, q)))
        prediction = baseline + load(table, (STD, q)) * load(outputs, q)
        if normalizer.any_linear:
            prediction = normalizer.clip_prediction(prediction, q)
        store(scratch, (PREDICTION, q), prediction)


@inline
def _compute_slope_term(table: Array, q: int, cumulant: Vector) -> Vector:
    slope, max_deviation = load_rows(table, SLOPE, q, 2)
    return slope * compute_deviation(cumulant, load(table, (MEAN, q)), max_deviation)


@inline
def record_cumulants(
    normalizer: NormalizerKernel, history: Array, batch: EncodedBatch, row: int
) -> None:
    """For a step that is not learned from, such as a reset."""
    for q in range(0, history.shape[1] if normalizer.any_autoregressive else 0, LANES):
        cumulant = load_masked(batch.gvf_signals, (row, 0, q))
        restart_history(history, q, load(normalizer.table, (IS_AUTOREGRESSIVE, q)) > 0, cumulant)


@inline
def write_loss_weights(normalizer: NormalizerKernel, weights: Array) -> None:
    table = normalizer.table
    for q in range(0, len(weights), LANES):
        weight = compute_loss_weight(load(table, (SLOPE, q)), load(table, (MEAN_DISCOUNT, q)))
        store(weights, q, weight)


@inline
def is_finite(outputs: Array) -> bool:
    """False if any output is NaN, which marks divergence."""
    has_nan = False
    for q in range(0, len(outputs), LANES):
        has_nan |= any_lane(is_unordered(load(outputs, q), 0))
    return not has_nan


@inline
def copy_predictions(scratch: Array, predictions: Array) -> None:
    for q in range(0, len(predictions), LANES):
        store_masked(predictions, q, load(scratch, (PREDICTION, q)))


@inline
def load_active(normalizer: NormalizerKernel, batch: EncodedBatch, row: int, q: int) -> Vector:
    """1 for each linear head for which the step has a weight, else 0."""
    weight = load_masked(batch.gvf_signals, (row, 2, q))
    return where(weight > 0, load(normalizer.table, (IS_LINEAR, q)), 0)
