"""A custom cell as data: its affine gates, and the elementwise instructions that follow them.

``autograd/tracing`` derives it from a torch module, and ``kernels/cells/derived.py`` compiles it.
"""

from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Instruction(NamedTuple):
    """A value for each unit.

    Attributes:
        operation: the name of a torch function, or one of ``"constant"``, ``"preactivation"``,
            ``"old"`` (a tensor of the previous state) and ``"d_new"`` (the next one's gradient).
        operands: the indices of earlier instructions.
        argument: the constant, or the index of the gate or the state tensor.
    """

    operation: str
    operands: tuple[int, ...] = ()
    argument: float = 0


class WeightIndices(NamedTuple):
    """Where each entry of a parameter is in the cell's layer. Each array has its shape."""

    gates: NDArray[np.intp]
    units: NDArray[np.intp]
    rows: NDArray[np.intp]


class CellProgram(NamedTuple):
    """Each gate is an affine function of a range of the rows [cell output, 1, inputs].

    Attributes:
        new_state: the instruction of each tensor of the next state.
        d_old_state: those of the gradient that does not pass through the weights.
        d_preactivations: that of each gate's gradient.
    """

    gate_rows: list[range]
    weight_indices: dict[str, WeightIndices]
    instructions: list[Instruction]
    new_state: list[int]
    d_old_state: list[int]
    d_preactivations: list[int]

    def list_dependencies(self, results: Iterable[int], known: Container[int] = ()) -> list[int]:
        """Return the instructions that ``results`` need, in order, without going past ``known``."""
        needed = set(results)
        for index in reversed(range(len(self.instructions))):
            if index in needed and index not in known:
                needed.update(self.instructions[index].operands)
        return sorted(needed)


class UnsupportedCellError(ValueError):
    """The cell keeps its contract, but cannot be compiled. The message says why."""
