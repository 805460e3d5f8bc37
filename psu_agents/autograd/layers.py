"""The feedforward layers of a network. ``core/layers.py`` initializes their weights."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from psu_agents.core.layers import ReadoutSpec, SkipConnectionSpec


class Dense(nn.Module):
    """``nn.Linear`` without its draw from the global generator."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(output_size, input_size))
        self.bias = nn.Parameter(torch.zeros(output_size))

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Readout(nn.ModuleList):
    """z = a + silu(W₁ a + b₁), where a = silu(W₀ x + b₀)."""

    def __init__(self, spec: ReadoutSpec) -> None:
        super().__init__(Dense(input_size, spec.size) for input_size in spec.layer_input_sizes)

    def forward(self, x: Tensor) -> Tensor:
        hidden = silu(self[0](x))
        return hidden + silu(self[1](hidden))


class SkipConnection(nn.Module):
    """See ``SkipConnectionSpec``."""

    input_indices: Tensor
    centers: Tensor

    def __init__(self, spec: SkipConnectionSpec) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(len(spec.input_indices)))
        self.register_buffer("input_indices", torch.tensor(spec.input_indices), persistent=False)
        self.register_buffer("centers", torch.tensor(spec.centers), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (self.input_indices >= 0) * (x[:, self.input_indices] - self.centers)
