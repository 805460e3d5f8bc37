"""Adds one step's cumulants to the scales of the linear heads."""

from typing import Protocol

from psu_agents.core.moments import (
    MOMENT_ROWS,
    Moments,
    add_winsorized_sample,
    compute_outlier_score,
    compute_update_rate,
    update_ranges,
    winsorize_sample,
)
from psu_agents.core.scales import (
    HISTORY_ROWS,
    MEAN,
    MIN_RETURN,
    SAMPLE_COUNT,
    SLOPE,
    Autoregression,
    History,
    Scale,
    Step,
    clip_cumulant,
    clip_trace,
    compute_bound_violation,
    compute_std_and_inverse,
    expand_bounds,
    update_autoregressive_scale,
    update_scale,
)
from psu_agents.kernels.normalizer_rows import (
    CUMULANT,
    HELD_OUT,
    IS_AUTOREGRESSIVE,
    IS_OBSERVED,
    PREVIOUS_CUMULANT,
    STD,
    THEN_MIN_RETURN,
    THEN_OFFSET,
    TRACE,
)
from psu_agents.kernels.outages import advance_age, load_segment_score, screen_columns
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import Array, store_rows, store_where
from psu_agents.kernels.simd.lanes import (
    Vector,
    any_lane,
    load,
    load_rows,
    maximum,
    store,
)


class ScaleArrays(Protocol):
    """The fields of a ``NormalizerKernel`` that a step updates."""

    @property
    def table(self) -> Array: ...

    @property
    def outages(self) -> Array: ...


@inline
def add_step(
    normalizer: ScaleArrays, scratch: Array, history: Array, q: int, active: Vector, step: Step
) -> None:
    """Most steps are within all ranges so far, and skip ``_add_unusual_step``."""
    table = normalizer.table
    winsorized = step.cumulant
    moments = Moments(*load_rows(table, SAMPLE_COUNT, q, MOMENT_ROWS))
    bounds = load_rows(table, MIN_RETURN, q, 2)
    violation = compute_bound_violation(bounds, step, load_rows(scratch, THEN_MIN_RETURN, q, 2))
    score = maximum(compute_outlier_score(moments, step.cumulant), violation)
    score = maximum(score, load_segment_score(normalizer.outages, q, step.cumulant))
    if any_lane(active * score > 0):
        active, winsorized, rate, trace = _add_unusual_step(
            normalizer, scratch, history, q, active, step
        )
        moments = Moments(*load_rows(table, SAMPLE_COUNT, q, MOMENT_ROWS))
    else:
        advance_age(normalizer.outages, q, active)
        rate = compute_update_rate(moments)
        trace = clip_trace(load(history, (TRACE, q)), moments, bounds)
    rate *= active  # a rate of 0 changes nothing but the sample count
    store(table, (SAMPLE_COUNT, q), moments.sample_count + active)
    moments = add_winsorized_sample(moments, winsorized, rate)
    store(table, (MEAN, q), moments.mean)
    store(table, (MEAN + 1, q), moments.variance)

    old = Scale(*load_rows(table, 0, q, SAMPLE_COUNT))
    is_autoregressive = active * load(table, (IS_AUTOREGRESSIVE, q)) > 0
    is_constant = active > load(table, (IS_AUTOREGRESSIVE, q))
    if any_lane(is_constant):
        then_offset, then_std = load_rows(scratch, THEN_OFFSET, q, 2)
        then = then_offset, then_std * then_std
        scale, next_trace = update_scale(
            old, moments, rate, Step(winsorized, *step[1:]), then, trace
        )
        store_where(history, (TRACE, q), is_constant, next_trace)
        store_scale(table, q, is_constant, scale)
    if any_lane(is_autoregressive):
        scale, autoregression, next_history = update_autoregressive_scale(
            old,
            Autoregression(*load_rows(table, SLOPE, q, 3)),
            moments,
            rate,
            Step(load(scratch, (CUMULANT, q)), *step[1:]),
            History(trace, *load_rows(history, 0, q, HISTORY_ROWS)[1:]),
        )
        store_rows(table, SLOPE, q, is_autoregressive, autoregression)
        store_rows(history, 0, q, is_autoregressive, next_history)
        store_scale(table, q, is_autoregressive, scale)


@inline
def _add_unusual_step(
    normalizer: ScaleArrays, scratch: Array, history: Array, q: int, active: Vector, step: Step
) -> tuple[Vector, Vector, Vector, Vector]:
    """Screen the cumulant, and update the ranges and the bounds.

    Returns ``active`` without the lanes that are held out, the winsorized cumulant, the update
    rate, and the stream's sum of TD errors.
    """
    table = normalizer.table
    cumulant = step.cumulant
    allows_sentinel = load(table, (IS_OBSERVED, q))
    accepted, restored = screen_columns(
        table, SAMPLE_COUNT, normalizer.outages, q, active, cumulant, allows_sentinel
    )
    store(scratch, (HELD_OUT, q), active - accepted)
    is_resumed = restored * load(table, (IS_AUTOREGRESSIVE, q)) > 0
    restart_history(history, q, is_resumed, cumulant)
    moments = Moments(*load_rows(table, SAMPLE_COUNT, q, MOMENT_ROWS))
    bounds = load_rows(table, MIN_RETURN, q, 2)
    trace = clip_trace((1 - restored) * load(history, (TRACE, q)), moments, bounds)
    bounds = expand_bounds(bounds, moments, step, load_rows(scratch, THEN_MIN_RETURN, q, 2))
    store_where(scratch, (CUMULANT, q), accepted > 0, clip_cumulant(moments, cumulant))
    store_rows(table, MIN_RETURN, q, accepted > 0, bounds)
    store_rows(table, SAMPLE_COUNT, q, accepted > 0, update_ranges(moments, cumulant))
    return accepted, winsorize_sample(moments, cumulant), compute_update_rate(moments), trace


@inline
def store_scale(table: Array, q: int, mask: Vector, scale: Scale) -> None:
    store_rows(table, 0, q, mask, scale)
    store_rows(table, STD, q, mask, compute_std_and_inverse(scale.variance))


@inline
def restart_history(history: Array, q: int, mask: Vector, cumulant: Vector) -> None:
    store_rows(history, PREVIOUS_CUMULANT, q, mask, (cumulant, cumulant, 0 * cumulant))
