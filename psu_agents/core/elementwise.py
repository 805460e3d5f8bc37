"""NumPy operations that the kernels also define on SIMD vectors.

Code that uses only these and arithmetic runs on arrays, in kernels, and on torch tensors.
"""

from functools import singledispatch
from typing import Any

import numpy as np

type Values = Any
"""One number for each input entry or question."""


@singledispatch
def where(condition: Values, x: Values, y: Values) -> Values:
    return np.where(condition, x, y)


@singledispatch
def minimum(x: Values, y: Values) -> Values:
    return np.minimum(x, y)


@singledispatch
def maximum(x: Values, y: Values) -> Values:
    return np.maximum(x, y)


@singledispatch
def sqrt(x: Values) -> Values:
    return np.sqrt(x)


def absolute(x: Values) -> Values:
    return np.abs(x)
