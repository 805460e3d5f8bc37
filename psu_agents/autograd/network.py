"""Every registered network: heads on a cell, and on a predictive layer or a memory module."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from psu_agents.autograd.cells import CELLS
from psu_agents.autograd.custom_modules import (
    SEED_STRIDE,
    create_cell_copies,
    pack_state,
    unpack_state,
)
from psu_agents.autograd.layers import Dense, Readout, SkipConnection
from psu_agents.autograd.memory.protocol import MemoryModule, WindowTensors, create_memory_module
from psu_agents.core.architecture import Architecture
from psu_agents.core.heads import Heads
from psu_agents.core.layers import Weights
from psu_agents.core.learner import RESET


class _StateTensors(NamedTuple):
    cell: list[Tensor]
    readout: Tensor
    memory: Tensor
    outputs: Tensor

    def concatenate_tensors(self) -> Tensor:
        return torch.cat([*self.cell, self.readout, self.memory, self.outputs], dim=-1)


class Network(nn.Module):
    """``state, logits = network(state, x, action_index)``, from ``network.initial_state()``.

    A state is ``[batch, …]``: the cell's state, the readout's output, the memory module's state,
    and the heads' outputs. ``x`` is the encoded action and observation. ``action_index`` is 0 at a
    reset, and else selects the weights of a cell that has a copy for each action. It is one number,
    or a tensor with one for each row.
    """

    is_linear: Tensor
    feedback_gain: Tensor

    def __init__(self, architecture: Architecture, heads: Heads, seed: int) -> None:
        super().__init__()
        self.architecture = architecture
        question_count = architecture.question_count
        self.cells, cell_sizes = _create_cells(architecture, seed)
        if architecture.predictive_size:
            input_size = architecture.input_size + question_count
            self.predictive = Dense(input_size, architecture.predictive_size)
        memory_size = 0
        if spec := architecture.memory:
            memory_seed = seed + architecture.cell_copy_count * SEED_STRIDE
            self.add_module(spec.weight_prefix, memory := create_memory_module(spec, memory_seed))
            self.readout = Readout(architecture.readout)
            memory_size = memory.state_size
        self.heads = Dense(architecture.head_input_size, question_count)
        if architecture.skip:
            self.skip = SkipConnection(architecture.skip)
        self._sizes = [*cell_sizes, architecture.readout_size, memory_size, question_count]
        self.register_buffer("is_linear", torch.tensor(heads.is_linear), persistent=False)
        self.register_buffer("feedback_gain", torch.tensor(heads.feedback_gain), persistent=False)

    @property
    def memory_module(self) -> MemoryModule | None:
        spec = self.architecture.memory
        return getattr(self, spec.weight_prefix) if spec else None

    def initial_state(self, batch: int = 1) -> Tensor:
        return self.feedback_gain.new_zeros(batch, sum(self._sizes))

    def forward(
        self, state: Tensor, x: Tensor, action_index: int | Tensor = 0
    ) -> tuple[Tensor, Tensor]:
        """The state update of equation 2.5."""
        architecture = self.architecture
        memory = self.memory_module
        cell_state, readout, memory_state, outputs = self._split_state(state)
        feedback = (self.feedback_gain * outputs)[:, : architecture.feedback_size]
        input_with_feedback = torch.cat([x, feedback], dim=-1)  # PSU, §4.1
        features = [x[:, :0]]
        if isinstance(action_index, Tensor):
            action_index = action_index.reshape(-1, 1)
        if self.cells:
            cell_input = input_with_feedback if architecture.has_feedback else x
            cell_state = self._advance_cell(cell_input, cell_state, action_index)
            features.append(cell_state[0])
        if architecture.predictive_size:  # §2.3, and with a cell §4.5
            features.append(self.predictive(input_with_feedback).sigmoid())
        if memory is not None:
            memory_state = memory(memory_state, x, action_index == RESET)
            context = [memory.compute_output(memory_state), x[:, : architecture.readout.input_size]]
            readout = self.readout(torch.cat(features + context, dim=-1))
            is_wide = architecture.heads_read_only_readout
            features = [readout] if is_wide else [*features, readout, *context]
        logits = self.heads(torch.cat(features, dim=-1))
        if architecture.skip:
            logits = logits + self.skip(x)
        outputs = torch.where(self.is_linear, logits, logits.sigmoid())
        tensors = _StateTensors(cell_state, readout, memory_state, outputs)
        return tensors.concatenate_tensors(), logits

    def create_window_state(self, state: Tensor) -> WindowTensors:
        """See ``MemoryModule``. Without one, the result is empty."""
        memory = self.memory_module
        return {} if memory is None else memory.create_window_state(self._split_state(state).memory)

    def recompute_memory(self, state: Tensor, window_state: WindowTensors) -> Tensor:
        """Return ``state`` with the memory that ``window_state`` implies, if that is not empty."""
        if not window_state or (memory := self.memory_module) is None:
            return state
        tensors = self._split_state(state)
        recomputed = memory.recompute_state(tensors.memory, window_state)
        return tensors._replace(memory=recomputed).concatenate_tensors()

    def compute_features(self, state: Tensor) -> Tensor:
        """Return the values of ``Architecture.state_parts``."""
        tensors = self._split_state(state)
        spec = self.architecture.memory
        memory = self.memory_module
        features = tensors.cell[:1]
        if spec and memory is not None:
            features.append(memory.compute_output(tensors.memory)[:, spec.state_indices])
        return torch.cat([*features, tensors.readout], dim=-1)

    def outputs(self, state: Tensor) -> Tensor:
        """The heads' outputs: a fraction of the bounds, or a standardized value."""
        return state[:, -self.architecture.question_count :]

    def get_weights(self) -> Weights:
        return {name: convert_to_array(weights) for name, weights in self.state_dict().items()}

    def set_weights(self, weights: Weights) -> None:
        """Weights that are missing from ``weights`` keep their values."""
        tensors = {name: torch.tensor(values) for name, values in weights.items()}
        self.load_state_dict(self.state_dict() | tensors)

    def _advance_cell(
        self, x: Tensor, state: list[Tensor], action_index: int | Tensor
    ) -> list[Tensor]:
        """With a tensor of indices every copy runs, so that the graph has no branch."""
        if not isinstance(action_index, Tensor):
            cell = self.cells[min(action_index, len(self.cells) - 1)]
            return list(unpack_state(cell(x, pack_state(state))))
        selected = self._advance_cell(x, state, 0)
        for index in range(1, len(self.cells)):
            pairs = zip(self._advance_cell(x, state, index), selected, strict=True)
            selected = [torch.where(action_index >= index, new, old) for new, old in pairs]
        return selected

    def _split_state(self, state: Tensor) -> _StateTensors:
        *cell, readout, memory, outputs = state.split(self._sizes, dim=-1)
        return _StateTensors(cell, readout, memory, outputs)


def convert_to_array(tensor: Tensor) -> NDArray[Any]:
    return tensor.numpy(force=True).copy()


def _create_cells(architecture: Architecture, seed: int) -> tuple[nn.ModuleList, list[int]]:
    """Return the copies of the cell, and the width of each tensor of their state."""
    cell = architecture.cell
    sizes = (architecture.cell_input_size, architecture.hidden_size)
    copies = range(architecture.cell_copy_count)
    if not isinstance(cell, str):
        return create_cell_copies(cell, *sizes, len(copies), seed)
    if not architecture.hidden_size:
        return nn.ModuleList(), []
    state_sizes = [architecture.hidden_size] * CELLS[cell].state_tensor_count
    return nn.ModuleList(CELLS[cell](cell, *sizes) for _ in copies), state_sizes
