"""SIMD primitives and activation functions."""

import numba
import numpy as np
import pytest
from support import run_python

from psu_agents.kernels.simd.functions import sigmoid, tanh
from psu_agents.kernels.simd.lanes import LANES, load_masked, store_masked


@numba.njit
def compute_activations(x, sigmoids, tanhs):
    for i in range(0, len(x), LANES):
        store_masked(sigmoids, i, sigmoid(load_masked(x, i)))
        store_masked(tanhs, i, tanh(load_masked(x, i)))


def test_activations_are_accurate_propagate_nan_and_write_only_in_bounds():
    x = np.append(np.linspace(-50, 50, 10_001), [-1e30, 1e30, np.nan]).astype(np.float32)
    sigmoids, tanhs = np.full((2, len(x) + 1), 7, np.float32)
    compute_activations(x, sigmoids[:-1], tanhs[:-1])
    exact = np.tanh(x.astype(float))
    assert tanhs[:-1] == pytest.approx(exact, abs=4e-7, nan_ok=True)
    assert sigmoids[:-1] == pytest.approx(
        (1 + np.tanh(x.astype(float) / 2)) / 2, abs=2e-7, nan_ok=True
    )
    assert (tanhs[5000], tanhs[-1], sigmoids[-1]) == (0, 7, 7)


def test_bounds_checks_cover_simd_primitives():
    code = """
        import numba, numpy as np, pytest
        from psu_agents.kernels.simd.lanes import *

        a = np.zeros((2, 48), np.float32)
        accesses = [
            (lambda a, i: store(a, 0, load(a, i)), 96 - LANES),
            (lambda a, i: store(a, (0, i), 1), 48 - LANES),
            (lambda a, i: store(a, 0, load_like(a, i, make_zeros(3))), 96 - 3 * LANES),
            (lambda a, i: store(a, 0, load_masked(a, (i, 0))), 1),
            (lambda a, i: store(a, 0, load_rows(a, i, 0, 2)[0]), 0),
            (lambda a, i: store_masked(a, (1, i), make_zeros(1)), 47),
        ]
        for access, last in accesses:
            access = numba.njit(access)
            access(a, last)
            for outside in (-1, last + 1):
                pytest.raises(IndexError, access, a, outside)
        print("checked")
    """
    assert run_python(code, NUMBA_BOUNDSCHECK="1") == "checked"
