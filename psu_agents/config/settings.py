"""Every setting of a learner, except those that a memory module declares for itself."""

import re
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from psu_agents.config.presets import PRESETS
from psu_agents.core.branches import COLD_START_INTERVAL, COLD_START_STEPS
from psu_agents.core.declarations import (
    MAX_UNITS,
    Choice,
    Declaration,
    IntegerRange,
    RealRange,
    declare_setting,
    get_declarations,
)
from psu_agents.core.memory.registry import (
    CUSTOM_MEMORY_MODULE,
    DEFAULT_MEMORY_MODULE,
    MEMORY_MODULES,
)
from ringcompass_envs.arguments import parse_probabilities

type Config = dict[str, Any]
"""The network's ``name``, and the value of each setting that it has."""

_UNITS = IntegerRange(0, MAX_UNITS)
_FRACTION = RealRange(0, 1)


class _Device:
    def parse(self, name: str, value: Any) -> str:
        if not re.fullmatch(r"(cpu|cuda|mps|xpu)(:\d+)?", str(value)):
            raise ValueError(f'{name} must be one that torch knows, such as "cuda", not {value!r}')
        return str(value)

    def __str__(self) -> str:
        return "a torch device"


class _Probabilities:
    def parse(self, name: str, value: Any) -> Any:
        """They depend on the action space, so ``parse_action_probabilities`` validates them."""
        return value

    def __str__(self) -> str:
        return 'probabilities, `"uniform"`'


