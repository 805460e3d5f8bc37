"""Allocates the filter bank's arrays for the kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from psu_agents.core.memory.filter_bank import SENSITIVITIES_KEY, FilterBankSpec
from psu_agents.kernels.memory.filter_bank import (
    FLUSH_TO_ZERO_THRESHOLD,
    STRIP,
    FilterBankCache,
    FilterBankKernel,
    SparseRows,
)
from psu_agents.kernels.memory.protocol import MemoryLayout, WeightLocation
from psu_agents.kernels.simd.dense import Layer
from psu_agents.kernels.simd.functions import Array
from psu_agents.kernels.simd.lanes import LANES, allocate_aligned, round_up


class FilterBankLayout:
    """See ``MemoryLayout``."""

    def __init__(self, spec: FilterBankSpec) -> None:
        self._spec = spec
        self.output_width = 2 * round_up(spec.filter_count, STRIP)
        self._columns = np.arange(self.output_width).reshape(2, -1)[:, : spec.filter_count]
        self.output_indices: Array = self._columns.ravel()

    def create_kernel(self, buffer_count: int, bptt_length: int) -> FilterBankKernel:
        spec = self._spec
        width = self.output_width
        poles, filter_gains = spec.compute_filters()
        weights = allocate_aligned(buffer_count, spec.feature_count, width)
        no_tiles = np.zeros((0, 5), np.intp)
        layer = Layer(weights.reshape(1, buffer_count, -1), no_tiles, np.zeros(1, np.int64))

        powers = poles.astype(np.complex64).astype(complex) ** np.arange(bptt_length + 1)[:, None]
        pole_powers = allocate_aligned(bptt_length + 1, width)
        pole_powers[:, self._columns] = np.stack([powers.real, powers.imag], axis=1)
        pole_powers[abs(pole_powers) < FLUSH_TO_ZERO_THRESHOLD] = 0

        gains = allocate_aligned(2, width)
        gains[:, self._columns] = filter_gains
        gains[1, self.output_indices] *= spec.is_trainable
        return FilterBankKernel(
            layer,
            weights,
            pole_powers,
            gains,
            np.float32(spec.output_scale),
            spec.inputs.action_size,
            spec.inputs.observation_size,
            spec.product_count > 0,
        )

    def create_cache(
        self, timestep_count: int, stream_count: int, bptt_length: int
    ) -> FilterBankCache:
        feature_count = self._spec.feature_count
        width = self.output_width
        learns = bptt_length > 0
        max_rows = max(feature_count, bptt_length) + 1
        return FilterBankCache(
            features=allocate_aligned(timestep_count, round_up(feature_count) + LANES),
            memory=allocate_aligned(timestep_count, width),
            output_derivatives=allocate_aligned(timestep_count, width),
            d_memory=allocate_aligned(learns * timestep_count, width),
            sensitivities=allocate_aligned(learns * stream_count, 2, feature_count + 1, width),
            gradient=allocate_aligned(learns * feature_count, width),
            sparse=SparseRows(np.zeros(max_rows, np.uintp), np.zeros(max_rows, np.float32)),
        )

    def iter_weights(self, kernel: FilterBankKernel) -> Iterator[WeightLocation]:
        row_starts = self.output_width * np.arange(self._spec.feature_count)
        yield "bank.weight", kernel.layer, 0, row_starts[:, None, None] + self._columns

    def locate_state(self, cache: FilterBankCache, t: int) -> tuple[Array, Any]:
        return cache.memory[t], self.output_indices

    def locate_window_state(
        self, cache: FilterBankCache, stream: int, window: int
    ) -> dict[str, tuple[Array, Any]]:
        return {SENSITIVITIES_KEY: (cache.sensitivities[stream, window], np.s_[:, self._columns])}


def create_layout(spec: FilterBankSpec) -> MemoryLayout:
    return FilterBankLayout(spec)
