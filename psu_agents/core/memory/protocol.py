"""The backend-independent description of a memory module.

A memory module maps the network's inputs to an output that the readout and the heads read. A
built-in one has three files of the same name: its spec in ``core/memory/``, its definition in
``autograd/memory/`` and its kernel in ``kernels/memory/``.
"""

from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.layers import LayerSpec
from psu_agents.core.saved_state import Shapes
from psu_agents.core.state_parts import StatePart


class MemoryInputs(NamedTuple):
    """The sizes of the network's input, which is the encoded action and then the observation."""

    action_size: int
    observation_size: int
    active_count: int  # the observation's entries that can be non-zero at a time


class MemorySpec(LayerSpec, Protocol):
    """Also the shapes of the module's weights and their initialization, as for any layer."""

    module_name: ClassVar[str]
    """The file name under which each backend implements it."""

    weight_prefix: ClassVar[str]
    """The names of its weights start with this, and a dot."""

    lr_multiplier: ClassVar[float]

    @property
    def output_size(self) -> int: ...

    @property
    def state_parts(self) -> tuple[StatePart, ...]:
        """The named outputs that are part of ``agent.state``."""

    @property
    def state_indices(self) -> NDArray[np.intp]:
        """The index in the output of each entry of ``state_parts``."""

    @property
    def window_state_shapes(self) -> Shapes:
        """What it keeps of the steps before a BPTT window, to compute gradients through them."""
