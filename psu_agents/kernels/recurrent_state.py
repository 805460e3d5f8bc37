"""Python's handle on the kernels' buffers: the loop that advances them, and their saved form."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.branches import AVERAGED, ONLINE, get_last_branch
from psu_agents.core.saved_state import StreamState, WindowState
from psu_agents.kernels.buffers import (
    CURRENT,
    RolloutBuffers,
    get_branch_length,
    get_branch_start,
    recompute_streams,
)
from psu_agents.kernels.cell_callbacks import CellCallbacks
from psu_agents.kernels.layout import Layout
from psu_agents.kernels.network import Network
from psu_agents.kernels.simd.compiling import BoundKernel
from psu_agents.kernels.simd.functions import Array


class KernelRecurrentState:
    """See ``psu_agents.core.learner.RecurrentState``.

    Attributes:
        loop: the ``advance`` kernel, bound to these buffers.
        uses_td0: whether that kernel leaves an update pending.
        needs_online_branch: whether a stream may lack the online branch, which learning needs.
    """

    def __init__(
        self,
        layout: Layout,
        network: Network,
        buffers: RolloutBuffers,
        loop: BoundKernel,
        uses_td0: bool,
        callbacks: CellCallbacks | None,
    ) -> None:
        self._callbacks = callbacks  # the kernels have only their addresses
        self.buffers = buffers
        self.loop = loop
        self.uses_td0 = uses_td0
        self.needs_online_branch = False
        self._layout = layout
        self._question_count = network.question_count
        self._recompute = BoundKernel(recompute_streams, network, buffers)

    @property
    def features(self) -> NDArray[np.float32]:
        return self.buffers.features.take(self._layout.feature_indices, axis=1)

    def recompute_windows(self, restores_online: bool = False) -> None:
        self._recompute.call(restores_online, 0, len(self.buffers.counters))

    def read_network_states(self) -> NDArray[np.float32]:
        return np.array([self._read_state(t) for t in self._list_current_timesteps()])

    def write_network_states(self, states: NDArray[np.float32]) -> None:
        for t, state in zip(self._list_current_timesteps(), states, strict=True):
            self._write_state(t, state)

    def export_stream(self, stream: int) -> StreamState:
        buffers = self.buffers
        preactivations = None
        if self.uses_td0:
            indices, saved_indices, saved_length = self._layout.locate_preactivations()
            preactivations = np.zeros((self._layout.gate_count, saved_length), np.float32)
            preactivations[:, saved_indices] = buffers.cache.preactivations[CURRENT][:, indices]
        branches = range(get_last_branch(buffers.counters[stream]) + 1)
        history = buffers.histories[stream, :, : self._question_count]
        return StreamState(
            windows=[self._export_window(stream, branch) for branch in branches],
            counters=buffers.counters[stream],
            td_error_traces=history[0],
            cumulants=history[1:],
            losses=buffers.losses[stream],
            features=buffers.features[stream, self._layout.feature_indices],
            preactivations=preactivations,
        )

    def load_stream(self, stream: int, state: StreamState) -> None:
        buffers = self.buffers
        history = np.vstack([state.td_error_traces, state.cumulants])
        buffers.histories[stream, :, : self._question_count] = history
        buffers.counters[stream] = state.counters
        buffers.losses[stream] = state.losses
        buffers.features[stream, self._layout.feature_indices] = state.features
        for branch, window in enumerate(state.windows[ONLINE:], ONLINE):
            self._load_window(stream, branch, window)
        self._load_averaged_branch(stream, state.windows[AVERAGED])
        if self.uses_td0 and state.preactivations is not None:
            indices, saved_indices, _ = self._layout.locate_preactivations()
            buffers.cache.preactivations[CURRENT][:, indices] = state.preactivations[
                :, saved_indices
            ]
        self.needs_online_branch = buffers.bptt_length > 0

    def _locate_state(self, t: int) -> Iterator[tuple[Array, Any]]:
        """Yield an array and an index for each part of the torch network's state, in its order."""
        cache = self.buffers.cache
        readout = self._layout.readout
        yield cache.state[t].reshape(-1), self._layout.cell_state_indices
        if readout:
            yield cache.state[t, 0], readout.output_indices
            yield readout.memory.locate_state(cache.readout.memory, t)
        yield cache.outputs[t], np.arange(self._question_count)

    def _locate_window_state(self, stream: int, branch: int) -> dict[str, tuple[Array, Any]]:
        if branch == AVERAGED or (readout := self._layout.readout) is None:
            return {}
        memory_cache = self.buffers.cache.readout.memory
        return readout.memory.locate_window_state(memory_cache, stream, branch - ONLINE)

    def _read_state(self, t: int) -> NDArray[np.float32]:
        return np.concatenate([array[index] for array, index in self._locate_state(t)])

    def _write_state(self, t: int, state: NDArray[np.float32]) -> None:
        for array, index in self._locate_state(t):
            array[index], state = state[: len(index)], state[len(index) :]

    def _list_current_timesteps(self) -> list[int]:
        streams = range(len(self.buffers.counters))
        return [get_branch_start(self.buffers, stream, AVERAGED) + 1 for stream in streams]

    def _export_window(self, stream: int, branch: int) -> WindowState:
        cache = self.buffers.cache
        start = get_branch_start(self.buffers, stream, branch)
        timesteps = slice(start + 1, start + 1 + get_branch_length(self.buffers, stream, branch))
        memory = self._locate_window_state(stream, branch)
        return WindowState(
            start=self._read_state(start),
            inputs=cache.x[timesteps, self._layout.input_columns],
            action_indices=cache.action_indices[timesteps].astype(np.int64),
            td_targets=cache.td_targets[timesteps][:-1, :, : self._question_count],
            memory={name: array[index] for name, (array, index) in memory.items()},
        )

    def _load_window(self, stream: int, branch: int, window: WindowState) -> None:
        cache = self.buffers.cache
        start = get_branch_start(self.buffers, stream, branch)
        self._write_state(start, window.start)
        for name, (array, index) in self._locate_window_state(stream, branch).items():
            array[index] = window.memory[name]
        timesteps = slice(start + 1, start + 1 + len(window.action_indices))
        cache.x[timesteps, self._layout.input_columns] = window.inputs
        cache.action_indices[timesteps] = window.action_indices
        cache.td_targets[timesteps][:-1, :, : self._question_count] = window.td_targets

    def _load_averaged_branch(self, stream: int, window: WindowState) -> None:
        """The buffers hold one timestep of it, so a longer window is replayed up to its last."""
        state = window.start
        current = get_branch_start(self.buffers, stream, AVERAGED) + 1
        for inputs, action_index in zip(window.inputs, window.action_indices, strict=True):
            step = WindowState(state, inputs[None], action_index[None], window.td_targets[:0], {})
            self._load_window(stream, AVERAGED, step)
            self._recompute.call(False, stream, stream + 1)
            state = self._read_state(current)
