"""What the kernels need of a memory module. ``autograd/memory/protocol.py`` is the definition.

A timestep ``t`` indexes the activation cache. ``window`` numbers a stream's learning branches from
0, which is the online one.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import Any, Protocol

from psu_agents.core.memory.protocol import MemorySpec
from psu_agents.core.schedule import Schedule
from psu_agents.core.update_rule import UpdateRule
from psu_agents.kernels.optimizer import ParamGroup
from psu_agents.kernels.simd.compiling import kernel_interface
from psu_agents.kernels.simd.dense import Layer
from psu_agents.kernels.simd.functions import Array

type WeightLocation = tuple[str, Layer, int, Array]
"""A weight's name, its layer and copy index, and the position there of each of its entries."""


@kernel_interface
class MemoryKernel(Protocol):
    """A NamedTuple of the module's weights and constants."""

    def step_forward(
        self,
        cache: Any,
        t: int,
        previous_t: int,
        buffer_index: int,
        is_reset: bool,
        inputs: Array,
        output: Array,
    ) -> None:
        """Compute the state at ``t``, and write the module's output."""

    def step_backward(self, cache: Any, t: int, is_last: bool, d_output: Array) -> None:
        """Backpropagate one timestep. ``is_last`` of its window or episode, it has no successor."""

    def accumulate_gradient(
        self, cache: Any, stream: int, window: int, first: int, last: int, starts_with_reset: bool
    ) -> None:
        """Add the weights' gradient from the timesteps that ``step_backward`` has been through."""

    def update_weights(
        self, cache: Any, rule: UpdateRule, schedule: Schedule, group: ParamGroup
    ) -> None:
        """Apply the accumulated gradient, and clear it."""

    def advance_window_state(
        self, cache: Any, stream: int, window: int, first: int, last: int, starts_with_reset: bool
    ) -> None:
        """Add the timesteps that leave a window. Only ``first`` can be a reset."""

    def recompute_state(
        self, cache: Any, stream: int, window: int, buffer_index: int, t: int
    ) -> None:
        """Set the state at ``t``, which precedes a window, from the window state."""


@kernel_interface
class MemoryCache(Protocol):
    """A NamedTuple of the module's activations, window states and scratch for some streams."""

    def copy_state(self, source: int, target: int) -> None:
        """Copy the state from one timestep to another."""

    def create_window_state(self, stream: int, t: int) -> None:
        """Initialize the online window state, when only the state at ``t`` is known."""


class MemoryLayout(Protocol):
    """Allocates the two, and maps their padded arrays to the definition's."""

    output_width: int  # padded to whole vectors
    output_indices: Array  # of each output entry within that width

    def create_kernel(self, buffer_count: int, bptt_length: int) -> MemoryKernel: ...

    def create_cache(self, timestep_count: int, stream_count: int, bptt_length: int) -> MemoryCache:
        """With a ``bptt_length`` of 0, it omits what only learning needs."""

    def iter_weights(self, kernel: Any) -> Iterator[WeightLocation]: ...

    def locate_state(self, cache: Any, t: int) -> tuple[Array, Any]:
        """Return an array, and the index in it of the state at ``t``."""

    def locate_window_state(
        self, cache: Any, stream: int, window: int
    ) -> dict[str, tuple[Array, Any]]:
        """The same for each entry of ``window_state_shapes``."""


def create_memory_layout(spec: MemorySpec) -> MemoryLayout:
    return import_module(f"{__package__}.{spec.module_name}_layout").create_layout(spec)
