"""The filter bank. A row of complex numbers holds all real parts, then all imaginary parts."""

from typing import NamedTuple

import numpy as np

from psu_agents.core.memory.filter_bank import SOFT_CLIP_LIMIT
from psu_agents.core.schedule import Schedule
from psu_agents.core.update_rule import UpdateRule
from psu_agents.kernels.optimizer import ParamGroup, apply_gradient
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.dense import Layer
from psu_agents.kernels.simd.functions import Array, clear, copy
from psu_agents.kernels.simd.lanes import (
    LANES,
    Vector,
    absolute,
    load,
    load_like,
    make_zeros,
    sqrt,
    store,
    where,
)

STRIP = 2 * LANES
"""Filters are processed this many at a time, and their number is padded to a multiple of it."""

FLUSH_TO_ZERO_THRESHOLD = 1e-12  # smaller values would decay into subnormal numbers

type Complex = tuple[Vector, Vector]


class SparseRows(NamedTuple):
    """Scratch for a weighted sum of some rows of a table."""

    indices: Array
    factors: Array


class FilterBankCache(NamedTuple):
    """See ``MemoryCache``. The first four arrays have a row for each timestep."""

    features: Array
    memory: Array
    output_derivatives: Array
    d_memory: Array
    sensitivities: Array  # [stream, window, feature, 2 × filters], before the window
    gradient: Array
    sparse: SparseRows

    def copy_state(self, source: int, target: int) -> None:
        copy(self.memory[source], self.memory[target])

    def create_window_state(self, stream: int, t: int) -> None:
        clear(self.sensitivities[stream, 0])
        copy(self.memory[t], self.sensitivities[stream, 0, -1])


