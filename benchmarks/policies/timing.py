"""The time of a training step, with and without a memory."""

import time
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.policies.tasks import MINIGRID_RGB, POPGYM
from benchmarks.policies.training import MEMORYLESS, PSU, RECURRENT, configure_torch, make_model
from benchmarks.report import Benchmark

TIMED_POPGYM_TASKS = (
    "RepeatPreviousHard",
    "CountRecallEasy",
    "PositionOnlyCartPoleHard",
    "BattleshipEasy",
    "ConcentrationHard",
)


def time_training(benchmark: Benchmark) -> pd.DataFrame:
    """Measure CPU microseconds per training step: the minimum of four interleaved timings."""
    configure_torch()
    tasks = [*(POPGYM[name] for name in TIMED_POPGYM_TASKS), MINIGRID_RGB]
    rows = []
    for task in benchmark.limit_cases(tasks):
        methods = [MEMORYLESS, PSU]
        if task != MINIGRID_RGB and not benchmark.smoke_test:
            methods.append(RECURRENT)
        models = {method: make_model(task, method, 0, stock_policy=True) for method in methods}
        step_times = dict.fromkeys(methods, np.inf)
        for _, (method, model) in product(benchmark.limit_cases(range(4)), models.items()):
            start = time.process_time()
            model.learn(benchmark.limit_steps(2048))
            step_us = (time.process_time() - start) / model.num_timesteps * 1e6
            step_times[method] = min(step_times[method], step_us)
        rows.append({"task": task.name, "preset": task.preset, **step_times})
    return pd.DataFrame(rows)
