"""Reading a CSV file and predicting its rows, by the number of rows and of columns."""

import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.report import Benchmark
from benchmarks.timing import make_table_transitions, measure_microseconds
from psu_agents import make_agent, predict_table


def _time_table(row_count: int, column_count: int, path: Path) -> dict[str, float]:
    values = np.random.default_rng(0).normal(size=(row_count, column_count)).cumsum(0)
    times = pd.date_range("2020-01-01", periods=row_count, freq="min", name="time")
    table = pd.DataFrame(values, times).add_prefix("sensor ")
    table.to_csv(path)
    make_env = partial(gym.make, "Series-v0", data=path)
    build_agent = partial(make_agent, make_env(), seed=0)
    transitions = make_table_transitions(values)
    calls = {
        "read_csv_us": partial(pd.read_csv, path, parse_dates=["time"]),
        "make_us": make_env,
        "learn_us": lambda: build_agent().learn(transitions),
        "predict_table_us": lambda: predict_table(build_agent(), table),
    }
    row_times = {name: measure_microseconds(call, row_count, 2) for name, call in calls.items()}
    return {"rows": row_count, "columns": column_count, **row_times}


def time_tables(benchmark: Benchmark) -> pd.DataFrame:
    """Time each row of ``Series-v0`` beside pandas, and of ``predict_table`` beside ``learn``."""
    cases = [(1000, 1), (100_000, 3), (10_000, 37), (2000, 700)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        return pd.DataFrame(_time_table(*case, path) for case in benchmark.limit_cases(cases))
