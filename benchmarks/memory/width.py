"""The default learner's next-row error relative to persistence, by the number of columns."""

from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.report import Benchmark
from benchmarks.timing import make_table_transitions
from psu_agents import make_agent

ROW_COUNT = 10_000
SEED = 100
WIDTHS = (1, 8, 63, 64, 65, 128, 1024, 4096)


def generate_ar1(rng: np.random.Generator, shape: tuple[int, int]) -> Any:
    """Return independent columns ``x[t] = 0.99 * x[t - 1] + N(0, 1)``."""
    return lfilter([1], [1, -0.99], rng.normal(size=shape), axis=0)


def generate_random_walks(rng: np.random.Generator, shape: tuple[int, int]) -> Any:
    """Return independent columns ``x[t] = x[t - 1] + N(0, 1)``."""
    return rng.normal(size=shape).cumsum(axis=0)


def generate_noisy_sines(rng: np.random.Generator, shape: tuple[int, int]) -> Any:
    """Return unit sines with log-uniform periods of 20 to 400 rows, plus noise of std 0.1."""
    row_count, column_count = shape
    periods = np.exp(rng.uniform(np.log(20), np.log(400), column_count))
    phases = rng.uniform(0, 2 * np.pi, column_count)
    angles = 2 * np.pi * np.arange(row_count)[:, None] / periods + phases
    return np.sin(angles) + rng.normal(0, 0.1, shape)


PROCESSES = {
    "AR(1) 0.99": generate_ar1,
    "random walks": generate_random_walks,
    "noisy sines": generate_noisy_sines,
}


def compute_persistence_ratios(table: Any, predictions: Any) -> Any:
    """Return each column's RMSE divided by that of persistence, over the last fifth of ``table``.

    ``predictions[t]`` is made after observing ``table[t + 1]``, and predicts ``table[t + 2]``.
    """
    start = len(table) * 4 // 5
    targets = table[start:]
    errors = predictions[start - 2 : -1] - targets
    persistence_errors = table[start - 1 : -1] - targets
    return np.linalg.norm(errors, axis=0) / np.linalg.norm(persistence_errors, axis=0)


def _predict_next_rows(table: Any) -> Any:
    """Learn all default questions online, and return the predictions with discount 0."""
    agent = make_agent(gym.make("Series-v0", data=table), seed=SEED)
    is_next_row = [name.endswith("@0") for name in agent.questions.names]
    return agent.learn(make_table_transitions(table))[:, is_next_row]


def measure_width(benchmark: Benchmark) -> pd.DataFrame:
    """Measure the mean and the maximum ratio over columns. Below 1 beats persistence."""
    row_count = benchmark.limit_steps(ROW_COUNT)
    rows = []
    for process, width in product(PROCESSES, benchmark.limit_cases(WIDTHS, 2)):
        table = PROCESSES[process](np.random.default_rng(SEED), (row_count, width))
        ratios = compute_persistence_ratios(table, _predict_next_rows(table))
        rows.append((process, width, ratios.mean(), ratios.max()))
    return pd.DataFrame(rows, columns=["process", "width", "mean_ratio", "max_ratio"])
