"""Runs a predictor as a pure function: the caller holds the state of each stream."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psu_agents.policy.endless import check_episode_length
from psu_agents.predictor import Predictor
from psu_agents.sequence_runner import SequenceRunner


class MemoryState(NamedTuple):
    """Each array has a row for each environment."""

    network: NDArray[np.float32]
    action_values: NDArray[np.float32]
    averages: NDArray[np.float32]
    transitions: NDArray[np.float64]  # raw rows: the last observation, and the action after it
    episode_steps: NDArray[np.int64]


class StatelessStreams(SequenceRunner):
    """Predicts with the current weights, and never learns. It keeps nothing between steps."""

    def __init__(self, predictor: Predictor, count: int) -> None:
        super().__init__(predictor, count, may_learn=False)
        self.initial_state = self._read_state(np.zeros(count, np.int64))

    def step(self, state: Any, observations: Any, is_first: NDArray[np.bool_]) -> MemoryState:
        """Return the next state, which lacks its action until ``write_actions``."""
        state = self._parse_state(state)
        rows = self.rows
        raw = self._raw
        self._recurrent_state.write_network_states(state.network)
        self._value_states[:] = state.action_values
        self._last_steps.averages[:] = state.averages
        self.last_transitions[:] = state.transitions
        raw[:, : rows.observed.start] = state.transitions[:, : rows.observed.start]
        rows.write_outcomes(raw, observations, (0.0, False, False, None))
        raw[:, rows.first] = is_first
        self.process_batch(raw, self._batch, self._all_rows)
        episode_steps = np.where(is_first, 0, state.episode_steps + 1)
        check_episode_length(episode_steps.max())
        return self._read_state(episode_steps)

    def write_actions(self, state: MemoryState, actions: NDArray[Any]) -> None:
        self.rows.actions.write_values(actions, state.transitions)

    def _read_state(self, episode_steps: NDArray[np.int64]) -> MemoryState:
        network = self._recurrent_state.read_network_states()
        arrays = self._value_states.copy(), self._last_steps.averages.copy()
        return MemoryState(network, *arrays, self.last_transitions.copy(), episode_steps)

    def _parse_state(self, state: Any) -> MemoryState:
        expected = [array.shape for array in self.initial_state]
        actual = list(map(np.shape, state)) if isinstance(state, tuple | list) else type(state)
        if actual != expected or not all(np.isfinite(array).all() for array in state):
            raise ValueError(
                f"state must be what predict last returned for these {self.count} environments: "
                f"finite arrays of the shapes {expected}, not {actual}"
            )
        return MemoryState(*map(np.asarray, state))
