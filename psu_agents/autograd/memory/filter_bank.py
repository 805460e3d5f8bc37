"""The filter bank, trained by real-time recurrent learning (RTRL; Williams and Zipser, 1989).

The memory is linear in the weights B. With the sensitivities E_ij ← λ_j E_ij + s_i it is
m_j = Σ_i B_ij E_ij, so ∂m_j / ∂B_ij = E_ij is exact however long ago feature i was active.
Complex numbers have the shape ``[…, real and imaginary, filter]``.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from psu_agents.autograd.memory.protocol import MemoryModule, WindowTensors
from psu_agents.core.memory.filter_bank import SENSITIVITIES_KEY, SOFT_CLIP_LIMIT, FilterBankSpec


class FilterBank(MemoryModule):
    """The sensitivities have one extra row, with the fixed weight 1. It holds the memory with which
    a stream resumed learning, since a frozen stream keeps no sensitivities."""

    poles: Tensor
    gains: Tensor
    is_trainable: Tensor

    def __init__(self, spec: FilterBankSpec) -> None:
        super().__init__()
        self.spec = spec
        self.state_size = spec.output_size
        self.weight = nn.Parameter(torch.zeros(spec.weight_shapes["bank.weight"]))
        poles, gains = spec.compute_filters()
        pole_pairs = torch.view_as_real(torch.tensor(poles)).T
        self.register_buffer("poles", pole_pairs.float(), persistent=False)
        self.register_buffer("gains", torch.tensor(gains).float(), persistent=False)
        self.register_buffer("is_trainable", torch.tensor(spec.is_trainable), persistent=False)

    def compute_features(self, x: Tensor, is_reset: bool | Tensor) -> Tensor:
        action, observation = x.split(list(self.spec.inputs[:2]), dim=-1)
        first = is_reset * torch.cat([torch.ones_like(x[:, :1]), observation], dim=-1)
        products = action[:, : self.spec.product_count, None] * observation[:, None]
        return torch.cat([x, first, products.flatten(1)], dim=-1)

    def forward(self, state: Tensor, x: Tensor, is_reset: bool | Tensor) -> Tensor:
        """m ← λ m + B s."""
        decayed = _multiply_complex(self.poles, state.unflatten(-1, self.poles.shape)).flatten(1)
        return decayed + self.compute_features(x, is_reset) @ self.weight.flatten(1)

    def compute_output(self, state: Tensor) -> Tensor:
        normalized = torch.where(self.is_trainable, state, state.detach()) * self.gains.repeat(2)
        damping = (1 + (normalized / SOFT_CLIP_LIMIT) ** 2).sqrt()
        return self.spec.output_scale * normalized / damping

    def create_window_state(self, state: Tensor) -> WindowTensors:
        memory = state.detach().view(1, *self.poles.shape)
        return {SENSITIVITIES_KEY: torch.cat([torch.zeros_like(self.weight), memory])}

    def advance_window_state(
        self, window_state: WindowTensors, inputs: Sequence[Tensor], resets: Sequence[bool]
    ) -> WindowTensors:
        sensitivities = window_state[SENSITIVITIES_KEY]
        for x, is_reset in zip(inputs, resets, strict=True):
            sensitivities = (not is_reset) * _multiply_complex(self.poles, sensitivities)
            sensitivities[:-1, 0] += self.compute_features(x, is_reset).T
        return {SENSITIVITIES_KEY: sensitivities}

    def recompute_state(self, state: Tensor, window_state: WindowTensors) -> Tensor:
        """The memory as if the weights had always had their current values."""
        sensitivities = window_state[SENSITIVITIES_KEY]
        memory = _multiply_complex(self.weight, sensitivities[:-1]).sum(0) + sensitivities[-1]
        return memory.view(1, -1)


def create_module(spec: FilterBankSpec, seed: int) -> MemoryModule:
    return FilterBank(spec)


def _multiply_complex(x: Tensor, y: Tensor) -> Tensor:
    (a, b) = x.unbind(-2)
    (c, d) = y.unbind(-2)
    return torch.stack([a * c - b * d, a * d + b * c], dim=-2)
