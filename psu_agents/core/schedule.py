"""The step size schedule, the Polyak averaging rate, and the change detector that resets both.

After the task changes, the averaged weights have a higher loss than the online weights. Noise alone
does not cause that, because both see the same noise.
"""

import math

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.update_rule import UpdateRule

type Schedule = NDArray[np.float64]

STEPS, STEPS_SINCE_CHANGE, MEAN_LOSS, CUSUM = range(4)
"""The entries of a schedule. The steps of the streams in one update count as one."""

_MAX_AVERAGING_SPAN = 40_000  # updates
_MIN_AVERAGING_RATE = 1e-3
_CUSUM_DRIFT = 0.01
_CUSUM_THRESHOLD = 16.0  # one window adds at most 1, so a rare event cannot reach it


def create_schedule() -> Schedule:
    return np.zeros(4)


def advance_schedule(schedule: Schedule, steps: float) -> None:
    schedule[STEPS] += steps
    schedule[STEPS_SINCE_CHANGE] += steps


def compute_step_size(rule: UpdateRule, schedule: Schedule) -> float:
    """step_size / (1 + sqrt(steps * steps_since_change) / decay_steps) ** decay_power.

    The geometric mean restores the step size only partly, so a false alarm erases little.
    """
    age = math.sqrt(schedule[STEPS_SINCE_CHANGE] * schedule[STEPS])
    return rule.step_size / (1 + age / rule.decay_steps) ** rule.decay_power


def compute_averaging_rate(rule: UpdateRule, schedule: Schedule, update_count: float) -> float:
    """The rate of tail averaging (Polyak and Juditsky, 1992) at this update.

    The span is limited, because the mean of distant solutions is not a solution. Float32 would
    round tiny increments away, so a long average takes every k-th update at k times the rate.
    """
    fraction = schedule[STEPS_SINCE_CHANGE] / schedule[STEPS] if schedule[STEPS] else 1.0
    rate = 1 / min(1 + rule.polyak_fraction * fraction * (update_count - 1), _MAX_AVERAGING_SPAN)
    stride = math.ceil(_MIN_AVERAGING_RATE / rate)
    return stride * rate if update_count % stride == 0 else 0.0


def update_change_detector(
    rule: UpdateRule, schedule: Schedule, averaged_loss: float, online_loss: float
) -> None:
    """CUSUM test (Page, 1954) on (averaged_loss - online_loss) / mean loss, clipped to [-1, 1].

    The excess over ``_CUSUM_THRESHOLD`` shrinks ``STEPS_SINCE_CHANGE``, which raises the step size.
    """
    rate = rule.bptt_length / (rule.bptt_length + 0.5 * schedule[STEPS_SINCE_CHANGE])
    schedule[MEAN_LOSS] += rate * (averaged_loss - schedule[MEAN_LOSS])
    if schedule[MEAN_LOSS] > 0:
        lag = min(max((averaged_loss - online_loss) / schedule[MEAN_LOSS], -1.0), 1.0)
        cusum = max(schedule[CUSUM] + lag - _CUSUM_DRIFT, 0.0)
        excess = max(cusum - _CUSUM_THRESHOLD, 0.0)
        schedule[STEPS_SINCE_CHANGE] *= math.exp(-rule.adaptation_rate * excess)
        schedule[CUSUM] = min(cusum, _CUSUM_THRESHOLD)
