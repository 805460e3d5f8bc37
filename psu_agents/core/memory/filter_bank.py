"""A diagonal linear recurrence with fixed complex poles (compare the LRU, Orvieto et al., 2023).

    m_j ← λ_j m_j + Σ_i B_ij s_i

The input features s are the network's inputs and products of them, and only B is learned. A *unit*
is the real or the imaginary part of one filter. ``docs/memory.md`` has the full equations.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from psu_agents.core.declarations import RealRange, declare_setting
from psu_agents.core.layers import Weights
from psu_agents.core.memory.protocol import MemoryInputs
from psu_agents.core.saved_state import Shapes
from psu_agents.core.state_parts import StatePart

SOFT_CLIP_LIMIT = 4.0
"""The normalized memory u is clipped to u / sqrt(1 + (u / SOFT_CLIP_LIMIT)²)."""

SENSITIVITIES_KEY = "traces"
"""The key of the RTRL sensitivities in a window's saved state."""

_MAX_PRODUCT_FEATURES = 256

# Saved agents and policies depend on all the numbers below.
INTEGRATOR, _DECAY, _UNIFORM_FREQUENCY, _LOG_FREQUENCY = range(4)
_FILTER_PATTERN = np.array(
    [
        INTEGRATOR,
        _DECAY,
        _UNIFORM_FREQUENCY,
        _UNIFORM_FREQUENCY,
        _LOG_FREQUENCY,
        _UNIFORM_FREQUENCY,
        _LOG_FREQUENCY,
        _UNIFORM_FREQUENCY,
    ]
)
_TIME_CONSTANT_RANGES = np.array([(2048, 2048), (2, 512), (12, 96), (8, 256)])  # by filter kind
MAX_PATTERN_FILTERS = 128
_MAX_PERIOD = 400  # steps
_INTEGRATOR_GAIN = 0.02


@dataclass(frozen=True)
class FilterBankSettings:
    memory_gain: float = declare_setting(
        3.0,
        RealRange(0, 1000),
        "multiplies the filters' output",
        scope="memory",
        affects_predictions=True,
    )


@dataclass(frozen=True)
class FilterBankSpec:
    """See ``MemorySpec``.

    The input features are [action, observation, 1 and the observation on an episode's first step,
    products of the action's and the observation's entries].
    """

    inputs: MemoryInputs
    filter_count: int
    settings: FilterBankSettings

    settings_type: ClassVar[Any] = FilterBankSettings
    module_name: ClassVar[str] = "filter_bank"
    weight_prefix: ClassVar[str] = "bank"
    lr_multiplier: ClassVar[float] = 1.5

    @property
    def output_size(self) -> int:
        return 2 * self.filter_count

    @property
    def weight_shapes(self) -> Shapes:
        return {"bank.weight": (self.feature_count, 2, self.filter_count)}

    @property
    def window_state_shapes(self) -> Shapes:
        return {SENSITIVITIES_KEY: (self.feature_count + 1, 2, self.filter_count)}

    @property
    def state_parts(self) -> tuple[StatePart, ...]:
        return ()

    @property
    def state_indices(self) -> NDArray[np.intp]:
        return np.zeros(0, np.intp)

    @property
    def product_count(self) -> int:
        count = self.inputs.action_size * self.inputs.observation_size
        return count if self.inputs.action_size > 1 and count <= _MAX_PRODUCT_FEATURES else 0

    @property
    def feature_count(self) -> int:
        return self.inputs.action_size + 2 * self.inputs.observation_size + 1 + self.product_count

    @property
    def output_scale(self) -> float:
        """memory_gain / sqrt(filter_count), so that a larger bank does not take larger steps."""
        return self.settings.memory_gain / max(self.filter_count, 1) ** 0.5

    @property
    def is_trainable(self) -> NDArray[np.bool_]:
        """For each unit. Some agents of format 2 have frozen ones."""
        return np.ones(self.output_size, bool)

    @property
    def filter_kinds(self) -> NDArray[np.intp]:
        """Filters past the pattern have uniform frequencies, to extend the recall of exact lags."""
        pattern = np.resize(_FILTER_PATTERN, self.filter_count)
        is_in_pattern = np.arange(self.filter_count) < MAX_PATTERN_FILTERS
        return np.where(is_in_pattern, pattern, _UNIFORM_FREQUENCY)

    def compute_filters(self) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
        """Return the poles λ, and the gains that normalize each filter's memory.

        Additive recurrences with irrational strides spread any number of filters evenly.
        """
        kinds = self.filter_kinds
        rank = (kinds[:, None] == range(4)).cumsum(axis=0)[np.arange(len(kinds)), kinds] - 0.5
        frequency_quantile = rank * (5**0.5 - 1) / 2 % 1
        time_quantile = rank * (2**0.5 - 1) % 1
        shortest, longest = _TIME_CONSTANT_RANGES[kinds].T
        time_constants = shortest * (longest / shortest) ** time_quantile
        frequencies = 0.5 * np.select(
            [kinds == _UNIFORM_FREQUENCY, kinds == _LOG_FREQUENCY],
            [frequency_quantile, (_MAX_PERIOD / 2) ** (frequency_quantile - 1)],
        )
        poles = np.exp(-1 / time_constants + 2j * np.pi * frequencies)
        # The first factor normalizes white noise. The second damps filters that amplify a constant.
        gains = np.sqrt(1 - abs(poles) ** 2) * np.minimum(abs(1 - poles), 1) ** 0.25
        return poles, np.where(kinds == INTEGRATOR, _INTEGRATOR_GAIN, gains)

    def initialize_weights(self, generator: np.random.Generator) -> Weights:
        """Each filter starts on one entry of the observation, and on all of the first one."""
        action_size, observation_size, active_count = self.inputs
        weights = np.zeros((self.feature_count, self.output_size), np.float32)
        on_first = weights[action_size + observation_size + 1 :][:observation_size]
        on_first[:] = generator.uniform(-1, 1, on_first.shape) / active_count**0.5
        filters = np.arange(self.filter_count)
        weights[action_size + (filters // len(_FILTER_PATTERN)) % observation_size, filters] = 0.3
        return {"bank.weight": weights.reshape(self.weight_shapes["bank.weight"])}
