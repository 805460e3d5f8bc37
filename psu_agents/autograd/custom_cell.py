"""Whether a custom cell is compiled into the kernels, or called from them."""

from typing import NamedTuple

from psu_agents.autograd.custom_modules import ModuleFactory, create_cell_copies
from psu_agents.autograd.external_cell import TorchCell
from psu_agents.autograd.tracing.derivation import derive_program
from psu_agents.core.architecture import Architecture
from psu_agents.core.cell_program import CellProgram, UnsupportedCellError
from psu_agents.core.layers import Weights


class CellReport(NamedTuple):
    """Whether a cell is compiled into the kernels, or else runs on torch, and why."""

    is_compiled: bool
    reason: str


def check_cell(cell: ModuleFactory, input_size: int = 7, hidden_size: int = 5) -> CellReport:
    """Tell whether ``cell`` is compiled. Raise an error unless it keeps this contract.

    It is that of ``torch.nn.GRUCell`` and ``LSTMCell``:

    - ``cell(input_size, hidden_size)`` makes a ``torch.nn.Module``.
    - ``module(x, state)`` takes ``x`` of shape ``[1, input_size]`` and returns the next state.
    - A state is a tensor ``[1, hidden_size]``, or a tuple of tensors ``[1, n]`` that starts with
      one. The heads read that tensor.
    - ``state=None`` stands for zeros, with which every episode starts.
    - The next state depends on ``x``, ``state`` and the weights alone, and has a gradient.

    >>> import torch
    >>> check_cell(torch.nn.LSTMCell)
    CellReport(is_compiled=True, reason='it is elementwise after 8 affine maps')
    """
    copies, state_sizes = create_cell_copies(cell, input_size, hidden_size, count=2, seed=0)
    try:
        gate_count = len(derive_program(list(copies), input_size, state_sizes).gate_rows)
    except UnsupportedCellError as error:
        return CellReport(False, str(error))
    return CellReport(True, f"it is elementwise after {gate_count} affine maps")


def prepare_cell(architecture: Architecture, seed: int) -> tuple[CellProgram | TorchCell, Weights]:
    """Return the cell as the kernels take it, and the torch backend's initial weights."""
    cell = architecture.cell
    input_size = architecture.cell_input_size
    assert not isinstance(cell, str)
    copies, state_sizes = create_cell_copies(
        cell, input_size, architecture.hidden_size, architecture.cell_copy_count, seed
    )
    weights = {name: x.numpy().copy() for name, x in copies.state_dict(prefix="cells.").items()}
    try:
        return derive_program(list(copies), input_size, state_sizes), weights
    except UnsupportedCellError:
        return TorchCell(copies, state_sizes), weights
