"""One step of any network, in a cache of timesteps that keeps what the backward pass needs."""

from typing import Any, NamedTuple

import numpy as np

from psu_agents.core.heads import MAX_LOGIT
from psu_agents.core.learner import RESET
from psu_agents.kernels.cells import CellKernel
from psu_agents.kernels.cells.external import backpropagate_external_cell, compute_external_state
from psu_agents.kernels.readout import compute_memory, compute_readout, copy_memory
from psu_agents.kernels.simd.compiling import inline, subroutine
from psu_agents.kernels.simd.dense import Layer, compute_row_dots, get_copy_index, matvec_timesteps
from psu_agents.kernels.simd.functions import Array, copy, gather, sigmoid
from psu_agents.kernels.simd.lanes import (
    LANES,
    Vector,
    absolute,
    load,
    load_masked,
    mask_first_lanes,
    store,
    where,
)

ZERO_TIMESTEP = 0
"""Its state and outputs stay 0. It precedes the first step of every episode."""

IS_LINEAR, FEEDBACK_GAIN, HAS_SKIP, SKIP_CENTER = range(4)
"""The rows of ``Network.head_table``."""


class Network(NamedTuple):
    cell: CellKernel
    cell_layer: Layer  # from x = [cell output, 1, inputs, outputs fed back] to the preactivations
    heads: Layer  # one row for each question
    head_bias: Layer  # one row
    skip: Layer  # one row
    skip_inputs: Array  # the index in x of each question's skip input; empty if none has one
    head_table: Array
    hidden_size: int
    input_size: int
    question_count: int
    feedback_size: int
    any_sigmoid: bool
    readout: Any  # a ``Readout``, or None


class ActivationCache(NamedTuple):
    """The first axis is the timestep. A branch's timesteps are consecutive, oldest first.

    Gradients here are those of the negative loss.
    """

    buffer_indices: Array  # whether a timestep runs on the online or the averaged weights
    action_indices: Array
    x: Array
    preactivations: Array  # [timestep, gate or state tensor, unit], as are the next three
    gates: Array
    state: Array
    d_preactivations: Array
    outputs: Array
    d_logits: Array
    td_targets: Array  # [timestep, target and weight and discount, question], set one step later
    unpaired: Array  # [buffer, copy]: scratch for ``matvec_timesteps``
    readout: Any  # a ``ReadoutCache``, or None
    external_calls: Any  # an ``ExternalCalls``, or None


@inline
def get_previous(cache: ActivationCache, t: int) -> np.uintp:
    """Unsigned, like other indices here, so that Numba omits its test for a negative index."""
    return np.uintp(ZERO_TIMESTEP if cache.action_indices[t] == RESET else t - 1)


@inline
def get_cell_copy(network: Network, cache: ActivationCache, t: int) -> int:
    return get_copy_index(network.cell_layer, cache.action_indices[t])


@inline
def write_inputs(
    network: Network, cache: ActivationCache, t: int, inputs: Array, action_index: int
) -> None:
    """Set a timestep's x. Each part overwrites the padding of the one before."""
    cache.action_indices[t] = action_index
    x = cache.x[t]
    previous = get_previous(cache, t)
    start = network.hidden_size + 1
    for u in range(0, network.hidden_size, LANES):
        store(x, u, load(cache.state, (previous, 0, u)))
    x[np.uintp(network.hidden_size)] = 1
    for i in range(0, len(inputs), LANES):
        store(x, start + i, load_masked(inputs, i))
    _write_feedback(network, cache, previous, x)


@inline
def rewrite_recurrent_inputs(network: Network, cache: ActivationCache, t: int) -> None:
    """Set again the parts of x that come from the previous timestep."""
    x = cache.x[t]
    previous = get_previous(cache, t)
    for u in range(0, network.hidden_size, LANES):
        state = load(cache.state, (previous, 0, u))
        store(x, u, where(mask_first_lanes(network.hidden_size - u), state, load(x, u)))
    x[np.uintp(network.hidden_size)] = 1
    _write_feedback(network, cache, previous, x)


