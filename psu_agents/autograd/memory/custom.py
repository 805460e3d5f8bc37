"""Adapts a user's torch class, which keeps the contract of ``check_memory``."""

import torch
from torch import Tensor

from psu_agents.autograd.custom_modules import (
    MEMORY_CONTRACT,
    create_checked_module,
    pack_state,
    unpack_state,
)
from psu_agents.autograd.memory.protocol import MemoryModule
from psu_agents.core.memory.custom import CustomMemorySpec


class CustomMemory(MemoryModule):
    """Its state is the user's tensors, concatenated. The first of them is the output."""

    def __init__(self, spec: CustomMemorySpec, seed: int) -> None:
        super().__init__()
        self.module, self._sizes = create_checked_module(
            MEMORY_CONTRACT, spec.factory, spec.input_size, spec.memory_size, seed
        )
        self.state_size = sum(self._sizes)

    def forward(self, state: Tensor, x: Tensor, is_reset: bool | Tensor) -> Tensor:
        tensors = state.split(self._sizes, dim=-1)
        return torch.cat(unpack_state(self.module(x, pack_state(tensors))), dim=-1)

    def compute_output(self, state: Tensor) -> Tensor:
        return state[:, : self._sizes[0]]


def create_module(spec: CustomMemorySpec, seed: int) -> MemoryModule:
    return CustomMemory(spec, seed)
