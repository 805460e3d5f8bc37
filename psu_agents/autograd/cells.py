"""The built-in cells. Each is called as torch's own are: ``cell(x, state)`` gives the new state."""

import torch
from torch import Tensor, nn

from psu_agents.core.layers import GATE_COUNTS


class _Cell(nn.Module):
    """Weights under torch's names and gate order, but with one bias for each gate."""

    def __init__(self, kind: str, input_size: int, hidden_size: int) -> None:
        super().__init__()
        rows = GATE_COUNTS[kind] * hidden_size
        self.weight_ih = nn.Parameter(torch.zeros(rows, input_size))
        self.weight_hh = nn.Parameter(torch.zeros(rows, hidden_size))
        self.bias = nn.Parameter(torch.zeros(rows))

    def compute_products(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        linear = nn.functional.linear
        return linear(x, self.weight_ih, self.bias), linear(h, self.weight_hh)


class SimpleRNN(_Cell):
    """h' = σ(W_ih x + W_hh h + b), as in §2.3."""

    state_tensor_count = 1

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        from_x, from_h = self.compute_products(x, h)
        return torch.sigmoid(from_x + from_h)


class LSTM(_Cell):
    """Hochreiter and Schmidhuber (1997), with a forget gate."""

    state_tensor_count = 2

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        h, c = state
        from_x, from_h = self.compute_products(x, h)
        i, f, g, o = (from_x + from_h).chunk(4, dim=-1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class GRU(_Cell):
    """Cho et al. (2014), with the reset gate applied after the product, as in torch."""

    state_tensor_count = 1

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        from_x, from_h = self.compute_products(x, h)
        r_x, z_x, n_x = from_x.chunk(3, dim=-1)
        r_h, z_h, n_h = from_h.chunk(3, dim=-1)
        r = (r_x + r_h).sigmoid()
        z = (z_x + z_h).sigmoid()
        return torch.lerp((n_x + r * n_h).tanh(), h, z)


CELLS: dict[str, type[SimpleRNN | LSTM | GRU]] = {"srnn": SimpleRNN, "lstm": LSTM, "gru": GRU}
