"""One update of truncated BPTT, through the windows of a group of streams."""

import numpy as np

from psu_agents.core.branches import AVERAGED, COLD_START, ONLINE, WINDOW_LENGTH, get_last_branch
from psu_agents.core.layers import SKIP_LR_MULTIPLIER
from psu_agents.core.learner import RESET
from psu_agents.core.schedule import Schedule, compute_step_size, update_change_detector
from psu_agents.core.update_rule import UpdateRule
from psu_agents.kernels.buffers import RolloutBuffers, get_branch_start
from psu_agents.kernels.cells.external import update_external_cell
from psu_agents.kernels.network import (
    FEEDBACK_GAIN,
    ActivationCache,
    Network,
    backpropagate_cell,
    compute_output_derivative,
    get_cell_copy,
    load_skip_input,
)
from psu_agents.kernels.normalizer_rows import DISCOUNT, TARGET, WEIGHT
from psu_agents.kernels.optimizer import ParamGroup, apply_gradient, apply_outer_products
from psu_agents.kernels.readout import (
    accumulate_memory_gradient,
    backpropagate_readout,
    update_readout,
)
from psu_agents.kernels.simd.compiling import inline, subroutine
from psu_agents.kernels.simd.dense import WEIGHTS, matvec, matvec_transposed
from psu_agents.kernels.simd.functions import Array, clear
from psu_agents.kernels.simd.lanes import LANES, load, mask_first_lanes, minimum, store, where

_FROM_NEXT_X, _FROM_HEADS, _LAMBDA_ERROR = range(3)
"""The rows of ``RolloutBuffers.d_x``."""


@subroutine
def update_weights(
    network: Network,
    schedule: Schedule,
    rule: UpdateRule,
    buffers: RolloutBuffers,
    start: int,
    stop: int,
) -> None:
    """Take one step on the mean loss of the streams from ``start`` to ``stop``."""
    timesteps = buffers.timesteps[0]
    count = 0
    group_size = stop - start
    averaged_loss = online_loss = 0.0
    for stream in range(start, stop):
        averaged_loss += buffers.losses[stream, AVERAGED]
        online_loss += buffers.losses[stream, ONLINE]
        for branch in range(ONLINE, get_last_branch(buffers.counters[stream]) + 1):
            first = get_branch_start(buffers, stream, branch) + 1
            last = first + buffers.counters[stream, WINDOW_LENGTH] - 2  # the newest has no target
            weight = np.float32(
                (rule.cold_start_weight if branch == COLD_START else 1) / group_size
            )
            _backpropagate_window(network, buffers, rule, first, last, weight)
            if last >= first:
                accumulate_memory_gradient(
                    network.readout, buffers.cache, stream, branch, first, last
                )
            for t in range(first, last + 1):
                timesteps[count] = t
                count += 1
    if count:
        update_change_detector(rule, schedule, averaged_loss / group_size, online_loss / group_size)
        _apply_gradients(network, schedule, rule, buffers, timesteps[:count])


@inline
def _apply_gradients(
    network: Network,
    schedule: Schedule,
    rule: UpdateRule,
    buffers: RolloutBuffers,
    timesteps: Array,
) -> None:
    cache = buffers.cache
    lr = compute_step_size(rule, schedule)
    head_group = ParamGroup(lr * rule.head_lr_multiplier, np.inf, rule.weight_decay)
    cell_group = ParamGroup(lr, rule.max_update_ratio, 0.0)
    states = cache.state.reshape(len(cache.x), cache.state[0].size)
    d_cell = cache.d_preactivations.reshape(len(cache.x), cache.d_preactivations[0].size)
    for index in range(2 + len(network.cell_layer.values)):  # one call site, so one compilation
        copy_index = 0
        selected = timesteps
        group = head_group
        if index == 0:
            layer = network.heads
            inputs = cache.d_logits
            deltas = states
        elif index == 1:
            layer = network.head_bias
            inputs = buffers.ones
            deltas = cache.d_logits
        else:
            layer = network.cell_layer
            inputs = cache.x
            deltas = d_cell
            copy_index = index - 2
            group = cell_group
            count = _select_timesteps(network, cache, copy_index, timesteps, buffers.timesteps[1])
            selected = buffers.timesteps[1, :count]
            if count and update_external_cell(
                cache.external_calls, layer, copy_index, rule, schedule, group
            ):
                continue
        if len(selected):
            apply_outer_products(layer, copy_index, inputs, deltas, selected, rule, schedule, group)
    if len(network.skip_inputs):
        skip_group = ParamGroup(head_group.lr * SKIP_LR_MULTIPLIER, np.inf, 0.0)
        apply_gradient(network.skip, 0, buffers.d_skip, rule, schedule, skip_group)
    update_readout(network.readout, cache.readout, timesteps, rule, schedule, lr)


