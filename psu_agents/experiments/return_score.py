"""Scoring without an oracle: against empirical returns, relative to the best constant."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psu_agents.experiments.result import EXCERPT_STEPS, PredictionSample, compute_overall_ratio
from psu_agents.experiments.rollouts import RolloutChunk
from psu_agents.experiments.tail_buffer import TailBuffer
from psu_agents.kernels import returns as kernel
from psu_agents.kernels.simd.compiling import BoundKernel
from ringcompass_envs import Questions

type Floats = NDArray[np.float64]

_BIN_COUNT = 100
_MIN_EFFECTIVE_SAMPLE_SIZE = 5  # (Σw)² / Σw², for importance weights w
_MAX_PENDING_VALUES = 2**22  # bounds the memory of the steps whose returns are incomplete


class ReturnScorer:
    """Scores each step once its return is complete."""

    def __init__(self, questions: Questions, total_steps: int, num_envs: int) -> None:
        self._names = questions.names
        self._total_steps = total_steps
        self._num_envs = num_envs
        self._stats = _create_stats(questions, num_envs)
        self._action_questions = np.flatnonzero([q.action is not None for q in questions])
        self._max_pending_steps = max(_MAX_PENDING_VALUES // len(questions), 200 * num_envs)
        self._pending_chunks: list[tuple[Floats, NDArray[np.int64]]] = []
        self._scored_step_count = 0
        self._deferred_step_count = 0  # left pending by the last flush
        self._new_step_count = 0  # added since the last flush
        # The margin is for the last steps, whose returns are incomplete.
        self._tail = TailBuffer(EXCERPT_STEPS + min(2**17 // len(questions), 2000))
        self._curve_points: list[float] = []
        self._curve_questions = self._is_scorable  # the mask that ``_curve_points`` is valid for
        self._compute_returns = BoundKernel(kernel.compute_returns, self._stats)
        self._accumulate_errors = BoundKernel(kernel.accumulate_errors, self._stats)

    def add_chunk(self, chunk: RolloutChunk) -> None:
        assert chunk.transitions is not None
        gvf_signals, env_indices, terminated, truncated, action_probs = chunk.transitions
        steps = np.concatenate([chunk.predictions[:, None], gvf_signals], axis=1)
        steps[:, kernel.IMPORTANCE_RATIO, self._action_questions] /= abs(action_probs)[:, None]
        step_metadata = np.zeros((len(steps), 4), np.int64)
        step_metadata[:, kernel.STREAM] = env_indices
        step_metadata[truncated, kernel.STEP_STATUS] = kernel.TRUNCATED
        step_metadata[terminated, kernel.STEP_STATUS] = kernel.TERMINATED
        self._pending_chunks.append((steps, step_metadata))
        self._new_step_count += len(steps)
        if self._new_step_count >= 2 * self._deferred_step_count:  # amortized O(1) per step
            self._flush_pending(self._max_pending_steps)

    def compute_metrics(self, is_final: bool) -> dict[str, Any]:
        """Return fields of ``Result``. Unless ``is_final``, incomplete returns stay pending."""
        self._flush_pending(0 if is_final else self._max_pending_steps)
        bin_count = max(-(-self._scored_step_count * _BIN_COUNT // self._total_steps), 1)
        errors, constant, persistence = self._compute_errors(4 * bin_count // 5, bin_count)
        return {
            "return_errors": self._key_by_name(errors),
            "constant_errors": self._key_by_name(constant),
            "persistence_errors": self._key_by_name(persistence),
            "return_curve": self._update_curve(bin_count),
            "excerpt": self._build_excerpt(),
        }

    def pop_errors(self) -> tuple[Floats, Floats]:
        """Return the RMSE of the agent and of the best constant since the last call.

        This clears the sums, so it cannot be combined with ``compute_metrics``.
        """
        self._flush_pending(self._max_pending_steps)
        errors, constant_errors, _ = self._compute_errors(0, _BIN_COUNT)
        self._stats.sums[:] = 0
        return errors, constant_errors

    def _update_curve(self, bin_count: int) -> Floats:
        """Return, for each bin, the score over the last fifth of the run up to that bin.

        Points before the last are reused, unless the set of scorable questions has changed.
        """
        is_cache_valid = np.array_equal(self._is_scorable, self._curve_questions)
        points = self._curve_points[:-1] if is_cache_valid else []
        for stop in range(len(points) + 1, bin_count + 1):
            errors, constant_errors, _ = self._compute_errors(4 * stop // 5, stop)
            points.append(compute_overall_ratio(errors, constant_errors))
        self._curve_points = points
        self._curve_questions = self._is_scorable
        return np.array(points)

    def _build_excerpt(self) -> PredictionSample:
        """Return the last steps up to the last complete return of the longest horizon."""
        steps, predictions, returns = self._tail.get_arrays()
        incomplete_count = np.isfinite(returns)[::-1].argmax(axis=0).max() if len(steps) else 0
        stop = max(len(steps) - incomplete_count, min(len(steps), EXCERPT_STEPS))
        arrays = (array[:stop][-EXCERPT_STEPS:].copy() for array in (steps, predictions, returns))
        return PredictionSample(self._names, *arrays)

    @property
    def _is_scorable(self) -> NDArray[np.bool_]:
        """Once a return from an episode's first step is truncated, no sample is unbiased."""
        stats = self._stats
        is_biased = stats.has_variable_horizon & (stats.min_truncated_step == 0)
        return ~stats.is_unscorable & ~is_biased

    def _key_by_name(self, values: Floats) -> dict[str, float]:
        """Use one NaN object throughout, so that the dicts of equal runs compare equal."""
        pairs = zip(self._names, values.tolist(), strict=True)
        return {name: np.nan if np.isnan(value) else value for name, value in pairs}

    def _compute_errors(self, start: int, stop: int) -> tuple[Floats, Floats, Floats]:
        """Return the RMSE in bins ``start:stop`` of the agent, the best constant and persistence.

        The constant's is the returns' standard deviation, from Σ (M2 + w (mean_bin - mean)²) over
        the bins (Chan, Golub and LeVeque, 1979). A baseline's RMSE within round-off becomes 0.
        """
        sums = self._stats.sums[start:stop].transpose(1, 0, 2)
        weights, squared_errors, means, m2, squared_weights, persistence_squares = sums
        with np.errstate(all="ignore"):
            total = weights.sum(axis=0)
            has_samples = total**2 >= _MIN_EFFECTIVE_SAMPLE_SIZE * squared_weights.sum(axis=0)
            total = np.where(has_samples & self._is_scorable, total, np.nan)
            mean = (weights * means).sum(axis=0) / total
            constant = np.sqrt((m2 + weights * (means - mean) ** 2).sum(axis=0) / total)
            error_sum = np.nan_to_num(squared_errors.sum(axis=0), nan=np.inf, posinf=np.inf)
            errors = np.sqrt(error_sum / total)
            persistence = np.sqrt(persistence_squares.sum(axis=0) / total)
        round_off = 1e-13 * abs(mean)
        constant[constant < round_off] = 0
        persistence[persistence < round_off] = 0
        return errors, constant, persistence

    def _flush_pending(self, max_pending_steps: int) -> None:
        """Score the steps with complete returns. At most ``max_pending_steps`` stay pending."""
        steps, step_metadata = map(np.concatenate, zip(*self._pending_chunks, strict=True))
        returns, remaining_discounts = np.zeros((2, len(steps), len(self._names) + 1))
        self._compute_returns.call(steps, step_metadata, returns, remaining_discounts)
        is_ongoing = step_metadata[:, kernel.EPISODE_END] == kernel.ONGOING
        is_pending = is_ongoing & (remaining_discounts.max(axis=1) > kernel.TOLERANCE)
        first_pending = int(np.append(is_pending, True).argmax())
        ready_count = max(first_pending, len(steps) - max_pending_steps)
        step_indices = self._scored_step_count + np.arange(ready_count, dtype=np.int64)
        bins = step_indices * _BIN_COUNT // self._total_steps
        self._accumulate_errors.call(steps, step_metadata, returns, remaining_discounts, bins)
        first_stream_rows = np.flatnonzero(step_metadata[:ready_count, kernel.STREAM] == 0)
        rows = first_stream_rows if self._num_envs > 1 else slice(ready_count)
        self._tail.append_rows(
            self._scored_step_count + 1 + first_stream_rows,
            steps[rows, kernel.PREDICTION],
            returns[rows, :-1],
        )
        self._pending_chunks = [(steps[ready_count:], step_metadata[ready_count:])]
        self._scored_step_count += ready_count
        self._deferred_step_count = len(steps) - ready_count
        self._new_step_count = 0


def _create_stats(questions: Questions, num_envs: int) -> kernel.ReturnErrorStats:
    successors = np.array(questions.parents, np.intp) % (len(questions) + 1)
    topological_order = np.array(questions.sort_topologically(), np.intp)
    own_flags = [(not q.follows_behaviour, not isinstance(q.discount, float)) for q in questions]
    flags = np.array([*own_flags, (False, False)])
    for q in topological_order:  # a question inherits the flags of its successor
        flags[q] |= flags[successors[q]]
    is_off_policy, has_variable_horizon = flags[:-1].T.copy()
    return kernel.create_error_stats(
        successors, topological_order, is_off_policy, has_variable_horizon, num_envs, _BIN_COUNT
    )
