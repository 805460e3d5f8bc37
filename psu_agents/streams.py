"""Histories that share one predictor. One stream is a batch of one, and so is one step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.branches import discard_window
from psu_agents.core.learner import IDLE, Predictions
from psu_agents.core.saved_state import flatten_stream, unflatten_stream
from psu_agents.inputs.autoreset import write_vector_step
from psu_agents.inputs.encoder import RowError
from psu_agents.inputs.rows import Outcome, Raw
from psu_agents.predictor import Predictor
from psu_agents.sequence_runner import NOT_RESET, SequenceRunner
from ringcompass_envs.arguments import parse_integer

MAX_STREAMS = 100_000

_MAX_BATCH_ELEMENTS = 2**18  # an encoded batch of about this size stays in the CPU cache


class Stream(SequenceRunner):
    """One history, whose observations and actions have no batch axis."""

    def __init__(self, predictor: Predictor, count: int, may_learn: bool) -> None:
        super().__init__(predictor, count, may_learn)
        self._row = self._raw[0]

    @property
    def max_batch_rows(self) -> int:
        """The number of rows to pass to ``process_batch`` at once when there are many."""
        row_size = 3 * self._question_count + self.predictor.encoder.input_size
        return max(min(self.predictor.max_batch_steps, _MAX_BATCH_ELEMENTS // row_size), 1)

    def get_resumable_observation(self) -> Raw | None:
        """Return the last raw observation, or None before a reset and after a termination.

        Learners do not see truncation, so ``process_batch`` continues a truncated episode exactly.
        """
        row = self.last_transitions[0]
        rows = self.rows
        is_resumable = row[rows.truncated] != NOT_RESET and not row[rows.terminated]
        return row[rows.observed].copy() if is_resumable else None

    def reset(self, observation: Any) -> Predictions:
        with self.lock:
            self.rows.write_reset(self._row, observation)
            return self.process_batch(self._raw, self._batch, self._all_rows)[0, 0]

    def write_action(self, action: Any) -> None:
        self.rows.actions.write_values(action, self._row)

    def complete_step(self, observation: Any, outcome: Outcome) -> Predictions:
        """Take the step whose action was written last."""
        rows = self.rows
        last = self.last_transitions
        if last.item(rows.terminated) or last.item(rows.truncated):
            raise RuntimeError(
                "no episode is under way: call agent.reset(observation) first, and again after "
                "each step that is terminated or truncated"
            )
        rows.write_outcome(self._row, observation, outcome)
        if self._has_functions and self.learning:  # nothing else reads this stream's signals
            self._call_functions(self._raw, slice(None))
        return self.process_batch(self._raw, self._batch, self._all_rows)[0, 0]


class Streams(SequenceRunner):
    """What ``agent.streams(n)`` returns: ``n`` histories on the agent's own weights.

    Observations and actions are batched as in Gymnasium's vector environments. Invalid input to
    one stream raises before any stream has advanced.
    """

    def __init__(self, predictor: Predictor, count: int, may_learn: bool) -> None:
        count = parse_integer("the number of streams", count, 1, MAX_STREAMS)
        super().__init__(predictor, count, may_learn)
        self._end_flags = self.last_transitions[:, self.rows.terminated : self.rows.truncated + 1]
        self._gvf_signals = np.zeros(self._batch.gvf_signals.shape)

    def __len__(self) -> int:
        return self.count

    @property
    def terms(self) -> NDArray[np.float64]:
        """``[streams, cumulant and discount and weight, questions]`` of each stream's last step.

        A reset, autoreset included, is not a step. Before a stream's first step they are 0.
        """
        return self._gvf_signals.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        constructor, arguments, states = super().__reduce__()
        return constructor, arguments, (states, self._gvf_signals)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state[0])
        self._gvf_signals[:] = state[1]

    def continued(self, *, learning: bool) -> Streams:
        """Return new streams that continue these histories. Unfinished windows are discarded."""
        with self.lock:
            streams = Streams(self.predictor, self.count, learning)
            has_reset = self.last_transitions[:, self.rows.truncated] != NOT_RESET
            for index in np.flatnonzero(has_reset).tolist():
                state = self.state_dict(index)
                recurrent = unflatten_stream(state)
                discard_window(recurrent.counters)
                recurrent.losses[:] = 0
                streams.load_state_dict(index, state | flatten_stream(recurrent))
            return streams

    def reset(self, observations: Any, mask: Any = None) -> Predictions:
        """Begin an episode in each stream, or in those of ``mask``; return all predictions."""
        with self.lock:
            self.rows.write_reset(self._raw, observations)
            return self._process_rows(self._parse_mask(mask))

    def step(
        self,
        actions: Any,
        observations: Any,
        *,
        reward: Any = 0.0,
        terminated: Any = False,
        truncated: Any = False,
        action_probability: Any = None,
        mask: Any = None,
        final_observations: Mapping[int, Any] | None = None,
    ) -> Predictions:
        """``agent.step`` in each stream, or in those of ``mask``; return all predictions.

        A stream whose episode has ended takes its observation as the first of the next, as under
        Gymnasium's default autoreset. Its reward is then ignored, and its flags must be false.
        Under same-step autoreset, pass the ``final_observations`` by stream index, then ``reset``.
        """
        with self.lock:
            rows = self.rows
            raw = self._raw
            mask = self._parse_mask(mask)
            is_reset = None
            if np.count_nonzero(self._end_flags):
                has_ended = rows.get_episode_ends(self.last_transitions)
                is_reset = has_ended if mask is None else has_ended & mask
            rows.actions.write_values(actions, raw)
            outcome = (reward, terminated, truncated, action_probability)
            write_vector_step(rows, raw, observations, outcome, is_reset, final_observations)
            if is_reset is not None:
                self._check_autoresets(is_reset)
            predictions = self._process_rows(mask)
            if mask is None and is_reset is None:
                self._gvf_signals[:] = self._batch.gvf_signals
            else:
                indices = self._all_rows[0] if mask is None else np.flatnonzero(mask)
                step_rows = np.flatnonzero(raw[indices, rows.first] == 0)
                self._gvf_signals[indices[step_rows]] = self._batch.gvf_signals[step_rows]
            return predictions

    def _check_autoresets(self, is_reset: NDArray[np.bool_]) -> None:
        never_reset = self.last_transitions[:, self.rows.truncated] == NOT_RESET
        is_invalid = is_reset & (never_reset | self.rows.get_episode_ends(self._raw))
        if is_invalid.any():
            raise RuntimeError(
                f"no episode is under way in stream {is_invalid.argmax()}: call "
                "streams.reset(observations) first, and streams.reset(observations, "
                "mask=terminated | truncated) after a step that ends episodes"
            )

    def _parse_mask(self, mask: Any) -> NDArray[np.bool_] | None:
        if mask is None:
            return None
        if (array := np.asarray(mask)).shape != (self.count,) or array.dtype != bool:
            raise ValueError(
                f"mask must be {self.count} booleans, one for each stream, not {mask!r}"
            )
        return array

    def _process_rows(self, mask: NDArray[np.bool_] | None) -> Predictions:
        selection: Any = slice(None) if mask is None else mask
        raw = self._raw
        row_indices = self._all_rows
        if mask is not None:
            raw = raw[mask]
            row_indices = np.full_like(row_indices, IDLE)
            row_indices[0, mask] = range(len(raw))
        try:
            if self._has_functions:
                self._call_functions(raw, selection)
            self.process_batch(raw, self._batch, row_indices)
        except RowError as error:
            raise ValueError(f"stream {self._all_rows[0, selection][error.row]}: {error}") from None
        return self.last_predictions.copy()
