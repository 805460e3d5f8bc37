"""Allocates the action-value network for its kernel, and names what it saves."""

from math import prod

import numpy as np

from psu_agents.core.action_values.spec import (
    HIDDEN_SIZE,
    LR_MULTIPLIERS,
    POOLED_SIZE,
    ActionValueSpec,
)
from psu_agents.core.layers import Weights
from psu_agents.core.saved_state import State
from psu_agents.kernels.action_values import loop
from psu_agents.kernels.action_values.action_memory import D_LAYER, RowCache
from psu_agents.kernels.action_values.layers import BLOCK, Matrices, Offsets, Sizes
from psu_agents.kernels.action_values.network import STATE_VALUE, Cache
from psu_agents.kernels.action_values.selective_read import ReadCache
from psu_agents.kernels.simd.compiling import BoundKernel
from psu_agents.kernels.simd.functions import Array
from psu_agents.kernels.simd.lanes import allocate_aligned, round_up

_OPTIMIZER_ROWS = {"gradient": loop.GRADIENTS, "mean": loop.ADAM_MEAN, "square": loop.ADAM_SQUARE}


class ActionValueLearner:
    """The weights, their optimizer, and the statistics of the inputs and the reward.

    Args:
        entry_columns: the raw column of each entry of the observation, or -1 if it is one-hot.
        is_binary: which entries are declared to be 0 or 1.
        action_columns: the lowest value and the stride of each raw column of an enumerated action.

    Attributes:
        prediction_arrays: views of what predictions depend on, by name.
        saved_arrays: those, and views of the rest of its state.
    """

    def __init__(
        self,
        spec: ActionValueSpec,
        entry_columns: Array,
        is_binary: Array,
        action_columns: Array,
        reward_column: int,
    ) -> None:
        self.spec = spec
        inputs = spec.inputs
        padded_shapes = self._padded_shapes = {
            name: (rows, round_up(columns, BLOCK))
            for name, (rows, columns) in spec.weight_shapes.items()
        }
        buffers = allocate_aligned(loop.LEARNING_RATES + 1, sum(map(prod, padded_shapes.values())))
        for name, rates in self._split_buffer(buffers[loop.LEARNING_RATES]).items():
            rates[:] = spec.step_size * LR_MULTIPLIERS.get(name, 1)
        entry_ranges = np.zeros((3, len(is_binary)))
        entry_ranges[loop.HIGH] = np.where(is_binary, 1, -1)  # high < low: no value yet
        self._arrays = loop.LearnerArrays(
            Sizes(
                inputs.size,
                spec.lag_count,
                spec.count_bins,
                spec.actions.size,
                spec.row_count,
                spec.row_units,
                inputs.cell_size,
                inputs.board_start,
            ),
            Offsets(**dict(zip(spec.state_shapes, spec.state_offsets[:-1], strict=True))),
            Matrices(**self._split_buffer(buffers[loop.WEIGHTS])),
            Matrices(**self._split_buffer(buffers[loop.GRADIENTS])),
            buffers,
            entry_ranges,
            input_means=np.zeros(inputs.size),
            totals=np.zeros(3),
            entry_columns=entry_columns,
            targets=inputs.targets,
            signs=inputs.signs,
            action_columns=action_columns,
            reward_column=reward_column,
        )
        statistics = {"entry_ranges": entry_ranges, "input_means": self._arrays.input_means}
        self.prediction_arrays: State = self._get_unpadded(loop.WEIGHTS) | statistics
        self.saved_arrays: State = self.prediction_arrays | {"totals": self._arrays.totals}
        for prefix, row in _OPTIMIZER_ROWS.items():
            arrays = self._get_unpadded(row).items()
            self.saved_arrays |= {f"{prefix}/{name}": values for name, values in arrays}

    def load_weights(self, weights: Weights) -> None:
        for name, values in weights.items():
            self.prediction_arrays[name][:] = values

    def bind_streams(self, states: Array) -> BoundKernel:
        """Return the kernel that advances ``states``, with scratch arrays of its own."""
        spec = self.spec
        widths = {name: shape[1] for name, shape in self._padded_shapes.items()}
        units = round_up(max(spec.row_units, 1), BLOCK)
        lags = widths["lag_table"]
        inputs = widths["count_query"]
        cache = Cache(
            head_inputs=allocate_aligned(2, round_up(HIDDEN_SIZE + spec.feature_size)),
            heads=allocate_aligned(2, widths["action_heads"]),
            hidden=allocate_aligned(HIDDEN_SIZE + POOLED_SIZE),
            vectors=allocate_aligned(STATE_VALUE + 1, HIDDEN_SIZE),
            reads=ReadCache(*map(allocate_aligned, (lags, lags, lags, lags, inputs, inputs))),
            rows=RowCache(
                np.ascontiguousarray(spec.actions.neighbors),
                spec.actions.neighbor_rings,
                rows=allocate_aligned(spec.row_count, spec.row_size),
                first=allocate_aligned(spec.row_count, units),
                both=allocate_aligned(2, 2 * units),
                vectors=allocate_aligned(D_LAYER + 1, units),
            ),
        )
        cache.reads.prior[: spec.lag_count] = spec.lag_prior
        entries = allocate_aligned(len(spec.inputs.targets))
        code = np.ones(spec.actions.size + 1, np.float32)
        scratch = loop.Scratch(cache, allocate_aligned(round_up(states.shape[1])), entries, code)
        return BoundKernel(loop.advance_states, self._arrays, scratch, states, is_slow=True)

    def _split_buffer(self, buffer: Array) -> dict[str, Array]:
        shapes = self._padded_shapes
        parts = np.split(buffer, np.cumsum([prod(shape) for shape in shapes.values()])[:-1])
        return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}

    def _get_unpadded(self, row: int) -> State:
        matrices = self._split_buffer(self._arrays.buffers[row])
        shapes = self.spec.weight_shapes
        return {name: matrix[:, : shapes[name][1]] for name, matrix in matrices.items()}
