"""The readout, and the calls to the memory module that it reads.

In a network without memory, ``readout`` is ``None``, and Numba compiles these functions to nothing.
A timestep's state is [cell output, readout output, memory output, inputs], each padded.
"""

from typing import Any, NamedTuple

from psu_agents.core.branches import ONLINE
from psu_agents.core.learner import RESET
from psu_agents.core.schedule import Schedule
from psu_agents.core.update_rule import UpdateRule
from psu_agents.kernels.memory.protocol import MemoryCache, MemoryKernel
from psu_agents.kernels.optimizer import ParamGroup, apply_outer_products
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.dense import WEIGHTS, Layer, matvec_timesteps, matvec_transposed
from psu_agents.kernels.simd.functions import Array, clear, sigmoid
from psu_agents.kernels.simd.lanes import LANES, load, mask_first_lanes, store, where


class Readout(NamedTuple):
    memory: MemoryKernel
    memory_lr_multiplier: float
    layers: tuple[Layer, Layer]
    cell_width: int  # padded, as are the next two
    width: int
    memory_width: int
    input_size: int  # the inputs that the readout and the heads read


class ReadoutCache(NamedTuple):
    """Each pair has an array for each layer, with a row for each timestep."""

    memory: MemoryCache
    layer_inputs: tuple[Array, Array]  # [cell, memory, 1, inputs] and [first layer, 1]
    derivatives: tuple[Array, Array]  # of SiLU; before that, the preactivations
    deltas: tuple[Array, Array]
    d_layer_inputs: Array  # scratch


@inline
def compute_memory(readout: Any, cache: Any, t: int, previous_t: int, inputs: Array) -> None:
    """Add the memory's output and the inputs to a state that has the cell's output."""
    if readout is not None:
        state = cache.state[t, 0]
        layer_input = cache.readout.layer_inputs[0][t]
        memory_start = readout.cell_width + readout.width
        is_reset = cache.action_indices[t] == RESET
        readout.memory.step_forward(
            cache.readout.memory,
            t,
            previous_t,
            cache.buffer_indices[t],
            is_reset,
            inputs,
            state[memory_start:],
        )
        for u in range(0, readout.cell_width, LANES):
            store(layer_input, u, load(state, u))
        for j in range(0, readout.memory_width, LANES):
            store(layer_input, readout.cell_width + j, load(state, memory_start + j))
        for i in range(0, readout.input_size, LANES):
            entries = where(mask_first_lanes(readout.input_size - i), load(inputs, i), 0)
            store(state, memory_start + readout.memory_width + i, entries)
            store(layer_input, readout.cell_width + readout.memory_width + 1 + i, entries)


@inline
def compute_readout(readout: Any, cache: Any, timesteps: Array) -> None:
    """z = a + silu(W₁ a + b₁), where a = silu(W₀ x + b₀)."""
    if readout is not None:
        layer_inputs = cache.readout.layer_inputs
        for layer in range(2):
            values = cache.readout.derivatives[layer]
            matvec_timesteps(readout.layers[layer], cache, timesteps, layer_inputs[layer], values)
            for t in timesteps:
                hidden = layer_inputs[1][t]
                state = cache.state[t, 0]
                for u in range(0, readout.width, LANES):
                    preactivation = load(values, (t, u))
                    gate = sigmoid(preactivation)
                    store(values, (t, u), gate * (1 + preactivation * (1 - gate)))
                    if layer:
                        store(state, readout.cell_width + u, load(hidden, u) + gate * preactivation)
                    else:
                        store(hidden, u, gate * preactivation)


@inline
def backpropagate_readout(readout: Any, cache: Any, t: int, is_last: bool, d_state: Array) -> None:
    """Propagate the gradient of a state through the readout, to the cell and the memory."""
    if readout is not None:
        own = cache.readout
        cell_width = readout.cell_width
        d_inputs = own.d_layer_inputs
        clear(d_inputs)
        for layer in range(1, -1, -1):
            delta = own.deltas[layer][t]
            for u in range(0, readout.width, LANES):
                gradient = load(d_state, cell_width + u) + load(d_inputs, (1, u))
                store(delta, u, gradient * load(own.derivatives[layer], (t, u)))
            rows = readout.width if layer else cell_width + readout.memory_width
            arguments = delta, d_inputs[layer], rows, (0, 0)
            matvec_transposed(readout.layers[layer], 0, WEIGHTS, arguments)
        for u in range(0, cell_width, LANES):
            store(d_state, u, load(d_state, u) + load(d_inputs, u))
        d_memory = d_state[0, cell_width + readout.width :]
        for j in range(0, readout.memory_width, LANES):
            store(d_memory, j, load(d_memory, j) + load(d_inputs, cell_width + j))
        readout.memory.step_backward(own.memory, t, is_last, d_memory)
        clear(d_state[0, cell_width:])


@inline
def accumulate_memory_gradient(
    readout: Any, cache: Any, stream: int, branch: int, first: int, last: int
) -> None:
    if readout is not None:
        is_reset = cache.action_indices[first] == RESET
        memory_cache = cache.readout.memory
        window = branch - ONLINE
        readout.memory.accumulate_gradient(memory_cache, stream, window, first, last, is_reset)


@inline
def update_readout(
    readout: Any, own: Any, timesteps: Array, rule: UpdateRule, schedule: Schedule, lr: float
) -> None:
    """Take one optimizer step on the readout and on the memory module."""
    if readout is not None:
        group = ParamGroup(lr, rule.max_update_ratio, rule.weight_decay)
        memory_group = ParamGroup(lr * readout.memory_lr_multiplier, *group[1:])
        readout.memory.update_weights(own.memory, rule, schedule, memory_group)
        for index in range(2):
            layer = readout.layers[index]
            inputs = own.layer_inputs[index]
            deltas = own.deltas[index]
            apply_outer_products(layer, 0, inputs, deltas, timesteps, rule, schedule, group)


@inline
def advance_memory_window(
    readout: Any, cache: Any, stream: int, branch: int, first: int, last: int
) -> None:
    """Pass on the timesteps that leave a window, from the last reset among them."""
    if readout is not None:
        start = last
        while start > first and cache.action_indices[start] != RESET:
            start -= 1
        if last >= first:
            is_reset = cache.action_indices[start] == RESET
            memory_cache = cache.readout.memory
            window = branch - ONLINE
            readout.memory.advance_window_state(memory_cache, stream, window, start, last, is_reset)


@inline
def recompute_memory(readout: Any, cache: Any, stream: int, branch: int, t: int) -> None:
    """Set the memory before a window. The averaged branch uses the online branch's window state."""
    if readout is not None:
        window = max(branch - ONLINE, 0)
        buffer_index = cache.buffer_indices[t]
        readout.memory.recompute_state(cache.readout.memory, stream, window, buffer_index, t)


@inline
def create_memory_window(own: Any, stream: int, t: int) -> None:
    if own is not None:
        own.memory.create_window_state(stream, t)


@inline
def copy_memory(own: Any, source: int, target: int) -> None:
    if own is not None:
        own.memory.copy_state(source, target)
