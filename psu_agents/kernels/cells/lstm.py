"""The LSTM. Units that are padding stay at 0, since tanh(0) = 0."""

from typing import NamedTuple

from psu_agents.kernels.simd.functions import Array, sigmoid, tanh
from psu_agents.kernels.simd.lanes import LANES, load, store

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)
H, C = range(2)


class LSTM(NamedTuple):
    unit_mask: Array

    @staticmethod
    def get_gate_layout() -> tuple[int, tuple[int, ...], tuple[int, ...]]:
        return 2, (INPUT, FORGET, CANDIDATE, OUTPUT), (INPUT, FORGET, CANDIDATE, OUTPUT)

    def forward(self, preactivations: Array, old: Array, gates: Array, new: Array) -> None:
        for u in range(0, len(self.unit_mask), LANES):
            i = sigmoid(load(preactivations, (INPUT, u)))
            f = sigmoid(load(preactivations, (FORGET, u)))
            g = tanh(load(preactivations, (CANDIDATE, u)))
            o = sigmoid(load(preactivations, (OUTPUT, u)))
            store(new, (C, u), f * load(old, (C, u)) + i * g)
            store(gates, (INPUT, u), i)
            store(gates, (FORGET, u), f)
            store(gates, (CANDIDATE, u), g)
            store(gates, (OUTPUT, u), o)
        for u in range(
            0, len(self.unit_mask), LANES
        ):  # short loops overlap better in the processor
            store(new, (H, u), load(gates, (OUTPUT, u)) * tanh(load(new, (C, u))))

    def backward(
        self, gates: Array, old: Array, new: Array, d_state: Array, d_preactivations: Array
    ) -> None:
        for u in range(0, len(self.unit_mask), LANES):
            i = load(gates, (INPUT, u))
            f = load(gates, (FORGET, u))
            g = load(gates, (CANDIDATE, u))
            o = load(gates, (OUTPUT, u))
            tanh_c = tanh(load(new, (C, u)))
            dh = load(d_state, (H, u))
            dc = load(d_state, (C, u)) + dh * (o * (1 - tanh_c * tanh_c))
            store(d_preactivations, (INPUT, u), dc * (g * i * (1 - i)))
            store(d_preactivations, (FORGET, u), dc * (load(old, (C, u)) * f * (1 - f)))
            store(d_preactivations, (CANDIDATE, u), dc * (i * (1 - g * g)))
            store(d_preactivations, (OUTPUT, u), dh * (tanh_c * o * (1 - o)))
            store(d_state, (H, u), 0)
            store(d_state, (C, u), dc * f)
