"""Elementwise expressions, and torch's elementwise operators in terms of a few instructions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from psu_agents.core.cell_program import Instruction

ZERO = 0
"""The index of the constant 0."""


class InstructionTable:
    """Equal instructions share one index."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._indices: dict[Instruction, int] = {}
        self.add_constant(0)

    def add_instruction(self, operation: str, *operands: int, argument: float = 0) -> int:
        instruction = Instruction(operation, operands, argument)
        if instruction not in self._indices:
            self._indices[instruction] = len(self.instructions)
            self.instructions.append(instruction)
        return self._indices[instruction]

    def add_constant(self, value: float) -> int:
        return self.add_instruction("constant", argument=float(value))


@dataclass(frozen=True)
class Expression:
    """Arithmetic on it adds instructions to ``table``. A comparison gives 0 or 1."""

    table: InstructionTable
    index: int

    def apply_operation(self, operation: str, *others: Expression | float) -> Expression:
        indices = [self.convert_operand(other).index for other in others]
        return Expression(self.table, self.table.add_instruction(operation, self.index, *indices))

    def convert_operand(self, value: Expression | float) -> Expression:
        if isinstance(value, Expression):
            return value
        return Expression(self.table, self.table.add_constant(value))

    def select_values(
        self, if_true: Expression | float, if_false: Expression | float
    ) -> Expression:
        return self.apply_operation("where", if_true, if_false)

    def __add__(self, other: Expression | float) -> Expression:
        other = self.convert_operand(other)
        if ZERO in (self.index, other.index):
            return other if self.index == ZERO else self
        return self.apply_operation("add", other)

    def __sub__(self, other: Expression | float) -> Expression:
        return self.apply_operation("sub", other)

    def __rsub__(self, other: float) -> Expression:
        return self.convert_operand(other) - self

    def __mul__(self, other: Expression | float) -> Expression:
        return self if other == 1 else self.apply_operation("mul", other)

    def __truediv__(self, other: Expression | float) -> Expression:
        return self.apply_operation("div", other)

    def __gt__(self, other: Expression | float) -> Expression:
        return self.apply_operation("gt", other)

    def __lt__(self, other: Expression | float) -> Expression:
        return self.convert_operand(other) > self


def _lower_clamp(x: Expression, min: Any = None, max: Any = None) -> Expression:
    x = x if min is None else x.apply_operation("maximum", min)
    return x if max is None else x.apply_operation("minimum", max)


def _lower_power(x: Expression, exponent: Expression | float) -> Expression:
    if isinstance(exponent, int | float) and exponent in (1, 2, 3, 4):
        return math.prod([x] * (int(exponent) - 1), start=x)
    return x.apply_operation("pow", exponent)


def _lower_elu(x: Expression, alpha: float = 1, scale: float = 1, slope: float = 1) -> Expression:
    return (x > 0).select_values(x, (x * slope).apply_operation("expm1") * alpha) * scale


def _lower_gelu(x: Expression, approximate: str = "none") -> Expression:
    if approximate == "none":
        return x * 0.5 * ((x * 0.5**0.5).apply_operation("erf") + 1)
    return (
        x * 0.5 * (((x + x * x * x * 0.044715) * (2 / math.pi) ** 0.5).apply_operation("tanh") + 1)
    )


def _lower_directly(operation: str) -> Callable[..., Expression]:
    return lambda x, *others: x.apply_operation(operation, *others)


_INSTRUCTIONS = (
    *("mul", "div", "minimum", "maximum", "gt", "where", "sigmoid", "tanh", "sqrt", "abs"),
    *("exp", "expm1", "log", "log1p", "sin", "cos", "erf"),
)

LOWERINGS: dict[str, Callable[..., Expression]] = {
    **{operation: _lower_directly(operation) for operation in _INSTRUCTIONS},
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "neg": lambda x: 0 - x,
    "reciprocal": lambda x: x.convert_operand(1) / x,
    "rsqrt": lambda x: x.convert_operand(1) / x.apply_operation("sqrt"),
    "pow": _lower_power,
    "clamp": _lower_clamp,
    "hardtanh": lambda x, low=-1, high=1: _lower_clamp(x, low, high),
    "relu": lambda x: _lower_clamp(x, 0),
    "leaky_relu": lambda x, slope=0.01: (x > 0).select_values(x, x * slope),
    "elu": _lower_elu,
    "gelu": _lower_gelu,
    "sign": lambda x: (x > 0) - (x < 0),
    "lt": lambda x, y: x < y,
    "ge": lambda x, y: 1 - (x < y),
    "le": lambda x, y: 1 - (x > y),
    "ne": lambda x, y: (x < y) + (x > y),
    "eq": lambda x, y: 1 - (x < y) - (x > y),
    **dict.fromkeys(("logical_and", "bitwise_and"), _lower_directly("minimum")),
    **dict.fromkeys(("logical_or", "bitwise_or"), _lower_directly("maximum")),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda x: 1 - x),
}
"""By the name of the ATen operator."""
