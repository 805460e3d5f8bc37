"""Counts a predictor's steps, and keeps the running mean and variance of its predictions."""

from typing import NamedTuple, Protocol

from psu_agents.core.learner import IDLE, RESET, EncodedBatch
from psu_agents.core.moments import update_mean_and_variance
from psu_agents.kernels.simd.compiling import inline, kernel_interface
from psu_agents.kernels.simd.functions import Array

STEP_COUNT, SAMPLE_COUNT = range(2)
MEAN, VARIANCE = range(2)

_SAMPLE_INTERVAL = 17  # prime, so that it does not alias with the usual periods of a signal


@kernel_interface
class DivergenceCheck(Protocol):
    """A test for divergence that the outputs do not show. Only agents of format 1 need one."""

    def has_diverged(self, gvf_signals: Array, predictions: Array) -> bool: ...


class PredictionStats(NamedTuple):
    counts: Array  # [STEP_COUNT and SAMPLE_COUNT]
    moments: Array  # [MEAN and VARIANCE, question]
    min_rate: float
    divergence_check: DivergenceCheck | None


@inline
def update_prediction_stats(
    stats: PredictionStats, batch: EncodedBatch, row_indices: Array, learn: bool, predictions: Array
) -> bool:
    """Return False at the first step on which the predictions have diverged."""
    for step in range(len(row_indices)):
        for stream in range(row_indices.shape[1]):
            row = row_indices[step, stream]
            if row == IDLE or batch.action_indices[row] == RESET:
                continue
            stats.counts[STEP_COUNT] += 1
            values = predictions[step, stream]
            if learn and _has_diverged(stats.divergence_check, batch.gvf_signals[row], values):
                return False
            if learn and stats.counts[STEP_COUNT] % _SAMPLE_INTERVAL == 0:
                _add_sample(stats, values)
    return True


@inline
def _has_diverged(check: DivergenceCheck | None, gvf_signals: Array, predictions: Array) -> bool:
    if check is not None:
        return check.has_diverged(gvf_signals, predictions)
    return False


@inline
def _add_sample(stats: PredictionStats, predictions: Array) -> None:
    stats.counts[SAMPLE_COUNT] += 1
    moments = stats.moments
    rate = max(1 / stats.counts[SAMPLE_COUNT], stats.min_rate)
    for q in range(len(predictions)):
        moments[MEAN, q], moments[VARIANCE, q] = update_mean_and_variance(
            moments[MEAN, q], moments[VARIANCE, q], predictions[q], rate
        )
