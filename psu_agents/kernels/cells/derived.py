"""A custom cell's elementwise part, compiled from source code that its program generates."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import types
from numba.extending import models, overload, register_model, typeof_impl

from psu_agents.core.cell_program import CellProgram
from psu_agents.kernels.simd import functions, lanes
from psu_agents.kernels.simd.compiling import INLINE
from psu_agents.kernels.simd.functions import Array

_TEMPLATES = {
    "constant": "zero + {argument}",
    "preactivation": "load(preactivations, ({argument}, u))",
    "old": "load(old, ({argument}, u))",
    "d_new": "load(d_state, ({argument}, u))",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "gt": "where({0} > {1}, zero + 1, zero)",
    "where": "where({0} > zero, {1}, {2})",
    "minimum": "minimum({0}, {1})",
    "maximum": "maximum({0}, {1})",
    "abs": "absolute({0})",
    "sqrt": "sqrt({0})",
    "sigmoid": "sigmoid({0})",
    "tanh": "tanh({0})",
}
"""Any other operation calls the function of its name in ``math``, on each lane."""

_FUNCTION = """
def run_source(source, unit_mask, {arrays}):
    zero = make_zeros(1)
    for u in range(0, len(unit_mask), LANES):
        is_unit = load(unit_mask, u) > zero
        {body}
"""
_FORWARD_ARRAYS = "preactivations, old, gates, new"
_BACKWARD_ARRAYS = "gates, old, d_state, d_preactivations"


@dataclass(frozen=True)
class Source:
    """Its text is part of its Numba type, so each text has its own kernels in the cache."""

    text: str


class _SourceType(types.Dummy):
    def __init__(self, text: str) -> None:
        self.text = text
        super().__init__(f"Source({hashlib.sha256(text.encode()).hexdigest()[:20]})")


typeof_impl.register(Source)(lambda source, _: _SourceType(source.text))
register_model(_SourceType)(models.OpaqueModel)


def _run_source(source: Source, unit_mask: Array, *arrays: Array) -> None:
    """Only kernels can call it."""


@overload(_run_source, strict=False, jit_options=INLINE)
def _compile_source(source: Any, *_: Any) -> Any:
    namespace = vars(lanes) | vars(functions) | {"math": math, "inf": math.inf, "nan": math.nan}
    exec(source.text, namespace)
    return namespace["run_source"]


class DerivedCell(NamedTuple):
    """See ``CellKernel``."""

    unit_mask: Array
    forward_source: Source
    backward_source: Source

    def forward(self, preactivations: Array, old: Array, gates: Array, new: Array) -> None:
        _run_source(self.forward_source, self.unit_mask, preactivations, old, gates, new)

    def backward(
        self, gates: Array, old: Array, new: Array, d_state: Array, d_preactivations: Array
    ) -> None:
        _run_source(self.backward_source, self.unit_mask, gates, old, d_state, d_preactivations)


def list_saved_values(program: CellProgram) -> list[int]:
    """Return the instructions of the forward pass whose values the backward pass reads."""
    computed = {
        index
        for index in program.list_dependencies(program.new_state)
        if program.instructions[index].operation not in ("constant", "old")
    }
    gradients = [*program.d_old_state, *program.d_preactivations]
    needed = program.list_dependencies(gradients, computed)
    unused_gates = {i for i in needed if program.instructions[i].operation == "preactivation"}
    return [index for index in needed if index in computed | unused_gates]


def generate_sources(program: CellProgram) -> tuple[Source, Source]:
    """Return the forward and the backward pass. Units that are padding stay at 0."""
    saved = list_saved_values(program)
    loads = {index: f"load(gates, ({row}, u))" for row, index in enumerate(saved)}
    forward = {"new": program.new_state, "gates": saved}
    backward = {"d_state": program.d_old_state, "d_preactivations": program.d_preactivations}
    return (
        _format_function(_FORWARD_ARRAYS, _iter_statements(program, {}, forward)),
        _format_function(_BACKWARD_ARRAYS, _iter_statements(program, loads, backward)),
    )


def _format_function(arrays: str, statements: Iterator[str]) -> Source:
    return Source(_FUNCTION.format(arrays=arrays, body="\n        ".join(statements)))


def _iter_statements(
    program: CellProgram, loads: dict[int, str], outputs: dict[str, list[int]]
) -> Iterator[str]:
    """Compute the rows of each array in ``outputs``, and then store them all."""
    results = [index for rows in outputs.values() for index in rows]
    names = {i: f"v{n}" for n, i in enumerate(program.list_dependencies(results, loads))}
    for index, name in names.items():
        operation, operands, argument = program.instructions[index]
        if index in loads:
            yield f"{name} = {loads[index]}"
        elif operation in _TEMPLATES:
            template = _TEMPLATES[operation]
            yield f"{name} = {template.format(*map(names.get, operands), argument=argument)}"
        else:
            scalars = ", ".join(f"extract_lane({names[operand]}, lane)" for operand in operands)
            yield f"{name} = zero"
            yield "for lane in range(LANES):"
            yield f"    {name} = insert_lane({name}, lane, math.{operation}({scalars}))"
    for array, rows in outputs.items():
        for row, index in enumerate(rows):
            yield f"store({array}, ({row}, u), where(is_unit, {names[index]}, zero))"