@dataclass(frozen=True)
class Settings:
    """The typed view of a ``Config``. The order is that of the manual's table."""

    rule: str = declare_setting(
        "windowed",
        Choice("thesis", "windowed"),
        "one-step TD(0) with SGD, or truncated BPTT; the default depends on the network",
    )
    preset: str = declare_setting(
        "auto", Choice("auto", *PRESETS), "a named set of defaults", implied="auto"
    )
    hidden_size: int = declare_setting(64, _UNITS, "the units of the cell")
    predictive_size: int = declare_setting(
        64, _UNITS, "the units of CPSR's predictive layer", scope="cpsr"
    )
    step_size: float = declare_setting(0.012, RealRange(0, 1e30), "the initial learning rate")
    window: int = declare_setting(
        16, IntegerRange(1, 1024), "the BPTT length: the steps in each update", scope="windowed"
    )
    optimizer: str = declare_setting(
        "adam", Choice("adam", "sgd"), "the optimizer", scope="windowed"
    )
    loss: str = declare_setting(
        "cross-entropy",
        Choice("cross-entropy", "squared"),
        "the loss of sigmoid heads",
        scope="windowed",
    )
    decay_steps: float = declare_setting(
        700.0, RealRange(1, 1e30), "the time scale of the learning rate's decay", scope="windowed"
    )
    decay_power: float = declare_setting(
        0.5, _FRACTION, "the exponent of that decay", scope="windowed"
    )
    head_factor: float = declare_setting(
        2.0, RealRange(0, 1000), "multiplies the heads' learning rate", scope="windowed"
    )
    step_limit: float = declare_setting(
        1.0,
        RealRange(0, 1000),
        "clips Adam's update of a hidden weight, in learning rates; 0 disables it",
        scope="windowed",
        implied=0.0,
    )
    averaging: float = declare_setting(
        0.2,
        _FRACTION,
        "the fraction of the updates that the Polyak average spans; 0 disables it",
        scope="windowed",
    )
    adaptation: float = declare_setting(
        0.05,
        _FRACTION,
        "how fast a detected change resets the schedule; 0 disables it, as does `averaging=0`",
        scope="windowed",
        implied=0.0,
    )
    trace: float = declare_setting(
        0.0, _FRACTION, "λ of the λ-returns within a window", scope="windowed"
    )
    practice: float = declare_setting(
        0.1, _FRACTION, "the weight of the cold-start loss; 0 disables it", scope="windowed"
    )
    memory_module: str = declare_setting(
        DEFAULT_MEMORY_MODULE,
        Choice(*MEMORY_MODULES, CUSTOM_MEMORY_MODULE),
        'the memory module; `memory=` sets it to `"custom"`',
        scope="memory",
        implied="filter-bank",
    )
    memory_size: int = declare_setting(
        128, _UNITS, "the size of the memory module: its filters", scope="memory"
    )
    readout_size: int = declare_setting(64, _UNITS, "the units of the readout", scope="memory")
    differences: int = declare_setting(
        0,
        IntegerRange(0, 1),
        "whether the state has the last change of each entry in a `Box`",
        scope="memory",
        implied=0,
    )
    moving_averages: int = declare_setting(
        0,
        IntegerRange(0, 16),
        "how many moving averages of the action and of each entry in a `Box` the state has",
        scope="memory",
        implied=0,
    )
    last_action: int = declare_setting(
        0, IntegerRange(0, 1), "whether the state has the last action", scope="memory", implied=0
    )
    lag_count: int = declare_setting(
        0,
        IntegerRange(0, 2048),
        "the steps that the selective read can look back; 0 disables it",
        scope="memory",
        implied=0,
    )
    count_bins: int = declare_setting(
        32,
        IntegerRange(1, 1024),
        "how many counts of an input, from 0, the selective read tells apart",
        scope="memory",
        implied=32,
    )
    action_memory_size: int = declare_setting(
        0,
        IntegerRange(0, 512),
        "the units that read each row of the action memory; 0 disables it",
        scope="memory",
        implied=0,
    )
    value_step_size: float = declare_setting(
        0.01,
        RealRange(0, 1),
        "the initial learning rate of the selective read and the action memory",
        scope="memory",
        implied=0.01,
    )
    rehearsal: int = declare_setting(
        0,
        IntegerRange(0, COLD_START_INTERVAL - COLD_START_STEPS),
        "the steps before each cold start that are also learned as first observations",
        scope="memory",
        implied=0,
    )
    weight_decay: float = declare_setting(
        0.0,
        RealRange(0, 10),
        "decoupled weight decay of the memory, the readout and the heads",
        scope="memory",
        implied=0.0,
    )
    scales: str = declare_setting(
        "lasting", Choice("lasting"), "the running statistics, which weigh all steps equally"
    )
    head_baseline: str = declare_setting(
        "constant",
        Choice("constant", "autoregressive"),
        "whether a head's baseline follows the latest observation",
        implied="constant",
        affects_predictions=True,
    )
    seed: int | None = declare_setting(
        None, IntegerRange(0), "of the initial weights; drawn and recorded by default"
    )
    behaviour: list[float] | None = declare_setting(
        None, _Probabilities(), "the probability of each action, for questions with a `policy`"
    )
    device: str = declare_setting("cpu", _Device(), "any but the CPU implies the torch backend")
    backend: str = declare_setting(
        "numba",
        Choice("numba", "torch"),
        "the kernels, or the definition; `memory=` needs torch",
    )


def collect_declarations(*memory_modules: str) -> dict[str, Declaration]:
    """Return the general settings, and those of the built-in modules among ``memory_modules``."""
    declarations = get_declarations(Settings)
    for name in MEMORY_MODULES.keys() & memory_modules:
        declarations |= get_declarations(MEMORY_MODULES[name].settings_type)
    return declarations


def get_config_declarations(config: Config) -> dict[str, Declaration]:
    """Return the declaration of each setting in ``config``."""
    declarations = collect_declarations(config.get("memory_module", ""))
    return {name: declaration for name, declaration in declarations.items() if name in config}


def parse_action_probabilities(name: str, value: Any, space: spaces.Space) -> list[float] | None:
    """Return probabilities, or "uniform", as a list; None if uniform actions are not Discrete."""
    is_uniform = isinstance(value, str) and value.lower() == "uniform"
    if not isinstance(space, spaces.Discrete):
        if is_uniform:
            return None
        raise ValueError(f'{name} can only be "uniform" for actions in {space}')
    count = int(space.n)
    probabilities = parse_probabilities(name, [1 / count] * count if is_uniform else value, count)
    if probabilities.ndim != 1:
        raise ValueError(f"{name} must be one probability per action, not {value!r}")
    return probabilities.round(15).tolist()
