"""The layers of a network as data: their weights' names, shapes and initialization."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.saved_state import Shapes

type Weights = dict[str, NDArray[np.float32]]

GATE_COUNTS = {"srnn": 1, "lstm": 4, "gru": 3}

SKIP_LR_MULTIPLIER = 16.0
"""Relative to the heads. One weight must move a logit as far as a whole row of theirs does."""


class LayerSpec(Protocol):
    @property
    def weight_shapes(self) -> Shapes: ...

    def initialize_weights(self, generator: np.random.Generator) -> Weights: ...


def sample_uniform(shapes: Shapes, width: float, generator: np.random.Generator) -> Weights:
    """Uniform in ±1 / sqrt(width), as in the thesis."""
    return {
        name: (generator.uniform(-1, 1, shape) / max(width, 1) ** 0.5).astype(np.float32)
        for name, shape in shapes.items()
    }


@dataclass(frozen=True)
class CellSpec:
    """A built-in recurrent cell, with ``copy_count`` copies of its weights."""

    kind: str
    input_size: int
    hidden_size: int
    copy_count: int

    @property
    def weight_shapes(self) -> Shapes:
        rows = GATE_COUNTS[self.kind] * self.hidden_size
        shapes = {
            "weight_ih": (rows, self.input_size),
            "weight_hh": (rows, self.hidden_size),
            "bias": (rows,),
        }
        return {
            f"cells.{index}.{name}": shape
            for index in range(self.copy_count)
            for name, shape in shapes.items()
        }

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        return sample_uniform(self.weight_shapes, self.hidden_size, generator)


@dataclass(frozen=True)
class ScaledInputGRUSpec(CellSpec):
    """A GRU that initially favors its input, which speeds up learning with per-action weights.

    The update gate has a bias of -1, and the weights on the first ``observed_input_size`` inputs
    are scaled for ``active_input_count`` non-zero entries.
    """

    observed_input_size: int
    active_input_count: int

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        weights = super().initialize_weights(generator)
        input_gain = max(0.6 * (self.hidden_size / self.active_input_count) ** 0.5, 1)
        for index in range(self.copy_count):
            weights[f"cells.{index}.weight_ih"][:, : self.observed_input_size] *= input_gain
            weights[f"cells.{index}.bias"][self.hidden_size : 2 * self.hidden_size] -= 1
        return weights


@dataclass(frozen=True)
class PredictiveLayerSpec:
    """Sigmoid units on [action, observation, predictions] (§2.3)."""

    input_size: int
    size: int

    @property
    def weight_shapes(self) -> Shapes:
        return {"predictive.weight": (self.size, self.input_size), "predictive.bias": (self.size,)}

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        return sample_uniform(self.weight_shapes, self.size, generator)


@dataclass(frozen=True)
class ReadoutSpec:
    """Two SiLU layers with a residual connection, on [cell output, memory output, inputs]."""

    hidden_size: int
    memory_output_size: int
    input_size: int
    size: int

    @property
    def layer_input_sizes(self) -> tuple[int, int]:
        return self.hidden_size + self.memory_output_size + self.input_size, self.size

    @property
    def weight_shapes(self) -> Shapes:
        return {
            f"readout.{layer}.{name}": shape
            for layer, width in enumerate(self.layer_input_sizes)
            for name, shape in (("weight", (self.size, width)), ("bias", (self.size,)))
        }

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        weights = sample_uniform(self.weight_shapes, 1, generator)
        memory_columns = slice(self.hidden_size, self.hidden_size + self.memory_output_size)
        weights["readout.0.weight"] *= 0.1
        weights["readout.0.weight"][:, memory_columns] *= 0.1
        weights["readout.1.weight"] *= (3 / max(self.size, 1)) ** 0.5
        weights["readout.0.bias"][:] = 0
        weights["readout.1.bias"][:] = 0
        return weights


@dataclass(frozen=True)
class HeadsSpec:
    """One logit for each question, which starts near its entry of ``initial_logits``."""

    input_size: int
    initial_logits: NDArray[np.float32]

    @property
    def weight_shapes(self) -> Shapes:
        question_count = len(self.initial_logits)
        return {"heads.weight": (question_count, self.input_size), "heads.bias": (question_count,)}

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        weights = sample_uniform(self.weight_shapes, self.input_size, generator)
        weights["heads.bias"] += self.initial_logits
        return weights


@dataclass(frozen=True)
class PersistenceHeadsSpec(HeadsSpec):
    """Heads that start at 0, except for ``input_weights`` on their last inputs."""

    input_weights: NDArray[np.float32]  # [question, network input]

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        padding = [(0, 0), (self.input_size - self.input_weights.shape[1], 0)]
        weights = np.pad(self.input_weights, padding)
        return {"heads.weight": weights, "heads.bias": self.initial_logits.copy()}


@dataclass(frozen=True)
class SkipConnectionSpec:
    """Adds weight * (input - center) to a sigmoid head's logit, for the input that the head sums.

    Without it, a signal that mostly persists has to pass through the hidden units, which cannot
    carry many such signals.
    """

    input_indices: NDArray[np.intp]  # for each question, an index into the network's input, or -1
    centers: NDArray[np.float32]  # the expected mean of each

    @property
    def weight_shapes(self) -> Shapes:
        return {"skip.weight": (len(self.input_indices),)}

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        return {"skip.weight": np.zeros(len(self.input_indices), np.float32)}