@inline
def _select_timesteps(
    network: Network, cache: ActivationCache, copy_index: int, timesteps: Array, out: Array
) -> int:
    """Write the ``timesteps`` that used one copy of the cell to ``out``; return their count."""
    count = 0
    for t in timesteps:
        out[count] = t
        count += get_cell_copy(network, cache, t) == copy_index
    return count


@subroutine
def _backpropagate_window(
    network: Network,
    buffers: RolloutBuffers,
    rule: UpdateRule,
    first: int,
    last: int,
    branch_weight: np.float32,
) -> None:
    """Set the gradients of one branch's timesteps, newest first."""
    cache = buffers.cache
    d_state = buffers.d_state
    d_x = buffers.d_x
    input_rows = network.hidden_size, network.hidden_size + 1 + network.input_size
    for signed_t in range(last, first - 1, -1):
        t = np.uintp(signed_t)
        is_last = t == last or cache.action_indices[signed_t + 1] == RESET
        if is_last:
            clear(d_state)
            clear(d_x)
        _compute_logit_gradients(network, buffers, rule, t, branch_weight)
        matvec(network.heads, 0, WEIGHTS, (cache.d_logits[t], d_x[_FROM_HEADS]))
        for u in range(0, d_state.shape[1], LANES):
            is_cell_unit = mask_first_lanes(network.hidden_size - u)
            from_next = where(is_cell_unit, load(d_x, (_FROM_NEXT_X, u)), 0)
            store(d_state, u, load(d_state, u) + load(d_x, (_FROM_HEADS, u)) + from_next)
        backpropagate_readout(network.readout, cache, signed_t, is_last, d_state)
        clear(d_x[_FROM_NEXT_X])
        backpropagate_cell(network, cache, t, d_state)
        if t > first:
            rows = d_x.shape[1] if network.feedback_size else network.hidden_size
            arguments = cache.d_preactivations[t], d_x[_FROM_NEXT_X], rows, input_rows
            copy_index = get_cell_copy(network, cache, t)
            matvec_transposed(network.cell_layer, copy_index, WEIGHTS, arguments)


@inline
def _compute_logit_gradients(
    network: Network, buffers: RolloutBuffers, rule: UpdateRule, t: int, branch_weight: np.float32
) -> None:
    """Each logit's λ-return error, plus the gradient through its fed-back output."""
    cache = buffers.cache
    d_x = buffers.d_x
    td_targets = buffers.cache.td_targets[t]
    feedback_start = network.hidden_size + 1 + network.input_size
    for q in range(0, network.question_count, LANES):
        weight = load(td_targets, (WEIGHT, q))
        derivative = compute_output_derivative(network, cache, t, q)
        error = load(td_targets, (TARGET, q)) - load(cache.outputs, (t, q))
        decay = np.float32(rule.td_lambda) * load(td_targets, (DISCOUNT, q))
        error += decay * load(d_x, (_LAMBDA_ERROR, q))
        store(d_x, (_LAMBDA_ERROR, q), minimum(weight, 1) * error)
        d_logit = branch_weight * weight * load(buffers.loss_weights, q) * error
        if not rule.uses_cross_entropy:
            d_logit *= derivative
        if q < network.feedback_size:
            d_feedback = load(d_x, (_FROM_NEXT_X, feedback_start + q))
            d_logit += d_feedback * load(network.head_table, (FEEDBACK_GAIN, q)) * derivative
        store(cache.d_logits, (t, q), d_logit)
        if len(network.skip_inputs):
            d_skip = d_logit * load_skip_input(network, cache, t, q)
            store(buffers.d_skip, q, load(buffers.d_skip, q) + d_skip)
