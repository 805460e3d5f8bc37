"""Custom cells against the built-in GRU, and against the torch backend."""

from functools import partial
from itertools import product
from typing import Any

import gymnasium as gym
import pandas as pd

from benchmarks.report import Benchmark
from benchmarks.timing import measure_microseconds
from psu_agents import make_agent, run


def _time_run(steps: int, name: str | None = None, **settings: Any) -> float:
    env = gym.make("CompassWorld-C9-v0")
    agent = make_agent(env, name, hidden_size=64, step_size=0.003, seed=0, **settings)
    return measure_microseconds(partial(run, agent, env, steps, seed=0), steps)


def time_custom_cells(benchmark: Benchmark) -> pd.DataFrame:
    """Measure microseconds per step of ``run`` on C9, with 64 units."""
    from benchmarks.speed.torch_cells import CELLS
    from psu_agents import check_cell

    steps = benchmark.limit_steps(10_000)
    torch_steps = benchmark.limit_steps(200, 20)
    rows = []
    for rule, cell in benchmark.limit_cases(product(("thesis", "windowed"), CELLS)):
        is_compiled = check_cell(cell).is_compiled
        times = {
            "cell_us": _time_run(steps if is_compiled else torch_steps, cell=cell, rule=rule),
            "built_in_gru_us": _time_run(steps, "psu-gru", rule=rule),
            "torch_backend_us": _time_run(torch_steps, cell=cell, rule=rule, backend="torch"),
        }
        rows.append({"rule": rule, "cell": cell.__name__, "is_compiled": is_compiled} | times)
    return pd.DataFrame(rows)
