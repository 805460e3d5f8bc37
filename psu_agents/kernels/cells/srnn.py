"""Sigmoid units: the simple RNN and the predictive layer (§2.3), side by side in CPSR (§4.5)."""

from typing import NamedTuple

from psu_agents.kernels.simd.functions import Array, scaled_sigmoid
from psu_agents.kernels.simd.lanes import LANES, load, store


class SimpleRNN(NamedTuple):
    unit_mask: Array  # 0 for the units that are padding, whose sigmoid would be 1/2

    @staticmethod
    def get_gate_layout() -> tuple[int, tuple[int, ...], tuple[int, ...]]:
        """The number of state tensors, and the gates that weight_ih and weight_hh feed."""
        return 1, (0,), (0,)

    def forward(self, preactivations: Array, old: Array, gates: Array, new: Array) -> None:
        for u in range(0, len(self.unit_mask), LANES):
            store(new, u, scaled_sigmoid(load(preactivations, u), load(self.unit_mask, u)))

    def backward(
        self, gates: Array, old: Array, new: Array, d_state: Array, d_preactivations: Array
    ) -> None:
        for u in range(0, len(self.unit_mask), LANES):
            h = load(new, u)
            store(d_preactivations, u, load(d_state, u) * (h * (1 - h)))
            store(d_state, u, 0)
