"""Empirical returns, and the errors of predictions against them."""

from typing import NamedTuple

import numpy as np

from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import Array
from ringcompass_envs.questions import compute_td_target

TOLERANCE = 1e-3
"""A return is complete once its remaining discount is at most this."""

# Axis 1 of ``steps``: a prediction, and the GVF signals of the step that led to it.
PREDICTION, CUMULANT, DISCOUNT, IMPORTANCE_RATIO = range(4)
# Axis 1 of ``step_metadata``. NEXT_STEP is the index of the stream's next step, or -1.
STREAM, STEP_STATUS, NEXT_STEP, EPISODE_END = range(4)
# The values of STEP_STATUS and EPISODE_END.
ONGOING, TERMINATED, TRUNCATED = range(3)
# Axis 1 of ``ReturnErrorStats.sums``.
WEIGHT_SUM, SQUARED_ERROR, RETURN_MEAN, RETURN_M2, SQUARED_WEIGHT_SUM, PERSISTENCE_ERROR = range(6)

_NEVER_TRUNCATED = np.iinfo(np.int64).max


class ReturnErrorStats(NamedTuple):
    """The kernels' state. Arrays are ``[question]`` unless a comment gives another shape."""

    successors: Array  # the index of each question's ``then``, or the number of questions
    topological_order: Array  # the question indices, each after that of its successor
    is_off_policy: Array  # whether the question or a successor has an action or a policy
    has_variable_horizon: Array  # whether its returns may end sooner on one step than on another
    is_unscorable: Array  # whether an importance ratio was unknown or ambiguous
    min_truncated_step: Array  # the earliest episode step whose return a time limit truncated
    episode_steps: Array  # [stream]
    next_steps: Array  # [stream], scratch
    remaining_by_depth: Array  # scratch
    persistence: Array  # scratch; the extra last entry stays 0
    sums: Array  # [bin, WEIGHT_SUM … PERSISTENCE_ERROR, question]


def create_error_stats(
    successors: Array,
    topological_order: Array,
    is_off_policy: Array,
    has_variable_horizon: Array,
    stream_count: int,
    bin_count: int,
) -> ReturnErrorStats:
    question_count = len(successors)
    return ReturnErrorStats(
        successors,
        topological_order,
        is_off_policy,
        has_variable_horizon,
        is_unscorable=np.zeros(question_count, bool),
        min_truncated_step=np.full(question_count, _NEVER_TRUNCATED, np.int64),
        episode_steps=np.zeros(stream_count, np.int64),
        next_steps=np.zeros(stream_count, np.int64),
        remaining_by_depth=np.zeros(question_count + 1),
        persistence=np.zeros(question_count + 1),
        sums=np.zeros((bin_count, PERSISTENCE_ERROR + 1, question_count)),
    )


def compute_returns(
    stats: ReturnErrorStats,
    steps: Array,
    step_metadata: Array,
    returns: Array,
    remaining_discounts: Array,
) -> None:
    """Fill ``returns`` by the backward recursion of ``compute_td_target``.

    G_t = c_{t+1} + γ_{t+1} G_{t+1} + (1 - γ_{t+1}) G^then_{t+1}. After a truncation or a stream's
    last step, G is estimated as c / (1 - γ), and ``remaining_discounts`` receives that estimate's
    weight in each return. Both outputs are ``[step, question]`` with an extra last column of
    zeros. Also sets the columns NEXT_STEP and EPISODE_END of ``step_metadata``.
    """
    for stream in range(len(stats.next_steps)):
        stats.next_steps[stream] = -1
    for t in range(len(steps) - 1, -1, -1):
        status = step_metadata[t, STEP_STATUS]
        next_t = stats.next_steps[step_metadata[t, STREAM]]
        stats.next_steps[step_metadata[t, STREAM]] = t
        step_metadata[t, NEXT_STEP] = next_t
        step_metadata[t, EPISODE_END] = (
            status if status != ONGOING or next_t < 0 else step_metadata[next_t, EPISODE_END]
        )
        for q, successor in enumerate(stats.successors):
            if status == TERMINATED:
                returns[t, q] = 0
                remaining_discounts[t, q] = 0
            elif status == TRUNCATED or next_t < 0:
                cumulant = steps[t, CUMULANT, q]
                discount = steps[t, DISCOUNT, q]
                returns[t, q] = cumulant / (1 - discount) if discount < 1 else 0
                remaining_discounts[t, q] = 1
            else:
                cumulant = steps[next_t, CUMULANT, q]
                discount = steps[next_t, DISCOUNT, q]
                returns[t, q] = compute_td_target(
                    cumulant, discount, returns[next_t, q], returns[next_t, successor]
                )
                remaining_discounts[t, q] = compute_td_target(
                    0.0,
                    discount,
                    remaining_discounts[next_t, q],
                    remaining_discounts[next_t, successor],
                )


