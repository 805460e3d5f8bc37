"""The base class of a memory module on the torch backend."""

from collections.abc import Sequence
from importlib import import_module

from torch import Tensor, nn

from psu_agents.core.memory.protocol import MemorySpec

type WindowTensors = dict[str, Tensor]
"""What a module keeps of the steps before a BPTT window, as in ``window_state_shapes``."""


class MemoryModule(nn.Module):
    """``state = module(state, x, is_reset)``, on states of shape ``[batch, state_size]``.

    The defaults truncate the gradient at the start of a window. A module that computes gradients
    through earlier steps overrides the last three methods.
    """

    state_size: int

    def compute_output(self, state: Tensor) -> Tensor:
        """Return ``[batch, output_size]``."""
        raise NotImplementedError

    def create_window_state(self, state: Tensor) -> WindowTensors:
        """For a stream of which only its current ``state`` is known."""
        return {}

    def advance_window_state(
        self, window_state: WindowTensors, inputs: Sequence[Tensor], resets: Sequence[bool]
    ) -> WindowTensors:
        """Return the window state after the timesteps that leave a window."""
        return window_state

    def recompute_state(self, state: Tensor, window_state: WindowTensors) -> Tensor:
        """Return the state at the start of a window, with a gradient if one can be computed."""
        return state


def create_memory_module(spec: MemorySpec, seed: int) -> MemoryModule:
    return import_module(f"{__package__}.{spec.module_name}").create_module(spec, seed)
