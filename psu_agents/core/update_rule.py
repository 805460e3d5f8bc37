"""The hyperparameters of an update rule, in the form that both backends read."""

from typing import NamedTuple

import numpy as np

MAX_STREAMS_PER_UPDATE = 8
"""Larger batches would learn less from the same number of steps."""

ADAM_BETAS, ADAM_EPSILON = (0.8, 0.9999), 1e-8
"""A smaller β₂ would shrink rare large errors, which biases the predictions of noisy returns."""


class UpdateRule(NamedTuple):
    """With the defaults, truncated BPTT equals the thesis's one-step TD(0) with SGD."""

    step_size: float
    uses_bptt: bool = False
    bptt_length: int = 1
    uses_adam: bool = False
    max_update_ratio: float = np.inf  # the largest change of a hidden weight, in step sizes
    weight_decay: float = 0.0  # decoupled, as in AdamW
    uses_cross_entropy: bool = False
    decay_steps: float = np.inf
    decay_power: float = 0.0
    head_lr_multiplier: float = 1.0
    polyak_fraction: float = 0.0
    adaptation_rate: float = 0.0
    td_lambda: float = 0.0
    cold_start_weight: float = 0.0
    cold_start_repeats: int = 0  # steps before a cold start that are each learned as a first one
    action_size: int = 0  # the leading inputs, which a cold start sets to 0