def accumulate_errors(
    stats: ReturnErrorStats,
    steps: Array,
    step_metadata: Array,
    returns: Array,
    remaining_discounts: Array,
    bins: Array,
) -> None:
    """Add the first ``len(bins)`` steps to ``stats.sums``, and set unscored ``returns`` to NaN.

    Near a time limit only the returns that end early are complete, which is a biased sample. So a
    question with a variable horizon is scored only before its ``min_truncated_step``.
    """
    for t in range(len(bins)):
        stream = step_metadata[t, STREAM]
        status = step_metadata[t, STEP_STATUS]
        sums = stats.sums[bins[t]]
        episode_step = stats.episode_steps[stream]
        stats.episode_steps[stream] = episode_step + 1 if status == ONGOING else 0
        _predict_persistence(stats, steps, t)
        for q in range(len(stats.successors)):
            stats.has_variable_horizon[q] |= status == TERMINATED
            target = returns[t, q]
            returns[t, q] = np.nan
            if status != ONGOING:
                continue
            if remaining_discounts[t, q] > TOLERANCE:
                if step_metadata[t, EPISODE_END] == TRUNCATED:
                    stats.min_truncated_step[q] = min(stats.min_truncated_step[q], episode_step)
            elif episode_step < stats.min_truncated_step[q] or not stats.has_variable_horizon[q]:
                weight = (
                    _compute_importance_weight(stats, steps, step_metadata, t, q)
                    if stats.is_off_policy[q]
                    else 1.0
                )
                if weight > 0:
                    _add_sample(sums, q, weight, target, steps[t, PREDICTION, q])
                    sums[PERSISTENCE_ERROR, q] += weight * (target - stats.persistence[q]) ** 2
                    returns[t, q] = target


@inline
def _predict_persistence(stats: ReturnErrorStats, steps: Array, t: int) -> None:
    """Write to ``stats.persistence`` each question's return if step ``t`` repeated for ever.

    That is the fixed point of ``compute_td_target``: ``cumulant / (1 - discount)`` plus the
    successor's value. At a discount of 1 it is 0 for a cumulant of 0, and otherwise NaN.
    """
    for q in stats.topological_order:
        cumulant = steps[t, CUMULANT, q]
        discount = steps[t, DISCOUNT, q]
        if discount < 1:
            successor_value = stats.persistence[stats.successors[q]]
            stats.persistence[q] = cumulant / (1 - discount) + successor_value
        else:
            stats.persistence[q] = 0.0 if cumulant == 0 else np.nan


@inline
def _add_sample(sums: Array, q: int, weight: float, target: float, prediction: float) -> None:
    """Add one squared error, and update the returns' moments by weighted Welford (West, 1979).

    mean' = mean + (G - mean) w / Σw, and M2' = M2 + w (G - mean) (G - mean').
    """
    delta = target - sums[RETURN_MEAN, q]
    sums[WEIGHT_SUM, q] += weight
    sums[SQUARED_WEIGHT_SUM, q] += weight * weight
    sums[SQUARED_ERROR, q] += weight * (target - prediction) ** 2
    sums[RETURN_MEAN, q] += delta * (weight / sums[WEIGHT_SUM, q])
    sums[RETURN_M2, q] += weight * delta * (target - sums[RETURN_MEAN, q])


@inline
def _compute_importance_weight(
    stats: ReturnErrorStats, steps: Array, step_metadata: Array, t: int, question: int
) -> float:
    """Return Π π(a) / b(a) over the steps of a return (Sutton and Barto, 2018, eq. 5.3).

    ``remaining[depth]`` is the return's remaining discount on the ``depth``-th successor of
    ``question``. Those with a nonzero one must agree on a step's ratio, or it is unscorable.
    """
    remaining = stats.remaining_by_depth
    remaining[0] = 1
    total_remaining = 1.0
    chain_length = 1
    weight = 1.0
    while (
        total_remaining > TOLERANCE
        and weight > 0
        and step_metadata[t, STEP_STATUS] == ONGOING
        and step_metadata[t, NEXT_STEP] >= 0
    ):
        t = step_metadata[t, NEXT_STEP]
        q = question
        step_ratio = -1.0  # not yet known
        transferred = 0.0  # from one question to its successor
        total_remaining = 0.0
        for depth in range(chain_length):
            previous = remaining[depth]
            ratio = steps[t, IMPORTANCE_RATIO, q]
            if previous > 0:
                stats.is_unscorable[question] |= np.isnan(ratio) or (
                    step_ratio >= 0 and ratio != step_ratio
                )
                step_ratio = ratio
            remaining[depth] = transferred + previous * steps[t, DISCOUNT, q]
            transferred = previous * (1 - steps[t, DISCOUNT, q])
            total_remaining += remaining[depth]
            q = stats.successors[q]
        if q < len(stats.successors) and transferred > 0:
            remaining[chain_length] = transferred
            total_remaining += transferred
            chain_length += 1
        weight *= step_ratio
    return weight
