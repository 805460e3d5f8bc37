"""The thesis's Algorithm 1, one-step TD(0) with SGD, in one pass over the cell's weights per step.

The cell's update from step t - 1 is deferred to line 7 of step t, whose product passes over the
weights anyway. Line 4 then needs no product: the update has rank one, so it corrects line 7's.
"""

from typing import Any

import numpy as np

from psu_agents.core.branches import count_step
from psu_agents.core.learner import IDLE, RESET, EncodedBatch
from psu_agents.core.schedule import Schedule, advance_schedule
from psu_agents.core.update_rule import UpdateRule
from psu_agents.kernels.buffers import CURRENT, NEXT, PREVIOUS, RolloutBuffers
from psu_agents.kernels.network import (
    ActivationCache,
    Network,
    backpropagate_cell,
    compute_output_derivative,
    compute_outputs,
    compute_state,
    copy_inputs,
    copy_results,
    get_cell_copy,
    write_inputs,
)
from psu_agents.kernels.normalizer_rows import TARGET, WEIGHT
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.dense import (
    WEIGHTS,
    backward_and_update,
    compute_input_dot_products,
    update_and_matvec,
)
from psu_agents.kernels.simd.functions import Array, clear, copy
from psu_agents.kernels.simd.lanes import LANES, load, store
from psu_agents.kernels.target_normalizer import (
    NormalizerKernel,
    copy_predictions,
    is_finite,
    predict,
    record_cumulants,
)
from psu_agents.kernels.td_targets import compute_td_targets


def advance(
    network: Network,
    normalizer: NormalizerKernel,
    schedule: Schedule,
    rule: UpdateRule,
    buffers: RolloutBuffers,
    batch: EncodedBatch,
    row_indices: Array,
    learn: bool,
    predictions: Array,
) -> int:
    """See ``Learner.advance``. ``buffers`` has one stream."""
    cache = buffers.cache
    scratch = buffers.normalizer_scratch
    history = buffers.histories[0]
    outputs = cache.outputs[NEXT]
    td_targets = cache.td_targets[CURRENT]
    for step in range(np.uintp(len(row_indices))):
        if row_indices[step, 0] == IDLE:
            continue
        row: Any = np.uintp(row_indices[step, 0])
        learns = learn and batch.action_indices[row] != RESET
        compute_state(network, cache, CURRENT)  # line 4
        compute_outputs(network, cache, CURRENT)  # line 5
        write_inputs(network, cache, NEXT, batch.inputs[row], batch.action_indices[row])
        _compute_next_preactivations(network, cache)
        compute_state(network, cache, NEXT)  # line 7
        _compute_correction_factors(network, cache)
        compute_outputs(network, cache, NEXT)  # line 8
        is_valid = is_finite(outputs)
        if not (is_valid and learns):
            predict(normalizer, scratch, batch, row, outputs)
        elif normalizer.any_bounded:
            is_valid = compute_td_targets(
                normalizer, scratch, batch, row, outputs, td_targets, False, True
            )
        if is_valid and learns and normalizer.any_linear:
            normalizer.observe_cumulants(scratch, history, batch, row)
            compute_td_targets(normalizer, scratch, batch, row, outputs, td_targets, True, True)
        copy_predictions(scratch, predictions[step, 0])
        if is_valid and learns:
            _update_weights(network, buffers, np.float32(rule.step_size))  # line 11
            advance_schedule(schedule, 1.0)
        else:
            clear(cache.d_preactivations[CURRENT])
        if not is_valid:
            return np.intp(step)  # type: ignore[return-value]
        if not learns:
            record_cumulants(normalizer, history, batch, row)
        _shift_timesteps(buffers)
        count_step(buffers.counters[0], learns, False)
    return len(row_indices)


def flush_pending_update(network: Network, cache: ActivationCache) -> None:
    """Call this before reading the weights. It changes no later result."""
    _apply_pending_update(network, cache)


@inline
def _compute_next_preactivations(network: Network, cache: ActivationCache) -> None:
    """Apply the pending update, and multiply the next x by the weights."""
    copy_index = get_cell_copy(network, cache, NEXT)
    x = cache.x
    if copy_index != get_cell_copy(network, cache, PREVIOUS):
        _apply_pending_update(network, cache)
    arguments = x[PREVIOUS], cache.d_preactivations[CURRENT], x[NEXT], cache.preactivations[NEXT]
    update_and_matvec(network.cell_layer, copy_index, WEIGHTS, arguments)


@inline
def _apply_pending_update(network: Network, cache: ActivationCache) -> None:
    """The product that comes with the update is not used."""
    x = cache.x[PREVIOUS]
    copy_index = get_cell_copy(network, cache, PREVIOUS)
    arguments = x, cache.d_preactivations[CURRENT], x, cache.preactivations[NEXT]
    update_and_matvec(network.cell_layer, copy_index, WEIGHTS, arguments)
    clear(cache.d_preactivations[CURRENT])


@inline
def _compute_correction_factors(network: Network, cache: ActivationCache) -> None:
    """Write x[CURRENT] · x[NEXT] to the previous preactivations, which are no longer needed.

    They are computed early, to overlap with the latency of the cell.
    """
    factors = cache.preactivations[PREVIOUS]
    if get_cell_copy(network, cache, CURRENT) == get_cell_copy(network, cache, NEXT):
        compute_input_dot_products(network.cell_layer, cache.x[CURRENT], cache.x[NEXT], factors)
    else:
        clear(factors)


@inline
def _update_weights(network: Network, buffers: RolloutBuffers, step_size: np.float32) -> None:
    """Update the heads (equation 2.8), and leave the cell's update (2.9) pending."""
    cache = buffers.cache
    bias = network.head_bias.values
    td_targets = cache.td_targets[CURRENT]
    d_logits = cache.d_logits[CURRENT]
    for q in range(0, len(d_logits), LANES):
        error = load(td_targets, (TARGET, q)) - load(cache.outputs, (CURRENT, q))
        derivative = compute_output_derivative(network, cache, CURRENT, q)
        d_logit = error * (step_size * load(td_targets, (WEIGHT, q)) * derivative)
        store(d_logits, q, d_logit)
        store(bias, q, load(bias, q) + d_logit)
    clear(buffers.d_state)
    count = _find_nonzero(td_targets[WEIGHT][: network.question_count], buffers.question_indices)
    arguments = buffers.question_indices[:count], d_logits, cache.state[CURRENT], buffers.d_state
    backward_and_update(network.heads, 0, WEIGHTS, arguments)
    backpropagate_cell(network, cache, CURRENT, buffers.d_state)


@inline
def _find_nonzero(values: Array, indices: Array) -> np.uintp:
    """Write their ``indices``, and return their count. A branch would often be mispredicted."""
    count = np.uintp(0)
    for index in range(np.uintp(len(values))):
        indices[count] = index
        count += np.uintp(values[index] != 0)
    return count


@inline
def _shift_timesteps(buffers: RolloutBuffers) -> None:
    """Line 12. The preactivations get the rank-one correction of the pending update (line 4)."""
    cache = buffers.cache
    current = cache.preactivations[CURRENT]
    following = cache.preactivations[NEXT]
    factors = cache.preactivations[PREVIOUS]
    delta = cache.d_preactivations[CURRENT]
    for c in range(0, following.size, LANES):
        store(current, c, load(following, c) + load(factors, c) * load(delta, c))
    copy(cache.state[NEXT, 0], buffers.features[0])
    copy_results(cache, CURRENT, PREVIOUS)
    copy_inputs(cache, CURRENT, PREVIOUS)
    copy_inputs(cache, NEXT, CURRENT)
