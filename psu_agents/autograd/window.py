"""One branch's latest timesteps, which an update rule backpropagates through."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from psu_agents.autograd.memory.protocol import WindowTensors
from psu_agents.autograd.network import Network
from psu_agents.core.learner import RESET


@dataclass
class Window:
    """Timesteps, oldest first. All but the newest have a TD target, with a weight and a discount.

    The graph of the states and logits reaches back to ``start``, which is held constant. Only the
    memory in ``start`` may have a graph, through ``memory_state``.
    """

    network: Network
    start: Tensor
    memory_state: WindowTensors = field(default_factory=dict)
    inputs: list[Tensor] = field(default_factory=list)
    action_indices: list[int] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)
    td_targets: list[Tensor] = field(default_factory=list)

    @classmethod
    def unroll(
        cls,
        network: Network,
        start: Tensor,
        inputs: Sequence[Tensor],
        action_indices: list[int],
        memory_state: WindowTensors,
    ) -> Window:
        window = cls(network, network.recompute_memory(start.detach(), memory_state), memory_state)
        for x, action_index in zip(inputs, action_indices, strict=True):
            window.append(x, action_index, *window.compute_next(x, action_index))
        return window

    def compute_next(self, x: Tensor, action_index: int) -> tuple[Tensor, Tensor]:
        """Return the state and logits that a new timestep would have."""
        if action_index == RESET:
            state = self.network.initial_state()
        else:
            state = self.states[-1] if self.states else self.start
        return self.network(state, x, action_index)

    def append(self, x: Tensor, action_index: int, state: Tensor, logits: Tensor) -> None:
        self.inputs.append(x)
        self.action_indices.append(action_index)
        self.states.append(state)
        self.logits.append(logits)

    def detach_newest(self) -> Window:
        """Return only the newest timestep, as it was computed and without a gradient."""
        window = Window(self.network, self._get_state_before_newest().detach())
        state = self.states[-1].detach()
        logits = self.logits[-1].detach()
        window.append(self.inputs[-1], self.action_indices[-1], state, logits)
        return window

    def recompute_newest(self, borrowed_memory_state: WindowTensors | None = None) -> Window:
        """Return only the newest timestep, recomputed with the current weights (line 4).

        The averaged branch keeps no ``memory_state``, so it borrows the online branch's.
        """
        network = self.network
        memory_state = self.memory_state
        if memory_state and (memory := network.memory_module) is not None:
            resets = [index == RESET for index in self.action_indices[:-1]]
            memory_state = memory.advance_window_state(memory_state, self.inputs[:-1], resets)
        start = self._get_state_before_newest()
        start = network.recompute_memory(start, borrowed_memory_state or {})
        return self.unroll(network, start, self.inputs[-1:], self.action_indices[-1:], memory_state)

    def recompute_all(self) -> Window:
        """Return all timesteps recomputed with the current weights, and the same TD targets."""
        window = self.unroll(
            self.network, self.start, self.inputs, self.action_indices, self.memory_state
        )
        window.td_targets = self.td_targets
        return window

    def _get_state_before_newest(self) -> Tensor:
        return self.states[-2] if len(self.states) > 1 else self.start