class FilterBankKernel(NamedTuple):
    """See ``MemoryKernel``, and ``autograd/memory/filter_bank.py`` for the equations."""

    layer: Layer  # not tiled, since a product takes only the rows of non-zero features
    weights: Array  # the same values, as [buffer, feature, 2 × filters]
    pole_powers: Array  # for the exponents 0 to bptt_length
    gains: Array  # [forward, and backward with 0 for frozen units; 2 × filters]
    output_scale: np.float32
    action_size: int
    observation_size: int
    has_products: bool

    def step_forward(
        self,
        cache: FilterBankCache,
        t: int,
        previous_t: int,
        buffer_index: int,
        is_reset: bool,
        inputs: Array,
        output: Array,
    ) -> None:
        """m ← λ m + B s, then the soft clip and its derivative."""
        features = cache.features[t]
        memory = cache.memory
        _write_features(self, inputs, is_reset, features)
        weights = self.weights[np.uintp(buffer_index)]
        count = 0
        for i in range(np.uintp(len(weights))):
            count = _append_row(cache.sparse, count, i, features[i])
        for j in range(0, memory.shape[1] // 2, STRIP):
            poles = _load_complex(self.pole_powers, 1, j)
            decayed = _multiply_complex(poles, _load_complex(memory, previous_t, j))
            _store_complex(memory, t, j, _add_rows(decayed, weights, cache.sparse, count, j))
        for j in range(0, memory.shape[1], LANES):
            normalized = load(self.gains, (0, j)) * load(memory, (t, j))
            damping = 1 / sqrt(1 + normalized * normalized * SOFT_CLIP_LIMIT**-2)
            store(output, j, self.output_scale * damping * normalized)
            derivative = self.output_scale * load(self.gains, (1, j)) * damping * damping * damping
            store(cache.output_derivatives, (t, j), derivative)

    def step_backward(self, cache: FilterBankCache, t: int, is_last: bool, d_output: Array) -> None:
        d_memory = cache.d_memory
        if is_last:
            clear(d_memory[t])
        for j in range(0, d_memory.shape[1], LANES):
            derivative = load(cache.output_derivatives, (t, j))
            store(d_memory, (t, j), load(d_memory, (t, j)) + load(d_output, j) * derivative)
        for j in range(0, d_memory.shape[1] // 2, STRIP):
            poles = _load_complex(self.pole_powers, 1, j)
            d_previous = _multiply_conjugate(_load_complex(d_memory, t, j), poles)
            _store_complex(d_memory, t - 1, j, d_previous)

    def accumulate_gradient(
        self,
        cache: FilterBankCache,
        stream: int,
        window: int,
        first: int,
        last: int,
        starts_with_reset: bool,
    ) -> None:
        """The window's timesteps contribute directly, earlier ones through the sensitivities."""
        d_memory = cache.d_memory
        gradient = cache.gradient
        sensitivities = cache.sensitivities[stream, window]
        if starts_with_reset:
            clear(d_memory[first - 1])
        for i in range(np.uintp(len(gradient))):
            count = 0
            for t in range(np.uintp(first), np.uintp(last + 1)):
                count = _append_row(cache.sparse, count, t, cache.features[t, i])
            for j in range(0, gradient.shape[1] // 2, STRIP):
                d_start = _load_complex(d_memory, first - 1, j)
                earlier = _multiply_conjugate(d_start, _load_complex(sensitivities, i, j))
                total = _add_complex(_load_complex(gradient, i, j), earlier)
                _store_complex(gradient, i, j, _add_rows(total, d_memory, cache.sparse, count, j))

    def update_weights(
        self, cache: FilterBankCache, rule: UpdateRule, schedule: Schedule, group: ParamGroup
    ) -> None:
        apply_gradient(self.layer, 0, cache.gradient, rule, schedule, group)

    def advance_window_state(
        self,
        cache: FilterBankCache,
        stream: int,
        window: int,
        first: int,
        last: int,
        starts_with_reset: bool,
    ) -> None:
        """E ← λⁿ E + Σ_k λᵏ s[last - k], for the n timesteps."""
        sensitivities = cache.sensitivities[stream, window]
        length = last - first + 1
        keep = np.float32(not starts_with_reset)
        for i in range(np.uintp(len(sensitivities))):
            count = 0
            for lag in range(length if i < len(sensitivities) - 1 else 0):
                feature = cache.features[np.uintp(last - lag), i]
                count = _append_row(cache.sparse, count, lag, feature)
            for j in range(0, sensitivities.shape[1] // 2, STRIP):
                power = _load_complex(self.pole_powers, length, j)
                real, imaginary = _multiply_complex(_load_complex(sensitivities, i, j), power)
                decayed = keep * real, keep * imaginary
                total = _add_rows(decayed, self.pole_powers, cache.sparse, count, j)
                _store_complex(sensitivities, i, j, total)

    def recompute_state(
        self, cache: FilterBankCache, stream: int, window: int, buffer_index: int, t: int
    ) -> None:
        """m_j = Σ_i B_ij E_ij."""
        weights = self.weights[np.uintp(buffer_index)]
        sensitivities = cache.sensitivities[stream, window]
        for j in range(0, cache.memory.shape[1] // 2, STRIP):
            memory = _load_complex(sensitivities, len(weights), j)
            for i in range(len(weights)):
                weight = _load_complex(weights, i, j)
                memory = _add_complex(
                    memory, _multiply_complex(weight, _load_complex(sensitivities, i, j))
                )
            _store_complex(cache.memory, t, j, memory)


@inline
def _write_features(bank: FilterBankKernel, inputs: Array, is_reset: bool, features: Array) -> None:
    """Each group of features overwrites the padding of the one before."""
    size = bank.observation_size
    start = bank.action_size + bank.observation_size
    for i in range(0, start, LANES):
        store(features, i, load(inputs, i))
    features[np.uintp(start)] = is_reset
    for group in range(1 + bank.has_products * bank.action_size):
        factor = inputs[np.uintp(group - 1)] if group else np.float32(is_reset)
        for i in range(0, size, LANES):
            observation = load(inputs, bank.action_size + i)
            store(features, start + 1 + group * size + i, factor * observation)


@inline
def _load_complex(table: Array, row: int, j: int) -> Complex:
    like = make_zeros(2)
    half = table.shape[1] // 2
    return load_like(table, (row, j), like), load_like(table, (row, half + j), like)


@inline
def _store_complex(table: Array, row: int, j: int, x: Complex) -> None:
    half = table.shape[1] // 2
    store(table, (row, j), where(absolute(x[0]) < FLUSH_TO_ZERO_THRESHOLD, 0, x[0]))
    store(table, (row, half + j), where(absolute(x[1]) < FLUSH_TO_ZERO_THRESHOLD, 0, x[1]))


@inline
def _multiply_complex(x: Complex, y: Complex) -> Complex:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@inline
def _multiply_conjugate(x: Complex, y: Complex) -> Complex:
    """x times the conjugate of y."""
    return x[0] * y[0] + x[1] * y[1], x[1] * y[0] - x[0] * y[1]


@inline
def _add_complex(x: Complex, y: Complex) -> Complex:
    return x[0] + y[0], x[1] + y[1]


@inline
def _append_row(sparse: SparseRows, count: int, index: int, factor: np.float32) -> int:
    """Return the new count. A row whose factor is 0 is dropped, without a branch."""
    sparse.indices[np.uintp(count)] = index
    sparse.factors[np.uintp(count)] = factor
    return count + (factor != 0)


@inline
def _add_rows(start: Complex, table: Array, sparse: SparseRows, count: int, j: int) -> Complex:
    real, imaginary = start
    for k in range(np.uintp(count)):
        row = _load_complex(table, sparse.indices[k], j)
        factor = sparse.factors[k]
        real = real + factor * row[0]
        imaginary = imaginary + factor * row[1]
    return real, imaginary
