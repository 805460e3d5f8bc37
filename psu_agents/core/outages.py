"""Keeps sensor outages and warm-up periods out of a signal's running statistics.

An *excursion* is a run of consecutive outliers. It is treated as an outage if it is among the first
``_MAX_OUTAGES``, or if it repeats the previous excursion's value exactly, as a sentinel does.
Excursions that keep recurring are part of the signal, and enter the statistics.

- The samples of an outage are held out: they update no statistic and are not learned from.
- An outage that outlasts ``MAX_OUTLIER_STREAK`` is followed as a level shift, but the statistics
  are backed up first, and restored when the signal returns. A constant is not learned from.
- A warm-up precedes all statistics, so it is found afterwards: the statistics restart if the latest
  third of all samples spans only a fraction of their standard deviation.
"""

from typing import NamedTuple

from psu_agents.core.elementwise import Values, absolute, maximum, minimum, where
from psu_agents.core.moments import (
    MAX_OUTLIER_STREAK,
    NEGLIGIBLE,
    Moments,
    compute_range_excess,
    is_outlier,
)

_MAX_OUTAGES = 3
_MAX_SENTINEL_FRACTION = 0.1  # of all samples; a more frequent value is a level of the signal
_MAX_BACKUP_AGE = 10  # times the backup's sample count; a longer level shift is permanent
_FIRST_SEGMENT_END = 64
_SEGMENT_GROWTH = 1.5
_MIN_SEGMENT_RANGE = 0.5  # standard deviations


class OutageState(NamedTuple):
    """One entry per signal. The field order is part of the file format."""

    age: Values  # all samples, including those that were held out or preceded a restart
    segment_end: Values  # the age at which the current segment is tested
    segment_low: Values
    segment_high: Values
    excursion_count: Values  # without those that repeated a sentinel
    sentinel: Values  # the first value of the latest excursion
    outage_samples: Values


OUTAGE_ROWS = len(OutageState._fields)


class Decision(NamedTuple):
    """What to do with the statistics before they take a sample. Each field is 0 or 1."""

    hold_out: Values
    back_up: Values
    restart: Values


def compute_segment_score(state: OutageState, value: Values) -> Values:
    """At most 0 if an inlier ``value`` changes nothing in ``state`` but the age."""
    outside = maximum(state.segment_low - value, value - state.segment_high)
    return maximum(outside, state.age + 1 - state.segment_end)


def has_outage_ended(moments: Moments, backup: Moments, value: Values) -> Values:
    """Whether ``value`` fits the backed-up statistics, and not the current ones."""
    count = moments.sample_count
    has_backup = (count > 0) & (count < _MAX_BACKUP_AGE * backup.sample_count)
    fits_backup = compute_range_excess(backup.inlier_low, backup.inlier_high, value) < 0
    is_far = compute_range_excess(moments.minimum, moments.maximum, value) > 0
    return has_backup & fits_backup & is_far


def is_stuck(variance: Values, backup_count: Values) -> Values:
    """Whether a signal has been constant since its statistics were backed up.

    Its standardized target is then 0, and learning that would erase what the head has learned.
    """
    return (backup_count > 0) & (variance < NEGLIGIBLE)


def screen_sample(
    state: OutageState, moments: Moments, value: Values, allows_sentinel: Values
) -> tuple[OutageState, Decision]:
    """Classify ``value``, and return the next state.

    ``allows_sentinel`` is 1 for observations and 0 for rewards, where a recurring exact value is
    usually a bonus or a penalty that must be learned.
    """
    age = maximum(state.age, moments.sample_count) + 1  # older files have no age
    is_far = where(is_outlier(moments, value), 1, 0 * age)
    is_rare = state.outage_samples < _MAX_SENTINEL_FRACTION * age
    repeats = where(absolute(value - state.sentinel) > 0, 0, allows_sentinel)
    is_sentinel = where(is_rare & (state.excursion_count > 0), repeats, 0)
    starts = where(moments.outlier_streak < 1, is_far, 0)
    excursion_count = state.excursion_count + starts * (1 - is_sentinel)
    is_outage = is_far * where(excursion_count > _MAX_OUTAGES, is_sentinel, 1)
    hold_out = where(moments.outlier_streak < MAX_OUTLIER_STREAK, is_outage, 0)

    segment_range = state.segment_high - state.segment_low
    is_narrow = segment_range * segment_range < _MIN_SEGMENT_RANGE**2 * moments.variance
    segment_ends = (age > state.segment_end) & (hold_out < 1)
    restart = where(segment_ends & is_narrow & (segment_range > 0), 1 - is_far, 0)
    low = where(hold_out > 0, state.segment_low, minimum(state.segment_low, value))
    high = where(hold_out > 0, state.segment_high, maximum(state.segment_high, value))
    next_end = maximum(_SEGMENT_GROWTH * age, _FIRST_SEGMENT_END)

    next_state = OutageState(
        age,
        where(segment_ends, next_end, state.segment_end),
        where(segment_ends, value, low),
        where(segment_ends, value, high),
        excursion_count,
        where(starts > 0, value, state.sentinel),
        state.outage_samples + is_outage,
    )
    return next_state, Decision(hold_out, is_outage - hold_out, restart)


def apply_decision(moments: Moments, decision: Decision) -> Moments:
    """Count a sample that is held out in the streak, and clear the moments for a restart."""
    keep = 1 - decision.restart
    return Moments(
        keep * moments.sample_count,
        moments.mean,
        keep * moments.variance,
        moments.minimum,
        moments.maximum,
        moments.inlier_low,
        moments.inlier_high,
        keep * moments.outlier_streak + decision.hold_out,
    )
