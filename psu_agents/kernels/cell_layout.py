"""Where a cell's weights are in its layer, whose rows are [cell output, 1, inputs]."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from psu_agents.core.architecture import Architecture
from psu_agents.core.cell_program import CellProgram, WeightIndices
from psu_agents.core.external_cell import ExternalCell
from psu_agents.core.saved_state import Shapes
from psu_agents.kernels.cells import CELLS, SimpleRNN
from psu_agents.kernels.cells.derived import DerivedCell, generate_sources, list_saved_values
from psu_agents.kernels.simd.functions import Array


class CellLayout(NamedTuple):
    """See ``CellProgram``.

    Attributes:
        create_kernel: makes the ``CellKernel`` from the mask of the units that are not padding.
        state_size: of all tensors of its state.
        flat_shapes: of the weights that are in no gate, because an external cell applies them.
        saved_row_count: the rows that its forward pass saves for its backward pass.
    """

    create_kernel: Callable[[Array], Any]
    state_size: int
    saved_row_count: int
    gate_rows: list[range]
    weight_indices: dict[str, WeightIndices]
    flat_shapes: Shapes


def describe_cell(
    architecture: Architecture, cell: CellProgram | ExternalCell | None
) -> CellLayout:
    """``cell`` is None for a built-in one. An external one leaves a kernel cell without units."""
    if cell is None:
        return _describe_built_in_cell(architecture)
    if isinstance(cell, CellProgram):
        return _describe_derived_cell(cell, architecture.hidden_size)
    return CellLayout(
        lambda mask: SimpleRNN(mask[:0]), cell.state_size, 0, [], {}, cell.parameter_shapes
    )


def _describe_derived_cell(program: CellProgram, hidden_size: int) -> CellLayout:
    sources = generate_sources(program)
    return CellLayout(
        lambda unit_mask: DerivedCell(unit_mask, *sources),
        len(program.new_state) * hidden_size,
        len(list_saved_values(program)),
        program.gate_rows,
        program.weight_indices,
        flat_shapes={},
    )


def _describe_built_in_cell(architecture: Architecture) -> CellLayout:
    cell_type = CELLS[str(architecture.cell)]
    bias_row = architecture.hidden_size
    state_tensor_count, input_gates, hidden_gates = cell_type.get_gate_layout()
    stop = bias_row + 1 + architecture.cell_input_size
    gate_count = 1 + max(hidden_gates)
    gate_rows = [
        range(0 if gate in hidden_gates else bias_row, stop if gate in input_gates else bias_row)
        for gate in range(gate_count)
    ]

    def locate_weights(gates: tuple[int, ...], rows: Array) -> WeightIndices:
        indices = np.repeat(gates, bias_row), np.tile(np.arange(bias_row), len(gates))
        columns = [index.reshape(-1, *[1] * rows.ndim) for index in indices]
        return WeightIndices(*np.broadcast_arrays(*columns, rows))

    weight_indices = {
        "weight_ih": locate_weights(input_gates, np.arange(bias_row + 1, stop)),
        "weight_hh": locate_weights(hidden_gates, np.arange(bias_row)),
        "bias": locate_weights(input_gates, np.array(bias_row)),
    }
    state_size = state_tensor_count * architecture.hidden_size
    return CellLayout(cell_type, state_size, gate_count, gate_rows, weight_indices, flat_shapes={})
