"""A user's torch class as a memory module. It learns by truncated BPTT, on the torch backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.layers import Weights
from psu_agents.core.saved_state import Shapes
from psu_agents.core.state_parts import StatePart


@dataclass(frozen=True)
class CustomMemorySpec:
    """See ``MemorySpec``. The torch module creates and initializes its own weights."""

    factory: Callable[[int, int], Any]
    input_size: int
    memory_size: int
    output_size: int

    module_name: ClassVar[str] = "custom"
    weight_prefix: ClassVar[str] = "memory"
    lr_multiplier: ClassVar[float] = 1.0

    @property
    def state_parts(self) -> tuple[StatePart, ...]:
        return (StatePart("memory", self.output_size),)

    @property
    def state_indices(self) -> NDArray[np.intp]:
        return np.arange(self.output_size)

    @property
    def window_state_shapes(self) -> Shapes:
        return {}

    @property
    def weight_shapes(self) -> Shapes:
        return {}

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        return {}
