"""Running mean and variance of a signal, robust to outliers, and standardization by them.

All samples have the same weight, so that a slow signal is stored in the network's weights and not
in a moving mean. Every function is elementwise, and runs on NumPy arrays and on SIMD vectors.
"""

from typing import NamedTuple

from psu_agents.core.elementwise import Values, maximum, minimum, sqrt, where

NEGLIGIBLE = 1e-280
"""Smaller values would decay into subnormal numbers, which are slow."""

MAX_OUTLIER_STREAK = 32
"""A longer run of consecutive outliers is a level shift, which restarts the statistics."""

_OUTLIER_STDS = 10.0
_MAX_VARIANCE_GROWTH = 0.25  # the fraction by which one sample can raise a variance


class Moments(NamedTuple):
    """The statistics of each signal. The field order is part of the file format."""

    sample_count: Values
    mean: Values
    variance: Values
    minimum: Values
    maximum: Values
    inlier_low: Values  # the range of the samples that were not outliers
    inlier_high: Values
    outlier_streak: Values


MOMENT_ROWS = len(Moments._fields)


def update_mean_and_variance(
    mean: Values, variance: Values, value: Values, rate: Values
) -> tuple[Values, Values]:
    """Welford's update, in which ``value`` has the weight ``rate``."""
    delta = value - mean
    return mean + rate * delta, (1 - rate) * (variance + rate * delta * delta)


def clip(value: Values, low: Values, high: Values) -> Values:
    return minimum(maximum(value, low), high)


def compute_max_square(variance: Values, sample_count: Values) -> Values:
    """The largest squared deviation that one sample may add to ``variance``.

    The limit grows with the variance, so a rare event that recurs soon counts in full.
    """
    return variance * (_OUTLIER_STDS * _OUTLIER_STDS + _MAX_VARIANCE_GROWTH * sample_count)


def clip_outlier(moments: Moments, value: Values) -> Values:
    """Clip ``value`` to mean ± std * sqrt(100 + sample_count / 4)."""
    max_deviation = sqrt(compute_max_square(moments.variance, moments.sample_count))
    return clip(value, moments.mean - max_deviation, moments.mean + max_deviation)


def compute_update_rate(moments: Moments) -> Values:
    """1 / n, where n excludes the minimum and the maximum."""
    return 1 / maximum(moments.sample_count - 1, 1)


def winsorize_sample(moments: Moments, value: Values) -> Values:
    """The value that enters the mean and variance.

    A new extreme is replaced by the previous extreme, so one outlier has no effect even before
    there is a variance to compare it with.
    """
    inside = where(moments.sample_count > 1, clip(value, moments.minimum, moments.maximum), value)
    has_variance = (moments.variance > 0) & (moments.sample_count > 2)
    return where(has_variance, clip_outlier(moments, inside), inside)


def compute_range_excess(low: Values, high: Values, value: Values) -> Values:
    """Positive if ``value`` is outside [low, high] by more than the width of that range."""
    return maximum(low - value, value - high) - (high - low)


def is_outlier(moments: Moments, value: Values) -> Values:
    low = moments.inlier_low
    high = moments.inlier_high
    has_range = (high > low) & (moments.sample_count > MAX_OUTLIER_STREAK)
    return has_range & (compute_range_excess(low, high, value) > 0)


def update_ranges(moments: Moments, value: Values) -> Moments:
    """Update the extremes, the inlier range and the streak; restart after a level shift.

    The inlier range survives the restart, so levels that recur cause no further restart.
    """
    count = moments.sample_count
    new_minimum = where(count > 0, minimum(moments.minimum, value), value)
    new_maximum = where(count > 0, maximum(moments.maximum, value), value)
    streak = where(is_outlier(moments, value), moments.outlier_streak + 1, 0)
    is_first = (count < 1) & (moments.outlier_streak < 1)
    low = where(streak < 1, minimum(moments.inlier_low, value), moments.inlier_low)
    high = where(streak < 1, maximum(moments.inlier_high, value), moments.inlier_high)
    return Moments(
        where(streak > MAX_OUTLIER_STREAK, -1, count),
        where(count > 2, moments.mean, 0),  # an outlier in the mean would absorb the next sample
        moments.variance,
        new_minimum,
        new_maximum,
        where(is_first, value, low),
        where(is_first, value, high),
        streak,
    )


def add_winsorized_sample(moments: Moments, value: Values, rate: Values) -> Moments:
    mean, variance = update_mean_and_variance(moments.mean, moments.variance, value, rate)
    return Moments(moments.sample_count + 1, mean, variance, *moments[3:])


def add_sample(moments: Moments, value: Values) -> Moments:
    winsorized = winsorize_sample(moments, value)
    rate = compute_update_rate(moments)
    return add_winsorized_sample(update_ranges(moments, value), winsorized, rate)


def compute_outlier_score(moments: Moments, value: Values) -> Values:
    """At most 0 if ``winsorize_sample`` and ``update_ranges`` would change nothing."""
    low = maximum(moments.minimum, moments.inlier_low)
    high = minimum(moments.maximum, moments.inlier_high)
    delta = value - moments.mean
    excess_square = delta * delta - compute_max_square(moments.variance, moments.sample_count)
    outside = maximum(maximum(low - value, value - high), excess_square)
    return maximum(outside, maximum(moments.outlier_streak, 3 - moments.sample_count))


def standardize(moments: Moments, value: Values) -> Values:
    """z / sqrt(1 + z² / 100) for the z-score z, or 0 if the variance is 0."""
    delta = value - moments.mean
    square = moments.variance + delta * delta * (1 / _OUTLIER_STDS**2)
    return where(moments.variance > 0, delta / sqrt(maximum(square, NEGLIGIBLE)), 0)


def unstandardize(moments: Moments, value: Values) -> Values:
    """The inverse of ``standardize``."""
    damping = maximum(1 - value * value * (1 / _OUTLIER_STDS**2), 1e-12)
    return moments.mean + value * sqrt(moments.variance / damping)
