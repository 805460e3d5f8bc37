"""A network as data: its sizes, and the layers that they imply on every backend."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.layers import (
    CellSpec,
    HeadsSpec,
    LayerSpec,
    PersistenceHeadsSpec,
    PredictiveLayerSpec,
    ReadoutSpec,
    ScaledInputGRUSpec,
    SkipConnectionSpec,
    Weights,
)
from psu_agents.core.memory.protocol import MemorySpec
from psu_agents.core.state_parts import StatePart

MAX_FEEDBACK_SIZE = 48
"""In a network with memory, the cell gets at most this many predictions: the first."""

MAX_DENSE_INPUTS = 64
"""With more inputs, the readout and the heads do not read them directly."""

MAX_DENSE_QUESTIONS = 200
"""With more questions, the heads read only the readout."""


@dataclass(frozen=True, eq=False)
class Architecture:
    """Heads on a recurrent cell, and on either a predictive layer or a memory with its readout.

    Attributes:
        cell: a key of ``GATE_COUNTS``, or the factory of a custom torch cell.
        input_size: of the encoded action and observation.
        active_input_count: how many of the observation's entries can be non-zero at a time.
        initial_logits: where each question's head starts.
        hidden_size: the units of the cell; may be 0.
        predictive_size: the units of the sigmoid layer on [action, observation, predictions].
        has_feedback: whether the cell also gets the previous predictions (PSU, §4.1).
        cell_copy_count: the copies of the cell's weights. The action index selects one, and the
            last copy serves all larger indices.
        persistence_weights: the (question, input, weight) at which some heads start.
    """

    cell: str | Callable[[int, int], Any]
    input_size: int
    active_input_count: int
    initial_logits: NDArray[np.float32]
    hidden_size: int
    predictive_size: int = 0
    has_feedback: bool = False
    cell_copy_count: int = 1
    memory: MemorySpec | None = None
    readout_size: int = 0
    persistence_weights: Sequence[tuple[int, int, float]] = ()
    skip: SkipConnectionSpec | None = None

    @property
    def question_count(self) -> int:
        return len(self.initial_logits)

    @property
    def feedback_size(self) -> int:
        """The number of predictions that the cell or the predictive layer reads."""
        if not (self.has_feedback or self.predictive_size):
            return 0
        return min(self.question_count, MAX_FEEDBACK_SIZE) if self.memory else self.question_count

    @property
    def cell_input_size(self) -> int:
        return self.input_size + self.has_feedback * self.feedback_size

    @property
    def readout(self) -> ReadoutSpec:
        memory_output_size = self.memory.output_size if self.memory else 0
        input_size = self.input_size if self.input_size <= MAX_DENSE_INPUTS else 0
        return ReadoutSpec(self.hidden_size, memory_output_size, input_size, self.readout_size)

    @property
    def heads_read_only_readout(self) -> bool:
        return self.readout_size > 0 and self.question_count > MAX_DENSE_QUESTIONS

    @property
    def head_input_size(self) -> int:
        if self.heads_read_only_readout:
            return self.readout_size
        if self.memory:
            return self.readout_size + self.readout.layer_input_sizes[0]
        return self.hidden_size + self.predictive_size

    @property
    def state_parts(self) -> tuple[StatePart, ...]:
        """The parts of ``agent.state`` that the network computes, in the backends' order."""
        cell = StatePart("cell", self.hidden_size)
        if self.memory is None:
            return (cell,)
        readout = StatePart("readout", self.readout_size)
        return cell, *self.memory.state_parts, readout

    @property
    def weight_count(self) -> int:
        """Without the weights of custom modules."""
        layers = self._iter_layers()
        return sum(prod(shape) for layer in layers for shape in layer.weight_shapes.values())

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        """Custom modules initialize their own weights."""
        weights: Weights = {}
        for layer in self._iter_layers():
            weights |= layer.initialize_weights(generator)
        return weights

    def _iter_layers(self) -> Iterator[LayerSpec]:
        if isinstance(self.cell, str) and self.hidden_size:
            cell = (self.cell, self.cell_input_size, self.hidden_size, self.cell_copy_count)
            if self.cell_copy_count > 1 or self.memory:
                yield ScaledInputGRUSpec(*cell, self.input_size, self.active_input_count)
            else:
                yield CellSpec(*cell)
        if self.predictive_size:
            yield PredictiveLayerSpec(self.input_size + self.question_count, self.predictive_size)
        if self.memory:
            yield self.memory
            yield self.readout
            input_weights = self._build_head_input_weights()
            yield PersistenceHeadsSpec(self.head_input_size, self.initial_logits, input_weights)
        else:
            yield HeadsSpec(self.head_input_size, self.initial_logits)
        if self.skip:
            yield self.skip

    def _build_head_input_weights(self) -> NDArray[np.float32]:
        input_size = 0 if self.heads_read_only_readout else self.readout.input_size
        weights = np.zeros((self.question_count, input_size), np.float32)
        for question, entry, weight in self.persistence_weights if input_size else ():
            weights[question, entry] = weight
        return weights
