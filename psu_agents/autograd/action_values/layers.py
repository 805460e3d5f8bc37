"""What the parts of the action-value network share."""

from torch import Tensor

type Fields = dict[str, Tensor]
"""A batch of states, as in ``ActionValueSpec.state_shapes``."""


def apply_affine(weights: Tensor, x: Tensor) -> Tensor:
    """The last row of ``weights`` is the bias."""
    return x @ weights[:-1] + weights[-1]
