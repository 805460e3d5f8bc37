"""Trace conditioning: the recommended learner against two baselines tuned for each interval."""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from joblib import Memory

from benchmarks.memory.baselines import train_lstm, train_rtu
from benchmarks.report import Benchmark
from benchmarks.timing import make_table_transitions
from psu_agents import make_agent

CONDITIONING_ID = "TraceConditioning-v0"
INTERVALS = (10, 30, 100)
TUNING_SEED = 0
SEEDS = range(100, 105)

BASELINES = {"rtu": train_rtu, "lstm": train_lstm}
_TD_LAMBDAS = (0.9, 0.0, 0.5, 0.97)
SEARCH_SPACES: dict[str, dict[str, tuple[Any, ...]]] = {
    "rtu": {"step_size": (6e-4, 7.5e-5, 1.5e-4, 3e-4, 1.2e-3, 2.4e-3), "td_lambda": _TD_LAMBDAS},
    "lstm": {
        "step_size": (3e-3, 3e-4, 1e-3, 1e-2, 3e-2),
        "bptt_length": (64, 16, 32, 128, 256),
        "td_lambda": _TD_LAMBDAS,
    },
}
"""The search starts from the first value of each setting."""


@lru_cache(1)
def _collect_sequence(interval: int, seed: int, steps: int) -> tuple[Any, Any, float]:
    """Return the observations that ``run`` gets with ``seed``, the true values and the discount."""
    env = gym.make(CONDITIONING_ID, interval=interval).unwrapped
    observations = [env.reset(seed=seed)[0]]
    true_values = []
    for _ in range(steps):
        observation, *_, info = env.step(0)
        observations.append(observation)
        true_values.append(info["gvf_values"][0])
    return np.array(observations), np.array(true_values), env.questions[0].discount


def compute_errors(
    name: str, settings: dict[str, Any], interval: int, seed: int, steps: int
) -> tuple[float, float]:
    """Return the mean RMSE of 1,000-step bins, and the mean absolute error (``Result.auc``)."""
    observations, true_values, discount = _collect_sequence(interval, seed, steps)
    if name in BASELINES:
        predictions = np.asarray(BASELINES[name](observations, discount, seed, **settings))[1:]
    else:
        agent = make_agent(gym.make(CONDITIONING_ID, interval=interval), name, seed=seed)
        predictions = agent.learn(make_table_transitions(observations))[:, 0]
    errors = pd.Series(np.nan_to_num(predictions - true_values, nan=np.inf))
    return np.sqrt((errors**2).groupby(errors.index // 1000).mean()).mean(), errors.abs().mean()


def _tune_baseline(
    benchmark: Benchmark, evaluate: Callable[..., Any], name: str, interval: int, steps: int
) -> dict[str, Any]:
    """Minimize ``evaluate`` by coordinate descent over the baseline's search space."""
    best = {setting: values[0] for setting, values in SEARCH_SPACES[name].items()}
    previous = None
    while best != previous:
        previous = best
        for setting, values in SEARCH_SPACES[name].items():
            best = min(
                [best | {setting: value} for value in benchmark.limit_cases(values)],
                key=lambda settings: evaluate(name, settings, interval, TUNING_SEED, steps),
            )
    return best


def compare_conditioning(benchmark: Benchmark) -> pd.DataFrame:
    """Compare errors over 500,000 steps on held-out seeds. The baselines' runs are cached."""
    cached_errors = Memory(benchmark.run_directory / "baselines", verbose=0).cache(compute_errors)
    steps = benchmark.limit_steps(500_000)
    names = [*BASELINES, "psu-action-gru", "psu-memory"]
    rows = []
    for interval, name in product(benchmark.limit_cases(INTERVALS), names):
        evaluate = compute_errors
        settings = {}
        if name in BASELINES:
            evaluate = cached_errors
            settings = _tune_baseline(benchmark, evaluate, name, interval, steps)
        label = " ".join(f"{setting}={value}" for setting, value in settings.items())
        for seed in benchmark.limit_cases(SEEDS):
            rows.append((interval, name, label, *evaluate(name, settings, interval, seed, steps)))
    table = pd.DataFrame(rows, columns=["interval", "learner", "settings", "rmse", "auc"])
    runs = table.groupby(["interval", "learner", "settings"], sort=False)
    summary = runs.agg(rmse=("rmse", "mean"), rmse_se=("rmse", "sem"), auc=("auc", "mean"))
    return summary.reset_index()
