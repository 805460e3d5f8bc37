"""The loop of truncated BPTT: each branch fills a window, and a full window triggers an update."""

import numpy as np

from psu_agents.core.branches import (
    AVERAGED,
    COLD_START,
    ONLINE,
    WINDOW_LENGTH,
    count_step,
    discard_window,
    get_last_branch,
    is_repeating_reset,
    open_window,
)
from psu_agents.core.learner import IDLE, RESET, EncodedBatch
from psu_agents.core.schedule import Schedule, advance_schedule
from psu_agents.core.update_rule import MAX_STREAMS_PER_UPDATE, UpdateRule
from psu_agents.kernels.backward import update_weights
from psu_agents.kernels.buffers import (
    RolloutBuffers,
    advance_averaged_branch,
    get_branch_length,
    get_branch_start,
    recompute_branches,
)
from psu_agents.kernels.network import Network, copy_inputs, copy_results, forward, write_inputs
from psu_agents.kernels.normalizer_rows import TARGET, WEIGHT
from psu_agents.kernels.readout import advance_memory_window, recompute_memory
from psu_agents.kernels.simd.compiling import inline, subroutine
from psu_agents.kernels.simd.functions import Array, clear, copy
from psu_agents.kernels.simd.lanes import LANES, load, make_zeros, reduce_sum
from psu_agents.kernels.target_normalizer import (
    NormalizerKernel,
    copy_predictions,
    is_finite,
    predict,
    record_cumulants,
    write_loss_weights,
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
    """See ``Learner.advance``."""
    group_size = min(len(buffers.counters), MAX_STREAMS_PER_UPDATE)
    for step in range(len(row_indices)):
        _compute_next_timesteps(network, rule, buffers, batch, row_indices[step], learn)
        is_valid = True
        trained_count = 0
        is_full = False
        for stream, row in enumerate(row_indices[step]):
            if row != IDLE:
                output = predictions[step, stream]
                is_valid &= _validate_step(normalizer, buffers, stream, batch, row, learn, output)
        if not is_valid:
            return step
        for stream, row in enumerate(row_indices[step]):
            if row != IDLE:
                learns = learn and batch.action_indices[row] != RESET
                history = buffers.histories[stream]
                output = predictions[step, stream]
                if learns and normalizer.any_linear:
                    normalizer.observe_cumulants(buffers.normalizer_scratch, history, batch, row)
                    _write_td_targets(normalizer, buffers, stream, batch, row, True, output)
                if not learns:
                    record_cumulants(normalizer, history, batch, row)
                _commit_step(buffers, stream, learn, learns)
                trained_count += learns
                is_full = is_full or buffers.counters[stream, WINDOW_LENGTH] > rule.bptt_length
        advance_schedule(schedule, trained_count / group_size)
        if is_full:
            write_loss_weights(normalizer, buffers.loss_weights)
            _close_windows(network, schedule, rule, buffers, learn)
    return len(row_indices)


@inline
def _count_branches(buffers: RolloutBuffers, stream: int, learn: bool) -> int:
    """The number of branches that take the next step."""
    return max(get_last_branch(buffers.counters[stream]), ONLINE if learn else AVERAGED) + 1


@inline
def _get_next_timestep(buffers: RolloutBuffers, stream: int, branch: int) -> np.uintp:
    start = get_branch_start(buffers, stream, branch)
    return np.uintp(start + get_branch_length(buffers, stream, branch) + 1)


@inline
def _compute_next_timesteps(
    network: Network,
    rule: UpdateRule,
    buffers: RolloutBuffers,
    batch: EncodedBatch,
    rows: Array,
    learn: bool,
) -> None:
    """Compute each branch's next timestep, without advancing any stream."""
    cache = buffers.cache
    timesteps = buffers.timesteps[0]
    count = 0
    for branch in range(COLD_START + 1):
        for stream, row in enumerate(rows):
            if row != IDLE and branch < _count_branches(buffers, stream, learn):
                timesteps[count] = _get_next_timestep(buffers, stream, branch)
                is_first = branch == COLD_START and is_repeating_reset(buffers.counters[stream])
                action_index = RESET if is_first else batch.action_indices[row]
                write_inputs(network, cache, timesteps[count], batch.inputs[row], action_index)
                if is_first:
                    _clear_action(network, rule, cache.x[timesteps[count]])
                count += 1
    forward(network, cache, timesteps[:count])


@inline
def _validate_step(
    normalizer: NormalizerKernel,
    buffers: RolloutBuffers,
    stream: int,
    batch: EncodedBatch,
    row: int,
    learn: bool,
    predictions: Array,
) -> bool:
    """Write a stream's ``predictions``, unless they depend on scales that have yet to be updated.

    Returns False if a branch has diverged or has a TD target out of bounds, and then writes that
    branch's predictions.
    """
    outputs = buffers.cache.outputs[_get_next_timestep(buffers, stream, AVERAGED)]
    if _count_branches(buffers, stream, learn) > ONLINE:
        online_outputs = buffers.cache.outputs[_get_next_timestep(buffers, stream, ONLINE)]
        outputs = outputs if is_finite(online_outputs) else online_outputs
    is_valid = is_finite(outputs)
    if is_valid and learn and batch.action_indices[row] != RESET:
        if normalizer.any_bounded:
            return _write_td_targets(normalizer, buffers, stream, batch, row, False, predictions)
    else:
        predict(normalizer, buffers.normalizer_scratch, batch, row, outputs)
        copy_predictions(buffers.normalizer_scratch, predictions)
    return is_valid


@inline
def _write_td_targets(
    normalizer: NormalizerKernel,
    buffers: RolloutBuffers,
    stream: int,
    batch: EncodedBatch,
    row: int,
    has_updated_scales: bool,
    predictions: Array,
) -> bool:
    """Write the TD targets of each branch's newest timestep, starting with the online branch.

    Before the normalizer ``has_updated_scales``, the targets are checked against their bounds.
    """
    cache = buffers.cache
    scratch = buffers.normalizer_scratch
    for index in range(get_last_branch(buffers.counters[stream]) + 1):
        branch = index if index == COLD_START else ONLINE - index
        t = _get_next_timestep(buffers, stream, branch)
        is_online = branch == ONLINE
        outputs = cache.outputs[t]
        td_targets = cache.td_targets[t - np.uintp(1)]
        is_inside = compute_td_targets(
            normalizer, scratch, batch, row, outputs, td_targets, has_updated_scales, is_online
        )
        is_rejected = is_online and not is_inside and not has_updated_scales
        if branch == AVERAGED or is_rejected:
            copy_predictions(scratch, predictions)
        if is_rejected:
            return False
    return True


@inline
def _commit_step(buffers: RolloutBuffers, stream: int, learn: bool, learns: bool) -> None:
    cache = buffers.cache
    counters = buffers.counters[stream]
    for branch in range(get_last_branch(counters) + 1):
        t = _get_next_timestep(buffers, stream, branch) - np.uintp(1)
        if not learns:
            clear(cache.td_targets[t])
        elif branch != COLD_START:
            buffers.losses[stream, branch] += _sum_squared_errors(
                cache.td_targets[t], cache.outputs[t]
            )
        elif is_repeating_reset(counters):
            online_t = _get_next_timestep(buffers, stream, ONLINE) - np.uintp(1)
            copy(cache.td_targets[online_t], cache.td_targets[t])
    advance_averaged_branch(buffers, stream)
    count_step(counters, learns, _count_branches(buffers, stream, learn) > ONLINE)


@inline
def _sum_squared_errors(td_targets: Array, outputs: Array) -> np.float32:
    sums = make_zeros(1)
    for q in range(0, len(outputs), LANES):
        error = load(td_targets, (TARGET, q)) - load(outputs, q)
        sums += load(td_targets, (WEIGHT, q)) * error * error
    return reduce_sum(sums)


@subroutine
def _close_windows(
    network: Network, schedule: Schedule, rule: UpdateRule, buffers: RolloutBuffers, learn: bool
) -> None:
    """Update from each group of streams in turn. A last iteration then opens new windows.

    Stale timesteps are recomputed: those of every group but the first, and each new window's first.
    Both share one call site, so that it is compiled once.
    """
    count = len(buffers.counters)
    group_size = MAX_STREAMS_PER_UPDATE
    for start in range(0 if learn else count, count + group_size, group_size):
        stop = min(start + group_size, count)
        is_opening = start >= count
        for stream in range(count if is_opening else 0):
            _open_windows(network, rule, buffers, stream, learn)
        stale_streams = range(count) if is_opening else range(start, stop if start else 0)
        recompute_branches(network, buffers, stale_streams, AVERAGED if is_opening else ONLINE)
        if not is_opening:
            update_weights(network, schedule, rule, buffers, start, stop)


@inline
def _open_windows(
    network: Network, rule: UpdateRule, buffers: RolloutBuffers, stream: int, learn: bool
) -> None:
    """The newest timestep becomes the first. A frozen stream keeps only its averaged branch."""
    cache = buffers.cache
    counters = buffers.counters[stream]
    buffers.losses[stream, AVERAGED] = 0
    buffers.losses[stream, ONLINE] = 0
    if not learn or not counters[WINDOW_LENGTH]:
        discard_window(counters)
        return
    for branch in range(ONLINE, get_last_branch(counters) + 1):
        start = get_branch_start(buffers, stream, branch)
        newest = start + counters[WINDOW_LENGTH]
        advance_memory_window(network.readout, cache, stream, branch, start + 1, newest - 1)
        copy_results(cache, newest - 1, start)
        copy_inputs(cache, newest, start + 1)
    averaged_start = get_branch_start(buffers, stream, AVERAGED)
    recompute_memory(network.readout, cache, stream, AVERAGED, averaged_start)
    if open_window(counters, rule):
        first = get_branch_start(buffers, stream, COLD_START) + 1
        copy_inputs(cache, get_branch_start(buffers, stream, ONLINE) + 1, first)
        cache.action_indices[first] = RESET
        _clear_action(network, rule, cache.x[first])


@inline
def _clear_action(network: Network, rule: UpdateRule, x: Array) -> None:
    for i in range(rule.action_size):
        x[np.uintp(network.hidden_size + 1 + i)] = 0
