"""Converts between a network's outputs and the user's units: predictions and TD targets.

This is the definition, which the torch backend uses. ``NormalizerKernel`` equals it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.heads import Floats, Heads
from psu_agents.core.learner import EncodedBatch
from psu_agents.core.moments import Moments, add_sample, compute_update_rate, winsorize_sample
from psu_agents.core.outages import (
    OUTAGE_ROWS,
    OutageState,
    apply_decision,
    has_outage_ended,
    is_stuck,
    screen_sample,
)
from psu_agents.core.scales import (
    MEAN,
    MEAN_DISCOUNT,
    MIN_RETURN,
    OFFSET,
    SAMPLE_COUNT,
    SCALE_ROWS,
    SLOPE,
    VARIANCE,
    Autoregression,
    History,
    Scale,
    Step,
    clip_cumulant,
    clip_target,
    clip_to_bounds,
    clip_trace,
    compute_deviation,
    compute_loss_weight,
    expand_bounds,
    update_autoregressive_scale,
    update_scale,
)

_MOMENTS = slice(SAMPLE_COUNT, MIN_RETURN)


class ScreenedStep(NamedTuple):
    """What the TD targets of every branch share."""

    cumulant: Floats  # with outliers clipped
    weight: Floats  # 0 where the cumulant is held out
    previous_baseline: Floats  # of the timestep that learns from this step


class TargetNormalizer:
    """Holds the scales of the heads, in float64. A ``history`` has the rows of a ``History``."""

    def __init__(self, heads: Heads) -> None:
        self.heads = heads
        self.scales = heads.create_scales()
        self.outages = np.zeros((OUTAGE_ROWS + SCALE_ROWS, len(heads.is_linear)))

    @property
    def loss_weights(self) -> Floats:
        return compute_loss_weight(self.scales[SLOPE], self.scales[MEAN_DISCOUNT])

    def predict(self, cumulant: Floats, outputs: NDArray[np.float32]) -> Floats:
        """Convert the ``outputs`` after a step with this ``cumulant`` to the user's units."""
        std = self.heads.compute_std(self.scales)
        return self.clip_predictions(self.compute_baseline(cumulant) + std * outputs)

    def compute_baseline(self, cumulant: Floats) -> Floats:
        slope, max_deviation, _ = Autoregression(*self.scales[SLOPE:])
        deviation = compute_deviation(cumulant, self.scales[MEAN], max_deviation)
        return self.scales[OFFSET] + slope * deviation

    def clip_predictions(self, predictions: Floats) -> Floats:
        return clip_to_bounds(predictions, *self.scales[MIN_RETURN:SLOPE])

    def record_cumulants(self, batch: EncodedBatch, row: int, history: Floats) -> None:
        """For a step that is not learned from, such as a reset."""
        _restart_history(history, self.heads.is_autoregressive, batch.gvf_signals[row, 0])

    def observe_cumulants(self, batch: EncodedBatch, row: int, history: Floats) -> ScreenedStep:
        """Add a step to ``history``, and to the scales of linear heads with a weight above 0."""
        heads = self.heads
        (cumulant, discount, weight) = batch.gvf_signals[row]
        active = heads.is_linear & (weight > 0)
        held_out = np.zeros_like(active)
        clipped = cumulant
        if active.any():
            then_scales = heads.gather_then(self.scales)
            then_std = heads.gather_then(heads.compute_std(self.scales))
            held_out = self._screen_cumulants(cumulant, active, history)
            continues = not batch.terminated[row]
            step = Step(cumulant, continues * discount, continues * (1 - discount))
            clipped = self._add_step(step, active & ~held_out, then_scales, then_std, history)
            backup_count = self.outages[OUTAGE_ROWS + SAMPLE_COUNT]
            held_out |= active & is_stuck(self.scales[VARIANCE], backup_count)
        previous_baseline = self.compute_baseline(history[1])
        history[1] = np.where(heads.is_autoregressive & ~held_out, cumulant, history[1])
        return ScreenedStep(clipped, weight * ~held_out, previous_baseline)

    def observe_targets(self, targets: Floats, step: ScreenedStep) -> ScreenedStep:
        """Called with the target branch's TD targets, for scales that depend on them."""
        return step

    def _screen_cumulants(
        self, cumulant: Floats, active: NDArray[np.bool_], history: Floats
    ) -> NDArray:
        """Apply ``core.outages``, and return which cumulants are held out."""
        scales = self.scales
        (state, backup) = np.split(self.outages, [OUTAGE_ROWS])
        moments = Moments(*scales[_MOMENTS])
        restored = active & has_outage_ended(moments, Moments(*backup[_MOMENTS]), cumulant)
        OutageState(*state).outage_samples[restored] += moments.sample_count[restored]
        scales[:, restored] = backup[:, restored]
        backup[SAMPLE_COUNT, restored] = 0
        history[0, restored] = 0
        _restart_history(history, restored & self.heads.is_autoregressive, cumulant)
        allows_sentinel = self.heads.is_observed.astype(float)
        next_state, decision = screen_sample(
            OutageState(*state), moments, cumulant, allows_sentinel
        )
        np.copyto(state, next_state, where=active)
        np.copyto(backup, scales, where=active & (decision.back_up > 0))
        np.copyto(scales[_MOMENTS], np.array(apply_decision(moments, decision)), where=active)
        return active & (decision.hold_out > 0)

    def _add_step(
        self,
        step: Step,
        active: NDArray[np.bool_],
        then_scales: Floats,
        then_std: Floats,
        history: Floats,
    ) -> Floats:
        """Return the cumulants for the TD targets."""
        scales = self.scales
        autoregressive = self.heads.is_autoregressive
        old = Scale(*scales[:SAMPLE_COUNT])
        old_moments = Moments(*scales[_MOMENTS])
        old_bounds = tuple(scales[MIN_RETURN:SLOPE])
        trace = clip_trace(history[0], old_moments, old_bounds)
        moments = add_sample(old_moments, step.cumulant)
        rate = compute_update_rate(old_moments)
        bounds = expand_bounds(old_bounds, old_moments, step, tuple(then_scales[MIN_RETURN:SLOPE]))
        clipped: Floats = clip_cumulant(old_moments, step.cumulant)
        clipped = np.where(active, clipped, step.cumulant)

        winsorized = step._replace(cumulant=winsorize_sample(old_moments, step.cumulant))
        then = Scale(*then_scales[:SAMPLE_COUNT]).offset, then_std**2
        scale, next_trace = update_scale(old, moments, rate, winsorized, then, trace)
        table = np.array([*scale, *moments, *bounds, *scales[SLOPE:], next_trace, *history[1:]])
        with np.errstate(over="ignore", invalid="ignore"):  # in columns that are not used
            scale, autoregression, next_history = update_autoregressive_scale(
                old,
                Autoregression(*scales[SLOPE:]),
                moments,
                rate,
                step._replace(cumulant=clipped),
                History(trace, *history[1:]),
            )
        rows = [*scale, *moments, *bounds, *autoregression, *next_history]
        np.copyto(table, rows, where=autoregressive)
        np.copyto(scales, table[:SCALE_ROWS], where=active)
        np.copyto(history, table[SCALE_ROWS:], where=active)
        return clipped

    def standardize_targets(self, targets: Floats, step: ScreenedStep) -> Floats:
        """Convert TD targets to the units of the network's outputs."""
        std = self.heads.compute_std(self.scales)
        deltas = targets - step.previous_baseline
        is_used = (std > 0) & (step.weight > 0)
        targets = np.divide(deltas, std, out=np.zeros_like(deltas), where=is_used)
        clipped = clip_target(targets, self.scales[SAMPLE_COUNT])
        return np.where(self.heads.is_autoregressive, clipped, targets)


def _restart_history(history: Floats, mask: NDArray[np.bool_], cumulant: Floats) -> None:
    np.copyto(history[1:], [cumulant, cumulant, 0 * cumulant], where=mask)
