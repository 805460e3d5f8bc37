"""The one path by which experience reaches a learner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.branches import HAS_RESET
from psu_agents.core.learner import IDLE, EncodedBatch, Predictions, RowIndices
from psu_agents.core.saved_state import State, flatten_stream, unflatten_stream
from psu_agents.diagnostics import make_divergence_error, make_step_error
from psu_agents.inputs.rows import Raw
from psu_agents.kernels.last_steps import LastSteps, finish_batch
from psu_agents.kernels.simd.compiling import BoundKernel
from psu_agents.locking import NonBlockingLock
from psu_agents.predictor import ACTION_VALUES_PREFIX, Predictor

MAX_LEARNING_STREAMS = 4096

NOT_RESET = -1.0
"""In the column ``truncated`` of a stream's last transition, before its first reset."""


class SequenceRunner:
    """Advances ``count`` streams on one predictor.

    Args:
        may_learn: false for streams that only predict. They change nothing in the predictor.

    Attributes:
        last_transitions, last_predictions: each stream's last raw row and predictions.
        lock: held by whoever advances the streams.
    """

    def __init__(self, predictor: Predictor, count: int, may_learn: bool) -> None:
        self.predictor = predictor
        self.count = count
        self.rows = predictor.encoder.rows
        self._may_learn = may_learn
        self._max_learning_count = MAX_LEARNING_STREAMS if predictor.rule.uses_bptt else 1
        self._has_windows = may_learn and count <= self._max_learning_count
        if self.learning and not self._has_windows:
            raise self._make_count_error()
        self.lock = (
            NonBlockingLock() if predictor.is_read_only and not may_learn else predictor.lock
        )
        self._has_functions = bool(predictor.encoder.evaluator.functions)
        self._question_count = predictor.architecture.question_count
        self._recurrent_state = predictor.learner.create_streams(count, self._has_windows)
        self._weights_version = predictor.weights_version

        self.last_transitions = self.rows.create_rows(count)
        self.last_transitions[:, self.rows.truncated] = NOT_RESET
        self.last_predictions = np.zeros((count, self._question_count))
        has_features = bool(predictor.state_layout.features)
        averages = predictor.state_layout.averages
        self._last_steps = LastSteps(
            self.last_transitions,
            self.last_predictions,
            previous_transitions=np.zeros((count, has_features * self.last_transitions.shape[1])),
            inputs=np.zeros((count, has_features * predictor.encoder.input_size), np.float32),
            averages=np.zeros(
                (count, len(averages.rates), len(averages.input_indices)), np.float32
            ),
        )
        stats = predictor.monitor.stats
        stats = stats if may_learn else stats._replace(counts=np.zeros_like(stats.counts))
        self._finish_batch = BoundKernel(
            finish_batch, stats, self._last_steps, averages.input_indices, averages.rates
        )

        values = predictor.action_values
        self._value_states = np.zeros((count, values.spec.state_size if values else 0), np.float32)
        self._advance_values = values and values.bind_streams(self._value_states)

        self._raw = self.rows.create_rows(count)
        self._batch = predictor.encoder.create_batch(count)
        self._all_rows = np.arange(count, dtype=np.intp)[None]

    @property
    def learning(self) -> bool:
        """Whether steps train the predictor: if the agent is learning and these streams may."""
        return self._may_learn and self.predictor.learning

    @property
    def state(self) -> NDArray[np.float32]:
        """``[streams, entries]``: ``agent.state`` for each stream."""
        layout = self.predictor.state_layout
        network_features = self._recurrent_state.features
        return layout.assemble_state(network_features, self._last_steps, self._value_states)

    def process_batch(
        self, raw: Raw, batch: EncodedBatch, row_indices: RowIndices, encode: bool = True
    ) -> Predictions:
        """Take the rows in ``row_indices``, and return ``[vector steps, streams, questions]``.

        With ``encode`` they are first encoded into ``batch``, and must be in time order.
        """
        predictor = self.predictor
        learn = self._may_learn and self.predictor.learning
        if learn and not self._has_windows:
            raise self._make_count_error()
        if encode:
            predictor.encoder.encode_rows(raw, batch, learn)
        if self._weights_version != predictor.weights_version:
            self._recompute_stale_windows()
        predictions = np.empty((len(row_indices), self.count, self._question_count))
        self._weights_version = predictor.weights_version = predictor.weights_version + learn
        completed = predictor.learner.advance(
            self._recurrent_state, batch, row_indices, learn, predictions
        )
        if self._advance_values:
            self._advance_values.call(raw, batch, row_indices[:completed], learn)
        if not self._finish_batch.call(raw, batch, row_indices, learn, predictions, completed):
            raise make_divergence_error(predictor, predictor.monitor.step_count)
        if completed < len(row_indices):
            error = make_step_error(
                predictor, batch, row_indices[completed], predictions[completed]
            )
            if encode and learn:
                row_count = row_indices[:completed].max(initial=IDLE) + 1
                predictor.encoder.roll_back(raw[:row_count], batch)
            raise error
        return predictions

    def state_dict(self, stream: int) -> State:
        with self.lock:
            self._recompute_stale_windows()
            state = flatten_stream(self._recurrent_state.export_stream(stream))
            state["observation"] = self.last_transitions[stream, self.rows.observed].copy()
            state["ended"] = np.array(self.rows.get_episode_ends(self.last_transitions)[stream])
            state["latest"] = self.last_predictions[stream].copy()
            if self._advance_values:
                state[ACTION_VALUES_PREFIX] = self._value_states[stream].copy()
            last_step = LastSteps(*(array[stream : stream + 1] for array in self._last_steps))
            for feature in self.predictor.state_layout.features:
                state[feature.saved_key] = feature.compute_values(last_step)[0].astype(np.float32)
            return state

    def load_state_dict(self, stream: int, state: State) -> None:
        recurrent = unflatten_stream(state)
        self._recurrent_state.load_stream(stream, recurrent)
        transition = self.last_transitions[stream]
        transition[self.rows.observed] = state["observation"]
        was_never_reset = state["ended"] and not recurrent.counters[HAS_RESET]
        transition[self.rows.truncated] = NOT_RESET if was_never_reset else state["ended"]
        self.last_predictions[stream] = state["latest"]
        if self._advance_values:
            self._value_states[stream] = state[ACTION_VALUES_PREFIX]
        for feature in self.predictor.state_layout.features:
            feature.restore_values(self._last_steps, stream, state[feature.saved_key])
        self._weights_version = self.predictor.weights_version

    def __reduce__(self) -> tuple[Any, ...]:
        states = [self.state_dict(stream) for stream in range(self.count)]
        return type(self), (self.predictor, self.count, self._may_learn), states

    def __setstate__(self, states: list[State]) -> None:
        for stream, state in enumerate(states):
            self.load_state_dict(stream, state)

    def _recompute_stale_windows(self) -> None:
        """An unfinished window must not depend on weights that other streams have since changed."""
        if self._has_windows and self._weights_version != self.predictor.weights_version:
            self.predictor.learner.recompute_windows(self._recurrent_state)
        self._weights_version = self.predictor.weights_version

    def _call_functions(self, raw: Raw, streams: Any) -> None:
        previous_observations = self.last_transitions[streams, self.rows.observed]
        self.predictor.encoder.call_functions(raw, previous_observations)

    def _make_count_error(self) -> ValueError:
        limit = (
            f"at most {self._max_learning_count:,} streams can learn at once"
            if self.predictor.rule.uses_bptt
            else 'the thesis rule learns from one stream only (rule="windowed" takes many)'
        )
        return ValueError(
            f"{limit}, and these are {self.count:,}. Streams that only predict may be more: set "
            "agent.learning = False, or write agent.streams(n, learning=False)."
        )
