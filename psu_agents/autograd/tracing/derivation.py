"""Traces a cell together with its backward pass, so that every derivative is torch's own."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from psu_agents.autograd.tracing.interpreter import SymbolicInterpreter
from psu_agents.autograd.tracing.symbols import SymbolTable, get_instructions, make_symbols
from psu_agents.autograd.tracing.verification import (
    CellArguments,
    differentiate_cell,
    sample_arguments,
    verify_program,
)
from psu_agents.core.cell_program import CellProgram, UnsupportedCellError, WeightIndices


@torch.inference_mode(False)
@torch.enable_grad()
def derive_program(
    copies: Sequence[nn.Module], input_size: int, state_sizes: list[int]
) -> CellProgram:
    """Return the program that all ``copies`` of a cell compute, or raise UnsupportedCellError."""
    module = copies[0]
    if len(set(state_sizes)) > 1:
        raise UnsupportedCellError(f"the tensors of its state differ in width: {state_sizes}")
    trained = {name for name, weight in module.named_parameters() if weight.requires_grad}
    if others := module.state_dict().keys() - trained:
        raise UnsupportedCellError(f"{min(others)!r} is a buffer, or is frozen or shared")
    try:
        return _trace_copies(copies, input_size, state_sizes)
    except UnsupportedCellError:
        raise
    except Exception as error:  # a valid cell must still run, on torch
        cause = str(error).partition("\n")[0]
        raise UnsupportedCellError(f"it cannot be traced ({cause:.200})") from error


def _trace_copies(
    copies: Sequence[nn.Module], input_size: int, state_sizes: list[int]
) -> CellProgram:
    arguments = sample_arguments(copies[0], input_size, state_sizes)
    graph = make_fx(partial(_run_cell, copies[0]), _get_decompositions())(*arguments)
    table = SymbolTable(hidden_size=state_sizes[0])
    results = SymbolicInterpreter(graph, table).run(*_create_symbols(table, arguments))
    program = _assemble_program(table, arguments, *results)
    verify_program(program, copies[0], arguments)
    for module in copies:  # on its own parameters, which may have hooks
        verify_program(program, module, arguments._replace(weights=dict(module.named_parameters())))
    return program


@cache
def _get_decompositions() -> Any:
    return torch.export.default_decompositions().materialize()


def _run_cell(module: nn.Module, weights: Any, x: Tensor, old: Any, d_new: Any) -> Any:
    return differentiate_cell(module, CellArguments(weights, x, old, d_new), includes_input=False)


def _create_symbols(table: SymbolTable, arguments: CellArguments) -> CellArguments:
    def create_state(operation: str) -> list[Tensor]:
        return [
            make_symbols(table.add_instruction(operation, argument=index), tensor.numel())[None]
            for index, tensor in enumerate(arguments.old)
        ]

    sizes = [weight.numel() for weight in arguments.weights.values()]
    parts = make_symbols(table.weights, sum(sizes)).split(sizes)
    pairs = zip(arguments.weights.items(), parts, strict=True)
    weights = {name: part.view(weight.shape) for (name, weight), part in pairs}
    x = make_symbols(table.inputs, arguments.x.numel())[None]
    return CellArguments(weights, x, create_state("old"), create_state("d_new"))


def _assemble_program(
    table: SymbolTable, arguments: CellArguments, new: list[Tensor], gradients: list[Tensor]
) -> CellProgram:
    """``gradients`` has those of the previous state, and then those of the weights."""
    d_old = gradients[: len(new)]
    d_weights = gradients[len(new) :]
    flat_gradient = get_instructions(torch.cat([gradient.flatten() for gradient in d_weights]))
    new_state, d_old_state = ([int(get_instructions(x)[0, 0]) for x in xs] for xs in (new, d_old))
    if {table.weights, table.inputs} & set(new_state):
        raise UnsupportedCellError("its state holds the input or a parameter itself")
    return CellProgram(
        gate_rows=[rows for rows, _ in table.gates],
        weight_indices=_locate_weights(table, arguments.weights),
        instructions=table.instructions,
        new_state=new_state,
        d_old_state=d_old_state,
        d_preactivations=[int(flat_gradient[block[0, 0]]) for _, block in table.gates],
    )


def _locate_weights(table: SymbolTable, weights: dict[str, Tensor]) -> dict[str, WeightIndices]:
    sizes = [weight.numel() for weight in weights.values()]
    indices = np.zeros((3, sum(sizes)), np.intp)
    use_counts = np.zeros(sum(sizes), np.intp)
    for gate, (rows, block) in enumerate(table.gates):
        row_offsets, units = np.indices(block.shape)
        indices[:, block.numpy()] = np.broadcast_arrays(gate, units, rows.start + row_offsets)
        np.add.at(use_counts, block.numpy(), 1)
    located = {}
    stops = np.cumsum(sizes)
    for (name, weight), stop in zip(weights.items(), stops, strict=True):
        entries = slice(stop - weight.numel(), stop)
        if (use_counts[entries] != 1).any():
            raise UnsupportedCellError(f"it does not use each entry of {name!r} exactly once")
        located[name] = WeightIndices(*indices[:, entries].reshape(3, *weight.shape))
    return located
