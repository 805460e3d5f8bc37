"""What a history feature provides. Each is a pure function of the streams' ``LastSteps``."""

from typing import Protocol

from numpy.typing import NDArray

from psu_agents.core.state_parts import StatePart
from psu_agents.kernels.last_steps import LastSteps


class HistoryFeature(Protocol):
    part: StatePart
    saved_key: str
    """The key of its values in a stream's saved state."""

    def compute_values(self, last_steps: LastSteps) -> NDArray:
        """Return ``[streams, part.size]``."""

    def restore_values(self, last_steps: LastSteps, stream: int, values: NDArray) -> None:
        """Set what it reads of a stream, whose last transition is loaded, to give ``values``."""
