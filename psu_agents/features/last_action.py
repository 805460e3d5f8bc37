"""The last action, as the network's input has it."""

from numpy.typing import NDArray

from psu_agents.core.state_parts import Normalization, StatePart
from psu_agents.kernels.last_steps import LastSteps


class LastAction:
    """0 after a reset. On a board, it tells a policy which cell it has just observed."""

    saved_key = "last_action"

    def __init__(self, size: int) -> None:
        normalization = Normalization(gain=0.5, floor=0.5, continuous_gain=0.03)
        self.part = StatePart("last_action", size, normalization)

    def compute_values(self, last_steps: LastSteps) -> NDArray:
        return last_steps.inputs[:, : self.part.size]

    def restore_values(self, last_steps: LastSteps, stream: int, values: NDArray) -> None:
        last_steps.inputs[stream, : self.part.size] = values
