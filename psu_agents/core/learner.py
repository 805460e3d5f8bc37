"""The interface between a predictor and its backend: encoded batches in, predictions out."""

from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.saved_state import LearnerState, StreamState

RESET = 0
"""The action index of an episode's first observation. Discrete action ``a`` has ``1 + a``, and any
other action has 1."""

IDLE = -1
"""The row index of a stream that takes no row on a vector step."""

type RowIndices = NDArray[np.intp]
"""``[vector steps, streams]``: the row of a batch that each stream takes on each vector step."""

type Predictions = NDArray[np.float64]


class EncodedBatch(NamedTuple):
    """Validated and encoded steps, with one row for each distinct step."""

    inputs: NDArray[np.float32]  # [rows, inputs]
    gvf_signals: NDArray[np.float64]  # [rows, cumulant and discount and weight μ, questions]
    action_indices: NDArray[np.intp]  # [rows]
    terminated: NDArray[np.bool_]  # [rows]


class RecurrentState(Protocol):
    """The network states and unfinished BPTT windows of some streams."""

    @property
    def features(self) -> NDArray[np.float32]:
        """``[streams, features]``: the latest values of ``Architecture.state_parts``."""

    def read_network_states(self) -> NDArray[np.float32]:
        """``[streams, entries]``: all that predictions carry from one step to the next."""

    def write_network_states(self, states: NDArray[np.float32]) -> None:
        """The inverse, for streams that never learn."""

    def export_stream(self, stream: int) -> StreamState:
        """Return one stream without padding. The arrays may be views."""

    def load_stream(self, stream: int, state: StreamState) -> None:
        """Load what ``export_stream`` of either backend returned."""


class Learner(Protocol):
    """The weights, their optimizer and schedule, and the normalization of the heads."""

    @property
    def scales(self) -> NDArray[np.float64]:
        """A copy of the table of ``core.scales``."""

    def create_streams(self, count: int, may_learn: bool) -> RecurrentState:
        """Streams that will never learn need no window, and so take little memory."""

    def advance(
        self,
        recurrent_state: RecurrentState,
        batch: EncodedBatch,
        row_indices: RowIndices,
        learn: bool,
        predictions: Predictions,
    ) -> int:
        """Process the rows of ``batch``, and write ``predictions[vector step, stream]``.

        Returns the number of vector steps completed. It stops early, with no stream advanced on
        that step, if predictions are NaN (divergence) or put a TD target outside its bounds.
        """

    def recompute_windows(self, recurrent_state: RecurrentState) -> None:
        """Recompute the unfinished windows, after other streams have changed the weights."""

    def export_state(self) -> LearnerState:
        """Return the state without padding. The arrays may be views."""

    def copy_from(self, source: Self) -> None:
        """Take the state of a learner with the same specification, as fast as possible."""

    def load_state(self, state: LearnerState) -> None:
        """Load what ``export_state`` of either backend returned. ``None`` fields are skipped."""
