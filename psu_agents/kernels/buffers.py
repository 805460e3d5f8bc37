"""Streams as the kernels hold them: a range of the activation cache for each branch of each."""

from typing import NamedTuple

import numpy as np

from psu_agents.core.branches import (
    AVERAGED,
    COLD_START,
    HAS_RESET,
    ONLINE,
    WINDOW_LENGTH,
    get_last_branch,
)
from psu_agents.kernels.network import (
    ActivationCache,
    Network,
    copy_inputs,
    copy_results,
    forward,
    rewrite_recurrent_inputs,
)
from psu_agents.kernels.readout import create_memory_window, recompute_memory
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.functions import Array, copy

PREVIOUS, CURRENT, NEXT = 1, 2, 3
"""The timesteps of the first stream's averaged branch."""


class RolloutBuffers(NamedTuple):
    cache: ActivationCache
    bptt_length: int  # 0 if the streams have only an averaged branch
    counters: Array  # [stream, …], as are the next three
    histories: Array
    losses: Array  # of the averaged and the online branch, in this window
    features: Array
    normalizer_scratch: Array  # the rest is scratch
    d_state: Array
    d_x: Array
    d_skip: Array
    loss_weights: Array
    ones: Array
    timesteps: Array
    question_indices: Array


@inline
def count_stream_timesteps(bptt_length: int) -> int:
    return NEXT + (2 * (bptt_length + 2) if bptt_length else 0)


@inline
def get_branch_start(buffers: RolloutBuffers, stream: int, branch: int) -> int:
    """The timestep with the state from which a branch starts. Its own timesteps follow."""
    start = PREVIOUS + stream * count_stream_timesteps(buffers.bptt_length)
    if branch == AVERAGED:
        return start
    return start + NEXT + (branch - ONLINE) * (buffers.bptt_length + 2)


@inline
def get_branch_length(buffers: RolloutBuffers, stream: int, branch: int) -> int:
    return 1 if branch == AVERAGED else buffers.counters[stream, WINDOW_LENGTH]


@inline
def advance_averaged_branch(buffers: RolloutBuffers, stream: int) -> None:
    """Its next timestep becomes its current one."""
    cache = buffers.cache
    previous = np.uintp(get_branch_start(buffers, stream, AVERAGED))
    current = previous + np.uintp(1)
    following = previous + np.uintp(2)
    copy(cache.state[following, 0], buffers.features[stream])
    copy_results(cache, current, previous)
    copy_results(cache, following, current)
    copy_inputs(cache, following, current)


@inline
def recompute_branches(
    network: Network, buffers: RolloutBuffers, streams: range, first_branch: int
) -> None:
    """Recompute the branches' timesteps from their inputs, with the current weights."""
    cache = buffers.cache
    timesteps = buffers.timesteps[0]
    for stream in streams:
        for branch in range(ONLINE, get_last_branch(buffers.counters[stream]) + 1):
            start = get_branch_start(buffers, stream, branch)
            recompute_memory(network.readout, cache, stream, branch, start)
    for offset in range(buffers.bptt_length + 1):
        count = 0
        for branch in range(first_branch, COLD_START + 1):
            for stream in streams:
                is_active = branch <= get_last_branch(buffers.counters[stream])
                if is_active and offset < get_branch_length(buffers, stream, branch):
                    timesteps[count] = get_branch_start(buffers, stream, branch) + 1 + offset
                    rewrite_recurrent_inputs(network, cache, timesteps[count])
                    count += 1
        if not count:
            return
        forward(network, cache, timesteps[:count])


def recompute_streams(
    network: Network, buffers: RolloutBuffers, restores_online: bool, start: int, stop: int
) -> None:
    """With ``restores_online``, a stream that was frozen first copies its averaged branch."""
    cache = buffers.cache
    counters = buffers.counters
    for stream in range(start, stop if restores_online else 0):
        if counters[stream, HAS_RESET] and not counters[stream, WINDOW_LENGTH]:
            averaged = get_branch_start(buffers, stream, AVERAGED)
            online = get_branch_start(buffers, stream, ONLINE)
            copy_results(cache, averaged, online)
            copy_inputs(cache, averaged + 1, online + 1)
            create_memory_window(cache.readout, stream, averaged)
            counters[stream, WINDOW_LENGTH] = 1
    recompute_branches(network, buffers, range(start, stop), AVERAGED)
