"""A custom cell that the kernels cannot compile, and therefore call back for each timestep."""

from collections.abc import Callable
from typing import Protocol

from psu_agents.core.saved_state import Array, Shapes

type Pullback = Callable[[Array], tuple[Array, Array]]
"""From the next state's gradient to the input's and the state's. It adds to the weights'."""


class ExternalCell(Protocol):
    """A state is one flat vector that starts with the cell's output.

    Attributes:
        parameter_shapes: of the weights that the kernels' optimizer holds, in order.
    """

    state_size: int
    parameter_shapes: Shapes

    def bind_weights(self, weights: Array, gradients: Array) -> dict[str, list[Array]]:
        """Use ``weights[copy, buffer]`` and ``gradients[copy]`` as flat parameters from now on.

        Returns views of the other arrays that are saved, for each buffer, by their full name.
        """

    def compute_state(self, copy_index: int, buffer_index: int, x: Array, old: Array) -> Array: ...

    def differentiate_state(self, copy_index: int, x: Array, old: Array) -> tuple[Array, Pullback]:
        """The same on the first buffer, with its backward pass."""
