"""Small functions on SIMD vectors that every kernel uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.lanes import (
    LANES,
    Vector,
    insert_lane,
    load,
    maximum,
    minimum,
    prevent_fusion,
    round_to_integer,
    shift_to_exponent,
    store,
    where,
)

type Array = NDArray[Any]

FLUSH_THRESHOLD = 1e-12
"""A decaying value below this becomes 0, because subnormal numbers are slow."""

_LOG2_E = 1.4426950408889634
_EXPONENT = 2**23 + 127  # adding it to an integer leaves a biased exponent in the lowest bits


@inline
def _compute_logistic(x: Vector, slope: float, height: Any) -> Vector:
    """height / (1 + exp(-slope · x)), to 3e-7. It saturates near 1e-13, to avoid subnormal
    products. Its latency is half of a small network's time, so it uses Estrin's scheme."""
    power = prevent_fusion(x * (-_LOG2_E * slope))
    integer_part = round_to_integer(power)
    scale = shift_to_exponent(minimum(maximum(integer_part, -43), 43) + _EXPONENT)
    r = power - integer_part
    square = r * r
    tail = (0.24022242 + 0.05550733 * r) + square * (0.00967151 + 0.00132647 * r)
    return height / (prevent_fusion(1 + scale * (1 + 0.69314698 * r)) + (scale * square) * tail)


@inline
def sigmoid(x: Vector) -> Vector:
    return _compute_logistic(x, 1.0, 1)


@inline
def scaled_sigmoid(x: Vector, height: Vector) -> Vector:
    return _compute_logistic(x, 1.0, height)


@inline
def tanh(x: Vector) -> Vector:
    return _compute_logistic(x, 2.0, 2) - 1


@inline
def gather(values: Array, indices: Array, start: int) -> Vector:
    """``values.flat[indices[start:start + LANES]]``."""
    gathered = load(values, 0)
    for lane in range(LANES):
        gathered = insert_lane(gathered, lane, values.flat[indices[np.uintp(start + lane)]])
    return gathered


@inline
def copy(source: Array, target: Array) -> None:
    """Copy ``target.size`` elements."""
    for i in range(0, target.size, LANES):
        store(target, i, load(source, i))


@inline
def clear(target: Array) -> None:
    for i in range(0, target.size, LANES):
        store(target, i, 0)


@inline
def store_rows(table: Array, top: int, column: int, condition: Vector, rows: Any) -> None:
    """The inverse of ``load_rows``, in the lanes where the condition holds."""
    for row, x in enumerate(rows):
        store_where(table, (top + row, column), condition, x)


@inline
def store_where(table: Array, index: Any, condition: Vector, x: Vector) -> None:
    store(table, index, where(condition, x, load(table, index)))
