"""The Python functions through which a kernel runs an ``ExternalCell`` on its buffers."""

import numpy as np

from psu_agents.core.external_cell import ExternalCell, Pullback
from psu_agents.kernels.buffers import CURRENT, NEXT, RolloutBuffers, count_stream_timesteps
from psu_agents.kernels.cells.external import ExternalCalls
from psu_agents.kernels.layout import Layout
from psu_agents.kernels.network import Network, get_cell_copy, get_previous
from psu_agents.kernels.simd.dense import WEIGHTS
from psu_agents.kernels.simd.functions import Array


class CellCallbacks:
    """For one set of streams.

    Args:
        gradients: ``cell`` is bound to these, and to the weights of the network's cell layer.
        uses_td0: whether each backward pass is a step of SGD, whose size is in the gradient.

    Attributes:
        calls: for the kernel's cache.
    """

    def __init__(
        self,
        cell: ExternalCell,
        network: Network,
        gradients: Array,
        layout: Layout,
        buffers: RolloutBuffers,
        uses_td0: bool,
    ) -> None:
        self._cell = cell
        self._network = network
        self._gradients = gradients
        self._buffers = buffers
        self._uses_td0 = uses_td0
        start = layout.input_columns.start
        self._input_columns = slice(start, start + layout.architecture.cell_input_size)
        self._state_indices = layout.cell_state_indices
        timesteps = np.arange(len(buffers.cache.x))
        offsets = (timesteps - 1) % count_stream_timesteps(buffers.bptt_length)
        self._is_trained = timesteps == CURRENT if uses_td0 else offsets >= NEXT
        self._pullbacks: dict[int, Pullback] = {}
        self._functions = self._compute_state, self._backpropagate_state
        self.calls = ExternalCalls(id(self._functions[0]), id(self._functions[1]), gradients)

    def _compute_state(self, t: int) -> None:
        cache = self._buffers.cache
        copy_index = get_cell_copy(self._network, cache, t)
        x = cache.x[t, self._input_columns].copy()
        old = cache.state[get_previous(cache, t)].take(self._state_indices)
        if self._is_trained[t]:
            new, self._pullbacks[t] = self._cell.differentiate_state(copy_index, x, old)
        else:
            new = self._cell.compute_state(copy_index, cache.buffer_indices[t], x, old)
        cache.state[t].put(self._state_indices, new)

    def _backpropagate_state(self, t: int) -> None:
        d_state = self._buffers.d_state
        d_x, d_old = self._pullbacks.pop(t)(d_state.take(self._state_indices))
        self._buffers.d_x[0, self._input_columns] = d_x
        d_state.put(self._state_indices, d_old)
        if self._uses_td0:
            copy_index = get_cell_copy(self._network, self._buffers.cache, t)
            self._network.cell_layer.values[copy_index, WEIGHTS] += self._gradients[copy_index]
            self._gradients[copy_index] = 0
