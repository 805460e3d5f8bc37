"""Normalization of a linear head (compare PopArt, van Hasselt et al., 2016).

    prediction = offset + slope * (cumulant - mean) + sqrt(variance) * output

The first two terms are a baseline: the best constant (``slope`` is 0), or the regression of the
return on the latest cumulant. The return's distance from the baseline is the discounted sum of the
baseline's future TD errors, and ``variance`` is the mean square of the same sum over past steps.
All of it comes from cumulants and discounts, never from the predictions.
"""

from typing import NamedTuple

from psu_agents.core.elementwise import Values, maximum, minimum, sqrt, where
from psu_agents.core.moments import (
    MOMENT_ROWS,
    NEGLIGIBLE,
    Moments,
    clip,
    clip_outlier,
    compute_max_square,
    update_mean_and_variance,
    winsorize_sample,
)


class Scale(NamedTuple):
    offset: Values
    variance: Values
    mean_discount: Values  # the mean weight of a question's own next value in its target
    mean_termination: Values  # the same for the value of its ``then``
    td_error_variance: Values  # the mean square of the discounted sum of TD errors


class Autoregression(NamedTuple):
    slope: Values
    max_deviation: Values  # of the cumulant from its mean, in the baseline
    mean_square_change: Values  # of the cumulant from its earlier values, weighted by the discount


class History(NamedTuple):
    """What a stream keeps for each question. All but the first are 0 for a constant baseline."""

    td_error_trace: Values  # the discounted sum of the baseline's TD errors
    cumulant: Values  # the latest that was not held out
    recent_mean: Values  # of the cumulants so far, weighted by the discount
    recent_variance: Values


HISTORY_ROWS = len(History._fields)


OFFSET, VARIANCE, MEAN_DISCOUNT = range(3)
SAMPLE_COUNT = len(Scale._fields)
MEAN = SAMPLE_COUNT + 1
MIN_RETURN = SAMPLE_COUNT + MOMENT_ROWS
MAX_RETURN = MIN_RETURN + 1
SLOPE = MAX_RETURN + 1
SCALE_ROWS = SLOPE + len(Autoregression._fields)
"""A table of scales has a column for each question. Its rows are a ``Scale``, the cumulant's
``Moments``, the bounds of the return, and an ``Autoregression``."""

MIN_TARGET_LIMIT = 10.0
"""``clip_target`` changes no smaller target."""

_MAX_BOUND = 1e200
_WARM_UP_HORIZONS = 8  # the slope is 0 for this many, and then rises for as many again
_MIN_LOSS_WEIGHT = 0.01

type Pair = tuple[Values, Values]


class Step(NamedTuple):
    """One step's target is ``cumulant + discount * own next + termination * then's next``."""

    cumulant: Values
    discount: Values
    termination: Values


def compute_deviation(cumulant: Values, mean: Values, max_deviation: Values) -> Values:
    return clip(cumulant - mean, 0 - max_deviation, max_deviation)


def update_autoregression(
    old: Autoregression,
    moments: Moments,
    rate: Values,
    square_change: Values,
    horizon: Values,
    max_deviation: Values,
) -> Autoregression:
    """The slope of the return on the cumulant: ρ³ * horizon, with horizon = 1 / (1 - γ).

    ρ = 1 - E[square_change] / (2 * variance) is the discounted mean of the autocorrelations. This
    variogram form keeps ρ <= 1, and is accurate for a random walk. Least squares would give ρ in
    place of ρ³, but a weak slope adds more observation noise than it explains.
    """
    count = moments.sample_count
    variance = moments.variance
    square_change = winsorize_square(square_change, old.mean_square_change, count)
    mean_square = old.mean_square_change + rate * (square_change - old.mean_square_change)
    covariance = maximum(variance - 0.5 * mean_square, 0 - variance)
    correlation = covariance / maximum(variance, NEGLIGIBLE)
    warm_up = clip(count / (_WARM_UP_HORIZONS * horizon) - 1, 0, 1)
    slope = warm_up * correlation * correlation * correlation * horizon
    return Autoregression(slope, max_deviation, mean_square)


def compute_loss_weight(slope: Values, mean_discount: Values) -> Values:
    """About the fraction of the return's variance that the baseline leaves; 1 for a constant one.

    Standardizing a small residual magnifies its noise, which would dominate the shared layers.
    """
    return clip(1 - slope * (1 - mean_discount), _MIN_LOSS_WEIGHT, 1)


def winsorize_square(square: Values, mean_square: Values, sample_count: Values) -> Values:
    """Limit ``square`` as ``clip_outlier`` does, unless all earlier samples were 0."""
    limited = minimum(square, compute_max_square(mean_square, sample_count))
    return where((mean_square > 0) & (sample_count > 3), limited, square)


