"""The outcomes of each action in each state, as one sparse table."""

from array import array
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

type Indices = NDArray[np.intp]
type Floats = NDArray[np.float64]

NO_SYMBOL = -1
"""The symbol of an observation that is all zeros."""

MAX_OUTCOMES = 20_000_000
SUM_TOLERANCE = 2e-3
"""The maximum deviation of a sum of probabilities from 1. It admits 3 × 0.333."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The nonzero entries of p(next state, symbol | state, action), sorted by state and action.

    Attributes:
        state, action, next_state, symbol, probability, reward: ``[outcomes]``. ``symbol`` is the
            index of the observation's active entry.
        start: ``[states]``, the start distribution.
        first_symbols: ``[states]``, the symbol after a reset.
        terminal: ``[states]``, whether an episode ends there.
    """

    state: Indices
    action: Indices
    next_state: Indices
    symbol: Indices
    probability: Floats
    reward: Floats
    start: Floats
    first_symbols: Indices
    terminal: NDArray[np.bool_]
    action_count: int
    symbol_count: int

    @property
    def state_count(self) -> int:
        return len(self.start)

    def sample_start(self, uniform: float) -> int:
        """Return a start state, by inverse transform sampling with ``uniform`` in [0, 1)."""
        thresholds = self.start.cumsum()
        return int(thresholds.searchsorted(uniform * thresholds[-1], "right"))

    def sample_outcome(self, state: int, action: int, uniform: float) -> int:
        """Return an outcome's index, by inverse transform sampling with ``uniform`` in [0, 1)."""
        row_starts, thresholds = self._cumulative_rows
        row = state * self.action_count + action
        return bisect_right(thresholds, row + uniform, row_starts[row], row_starts[row + 1] - 1)

    @cached_property
    def _cumulative_rows(self) -> tuple[array[int], array[float]]:
        """Each (state, action) row's offset, and each outcome's row + cumulative probability.

        ``bisect`` on an ``array.array`` is faster than NumPy for a single value.
        """
        rows = self.state * self.action_count + self.action
        row_starts = rows.searchsorted(np.arange(self.state_count * self.action_count + 1))
        sums = np.append(0, self.probability.cumsum())
        thresholds = rows + (sums[1:] - sums[row_starts[rows]])
        return array("q", row_starts.astype(np.int64).tobytes()), array("d", thresholds.tobytes())


def build_deterministic_outcomes(
    next_state: Indices, symbols: Indices, rewards: Floats, symbol_count: int
) -> Outcomes:
    """Build a table with one outcome per state and action, and a uniform start."""
    state_count, action_count = next_state.shape
    next_state = next_state.ravel()
    state, action = np.divmod(np.arange(len(next_state)), action_count)
    return Outcomes(
        state=state,
        action=action,
        next_state=next_state,
        symbol=symbols[next_state],
        probability=np.broadcast_to(1.0, len(next_state)),
        reward=rewards[next_state],
        start=np.full(state_count, 1 / state_count),
        first_symbols=symbols,
        terminal=np.zeros(state_count, bool),
        action_count=action_count,
        symbol_count=symbol_count,
    )


def check_outcome_count(count: float) -> None:
    if count > MAX_OUTCOMES:
        raise ValueError(
            f"this world has {count:,.0f} outcomes (state, action, next state and symbol, with a "
            f"nonzero probability), which exceeds the limit of {MAX_OUTCOMES:,}; make it smaller "
            "or sparser"
        )
