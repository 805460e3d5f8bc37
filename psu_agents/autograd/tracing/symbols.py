"""Symbolic tensors, whose entries are integers that name an instruction and a position.

torch's own operators then slice, concatenate and transpose them. Only the weights, the input and
the previous output have positions. That the other values keep their units is checked afterwards.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from psu_agents.autograd.tracing.expressions import ZERO, Expression, InstructionTable
from psu_agents.core.cell_program import UnsupportedCellError

_STRIDE = 2**32


def make_symbols(instruction: int, size: int) -> Tensor:
    return instruction * _STRIDE + torch.arange(size)


def get_instructions(symbols: Tensor) -> Tensor:
    return symbols // _STRIDE


def get_positions(symbols: Tensor) -> Tensor:
    return symbols % _STRIDE


class SymbolTable(InstructionTable):
    """Besides a program's instructions, it has one for the input and one for all weights.

    Attributes:
        gates: for each, its range of rows, and the positions of its weights as ``[row, unit]``.
    """

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.weights, self.inputs, self.hidden = map(
            self.add_instruction, ("weights", "inputs", "old")
        )
        self.gates: list[tuple[range, Tensor]] = []
        self._hidden_size = hidden_size
        self._gate_indices: dict[bytes, int] = {}

    def convert_constant(self, values: Tensor) -> Tensor:
        distinct = values.unique().tolist() or [0]
        if len(distinct) > 1:
            raise UnsupportedCellError("it uses a fixed tensor whose entries differ")
        return torch.full(values.shape, self.add_constant(distinct[0]) * _STRIDE)

    def apply_elementwise(self, lowering: Callable[..., Expression], *arguments: Any) -> Tensor:
        """Call ``lowering`` once for each combination of instructions among the entries."""
        tensors = [self._convert_vector(value) for value in arguments if isinstance(value, Tensor)]
        operands = get_instructions(torch.stack(torch.broadcast_tensors(*tensors), dim=-1))
        if (operands == self.inputs).any():
            raise UnsupportedCellError("it applies an elementwise operation to the input itself")
        shape = [len(self.instructions)] * len(tensors)
        keys = (operands * shape[0] ** torch.arange(len(tensors)).flip(0)).sum(-1)
        distinct, inverse = keys.unique(return_inverse=True)
        results = []
        for indices in torch.stack(torch.unravel_index(distinct, shape), dim=1).tolist():
            expressions = (Expression(self, index) for index in indices)
            first, *rest = (next(expressions) if torch.is_tensor(x) else x for x in arguments)
            results.append(lowering(Expression(self, ZERO).convert_operand(first), *rest).index)
        return torch.tensor(results, dtype=torch.int64)[inverse] * _STRIDE

    def multiply_matrices(self, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
        """The products of the backward pass are the kernels' job. A weight's gradient becomes that
        of its gate, and the gradient through the weights becomes 0."""
        if self._is_weight(left):
            left, right, bias = right.T, left.T, None if bias is None else bias.reshape(-1)
            return self._apply_weights(left, right, bias).T
        if self._is_weight(right):
            return self._apply_weights(left, right, bias)
        if left.shape[1] == 1 and (self._is_gradient(left) or self._is_gradient(right)):
            return (left if self._is_source(right) else right).expand(len(left), right.shape[1])
        raise UnsupportedCellError("it multiplies by a matrix that is not a plain parameter")

    def _apply_weights(self, sources: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        result = torch.full((len(sources), weights.shape[1]), ZERO)
        if self._is_gradient(sources):
            return result
        if len(sources) != 1 or not self._is_source(sources):
            raise UnsupportedCellError(
                "it applies weights to something other than the input and the state's first tensor"
            )
        bias_row = self._hidden_size
        is_input = get_instructions(sources[0]) == self.inputs
        rows = get_positions(sources[0]) + is_input * (bias_row + 1)
        if bias is not None and self._is_weight(bias) and bias.numel() == weights.shape[1]:
            rows = torch.cat([rows, torch.tensor([bias_row])])
            weights = torch.cat([weights, bias.reshape(1, -1)])
        elif bias is not None:
            result = self.apply_elementwise(Expression.__add__, result, bias)
        rows, order = rows.sort()
        breaks = (rows.diff() != 1).nonzero()[:, 0] + 1
        parts = rows.tensor_split(breaks), weights[order].tensor_split(breaks)
        for part_rows, part in zip(*parts, strict=True):
            gates = self._add_gates(range(part_rows[0], part_rows[-1] + 1), part)
            result = self.apply_elementwise(Expression.__add__, result, gates)
        return result

    def _convert_vector(self, symbols: Tensor) -> Tensor:
        """A parameter under an elementwise operation is a gate that has only a bias."""
        if not self._is_weight(symbols):
            return symbols
        rows = range(self._hidden_size, self._hidden_size + 1)
        return self._add_gates(rows, symbols.reshape(1, -1)).view(symbols.shape)

    def _add_gates(self, rows: range, weights: Tensor) -> Tensor:
        """Return the preactivation of each column of ``weights``."""
        if weights.shape[1] % self._hidden_size:
            raise UnsupportedCellError("a layer's or a parameter's width is not k * hidden_size")
        preactivations = []
        for block in get_positions(weights).split(self._hidden_size, dim=1):
            key = repr(rows).encode() + block.numpy().tobytes()
            if (gate := self._gate_indices.setdefault(key, len(self.gates))) == len(self.gates):
                self.gates.append((rows, block))
            preactivations.append(self.add_instruction("preactivation", argument=gate) * _STRIDE)
        return torch.tensor(preactivations).repeat_interleave(self._hidden_size)

    def _is_weight(self, symbols: Tensor) -> bool:
        return bool((get_instructions(symbols) == self.weights).all())

    def _is_source(self, symbols: Tensor) -> bool:
        return set(get_instructions(symbols).unique().tolist()) <= {self.inputs, self.hidden}

    def _is_gradient(self, symbols: Tensor) -> bool:
        gradients: set[int] = set()
        for index, (operation, operands, _) in enumerate(self.instructions):
            if operation == "d_new" or not gradients.isdisjoint(operands):
                gradients.add(index)
        return set(get_instructions(symbols).unique().tolist()) <= gradients | {ZERO}
