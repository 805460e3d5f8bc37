"""Applies ``core.outages`` to one vector of columns of a table of statistics."""

from psu_agents.core.moments import MOMENT_ROWS, Moments
from psu_agents.core.outages import (
    OUTAGE_ROWS,
    OutageState,
    apply_decision,
    compute_segment_score,
    has_outage_ended,
    screen_sample,
)
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import Array, store_rows, store_where
from psu_agents.kernels.simd.lanes import Vector, any_lane, load, load_rows, store, where

_AGE, _OUTAGE_SAMPLES = map(OutageState._fields.index, ("age", "outage_samples"))


@inline
def load_segment_score(outages: Array, column: int, value: Vector) -> Vector:
    return compute_segment_score(OutageState(*load_rows(outages, 0, column, OUTAGE_ROWS)), value)


@inline
def advance_age(outages: Array, column: int, active: Vector) -> None:
    """Replaces ``screen_columns`` for a sample whose outlier and segment scores are at most 0."""
    store(outages, (_AGE, column), load(outages, (_AGE, column)) + active)


@inline
def screen_columns(
    table: Array,
    moment_row: int,
    outages: Array,
    column: int,
    active: Vector,
    value: Vector,
    allows_sentinel: Vector,
) -> tuple[Vector, Vector]:
    """Back up, restore or restart the columns of ``table`` in which ``active`` is 1.

    Args:
        table: its ``Moments`` start at ``moment_row``.
        outages: an ``OutageState``, then the backup of the first rows of ``table``.

    Returns:
        1 where the sample is to be added to the statistics, and 1 where they were restored.
    """
    backup_row = OUTAGE_ROWS + moment_row
    moments = Moments(*load_rows(table, moment_row, column, MOMENT_ROWS))
    backup = Moments(*load_rows(outages, backup_row, column, MOMENT_ROWS))
    restored = where(has_outage_ended(moments, backup, value), active, 0)
    if any_lane(restored > 0):
        outage_samples = load(outages, (_OUTAGE_SAMPLES, column)) + restored * moments.sample_count
        store(outages, (_OUTAGE_SAMPLES, column), outage_samples)
        _copy_rows(outages[OUTAGE_ROWS:], table, column, restored)
        store(outages, (backup_row, column), (1 - restored) * backup.sample_count)
        moments = Moments(*load_rows(table, moment_row, column, MOMENT_ROWS))
    state = OutageState(*load_rows(outages, 0, column, OUTAGE_ROWS))
    state, decision = screen_sample(state, moments, value, allows_sentinel)
    store_rows(outages, 0, column, active > 0, state)
    if any_lane(active * decision.back_up > 0):
        _copy_rows(table, outages[OUTAGE_ROWS:], column, active * decision.back_up)
    store_rows(table, moment_row, column, active > 0, apply_decision(moments, decision))
    return active * (1 - decision.hold_out), restored


@inline
def _copy_rows(source: Array, target: Array, column: int, mask: Vector) -> None:
    for row in range(min(len(source), len(target))):
        store_where(target, (row, column), mask > 0, load(source, (row, column)))
