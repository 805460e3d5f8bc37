"""The contracts of a custom cell and of a custom memory module, and their checks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

type ModuleFactory = Callable[[int, int], nn.Module]

SEED_STRIDE = 1_000_003
"""Between the seeds of a network's custom modules."""


class Contract(NamedTuple):
    keyword: str  # of make_agent
    size_name: str
    has_fixed_output_size: bool
    needs_weights: bool


CELL_CONTRACT = Contract("cell", "hidden_size", has_fixed_output_size=True, needs_weights=True)
MEMORY_CONTRACT = Contract(
    "memory", "memory_size", has_fixed_output_size=False, needs_weights=False
)


def check_memory(memory: ModuleFactory, input_size: int = 7, memory_size: int = 5) -> None:
    """Raise an error that says what to change, unless ``memory`` keeps this contract.

    - ``memory(input_size, memory_size)`` makes a ``torch.nn.Module``. It need not have weights.
    - ``module(x, state)`` takes ``x`` of shape ``[1, input_size]`` and returns the next state.
    - A state is a tensor ``[1, n]``, or a tuple of such tensors, of any fixed widths. The first
      tensor is the output, which the readout and the heads read.
    - ``state=None`` stands for zeros, with which every episode starts.
    - The next state depends on ``x``, ``state`` and the weights alone.

    >>> check_memory(torch.nn.GRUCell)
    """
    create_checked_module(MEMORY_CONTRACT, memory, input_size, memory_size, seed=0)


def create_cell_copies(
    cell: ModuleFactory, input_size: int, hidden_size: int, count: int, seed: int
) -> tuple[nn.ModuleList, list[int]]:
    """Return ``count`` modules with different weights, and the widths of their state's tensors."""
    seeds = range(seed, seed + count * SEED_STRIDE, SEED_STRIDE)
    checked = [
        create_checked_module(CELL_CONTRACT, cell, input_size, hidden_size, s) for s in seeds
    ]
    return nn.ModuleList(module for module, _ in checked), checked[0][1]


def create_checked_module(
    contract: Contract, factory: ModuleFactory, input_size: int, size: int, seed: int
) -> tuple[nn.Module, list[int]]:
    """Return a module with seeded weights, and the width of each tensor of its state."""
    arguments = f"(input_size, {contract.size_name})"
    if isinstance(factory, nn.Module) or not callable(factory):
        raise TypeError(
            f"{contract.keyword}= takes a class or function that makes a module from {arguments}, "
            f"such as torch.nn.GRUCell itself, not {factory!r}"
        )
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(seed % 2**64)
        call = contract.keyword + arguments
        module = _call_user_code(contract, call, factory, input_size, size)
        if not isinstance(module, nn.Module):
            raise TypeError(f"{call} must be a torch.nn.Module: {module!r}")
        return module, _probe_module(contract, module, torch.randn(1, input_size), size)


def unpack_state(state: Any) -> tuple[Tensor, ...]:
    """Convert a module's state to a tuple of tensors."""
    return tuple(state) if isinstance(state, tuple | list) else (state,)


def pack_state(tensors: Sequence[Tensor]) -> Any:
    """The inverse of ``unpack_state``."""
    return tuple(tensors) if len(tensors) > 1 else tensors[0]


def _probe_module(contract: Contract, module: nn.Module, x: Tensor, size: int) -> list[int]:
    def step(x: Tensor, state: Any) -> tuple[Tensor, ...]:
        call = f"module(x, {'None' if state is None else 'state'})"
        tensors = unpack_state(_call_user_code(contract, call, module, x, state))
        _check_state(call, tensors, size if contract.has_fixed_output_size else None)
        return tensors

    name = contract.keyword
    first = step(x, None)
    from_zeros = step(x, pack_state([torch.zeros_like(tensor) for tensor in first]))
    widths = [tensor.shape[1] for tensor in first]
    if (next_widths := [tensor.shape[1] for tensor in step(-x, pack_state(first))]) != widths:
        raise ValueError(
            f"the {name}'s state changed its widths from {widths} to {next_widths}. Return "
            "tensors of fixed shapes, padded with zeros if necessary."
        )
    if not _is_close(first, step(x, None)):
        raise ValueError(
            f"the {name} gave two results for one input and state. Keep all memory in the state "
            "that it returns, and leave out dropout and other noise."
        )
    if not _is_close(first, from_zeros):
        raise ValueError(f"the {name} must treat state=None as zeros, with which episodes start")
    if contract.needs_weights and not first[0].requires_grad:
        raise ValueError(f"the {name}'s output has no gradient; compute it from its own parameters")
    return widths


def _check_state(call: str, tensors: tuple[Any, ...], output_size: int | None) -> None:
    shapes = [tuple(tensor.shape) if isinstance(tensor, Tensor) else () for tensor in tensors]
    is_valid = bool(shapes) and all(len(shape) == 2 and shape[0] == 1 for shape in shapes)
    if not is_valid or output_size not in (None, shapes[0][1]):
        raise ValueError(
            f"{call} returned shapes {shapes}. It must return the next state: a tensor of shape "
            f"(1, {output_size or 'n'}), or a tuple of tensors (1, n) that starts with one."
        )
    if not all(tensor.dtype == torch.float32 and tensor.isfinite().all() for tensor in tensors):
        raise ValueError(f"{call} must return finite numbers of type float32")


def _call_user_code(
    contract: Contract, call: str, function: Callable[..., Any], *arguments: Any
) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise TypeError(
            f"{call} failed: {error}. See help(check_{contract.keyword}) for the contract."
        ) from error


def _is_close(left: tuple[Tensor, ...], right: tuple[Tensor, ...]) -> bool:
    return all(a.shape == b.shape and a.allclose(b) for a, b in zip(left, right, strict=True))