@inline
def _write_feedback(network: Network, cache: ActivationCache, previous: int, x: Array) -> None:
    start = network.hidden_size + 1 + network.input_size
    for q in range(0, network.feedback_size, LANES):
        gain = load(network.head_table, (FEEDBACK_GAIN, q))
        store(x, start + q, load(cache.outputs, (previous, q)) * gain)


@inline
def compute_state(network: Network, cache: ActivationCache, t: int) -> None:
    """From a timestep's preactivations to the cell's state and the memory's."""
    previous = get_previous(cache, t)
    state = cache.state
    network.cell.forward(cache.preactivations[t], state[previous], cache.gates[t], state[t])
    compute_external_state(cache.external_calls, t)
    compute_memory(network.readout, cache, t, previous, cache.x[t, network.hidden_size + 1 :])


@inline
def compute_outputs(network: Network, cache: ActivationCache, t: int) -> None:
    """From a timestep's state to its outputs. An output that has diverged is NaN."""
    state = cache.state[t]
    outputs = cache.outputs[t]
    buffer_index = cache.buffer_indices[t]
    weights = network.heads.values[0, np.uintp(buffer_index)]
    tiles = network.heads.tiles
    for q in range(0, len(outputs), LANES):
        logit = compute_row_dots(weights, tiles, q, network.question_count - q, state)
        logit += load(network.head_bias.values, (0, buffer_index, q))
        if len(network.skip_inputs):
            skip_weight = load(network.skip.values, (0, buffer_index, q))
            logit += skip_weight * load_skip_input(network, cache, t, q)
        output = logit
        if network.any_sigmoid:
            output = where(load(network.head_table, (IS_LINEAR, q)) > 0, logit, sigmoid(logit))
        store(outputs, q, where(absolute(logit) < MAX_LOGIT, output, np.nan))


@inline
def load_skip_input(network: Network, cache: ActivationCache, t: int, q: int) -> Vector:
    inputs = gather(cache.x[t], network.skip_inputs, q)
    table = network.head_table
    return load(table, (HAS_SKIP, q)) * (inputs - load(table, (SKIP_CENTER, q)))


@inline
def compute_output_derivative(network: Network, cache: ActivationCache, t: int, q: int) -> Vector:
    """The derivative of the outputs with respect to their logits."""
    output = load(cache.outputs, (t, q))
    return where(load(network.head_table, (IS_LINEAR, q)) > 0, 1, output * (1 - output))


@subroutine
def forward(network: Network, cache: ActivationCache, timesteps: Array) -> None:
    """Compute timesteps that do not depend on one another."""
    preactivations = cache.preactivations.reshape(len(cache.x), cache.preactivations[0].size)
    matvec_timesteps(network.cell_layer, cache, timesteps, cache.x, preactivations)
    for t in timesteps:
        compute_state(network, cache, t)
    compute_readout(network.readout, cache, timesteps)
    for t in timesteps:
        compute_outputs(network, cache, t)


@inline
def backpropagate_cell(network: Network, cache: ActivationCache, t: int, d_state: Array) -> None:
    old = cache.state[get_previous(cache, t)]
    new = cache.state[t]
    network.cell.backward(cache.gates[t], old, new, d_state, cache.d_preactivations[t])
    backpropagate_external_cell(cache.external_calls, t)


@inline
def copy_results(cache: ActivationCache, source: int, target: int) -> None:
    copy(cache.state[source], cache.state[target])
    copy(cache.outputs[source], cache.outputs[target])
    copy_memory(cache.readout, source, target)


@inline
def copy_inputs(cache: ActivationCache, source: int, target: int) -> None:
    copy(cache.x[source], cache.x[target])
    cache.action_indices[target] = cache.action_indices[source]
