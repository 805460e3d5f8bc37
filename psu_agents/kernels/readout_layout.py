"""Allocates the readout for the kernels, and locates its weights."""

from collections.abc import Iterator

import numpy as np

from psu_agents.core.layers import ReadoutSpec
from psu_agents.core.memory.protocol import MemorySpec
from psu_agents.kernels.memory.protocol import WeightLocation, create_memory_layout
from psu_agents.kernels.readout import Readout, ReadoutCache
from psu_agents.kernels.simd.dense import compute_positions, make_layer
from psu_agents.kernels.simd.lanes import LANES, allocate_aligned, round_up


class ReadoutLayout:
    """The padded sizes, after a cell of ``cell_width``.

    Attributes:
        state_width: of a timestep's state.
        output_indices, memory_indices, input_indices: where that state has the readout's output,
            the memory's output and the inputs.
    """

    def __init__(self, spec: ReadoutSpec, memory_spec: MemorySpec, cell_width: int) -> None:
        self._spec = spec
        self._memory_spec = memory_spec
        self._cell_width = cell_width
        self.memory = create_memory_layout(memory_spec)
        self._width = round_up(spec.size)
        memory_start = cell_width + self._width
        input_start = memory_start + self.memory.output_width
        self.state_width = input_start + round_up(spec.input_size)
        self.output_indices = cell_width + np.arange(spec.size)
        self.memory_indices = memory_start + self.memory.output_indices
        self.input_indices = input_start + np.arange(spec.input_size)
        self._bias_rows = cell_width + self.memory.output_width, self._width
        self._row_counts = self._bias_rows[0] + 1 + spec.input_size, self._width + 1

    def create_readout(self, buffer_count: int, bptt_length: int) -> Readout:
        first, second = (
            make_layer([(range(rows), range(self._width))], 1, buffer_count)
            for rows in self._row_counts
        )
        return Readout(
            self.memory.create_kernel(buffer_count, bptt_length),
            self._memory_spec.lr_multiplier,
            (first, second),
            self._cell_width,
            self._width,
            self.memory.output_width,
            self._spec.input_size,
        )

    def iter_weights(self, readout: Readout) -> Iterator[WeightLocation]:
        yield from self.memory.iter_weights(readout.memory)
        spec = self._spec
        memory_rows = self._cell_width + self.memory.output_indices
        input_rows = self._bias_rows[0] + 1 + np.arange(spec.input_size)
        weight_rows = np.r_[: spec.hidden_size, memory_rows, input_rows], np.arange(spec.size)
        for index, layer in enumerate(readout.layers):
            positions = compute_positions(layer, self._row_counts[index], self._width)
            positions = positions.T[: spec.size]
            yield f"readout.{index}.weight", layer, 0, positions[:, weight_rows[index]]
            yield f"readout.{index}.bias", layer, 0, positions[:, self._bias_rows[index]]

    def create_cache(
        self, timestep_count: int, stream_count: int, bptt_length: int
    ) -> ReadoutCache:
        """With a ``bptt_length`` of 0, it omits what only learning needs."""
        first, second = (
            allocate_aligned(timestep_count, round_up(rows) + LANES) for rows in self._row_counts
        )
        first[:, self._bias_rows[0]] = 1
        second[:, self._bias_rows[1]] = 1
        shape = timestep_count, self._width
        delta_shape = timestep_count if bptt_length else 0, self._width
        return ReadoutCache(
            self.memory.create_cache(timestep_count, stream_count, bptt_length),
            layer_inputs=(first, second),
            derivatives=(allocate_aligned(*shape), allocate_aligned(*shape)),
            deltas=(allocate_aligned(*delta_shape), allocate_aligned(*delta_shape)),
            d_layer_inputs=allocate_aligned(2, max(self._bias_rows) + LANES),
        )
