"""A network that predicts each action's reward and return from a memory without weights.

Two memory modules feed it. The *selective read* attends over the lags of a delay line and over the
counts of the inputs. The *action memory* has a row for each action, and all rows share weights.
The memory depends on no weight, so a gradient is exact at any distance without backpropagation
through time.
"""

from dataclasses import dataclass
from itertools import accumulate
from math import prod

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.action_values.structure import ActionStructure, InputStructure
from psu_agents.core.layers import Weights
from psu_agents.core.state_parts import Normalization, StatePart

# Saved agents and policies depend on all the numbers below.
HIDDEN_SIZE = 64
COUNT_SCALE = 8.0
"""A count c is an input as asinh(c / COUNT_SCALE)."""

CONTINUOUS_GAIN = 0.5
"""Multiplies a z-score, so that it varies about as much as a binary input."""

HIGH_PASS_RATE = 0.1
"""The delay line holds each input minus its moving average. A constant input would otherwise add
the same gradient to all lags, which hides the one lag that matters."""

READ_GAIN = 3.0
NORM_EPSILON = 1e-12
HIDDEN_GAIN = 0.3
RECENCY_DECAYS = (0.0, 0.5, 0.9)
NEIGHBOR_GAIN = 0.5
DISCOUNT = 0.9
RETURN_GAIN = (1 - DISCOUNT**2) ** 0.5
"""Multiplies the return, whose variance is then that of one independent reward."""

RETURN_LOSS_WEIGHT = 0.1
"""Bootstrapped targets are noisy, and at full weight they stop the lag query from converging."""

BATCH_SIZE = 128
DECAY_STEPS = 40_000
ADAM_BETAS = (0.8, 0.999)
ADAM_EPSILON = 1e-8
LR_MULTIPLIERS = {"lag_table": 5.0, "count_query": 3.0, "action_heads": 0.3}

CONTEXT_SIZE = 3
"""The fraction of actions that were taken, log(1 + steps) / 4, and whether the step is a reset."""

POOLED_SIZE = 4
"""The mean and the maximum over actions, of the reward and of the return."""

VALUES_PER_ACTION = 3
"""The reward, the return, and the novelty 1 / sqrt(1 + times taken)."""

OWN_ROW_SIZE = 3 + len(RECENCY_DECAYS)
"""A row starts with whether the action was taken, its novelty, its recencies, and a similarity."""

_INITIAL_CLOCK_GATE = 0.05
_LAG_PRIOR_POWER = 0.5


@dataclass(frozen=True, eq=False)
class ActionValueSpec:
    """The sizes of the network and of its state.

    Attributes:
        lag_count: the length of the delay line. With 0 there is no selective read.
        count_bins: the size of the read across inputs. Higher counts share its last bin.
        row_units: the width of the layers that the rows share. With 0 there is no action memory.
    """

    inputs: InputStructure
    actions: ActionStructure
    lag_count: int
    count_bins: int
    row_units: int
    step_size: float

    @property
    def lag_prior(self) -> NDArray[np.float32]:
        """A power law. A uniform query would read only sums, which may be constant."""
        return (np.arange(1, self.lag_count + 1) ** -_LAG_PRIOR_POWER).astype(np.float32)

    @property
    def row_count(self) -> int:
        return self.actions.size if self.actions.is_enumerated and self.row_units else 0

    @property
    def row_size(self) -> int:
        """After its own entries: the mean and the last outcome, its board cell, and for each of two
        rings of neighbors their number, how many were taken, and their summed mean outcomes."""
        size = self.inputs.size
        has_neighbors = self.actions.neighbors.size > 0
        return OWN_ROW_SIZE + 2 * size + self.inputs.cell_size + has_neighbors * 2 * (2 + size)

    @property
    def feature_size(self) -> int:
        """The inputs, the first ones, their counts, the context, and the two reads."""
        return 4 * self.inputs.size + CONTEXT_SIZE + self.count_bins

    @property
    def weight_shapes(self) -> dict[str, tuple[int, int]]:
        """Each is [inputs, outputs], and the last row is a bias.

        ``action_heads`` has a reward and a return for each entry of the action's code and for a
        constant entry.
        """
        size = self.inputs.size
        units = self.row_units
        return {
            "lag_table": (self.lag_count + 1, self.lag_count),
            "clock_gates": (1, size + 1),
            "count_query": (size + 1, size),
            "first_layer": (self.feature_size + 1, HIDDEN_SIZE),
            "second_layer": (HIDDEN_SIZE + 1, HIDDEN_SIZE),
            "action_heads": (HIDDEN_SIZE + self.feature_size + 1, 2 * (self.actions.size + 1)),
            "state_head": (HIDDEN_SIZE + POOLED_SIZE + 1, 1),
            "row_context": (HIDDEN_SIZE + 1, units),
            "first_row_layer": (self.row_size + 1, units),
            "second_row_layer": (2 * units + 1, units),
            "row_heads": (units + 1, 2),
        }

    @property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """The fields of a stream's state, in order. The last four are ``state_parts``."""
        size = self.inputs.size
        rows = self.row_count
        return {
            "inputs": (size,),
            "counts": (size,),
            "clocks": (size + 1,),  # the steps since each input changed, and since the reset
            "averages": (size,),
            "delay_line": (size, self.lag_count),
            "board": (self.actions.size, self.inputs.cell_size),
            "visits": (rows,),
            "recencies": (rows, len(RECENCY_DECAYS)),
            "mean_outcomes": (rows, size),
            "last_outcomes": (rows, size),
            "initial_observation": (size,),
            "observation_counts": (size,),
            "value_summary": (CONTEXT_SIZE + POOLED_SIZE + 1,),
            "action_values": (self.actions.size, VALUES_PER_ACTION),
        }

    @property
    def state_offsets(self) -> list[int]:
        """The start of each field, and then the size of the state."""
        return [0, *accumulate(map(prod, self.state_shapes.values()))]

    @property
    def state_size(self) -> int:
        return self.state_offsets[-1]

    @property
    def weight_count(self) -> int:
        return sum(map(prod, self.weight_shapes.values()))

    @property
    def state_parts(self) -> tuple[StatePart, ...]:
        """A binary first observation has the highest gain, or a policy would settle on a guess
        before it uses the cue. Action values keep one scale, so that actions stay comparable."""
        entries = self.inputs.source_entries
        continuous = Normalization(gain=0.1, floor=0.05)
        cue = Normalization(gain=1.0, floor=0.3)
        counts = Normalization(gain=0.3, floor=0.05)
        summary_size = CONTEXT_SIZE + POOLED_SIZE + 1
        return (
            StatePart("initial_observation", len(entries), cue, entries, continuous),
            StatePart("observation_counts", len(entries), counts, entries, continuous),
            StatePart("value_summary", summary_size, Normalization(gain=0.3, floor=0.3)),
            StatePart("action_values", VALUES_PER_ACTION * self.actions.size, None),
        )

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        """The lag query starts as its prior, and the count query as a uniform distribution."""
        weights: dict[str, NDArray] = {}
        for name, shape in self.weight_shapes.items():
            is_random = name not in ("lag_table", "count_query", "action_heads", "row_heads")
            weights[name] = is_random * generator.uniform(-1, 1, shape) / shape[0] ** 0.5
        weights["lag_table"][-1] = 1
        weights["clock_gates"][0] = [*[_INITIAL_CLOCK_GATE] * self.inputs.size, 1]
        return {name: values.astype(np.float32) for name, values in weights.items()}
