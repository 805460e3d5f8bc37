"""The row indices of the arrays on which the normalizer's kernels work."""

from psu_agents.core.scales import SCALE_ROWS

STD, INVERSE_STD, IS_LINEAR, IS_AUTOREGRESSIVE, IS_OBSERVED, MIN_TARGET, MAX_TARGET = range(
    SCALE_ROWS, SCALE_ROWS + 7
)
"""The rows of ``NormalizerKernel.table`` after the scales."""

PREDICTION, RAW_TARGET, CUMULANT, HELD_OUT, PREVIOUS_BASELINE = range(5)
THEN_OFFSET, THEN_STD, THEN_MIN_RETURN, THEN_MAX_RETURN = range(5, 9)
"""The rows of the scratch."""

TRACE, PREVIOUS_CUMULANT = range(2)
"""The first rows of a stream's ``History``."""

TARGET, WEIGHT, DISCOUNT = range(3)
"""The rows of a timestep's TD targets."""
