"""Adam or SGD on a layer's weights, and their Polyak average.

Kernels compute the negative gradient of the loss, so the steps here are ascent steps.
"""

from typing import Any, NamedTuple

import numpy as np

from psu_agents.core.schedule import Schedule, compute_averaging_rate
from psu_agents.core.update_rule import ADAM_BETAS, ADAM_EPSILON, UpdateRule
from psu_agents.kernels.simd.compiling import inline, subroutine
from psu_agents.kernels.simd.dense import (
    ADAM_MEAN,
    ADAM_SQUARE,
    AVERAGE,
    WEIGHTS,
    Layer,
    Tile,
    map_over_tiles,
)
from psu_agents.kernels.simd.functions import Array
from psu_agents.kernels.simd.lanes import (
    LANES,
    Vector,
    absolute,
    load,
    load_like,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)

_BETA1, _BETA2 = ADAM_BETAS


class ParamGroup(NamedTuple):
    lr: float
    max_update_ratio: float
    weight_decay: float


@inline
def _update_weights(values: Array, position: int, step: Vector, coefficients: Any) -> None:
    """Adam (Kingma and Ba, 2015) with decoupled weight decay, or SGD."""
    uses_adam, lr, square_correction, max_step, decay, averaging_rate = coefficients
    if uses_adam:
        mean = _BETA1 * load_like(values, (ADAM_MEAN, position), step) + (1 - _BETA1) * step
        square = _BETA2 * load_like(values, (ADAM_SQUARE, position), step)
        square = square + (1 - _BETA2) * step * step
        # The moments of an unused weight must not decay into subnormal numbers, which are slow.
        store(values, (ADAM_MEAN, position), where(absolute(mean) < 1e-30, 0, mean))
        store(values, (ADAM_SQUARE, position), maximum(square, 1e-30))
        step = mean / (sqrt(square) * square_correction + ADAM_EPSILON)
        step = minimum(maximum(step, -max_step), max_step)
    weights = load_like(values, position, step)
    weights += lr * step - decay * weights
    store(values, position, weights)
    if averaging_rate:
        average = load_like(values, (AVERAGE, position), step)
        store(values, (AVERAGE, position), average + averaging_rate * (weights - average))


@inline
def _begin_update(
    layer: Layer, copy_index: int, rule: UpdateRule, schedule: Schedule, group: ParamGroup
) -> Any:
    """Count an update, and return the coefficients of ``_update_weights``."""
    layer.update_counts[copy_index] += 1
    count = float(layer.update_counts[copy_index])
    mean_correction = 1.0
    square_correction = 1.0
    if rule.uses_adam:
        mean_correction = 1 - _BETA1**count
        square_correction = (1 - _BETA2**count) ** -0.5
    averaging_rate = compute_averaging_rate(rule, schedule, count) if rule.polyak_fraction else 0
    return (
        rule.uses_adam,
        np.float32(group.lr / mean_correction),
        np.float32(square_correction),
        np.float32(group.max_update_ratio * mean_correction),
        np.float32(group.lr * group.weight_decay),
        np.float32(averaging_rate),
    )


@map_over_tiles
def _apply_to_tile(zero: Vector, values: Array, tile: Tile, arguments: Any) -> None:
    """Two rows at a time, which share each load and hide the latency of the sums."""
    inputs, deltas, timesteps, coefficients = arguments
    for row in range(tile.top, tile.bottom, 2):
        upper = np.uintp(row)
        lower = np.uintp(min(row + 1, tile.bottom - 1))
        upper_step = lower_step = zero
        for t in timesteps:
            delta = load_like(deltas, (t, tile.column), zero)
            upper_step = upper_step + inputs[t, upper] * delta
            lower_step = lower_step + inputs[t, lower] * delta
        position = tile.position + (row - tile.top) * tile.width
        _update_weights(values, position, upper_step, coefficients)
        if lower > upper:
            _update_weights(values, position + tile.width, lower_step, coefficients)


@subroutine
def apply_outer_products(
    layer: Layer,
    copy_index: int,
    inputs: Array,
    deltas: Array,
    timesteps: Array,
    rule: UpdateRule,
    schedule: Schedule,
    group: ParamGroup,
) -> None:
    """Take one step along the sum of outer(inputs[t], deltas[t]) over ``timesteps``."""
    coefficients = _begin_update(layer, copy_index, rule, schedule, group)
    _apply_to_tile(layer, copy_index, WEIGHTS, (inputs, deltas, timesteps, coefficients))


@inline
def apply_gradient(
    layer: Layer,
    copy_index: int,
    gradient: Array,
    rule: UpdateRule,
    schedule: Schedule,
    group: ParamGroup,
) -> None:
    """Take one step along ``gradient``, which has the layer's layout, and clear it."""
    coefficients = _begin_update(layer, copy_index, rule, schedule, group)
    for position in range(0, gradient.size, LANES):
        _update_weights(layer.values[copy_index], position, load(gradient, position), coefficients)
        store(gradient, position, 0)
