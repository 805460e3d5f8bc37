"""Standardizes the network's continuous inputs by their running moments."""

from typing import NamedTuple, Protocol

from psu_agents.core.moments import (
    MOMENT_ROWS,
    Moments,
    add_sample,
    add_winsorized_sample,
    compute_outlier_score,
    compute_update_rate,
    standardize,
)
from psu_agents.kernels.outages import advance_age, load_segment_score, screen_columns
from psu_agents.kernels.simd.compiling import inline, kernel_interface
from psu_agents.kernels.simd.functions import Array, store_rows
from psu_agents.kernels.simd.lanes import Vector, any_lane, load_rows, maximum, where


@kernel_interface
class StandardizerHooks(Protocol):
    """The method that the standardizer of format 1 replaces."""

    def standardize_columns(
        self, start: int, is_active: Vector, value: Vector, learn: bool
    ) -> Vector:
        """Standardize a vector of columns. With ``learn``, the moments first take ``value``."""


class InputStandardizer(NamedTuple):
    table: Array  # [Moments, an OutageState, the backup of the Moments; raw column], padded

    def standardize_columns(
        self, start: int, is_active: Vector, value: Vector, learn: bool
    ) -> Vector:
        if learn:
            _add_sample(self.table, start, where(is_active, 1, 0 * value), value)
        return standardize(Moments(*load_rows(self.table, 0, start, MOMENT_ROWS)), value)


@inline
def _add_sample(table: Array, start: int, active: Vector, value: Vector) -> None:
    """Most values are within all ranges so far, and change only the mean and the variance."""
    statistics = table[:MOMENT_ROWS]
    outages = table[MOMENT_ROWS:]
    moments = Moments(*load_rows(table, 0, start, MOMENT_ROWS))
    segment_score = load_segment_score(outages, start, value)
    if any_lane(active * maximum(compute_outlier_score(moments, value), segment_score) > 0):
        active, _ = screen_columns(statistics, 0, outages, start, active, value, active)
        moments = Moments(*load_rows(table, 0, start, MOMENT_ROWS))
        store_rows(table, 0, start, active > 0, add_sample(moments, value))
    else:
        advance_age(outages, start, active)
        moments = add_winsorized_sample(moments, value, compute_update_rate(moments))
        store_rows(table, 0, start, active > 0, moments[:3])
