"""The GRU. Its reset gate multiplies after the product, so the candidate has two products."""

from typing import NamedTuple

from psu_agents.kernels.simd.functions import Array, sigmoid, tanh
from psu_agents.kernels.simd.lanes import LANES, load, store

RESET, UPDATE, CANDIDATE, HIDDEN_CANDIDATE = range(4)


class GRU(NamedTuple):
    unit_mask: Array

    @staticmethod
    def get_gate_layout() -> tuple[int, tuple[int, ...], tuple[int, ...]]:
        return 1, (RESET, UPDATE, CANDIDATE), (RESET, UPDATE, HIDDEN_CANDIDATE)

    def forward(self, preactivations: Array, old: Array, gates: Array, new: Array) -> None:
        for u in range(0, 2 * len(self.unit_mask), LANES):  # the reset gate, then the update gate
            store(gates, u, sigmoid(load(preactivations, u)))
        for u in range(0, len(self.unit_mask), LANES):
            r = load(gates, (RESET, u))
            z = load(gates, (UPDATE, u))
            hidden_candidate = load(preactivations, (HIDDEN_CANDIDATE, u))
            n = tanh(load(preactivations, (CANDIDATE, u)) + r * hidden_candidate)
            store(new, u, n + z * (load(old, u) - n))
            store(gates, (CANDIDATE, u), n)
            store(gates, (HIDDEN_CANDIDATE, u), hidden_candidate)

    def backward(
        self, gates: Array, old: Array, new: Array, d_state: Array, d_preactivations: Array
    ) -> None:
        for u in range(0, len(self.unit_mask), LANES):
            r = load(gates, (RESET, u))
            z = load(gates, (UPDATE, u))
            n = load(gates, (CANDIDATE, u))
            dh = load(d_state, u)
            dn = dh * ((1 - z) * (1 - n * n))
            store(
                d_preactivations,
                (RESET, u),
                dn * (load(gates, (HIDDEN_CANDIDATE, u)) * r * (1 - r)),
            )
            store(d_preactivations, (UPDATE, u), dh * ((load(old, u) - n) * z * (1 - z)))
            store(d_preactivations, (CANDIDATE, u), dn)
            store(d_preactivations, (HIDDEN_CANDIDATE, u), dn * r)
            store(d_state, u, dh * z)
