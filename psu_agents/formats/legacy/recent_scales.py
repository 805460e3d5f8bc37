"""The exponential moving statistics under which agents of format 1 learned: ``scales="recent"``.

Means and variances move at a rate of max(1 / n, 0.001). A linear head follows its own TD targets,
``Box(0, 1)`` is never standardized, and there is no handling of outliers or outages.
"""

from typing import Any, NamedTuple

import numpy as np

from psu_agents.core.elementwise import Values, absolute, maximum, sqrt, where
from psu_agents.core.heads import Floats, Heads
from psu_agents.core.learner import EncodedBatch
from psu_agents.core.moments import MOMENT_ROWS, NEGLIGIBLE, Moments, update_mean_and_variance
from psu_agents.core.scales import OFFSET, SAMPLE_COUNT, VARIANCE, Scale
from psu_agents.core.target_normalizer import ScreenedStep, TargetNormalizer
from psu_agents.kernels.input_standardizer import InputStandardizer
from psu_agents.kernels.normalizer_rows import CUMULANT, RAW_TARGET
from psu_agents.kernels.scale_updates import store_scale
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import Array, store_rows, store_where
from psu_agents.kernels.simd.lanes import LANES, Vector, load, load_masked, load_rows, store
from psu_agents.kernels.target_normalizer import NormalizerKernel, load_active
from psu_agents.monitor import PredictionMonitor
from psu_agents.normalization import DEFAULT_NORMALIZATION, NormalizationScheme
from ringcompass_envs.questions import compute_td_target

RECENT_SCALES = "recent"

_MIN_RATE = 0.001
_DIVERGENCE_MARGIN = 100


def has_recent_scales(config: dict[str, Any]) -> bool:
    return config.get("scales") == RECENT_SCALES


def select_normalization(config: dict[str, Any]) -> NormalizationScheme:
    if not has_recent_scales(config):
        return DEFAULT_NORMALIZATION
    return NormalizationScheme(
        RecentInputStandardizer,
        RecentTargetNormalizer,
        RecentNormalizerKernel,
        RecentPredictionMonitor,
        standardizes_unit_box=False,
    )


@inline
def _add_sample(
    count: Values, mean: Values, variance: Values, value: Values
) -> tuple[Values, Values, Values]:
    rate = maximum(1 / (count + 1), _MIN_RATE)
    mean, variance = update_mean_and_variance(mean, variance, value, rate)
    mean = where(absolute(mean) > NEGLIGIBLE, mean, 0)
    return count + 1, mean, where(variance > NEGLIGIBLE, variance, 0)


class RecentInputStandardizer(InputStandardizer):
    def standardize_columns(
        self, start: int, is_active: Vector, value: Vector, learn: bool
    ) -> Vector:
        """The moments include ``value`` when they scale it, but frozen ones do not keep it."""
        old = Moments(*load_rows(self.table, 0, start, MOMENT_ROWS))
        count, mean, variance = _add_sample(old.sample_count, old.mean, old.variance, value)
        scaled = where(variance > 0, (value - mean) / sqrt(maximum(variance, NEGLIGIBLE)), 0)
        if not learn:
            return where(old.variance > 0, scaled, 0)
        store_rows(self.table, 0, start, is_active, (count, mean, variance))
        return scaled


class RecentTargetNormalizer(TargetNormalizer):
    def clip_predictions(self, predictions: Floats) -> Floats:
        return predictions

    def observe_cumulants(self, batch: EncodedBatch, row: int, history: Floats) -> ScreenedStep:
        cumulant, _, weight = batch.gvf_signals[row]
        return ScreenedStep(cumulant, weight, self.scales[OFFSET])

    def observe_targets(self, targets: Floats, step: ScreenedStep) -> ScreenedStep:
        rows = [SAMPLE_COUNT, OFFSET, VARIANCE]
        is_active = self.heads.is_linear & (step.weight > 0)
        updated = _add_sample(*self.scales[rows], targets)
        self.scales[rows] = np.where(is_active, updated, self.scales[rows])
        return step._replace(previous_baseline=self.scales[OFFSET])


class RecentNormalizerKernel(NormalizerKernel):
    def clip_prediction(self, prediction: Vector, q: int) -> Vector:
        return prediction

    def observe_cumulants(
        self, scratch: Array, history: Array, batch: EncodedBatch, row: int
    ) -> None:
        for q in range(0, history.shape[1], LANES):
            store(scratch, (CUMULANT, q), load_masked(batch.gvf_signals, (row, 0, q)))

    def observe_targets(self, scratch: Array, batch: EncodedBatch, row: int) -> None:
        table = self.table
        for q in range(0, len(self.then), LANES):
            is_active = load_active(self, batch, row, q) > 0
            old = Scale(*load_rows(table, 0, q, SAMPLE_COUNT))
            target = load(scratch, (RAW_TARGET, q))
            count = load(table, (SAMPLE_COUNT, q))
            count, offset, variance = _add_sample(count, old.offset, old.variance, target)
            store_where(table, (SAMPLE_COUNT, q), is_active, count)
            store_scale(table, q, is_active, Scale(offset, variance, *old[2:]))


class _ReturnBoundCheck(NamedTuple):
    """A head can diverge while its output looks normal, because its scale grows with it."""

    max_returns: Array  # what the cumulants so far could add up to; the last entry stays 0
    then_indices: Array  # empty if no head is linear

    def has_diverged(self, gvf_signals: Array, predictions: Array) -> bool:
        bounds = self.max_returns
        then = self.then_indices
        for q in range(len(then)):
            cumulant = abs(gvf_signals[0, q])
            discount = gvf_signals[1, q]
            target = compute_td_target(cumulant, discount, bounds[q], bounds[then[q]])
            bounds[q] = max(bounds[q], target)
            if abs(predictions[q]) > _DIVERGENCE_MARGIN * bounds[q]:
                return True
        return False


class RecentPredictionMonitor(PredictionMonitor):
    def __init__(self, heads: Heads) -> None:
        super().__init__(heads)
        max_returns = np.append(np.maximum(abs(heads.low), abs(heads.low + heads.width)), 0)
        then_indices = heads.then_indices[: None if heads.is_linear.any() else 0]
        check = _ReturnBoundCheck(max_returns, then_indices)
        self.stats = self.stats._replace(min_rate=_MIN_RATE, divergence_check=check)
        self.saved_arrays["reach"] = max_returns

    def compute_min_std(self, scales: Floats) -> Floats:
        linear_floor = 0.01 * self.saved_arrays["reach"][:-1]
        return np.where(self.heads.is_linear, linear_floor, super().compute_min_std(scales))
