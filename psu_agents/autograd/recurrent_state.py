"""Streams on the torch backend: a window for each branch."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from psu_agents.autograd.network import Network, convert_to_array
from psu_agents.autograd.window import Window
from psu_agents.core.branches import AVERAGED, COUNTER_COUNT, get_last_branch
from psu_agents.core.learner import RESET
from psu_agents.core.saved_state import StreamState, WindowState
from psu_agents.core.scales import HISTORY_ROWS


@dataclass
class TorchStream:
    windows: dict[int, Window]  # by branch; the averaged branch keeps one timestep
    counters: NDArray[np.int64]
    history: NDArray[np.float64]  # the rows of a ``History``
    losses: NDArray[np.float64]  # of the averaged and the online branch, in this window
    features: NDArray[np.float32]


class TorchRecurrentState:
    """See ``psu_agents.core.learner.RecurrentState``."""

    def __init__(self, averaged_network: Network, online_network: Network, count: int) -> None:
        self._averaged_network = averaged_network
        self._online_network = online_network
        self.streams = [self._create_stream() for _ in range(count)]

    @property
    def features(self) -> NDArray[np.float32]:
        return np.array([stream.features for stream in self.streams])

    def read_network_states(self) -> NDArray[np.float32]:
        states = [stream.windows[AVERAGED].states[-1] for stream in self.streams]
        return convert_to_array(torch.cat(states))

    def write_network_states(self, states: NDArray[np.float32]) -> None:
        for stream, state in zip(self.streams, states, strict=True):
            timesteps = stream.windows[AVERAGED].states
            timesteps[-1] = timesteps[-1].new_tensor(state[None])

    def export_stream(self, stream: int) -> StreamState:
        source = self.streams[stream]
        branches = range(get_last_branch(source.counters) + 1)
        return StreamState(
            windows=[_export_window(source.windows[branch]) for branch in branches],
            counters=source.counters,
            td_error_traces=source.history[0],
            cumulants=source.history[1:],
            losses=source.losses,
            features=source.features,
        )

    @torch.inference_mode(False)
    @torch.enable_grad()
    def load_stream(self, stream: int, state: StreamState) -> None:
        averaged, *learning = state.windows
        windows = [
            _load_window(self._averaged_network, averaged).recompute_newest(),
            *(_load_window(self._online_network, window) for window in learning),
        ]
        self.streams[stream] = TorchStream(
            dict(enumerate(windows)),
            state.counters.astype(np.int64),
            np.vstack([state.td_error_traces, state.cumulants], dtype=np.float64),
            state.losses.astype(np.float64),
            state.features.astype(np.float32),
        )

    def _create_stream(self) -> TorchStream:
        network = self._averaged_network
        architecture = network.architecture
        start = network.initial_state()
        x = start.new_zeros(1, architecture.input_size)
        return TorchStream(
            windows={AVERAGED: Window.unroll(network, start, [x], [RESET], {})},
            counters=np.zeros(COUNTER_COUNT, np.int64),
            history=np.zeros((HISTORY_ROWS, architecture.question_count)),
            losses=np.zeros(2),
            features=np.zeros(sum(part.size for part in architecture.state_parts), np.float32),
        )


def _export_window(window: Window) -> WindowState:
    td_targets = np.array([convert_to_array(target) for target in window.td_targets], np.float32)
    return WindowState(
        start=convert_to_array(window.start[0]),
        inputs=convert_to_array(torch.cat(window.inputs)),
        action_indices=np.array(window.action_indices, np.int64),
        td_targets=td_targets.reshape(-1, 3, window.network.architecture.question_count),
        memory={name: convert_to_array(values) for name, values in window.memory_state.items()},
    )


def _load_window(network: Network, saved: WindowState) -> Window:
    convert = network.feedback_gain.new_tensor
    window = Window.unroll(
        network,
        convert(saved.start[None]),
        convert(saved.inputs).split(1),
        saved.action_indices.tolist(),
        {name: convert(values) for name, values in saved.memory.items()},
    )
    window.td_targets = [convert(target) for target in saved.td_targets]
    return window
