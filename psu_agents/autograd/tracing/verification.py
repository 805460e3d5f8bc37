"""Compares a program with its cell at a random point: the next state and every gradient."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from psu_agents.autograd.custom_modules import pack_state, unpack_state
from psu_agents.core.cell_program import CellProgram, UnsupportedCellError

_TOLERANCE = 1e-3  # relative to a tensor's largest entry


class CellArguments(NamedTuple):
    weights: dict[str, Tensor]
    x: Tensor
    old: list[Tensor]
    d_new: list[Tensor]


def sample_arguments(module: nn.Module, input_size: int, state_sizes: list[int]) -> CellArguments:
    """The weights are perturbed, because those that start at 0 would hide a difference."""
    generator = torch.Generator().manual_seed(0)

    def sample_tensor(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator)

    weights = {
        name: weight.detach() + (sample_tensor(*weight.shape) - 0.5) / state_sizes[0]
        for name, weight in module.named_parameters()
    }
    x = sample_tensor(1, input_size)
    old = [sample_tensor(1, size) for size in state_sizes]
    for tensor in (*weights.values(), x, *old):
        tensor.requires_grad_()
    return CellArguments(weights, x, old, [sample_tensor(1, size) for size in state_sizes])


def differentiate_cell(
    module: nn.Module, arguments: CellArguments, includes_input: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the next state, and the gradients of the previous one, the weights and the input."""
    weights, x, old, d_new = arguments
    new = unpack_state(torch.func.functional_call(module, weights, (x, pack_state(old))))
    sources = [*old, *weights.values(), *[x] * includes_input]
    return list(new), list(torch.autograd.grad(new, sources, d_new, materialize_grads=True))


def verify_program(program: CellProgram, module: nn.Module, arguments: CellArguments) -> None:
    new, gradients = differentiate_cell(module, arguments, includes_input=True)
    shapes = {name: indices.rows.shape for name, indices in program.weight_indices.items()}
    if shapes != {name: weight.shape for name, weight in arguments.weights.items()}:
        raise UnsupportedCellError("its parameters differ from one instance to the next")
    for expected, actual in zip([*new, *gradients], _run_program(program, arguments), strict=True):
        if not (expected - actual).abs().max() <= _TOLERANCE * expected.abs().max() + 1e-6:
            raise UnsupportedCellError(
                "its trace gives other results than it does: it mixes units without weights, "
                "changes the gradient of an input or a weight, or differs between instances"
            )


def _run_program(program: CellProgram, arguments: CellArguments) -> list[Tensor]:
    """The weights are detached, so that their hooks do not run."""
    _, x, old, d_new = arguments
    weights = {name: w.detach().requires_grad_() for name, w in arguments.weights.items()}
    rows = torch.cat([old[0][0], torch.ones(1), x[0]])
    hidden_size = old[0].shape[1]
    preactivations = torch.zeros(len(program.gate_rows), hidden_size)
    for name, indices in program.weight_indices.items():
        gates, units, row_indices = map(torch.tensor, indices)
        terms = weights[name] * rows[row_indices]
        preactivations = preactivations.index_put((gates, units), terms, accumulate=True)

    leaves = {"preactivation": preactivations, "old": torch.cat(old), "d_new": torch.cat(d_new)}
    results = program.new_state, program.d_old_state, program.d_preactivations
    values: dict[int, Tensor] = {}
    for index in program.list_dependencies(index for group in results for index in group):
        operation, operand_indices, argument = program.instructions[index]
        operands = [values[operand] for operand in operand_indices]
        if operation in leaves:
            values[index] = leaves[operation][int(argument)].detach()
        elif operation == "constant":
            values[index] = torch.full((hidden_size,), argument)
        elif operation == "where":
            values[index] = torch.where(operands[0] > 0, operands[1], operands[2])
        else:
            values[index] = getattr(torch, operation)(*operands).float()
    new, d_old, d_gates = (torch.stack([values[index] for index in group]) for group in results)
    sources = [*old, *weights.values(), x]
    gradients = torch.autograd.grad(preactivations, sources, d_gates, materialize_grads=True)
    d_state = [direct + through for direct, through in zip(d_old, gradients, strict=False)]
    return [*new, *d_state, *gradients[len(old) :]]
