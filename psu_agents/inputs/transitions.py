"""Converts logged steps to raw rows, with an inserted row for each episode's first observation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psu_agents.inputs.encoder import Encoder, RowError
from psu_agents.inputs.rows import Raw
from ringcompass_envs import Transitions


class TransitionLog(NamedTuple):
    raw: Raw
    is_step: NDArray[np.bool_]  # false for the inserted rows

    @contextmanager
    def prefix_errors(self, start: int = 0) -> Iterator[None]:
        """Add the transition's index to a ``RowError`` among the rows from ``start`` on."""
        try:
            yield
        except RowError as error:
            transition = self.is_step[: start + error.row].sum()
            raise ValueError(f"transition {transition} (counting rows from 0): {error}") from None


def build_log(
    encoder: Encoder, transitions: Transitions, action_probs: Any, last_observation: Raw | None
) -> TransitionLog:
    """``last_observation`` is that of the episode under way, if there is one."""
    layout = encoder.rows
    raw, observations = layout.convert_transitions(transitions, action_probs)
    if not len(raw):
        return TransitionLog(raw, np.zeros(0, bool))
    continues = last_observation is not None and np.array_equal(observations[0], last_observation)
    begins = np.append(not continues, layout.get_episode_ends(raw)[:-1])
    next_observations = raw[:, layout.observed]
    is_discontinuous = ~begins[1:] & (observations[1:] != next_observations[:-1]).any(axis=1)
    for row in np.flatnonzero(is_discontinuous):
        if np.isfinite([observations[row + 1], next_observations[row]]).all():
            raise ValueError(
                f"transition {row + 1} does not start from the observation at which transition "
                f"{row} ended. Pass the steps of one environment in order, and set terminated or "
                "truncated on the last step of each episode."
            )
        begins[row + 1] = True  # in a row of its own, a non-finite value gets its proper error
    starts = np.flatnonzero(begins)
    reset_rows = layout.create_rows(len(starts))
    reset_rows[:, layout.observed] = observations[starts]
    reset_rows[:, layout.first] = 1
    is_step = np.insert(np.ones(len(raw), bool), starts, False)
    log = TransitionLog(np.insert(raw, starts, reset_rows, axis=0), is_step)
    if encoder.evaluator.functions:
        with log.prefix_errors():
            encoder.call_functions(log.raw, np.insert(observations, starts, 0, axis=0))
    return log
