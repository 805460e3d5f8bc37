"""The custom cells that are timed."""

import torch
from torch import Tensor, nn


class MinimalGRU(nn.Module):
    """Feng et al. (2024). Its gates read the input alone."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(input_size, 2 * hidden_size)

    def forward(self, x: Tensor, state: Tensor | None) -> Tensor:
        gate, candidate = self.linear(x).chunk(2, dim=1)
        state = torch.zeros_like(gate) if state is None else state
        return torch.lerp(state, candidate, gate.sigmoid())


class NormalizedRNN(nn.Linear):
    """Layer normalization (Ba et al., 2016) is not elementwise, so this cell is not compiled."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size + hidden_size, hidden_size)

    def forward(self, x: Tensor, state: Tensor | None) -> Tensor:
        state = x.new_zeros(1, self.out_features) if state is None else state
        preactivations = super().forward(torch.cat([x, state], dim=1))
        return nn.functional.layer_norm(preactivations, [self.out_features]).tanh()


CELLS = nn.RNNCell, nn.GRUCell, nn.LSTMCell, MinimalGRU, NormalizedRNN
