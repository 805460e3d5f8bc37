"""The elementwise part of each cell, which follows the product with its weights."""

from typing import Any, Protocol

from psu_agents.kernels.cells.gru import GRU
from psu_agents.kernels.cells.lstm import LSTM
from psu_agents.kernels.cells.srnn import SimpleRNN
from psu_agents.kernels.simd.compiling import kernel_interface
from psu_agents.kernels.simd.functions import Array

CELLS: dict[str, Any] = {"srnn": SimpleRNN, "lstm": LSTM, "gru": GRU}


@kernel_interface
class CellKernel(Protocol):
    """Each array is ``[gate or state tensor, unit]``. A state's first row is the cell's output."""

    def forward(self, preactivations: Array, old: Array, gates: Array, new: Array) -> None:
        """Compute the state ``new``, and keep in ``gates`` what ``backward`` needs."""

    def backward(
        self, gates: Array, old: Array, new: Array, d_state: Array, d_preactivations: Array
    ) -> None:
        """Compute ``d_preactivations`` from ``d_state``, the gradient of ``new``.

        Leaves in ``d_state`` the gradient that reaches ``old`` without passing through the weights.
        """
