"""Scoring predictions against an oracle's true values."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from psu_agents.experiments.result import EXCERPT_STEPS, STEPS_PER_BIN, PredictionSample
from psu_agents.experiments.rollouts import RolloutChunk
from psu_agents.experiments.tail_buffer import TailBuffer
from psu_agents.kernels.simd.compiling import BoundKernel
from psu_agents.kernels.tabular_rollout import accumulate_rmse
from ringcompass_envs import Questions

type Groups = Mapping[str, Iterable[str]]


class OracleScorer:
    """Accumulates the RMSE (thesis §3.3) over all questions and over each group."""

    def __init__(
        self, questions: Questions, groups: Groups, total_steps: int, num_envs: int
    ) -> None:
        self._questions = questions
        self._num_envs = num_envs
        self._group_names = list(groups)
        self._step_count = 0
        self._tail = TailBuffer(EXCERPT_STEPS)
        group_weights = _build_group_weights(questions, groups)
        bin_count = -(-total_steps // STEPS_PER_BIN)
        self._terminal_counts = np.zeros(bin_count, np.int64)
        self._rmse_sums = np.zeros((len(group_weights), bin_count))
        self._accumulate_rmse = BoundKernel(
            accumulate_rmse, group_weights, STEPS_PER_BIN, self._rmse_sums
        )

    def add_chunk(self, chunk: RolloutChunk) -> None:
        assert chunk.true_values is not None
        value_table, table_rows = chunk.true_values
        predictions = chunk.predictions
        terminal_steps = chunk.terminal_steps
        if len(terminal_steps):  # these get an error of 0, and are left out of the step counts
            predictions = predictions.copy()
            predictions[terminal_steps] = value_table[table_rows[terminal_steps]]
            bins = (self._step_count + terminal_steps) // STEPS_PER_BIN
            np.add.at(self._terminal_counts, bins, 1)
        self._accumulate_rmse.call(predictions, value_table, table_rows, self._step_count)
        self._step_count += len(predictions)
        self._tail.append_rows(
            predictions[-EXCERPT_STEPS:], value_table.take(table_rows[-EXCERPT_STEPS:], axis=0)
        )

    def compute_metrics(self, is_final: bool) -> dict[str, Any]:
        """Return fields of ``Result``. No step is ever pending, so ``is_final`` has no effect."""
        bin_starts = np.arange(0, self._step_count, STEPS_PER_BIN)
        counts = np.diff(np.append(bin_starts, self._step_count))
        counts -= self._terminal_counts[: len(counts)]
        errors, *group_errors = self._rmse_sums[:, : len(counts)] / np.where(counts, counts, np.nan)
        return {
            "errors": errors,
            "group_errors": dict(zip(self._group_names, group_errors, strict=True)),
            "excerpt": self._build_excerpt(),
        }

    def _build_excerpt(self) -> PredictionSample | None:
        if self._num_envs > 1:
            return None
        predictions, true_values = self._tail.get_arrays()
        steps = np.arange(self._step_count - len(true_values), self._step_count) + 1
        return PredictionSample(self._questions.names, steps, predictions, true_values)


def _build_group_weights(questions: Questions, groups: Groups) -> np.ndarray:
    """Return ``[1 + group, question]`` averaging weights. Row 0 is over all questions."""
    weights = np.zeros((1 + len(groups), len(questions)))
    weights[0] = 1
    for row, (group, members) in enumerate(groups.items(), start=1):
        names = [members] if isinstance(members, str) else members
        indices = [questions.position(name) for name in names]
        if not indices:
            raise ValueError(f"group {group!r} is empty; list the names of its questions")
        weights[row, indices] = 1
    return weights / weights.sum(axis=1, keepdims=True)
