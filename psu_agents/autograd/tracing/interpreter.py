"""Runs a traced graph of ATen operators on symbolic tensors."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from psu_agents.autograd.tracing.expressions import LOWERINGS, ZERO
from psu_agents.autograd.tracing.symbols import SymbolTable
from psu_agents.core.cell_program import UnsupportedCellError

_MOVING_OPERATORS = frozenset({
    "alias", "cat", "clone", "copy", "expand", "getitem", "permute", "repeat", "select",
    "select_scatter", "slice", "slice_scatter", "split_with_sizes", "squeeze", "unsqueeze", "view",
})  # fmt: skip
_CONSTANT_OPERATORS = frozenset({"full", "full_like", "scalar_tensor"})


class SymbolicInterpreter(fx.Interpreter):
    def __init__(self, graph: fx.GraphModule, table: SymbolTable) -> None:
        super().__init__(graph)
        self._table = table
        self.extra_traceback = False

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Tensor:
        return self._table.convert_constant(super().get_attr(target, args, kwargs))

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = target.__name__.partition(".")[0]
        operator = name.removesuffix("_")
        table = self._table
        if operator in _MOVING_OPERATORS:
            return target(*args, **kwargs)
        if operator in _CONSTANT_OPERATORS:
            return table.convert_constant(target(*args, **kwargs | {"dtype": torch.float32}))
        if operator in LOWERINGS and "rounding_mode" not in kwargs:
            result = table.apply_elementwise(partial(LOWERINGS[operator], **kwargs), *args)
            return result if name == operator else args[0].copy_(result)
        match operator, args:
            case "mm", (left, right):
                return table.multiply_matrices(left, right)
            case "addmm", (bias, left, right):
                return table.multiply_matrices(left, right, bias)
            case "sum", (x, [*axes], *_) if axes and all(x.shape[axis] == 1 for axis in axes):
                return target(*args)
            case (("_to_copy" | "lift_fresh_copy"), (x,)):
                return x.clone()
            case (("empty" | "empty_permuted"), (shape, *_)):
                return torch.full(shape, ZERO)
        raise UnsupportedCellError(f"it uses torch's operator {operator!r}")