def update_scale(
    old: Scale, moments: Moments, rate: Values, step: Step, then: Pair, trace: Values
) -> tuple[Scale, Values]:
    """Return the next scale, and the next discounted sum of TD errors, under a constant baseline.

    Args:
        moments: of the cumulant, including this step's at the weight ``rate``.
        then: the offset and variance of each question's ``then``, or zeros.
        trace: the discounted sum of the stream's earlier TD errors.
    """
    discount = old.mean_discount + rate * (step.discount - old.mean_discount)
    termination = old.mean_termination + rate * (step.termination - old.mean_termination)
    mean_gain = moments.mean + termination * then[0]
    is_undiscounted = discount > 1 - 1e-12
    offset = mean_gain / where(is_undiscounted, rate, 1 - discount)
    # Written as differences, the error is exactly 0 for a constant signal.
    error = (step.cumulant - moments.mean) + (step.discount - discount) * offset
    total = trace + error + (step.termination - termination) * then[0]
    total = total + where(is_undiscounted, mean_gain, 0)
    variance = old.td_error_variance + rate * (total * total - old.td_error_variance)
    scale = Scale(offset, variance + then[1], discount, termination, variance)
    return scale, step.discount * total


def update_autoregressive_scale(
    old: Scale,
    old_autoregression: Autoregression,
    moments: Moments,
    rate: Values,
    step: Step,
    history: History,
) -> tuple[Scale, Autoregression, History]:
    """``update_scale`` for the autoregressive baseline, which needs a discount below 1.

    The TD errors are winsorized, since one jump of a smooth signal exceeds all its other changes.
    """
    discount = old.mean_discount + rate * (step.discount - old.mean_discount)
    horizon = 1 / maximum(1 - discount, 1e-12)
    limit = sqrt(compute_max_square(moments.variance, moments.sample_count))
    recent_mean = moments.mean + compute_deviation(history.recent_mean, moments.mean, limit)
    recent_variance = minimum(history.recent_variance, limit * limit)
    change = clip(step.cumulant - recent_mean, 0 - limit, limit)
    square_change = change * change + recent_variance
    autoregression = update_autoregression(
        old_autoregression, moments, rate, square_change, horizon, limit
    )
    slope = autoregression.slope
    offset = moments.mean * horizon
    deviation = compute_deviation(step.cumulant, moments.mean, limit)
    previous = compute_deviation(history.cumulant, moments.mean, limit)
    error = deviation + slope * (step.discount * deviation - previous)
    total = history.td_error_trace + error + (step.discount - discount) * offset
    square = winsorize_square(total * total, old.td_error_variance, moments.sample_count)
    variance = old.td_error_variance + rate * (square - old.td_error_variance)
    scale = Scale(offset, variance, discount, old.mean_termination, variance)
    recent = update_mean_and_variance(
        recent_mean, recent_variance, step.cumulant, 1 - step.discount
    )
    return scale, autoregression, History(step.discount * total, history.cumulant, *recent)


def compute_bound_violation(bounds: Pair, step: Step, then_bounds: Pair) -> Values:
    """At most 0 if ``expand_bounds`` would change nothing."""
    low = step.cumulant + step.termination * then_bounds[0]
    high = step.cumulant + step.termination * then_bounds[1]
    return maximum(bounds[0] * (1 - step.discount) - low, high - bounds[1] * (1 - step.discount))


def expand_bounds(bounds: Pair, moments: Moments, step: Step, then_bounds: Pair) -> Pair:
    """Include in the return's ``bounds`` the return of ``step`` repeated indefinitely."""
    low = step.cumulant + step.termination * then_bounds[0]
    high = step.cumulant + step.termination * then_bounds[1]
    is_discounted = step.discount < 1
    horizon = 1 / where(is_discounted, 1 - step.discount, 1)
    lower = where(is_discounted, low * horizon, minimum(low, 0) * 1e100)
    upper = where(is_discounted, high * horizon, maximum(high, 0) * 1e100)
    lower = where(moments.sample_count > 0, minimum(bounds[0], lower), lower)
    upper = where(moments.sample_count > 0, maximum(bounds[1], upper), upper)
    return maximum(lower, -_MAX_BOUND), minimum(upper, _MAX_BOUND)


def clip_trace(trace: Values, moments: Moments, bounds: Pair) -> Values:
    """Remove from a sum of TD errors what it accumulated before the moments restarted."""
    width = where(moments.sample_count > 0, bounds[1] - bounds[0], 0)
    return clip(trace, 0 - width, width)


def clip_to_bounds(prediction: Values, lower: Values, upper: Values) -> Values:
    """A margin of 1/8 of the range on each side allows for a trend."""
    margin = (upper - lower) * 0.125
    return clip(prediction, lower - margin, upper + margin)


def clip_cumulant(moments: Moments, cumulant: Values) -> Values:
    """The cumulant in the TD target: at most one range outside the range so far."""
    width = moments.maximum - moments.minimum
    near = clip_outlier(moments, clip(cumulant, moments.minimum - width, moments.maximum + width))
    has_variance = (moments.variance > 0) & (moments.sample_count > 2)
    return where(has_variance, near, winsorize_sample(moments, cumulant))


def clip_target(target: Values, sample_count: Values) -> Values:
    """Limit a standardized target as ``clip_outlier`` does. Over an autoregressive baseline, one
    jump of a smooth signal would otherwise inflate Adam's second moments and stop all learning."""
    limit = sqrt(compute_max_square(1, sample_count))
    return clip(target, 0 - limit, limit)


def compute_std_and_inverse(variance: Values) -> tuple[Values, Values]:
    """The inverse of a standard deviation of 0 is 0, so that the target is 0."""
    std = sqrt(variance)
    return std, std / maximum(variance, NEGLIGIBLE)
