"""The branches that a learner unrolls along each stream, and the counters that schedule them.

A branch is one unroll of the network, with its own recurrent state:

- ``AVERAGED`` gives the predictions, from the Polyak-averaged weights if there are any. It is the
  only branch under TD(0).
- ``ONLINE`` runs on the weights that learn, and gives the gradient under truncated BPTT.
- ``COLD_START`` periodically restarts from a zero state in the middle of an episode. Its auxiliary
  loss teaches the network to localize after a reset, even on a stream that never resets.
"""

import numpy as np

from psu_agents.core.update_rule import UpdateRule

AVERAGED, ONLINE, COLD_START = range(3)

HAS_RESET, WINDOW_LENGTH, STEPS_SINCE_START, COLD_START_STEPS_LEFT = range(4)
COUNTER_COUNT = 4
"""A stream's counters. ``STEPS_SINCE_START`` counts from the last reset or cold start."""

COLD_START_INTERVAL = 512
COLD_START_STEPS = 128


def get_last_branch(counters: np.ndarray) -> int:
    """The branches up to this one have timesteps."""
    if counters[WINDOW_LENGTH] == 0:
        return AVERAGED
    return COLD_START if counters[COLD_START_STEPS_LEFT] > 0 else ONLINE


def is_repeating_reset(counters: np.ndarray) -> bool:
    """Whether the cold-start branch takes each step as a first one, with the online TD target."""
    return counters[COLD_START_STEPS_LEFT] > COLD_START_STEPS


def count_step(counters: np.ndarray, learns: bool, has_window: bool) -> None:
    counters[HAS_RESET] = 1
    counters[WINDOW_LENGTH] += has_window
    counters[STEPS_SINCE_START] = counters[STEPS_SINCE_START] + 1 if learns else 0


def open_window(counters: np.ndarray, rule: UpdateRule) -> bool:
    """Set the counters for a new window, and return whether a cold start begins with it."""
    counters[WINDOW_LENGTH] = 1
    counters[COLD_START_STEPS_LEFT] = max(counters[COLD_START_STEPS_LEFT] - rule.bptt_length, 0)
    is_due = rule.cold_start_weight > 0 and counters[STEPS_SINCE_START] >= COLD_START_INTERVAL
    if is_due:
        counters[STEPS_SINCE_START] = 0
        counters[COLD_START_STEPS_LEFT] = COLD_START_STEPS + rule.cold_start_repeats
    return is_due


def discard_window(counters: np.ndarray) -> None:
    """Leave only the averaged branch."""
    counters[WINDOW_LENGTH] = 0
    counters[COLD_START_STEPS_LEFT] = 0
