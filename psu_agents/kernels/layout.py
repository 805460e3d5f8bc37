"""Allocates a network and its buffers for the kernels, and locates each named weight."""

from collections.abc import Iterator
from itertools import groupby
from math import prod

import numpy as np

from psu_agents.core.architecture import Architecture
from psu_agents.core.branches import COUNTER_COUNT
from psu_agents.core.heads import Heads
from psu_agents.core.scales import HISTORY_ROWS
from psu_agents.core.update_rule import UpdateRule
from psu_agents.kernels.buffers import RolloutBuffers, count_stream_timesteps
from psu_agents.kernels.cell_layout import CellLayout
from psu_agents.kernels.memory.protocol import WeightLocation
from psu_agents.kernels.network import HAS_SKIP, SKIP_CENTER, ActivationCache, Network
from psu_agents.kernels.readout_layout import ReadoutLayout
from psu_agents.kernels.simd.dense import WEIGHTS, Layer, compute_positions, make_layer
from psu_agents.kernels.simd.functions import Array
from psu_agents.kernels.simd.lanes import LANES, allocate_aligned, round_up
from psu_agents.kernels.target_normalizer import create_scratch

_FILE_PADDING = 16  # of saved preactivations, whatever the processor


class Layout:
    """The padded sizes of an architecture. The cell's units precede the predictive layer's.

    Attributes:
        cell_state_indices: where a timestep's flattened state has the cell's, a row at a time.
        feature_indices: where its first row has the entries of ``Architecture.state_parts``.
        input_columns: where a timestep's x has the network's inputs.
    """

    def __init__(self, architecture: Architecture, cell: CellLayout) -> None:
        self.architecture = architecture
        self._cell = cell
        hidden_size = architecture.hidden_size
        predictive_size = architecture.predictive_size
        self.gate_count = len(cell.gate_rows)
        self._cell_units = np.arange(hidden_size)
        self._predictive_units = round_up(hidden_size) + np.arange(predictive_size)
        self._gate_width = max(round_up(hidden_size) + round_up(predictive_size), LANES)
        self._question_width = round_up(architecture.question_count)
        self.input_columns = slice(hidden_size + 1, hidden_size + 1 + architecture.input_size)
        self._x_size = self.input_columns.stop + architecture.feedback_size

        self.readout: ReadoutLayout | None = None
        self._state_width = self._gate_width
        self.feature_indices = self._cell_units
        self._head_inputs = np.r_[self._cell_units, self._predictive_units]
        if memory := architecture.memory:
            readout = self.readout = ReadoutLayout(architecture.readout, memory, self._gate_width)
            self._state_width = readout.state_width
            named_outputs = readout.memory_indices[memory.state_indices]
            self.feature_indices = np.r_[self._cell_units, named_outputs, readout.output_indices]
            context = np.r_[readout.memory_indices, readout.input_indices]
            self._head_inputs = np.r_[self._cell_units, readout.output_indices, context]
        state_rows, state_units = np.divmod(np.arange(cell.state_size), max(hidden_size, 1))
        self.cell_state_indices = state_rows * self._state_width + state_units
        self._head_columns = range(self._state_width)
        if self.readout and architecture.heads_read_only_readout:
            self._head_inputs = self.readout.output_indices
            stop = self._gate_width + round_up(architecture.readout_size)
            self._head_columns = range(self._gate_width, stop)

    def locate_preactivations(self) -> tuple[Array, Array, int]:
        """Return each unit's index in a row of preactivations here and in a file, and the length
        of a row in a file."""
        hidden_size = self.architecture.hidden_size
        size = self.architecture.predictive_size
        start = round_up(hidden_size, _FILE_PADDING)
        saved_indices = np.r_[:hidden_size, start : start + size]
        saved_length = max(start + round_up(size, _FILE_PADDING), _FILE_PADDING)
        return np.r_[self._cell_units, self._predictive_units], saved_indices, saved_length

    def create_network(self, heads: Heads, rule: UpdateRule) -> Network:
        architecture = self.architecture
        buffer_count = 4 if rule.uses_bptt else 1
        question_count = architecture.question_count
        skip = architecture.skip
        unit_mask = allocate_aligned(self._gate_width)
        unit_mask[np.r_[self._cell_units, self._predictive_units]] = 1
        head_table = allocate_aligned(SKIP_CENTER + 1, self._question_width)
        head_table[:HAS_SKIP, :question_count] = heads.is_linear, heads.feedback_gain
        skip_inputs = np.zeros(self._question_width if skip else 0, np.uint32)
        if skip:
            head_table[HAS_SKIP:, :question_count] = skip.input_indices >= 0, skip.centers
            skip_inputs[:question_count] = self.input_columns.start + skip.input_indices
        flat_size = sum(map(prod, self._cell.flat_shapes.values()))
        layer_sizes = architecture.cell_copy_count, buffer_count, flat_size
        return Network(
            cell=self._cell.create_kernel(unit_mask),
            cell_layer=make_layer(self._iter_cell_blocks(), *layer_sizes),
            heads=make_layer([(range(question_count), self._head_columns)], 1, buffer_count),
            head_bias=_make_vector_layer(self._question_width, buffer_count),
            skip=_make_vector_layer(self._question_width, buffer_count),
            skip_inputs=skip_inputs,
            head_table=head_table,
            hidden_size=architecture.hidden_size,
            input_size=architecture.input_size,
            question_count=question_count,
            feedback_size=architecture.feedback_size,
            any_sigmoid=not heads.is_linear.all(),
            readout=self.readout and self.readout.create_readout(buffer_count, rule.bptt_length),
        )

    def iter_weights(self, network: Network) -> Iterator[WeightLocation]:
        architecture = self.architecture
        layer = network.cell_layer
        bias_row = architecture.hidden_size
        input_start = self.input_columns.start
        positions = compute_positions(layer, self._x_size, self.gate_count * self._gate_width).T
        cell_positions = {
            name: positions[gates * self._gate_width + units, rows]
            for name, (gates, units, rows) in self._cell.weight_indices.items()
        }
        start = 0
        for name, shape in self._cell.flat_shapes.items():
            cell_positions[name] = np.arange(start, start := start + prod(shape)).reshape(shape)
        for index in range(architecture.cell_copy_count if architecture.hidden_size else 0):
            for name, weight_positions in cell_positions.items():
                yield f"cells.{index}.{name}", layer, index, weight_positions
        if architecture.predictive_size:
            yield "predictive.weight", layer, 0, positions[self._predictive_units, input_start:]
            yield "predictive.bias", layer, 0, positions[self._predictive_units, bias_row]
        if self.readout:
            yield from self.readout.iter_weights(network.readout)
        questions = np.arange(architecture.question_count)
        positions = compute_positions(network.heads, len(questions), self._state_width)
        yield "heads.weight", network.heads, 0, positions[:, self._head_inputs]
        yield "heads.bias", network.head_bias, 0, questions
        if architecture.skip:
            yield "skip.weight", network.skip, 0, questions

    def create_buffers(self, stream_count: int, bptt_length: int) -> RolloutBuffers:
        """With a ``bptt_length`` of 0, the streams have only an averaged branch."""
        count = 1 + stream_count * count_stream_timesteps(bptt_length)
        x_width = round_up(self._x_size) + 2 * LANES
        question_width = self._question_width
        gate_shape = count, self.gate_count, self._gate_width
        state_row_count = self.cell_state_indices.max(initial=0) // self._state_width + 1
        state_shape = state_row_count, self._state_width
        cache = ActivationCache(
            buffer_indices=np.full(count, WEIGHTS, np.intp),
            action_indices=np.zeros(count, np.intp),
            x=allocate_aligned(count, x_width),
            preactivations=allocate_aligned(*gate_shape),
            gates=allocate_aligned(count, self._cell.saved_row_count, self._gate_width),
            state=allocate_aligned(count, *state_shape),
            d_preactivations=allocate_aligned(*gate_shape),
            outputs=allocate_aligned(count, question_width),
            d_logits=allocate_aligned(count, question_width),
            td_targets=allocate_aligned(count, 3, question_width),
            unpaired=np.zeros((2, self.architecture.cell_copy_count), np.uintp),
            readout=self.readout and self.readout.create_cache(count, stream_count, bptt_length),
            external_calls=None,
        )
        feature_width = round_up(int(self.feature_indices.max(initial=0)) + 1)
        return RolloutBuffers(
            cache,
            bptt_length,
            counters=np.zeros((stream_count, COUNTER_COUNT), np.int64),
            histories=allocate_aligned(
                stream_count, HISTORY_ROWS, question_width, dtype=np.float64
            ),
            losses=np.zeros((stream_count, 2)),
            features=allocate_aligned(stream_count, feature_width),
            normalizer_scratch=create_scratch(question_width),
            d_state=allocate_aligned(*state_shape),
            d_x=allocate_aligned(3, max(x_width, self._state_width, question_width)),
            d_skip=allocate_aligned(question_width),
            loss_weights=allocate_aligned(question_width),
            ones=np.ones((count, 1), np.float32),
            timesteps=np.zeros((2, count), np.uintp),
            question_indices=np.zeros(question_width, np.uintp),
        )

    def _iter_cell_blocks(self) -> Iterator[tuple[range, range]]:
        """Yield the rows and columns of each non-zero block of the cell's layer."""
        architecture = self.architecture
        if not architecture.hidden_size + architecture.predictive_size:
            return
        cell_width = round_up(architecture.hidden_size)
        bias_row = architecture.hidden_size
        for rows, group in groupby(range(self.gate_count), self._cell.gate_rows.__getitem__):
            gates = list(group)
            yield rows, range(gates[0] * cell_width, (gates[-1] + 1) * cell_width)
        predictive_stop = cell_width + round_up(architecture.predictive_size)
        yield range(bias_row, self._x_size), range(cell_width, predictive_stop)


def _make_vector_layer(width: int, buffer_count: int) -> Layer:
    """One row, whose tiles are contiguous so that it can also be read as a plain vector."""
    layer = make_layer([(range(1), range(width))], 1, buffer_count)
    layer.tiles[:, 0] = layer.tiles[:, 3]
    return layer
