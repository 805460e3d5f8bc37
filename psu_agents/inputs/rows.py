"""Converts steps to raw rows. Each value is copied at once, since its owner may reuse it.

A raw row is the action, the observation that followed, and the columns that ``kernels.encoder``
names. An episode's first observation has a row of its own.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from psu_agents.inputs.spaces import Encoding, JointActionEncoding
from psu_agents.kernels.encoder import (
    FIRST,
    FUNCTIONS,
    PROBABILITY,
    REWARD,
    TERMINATED,
    TRUNCATED,
    UNKNOWN_PROBABILITY,
)
from ringcompass_envs import Transitions
from ringcompass_envs.terms import GVFEvaluator

type Raw = NDArray[np.float64]


type Outcome = tuple[Any, Any, Any, Any]
"""A step's reward, terminated and truncated, and the probability that its action had."""


class RowLayout:
    """Writes raw rows. Its attributes are the column or slice of each field."""

    def __init__(
        self, observation_space: spaces.Space, actions: spaces.Space, evaluator: GVFEvaluator
    ) -> None:
        is_unchanged = evaluator.action_space is actions
        self.actions = (
            Encoding(actions, "action")
            if is_unchanged
            else JointActionEncoding(actions, evaluator.action_space)
        )
        self.observations = Encoding(observation_space, "observation")
        tail = self.actions.width + self.observations.width
        self.observed = slice(self.actions.width, tail)
        self.reward = tail + REWARD
        self.probability = tail + PROBABILITY
        self.terminated = tail + TERMINATED
        self.truncated = tail + TRUNCATED
        self.first = tail + FIRST
        self.functions = tail + FUNCTIONS
        self._width = self.functions + len(evaluator.functions)

    def create_rows(self, count: int) -> Raw:
        return np.zeros((count, self._width))

    def write_reset(self, raw: Raw, observation: Any) -> None:
        """Write one observation into one row, or a batch of observations into as many rows."""
        raw[:] = 0
        self.observations.write_values(observation, raw[..., self.observed])
        raw[..., self.first] = 1

    def write_outcome(self, row: Raw, observation: Any, outcome: Outcome) -> None:
        """Write all of one step but its action."""
        reward, terminated, truncated, probability = outcome
        self.observations.write_values(observation, row[self.observed])
        row[self.reward] = (
            reward if isinstance(reward, float) else _parse_numbers("reward", reward, ())
        )
        row[self.probability] = (
            UNKNOWN_PROBABILITY if probability is None else _parse_probability(probability, ())
        )
        row[self.terminated] = 1.0 if terminated else 0.0
        row[self.truncated] = 1.0 if truncated else 0.0
        row[self.first] = 0.0

    def write_outcomes(self, raw: Raw, observations: Any, outcome: Outcome) -> None:
        """The same for a batch. One reward, flag or probability is broadcast to all rows."""
        (reward, terminated, truncated, probability) = outcome
        shape = raw.shape[:1]
        self.observations.write_values(observations, raw[:, self.observed])
        raw[:, self.reward] = _parse_numbers("reward", reward, shape)
        raw[:, self.probability] = _parse_probability(probability, shape)
        raw[:, self.terminated] = _parse_numbers("flag terminated", terminated, shape)
        raw[:, self.truncated] = _parse_numbers("flag truncated", truncated, shape)
        raw[:, self.first] = 0

    def convert_transitions(self, steps: Transitions, probability: Any) -> tuple[Raw, Raw]:
        """Return the raw rows of many steps, and the raw observation before each."""
        if not isinstance(steps, Transitions) or np.ndim(steps.reward) == 0:
            raise TypeError(
                "expected Transitions(observation, action, reward, …), one row per step"
            )
        raw = self.create_rows(len(steps.reward))
        previous_observations = np.empty((len(raw), self.observations.width))
        self.actions.write_values(steps.action, raw)
        self.observations.write_values(steps.observation, previous_observations)
        outcome = (steps.reward, steps.terminated, steps.truncated, probability)
        self.write_outcomes(raw, steps.next_observation, outcome)
        return raw, previous_observations

    def build_transitions(self, raw: Raw, previous_observations: Raw) -> Transitions:
        """The inverse, in new arrays."""
        return Transitions(
            self.observations.read_values(previous_observations),
            self.actions.read_values(raw),
            raw[:, self.reward].copy(),
            self.observations.read_values(raw[:, self.observed]),
            raw[:, self.terminated] != 0,
            raw[:, self.truncated] != 0,
        )

    def get_episode_ends(self, raw: Raw) -> NDArray[np.bool_]:
        """Return which rows end an episode."""
        return np.logical_or(raw[:, self.terminated], raw[:, self.truncated])


def _parse_numbers(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """One number for each step, each perhaps in an array of its own."""
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        if array.shape == shape or not array.shape:
            return array
        if array.shape == (*shape, 1):
            return array[..., 0]
    description = f"shape {array.shape}" if array.dtype.kind in "biuf" else repr(value)[:80]
    raise ValueError(
        f"the {name} must be {f'of shape {shape}' if shape else 'one number'}, not {description}"
    )


def _parse_probability(value: Any, shape: tuple[int, ...]) -> Any:
    if value is None:
        return UNKNOWN_PROBABILITY
    if isinstance(value, float) and 0 < value <= 1:
        return value
    array = np.asarray(value)
    is_numeric = array.dtype.kind in "iuf" and array.shape in ((), shape)
    if not is_numeric or not ((array > 0) & (array <= 1)).all():
        raise ValueError(
            "action_probability must be the probability of each action that was taken, above 0 "
            f"and at most 1, not {value!r}"
        )
    return array
