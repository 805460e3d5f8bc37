"""The first difference of each entry of the observation that is in a ``Box``."""

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.state_parts import Normalization, StatePart
from psu_agents.inputs.rows import RowLayout
from psu_agents.kernels.last_steps import LastSteps


class ObservationDeltas:
    """In the user's units, and 0 after a reset. They give a policy velocities that do not drift."""

    saved_key = "differences"

    def __init__(self, layout: RowLayout, box_entries: NDArray[np.intp]) -> None:
        self.columns = layout.observed.start + layout.observations.entry_sources[0][box_entries]
        self._first_column = layout.first
        self.part = StatePart(
            "observation_deltas",
            len(self.columns),
            normalization=Normalization(gain=0),  # a one-hot entry has no velocity
            source_entries=box_entries,
            continuous_normalization=Normalization(gain=0.5, relative_floor=0.1),
        )

    def compute_values(self, last_steps: LastSteps) -> NDArray:
        current = last_steps.transitions
        deltas = (current - last_steps.previous_transitions).take(self.columns, axis=1)
        deltas[current[:, self._first_column] != 0] = 0
        return deltas

    def restore_values(self, last_steps: LastSteps, stream: int, values: NDArray) -> None:
        current = last_steps.transitions[stream, self.columns]
        last_steps.previous_transitions[stream, self.columns] = current - values
