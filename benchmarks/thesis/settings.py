"""The scenarios, grids and best settings of the thesis (Tables 3.1, 4.1, 4.2 and 4.3), as data."""

from collections.abc import Iterable
from typing import Any

from psu_agents import Sweep

SCENARIOS = {
    "R2": "RingWorld-R2-v0",
    "R6": "RingWorld-R6-v0",
    "C5": "CompassWorld-C5-v0",
    "C9": "CompassWorld-C9-v0",
}
SCENARIO_NAMES = {env_id: name for name, env_id in SCENARIOS.items()}
WORLD_TITLES = {
    name: f"{env_id.partition('-')[0].replace('World', ' World')} {name}"
    for name, env_id in SCENARIOS.items()
}
TEST_SEEDS = range(100, 130)  # settings are tuned and selected on seeds below 100
SETTING_NAMES = ["step_size", "hidden_size", "predictive_size"]
CELLS = ("srnn", "lstm", "gru")
LEARNERS = ("predictive", "srnn", "psu-srnn", "lstm", "psu-lstm", "gru", "psu-gru")
CHAPTER_3_LEARNERS = ["predictive", "srnn"]

# (step_size, hidden_size) for each of LEARNERS
_BEST_BY_SCENARIO = {
    "R2": [(1.0, 20), (1.0, 20), (1.0, 30), (1.0, 15), (1.0, 30), (0.1, 20), (0.1, 15)],
    "R6": [(1.0, 75), (1.0, 30), (1.0, 15), (1.0, 30), (1.0, 40), (0.1, 10), (0.1, 15)],
    "C5": [(1.0, 189), (0.1, 60), (0.1, 60), (0.1, 90), (0.1, 120), (0.1, 120), (0.1, 90)],
    "C9": [(0.1, 155), (0.1, 120), (0.1, 120), (0.1, 120), (0.1, 120), (0.01, 120), (0.01, 100)],
}
BEST_SETTINGS = {
    (scenario, name): {"step_size": step_size, "hidden_size": hidden_size}
    for scenario, settings in _BEST_BY_SCENARIO.items()
    for name, (step_size, hidden_size) in zip(LEARNERS, settings, strict=True)
}

_PREDICTIVE_UNITS = {
    "R2": (6, 20, 39, 65, 96, 135, 230, 350),
    "R6": (5, 12, 23, 37, 75, 125, 145, 187, 262),
    "C5": (7, 18, 32, 50, 71, 95, 189, 313),
    "C9": (6, 15, 25, 38, 52, 69, 108, 155, 210),
}
_CELL_UNITS = {
    "R2": (5, 10, 15, 20, 25, 30, 40, 50),
    "R6": (2, 5, 10, 15, 20, 30, 40, 50, 60),
    "C5": (10, 20, 30, 40, 50, 60, 90, 120),
    "C9": (10, 20, 30, 40, 50, 60, 80, 100, 120),
}
_CPSR_UNITS = {  # predictive, then recurrent
    "R2": ((0, 4, 16, 32, 64), (0, 5, 20, 30, 40, 50)),
    "R6": ((0, 5, 10, 40, 75, 128), (0, 4, 16, 32, 50)),
    "C5": ((0, 7, 32, 95, 189), (0, 32, 60, 90, 120)),
    "C9": ((0, 4, 8, 32, 64, 128), (0, 20, 40, 80, 120)),
}
_STEP_SIZES = (0.01, 0.1, 1.0, 10.0)

_COLOURS = ("magenta", "yellow", "red", "blue", "green")
_GROUP_NODES = {
    "one step": ("left", "forward", "right"),
    "with leap": ("left-leap", "leap-left-leap", "right-leap", "leap-right-leap"),
    "wander": ("wander",),
}
C9_GROUPS = {
    group: [f"{node}:{colour}" for node in nodes for colour in _COLOURS]
    for group, nodes in _GROUP_NODES.items()
}


def make_grid_sweeps(scenario: str, seeds: Iterable[int], steps: int | None = None) -> list[Sweep]:
    """Return every setting that the thesis tried in one scenario."""
    predictive, recurrent = _CPSR_UNITS[scenario]
    grids: list[tuple[Any, dict[str, Any]]] = [
        ("predictive", {"step_size": _STEP_SIZES, "hidden_size": _PREDICTIVE_UNITS[scenario]}),
        (LEARNERS[1:], {"step_size": (*_STEP_SIZES, 100.0), "hidden_size": _CELL_UNITS[scenario]}),
        (
            "cpsr",
            {
                "step_size": (0.001, *_STEP_SIZES),
                "hidden_size": recurrent,
                "predictive_size": predictive,
            },
        ),
    ]
    if scenario.startswith("C"):  # Table 3.1 also has a simple RNN without units
        grids.append(("srnn", {"step_size": _STEP_SIZES, "hidden_size": 0}))
    return [Sweep(SCENARIOS[scenario], names, settings, seeds, steps) for names, settings in grids]


def make_sweep(
    scenario: str,
    name: str,
    settings: dict[str, Any],
    seeds: Iterable[int],
    steps: int | None = None,
) -> Sweep:
    """Return the sweep of one setting, with the question groups that Figure 3.4 needs."""
    groups = C9_GROUPS if scenario == "C9" and name in CHAPTER_3_LEARNERS else None
    return Sweep(SCENARIOS[scenario], name, settings, seeds, steps, groups=groups)


def make_headline_sweeps(
    scenario: str, seeds: Iterable[int], steps: int | None = None
) -> list[Sweep]:
    """Return the thesis's learners at their best settings."""
    return [
        make_sweep(scenario, name, BEST_SETTINGS[scenario, name], seeds, steps) for name in LEARNERS
    ]
