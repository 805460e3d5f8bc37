"""Exponential moving averages of the network's inputs, at rates 1/2, 1/4, 1/8 and so on.

A filter that estimates a hidden state from noisy sensors and past actions is close to a linear
combination of them, and unlike learned features they do not drift.
"""

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.state_parts import Normalization, StatePart
from psu_agents.kernels.last_steps import LastSteps

_MAX_ACTION_SIZE = 64
"""A wider action has no averages. They would be most of a policy's inputs, and of its time."""


class MovingAverages:
    """Of the action and of the observation's entries in a ``Box``, as ``[rate, input]``.

    Each starts an episode at its input's value. Without such entries there are none.

    Attributes:
        input_indices: of the averaged inputs.
    """

    saved_key = "moving_averages"

    def __init__(self, rate_count: int, action_size: int, box_entries: NDArray[np.intp]) -> None:
        has_action = len(box_entries) > 0 and action_size <= _MAX_ACTION_SIZE
        sources = np.r_[np.full(action_size if has_action else 0, -1), box_entries]
        self.input_indices = np.where(sources < 0, np.arange(len(sources)), action_size + sources)
        self.rates = 0.5 ** np.arange(1, rate_count + 1, dtype=np.float32)
        self.part = StatePart(
            "moving_averages",
            rate_count * len(sources),
            Normalization(gain=0.5, floor=0.01),
            noise_entries=np.tile(sources, rate_count),
        )

    def compute_values(self, last_steps: LastSteps) -> NDArray:
        return last_steps.averages.reshape(len(last_steps.averages), -1)

    def restore_values(self, last_steps: LastSteps, stream: int, values: NDArray) -> None:
        last_steps.averages[stream].flat = values
