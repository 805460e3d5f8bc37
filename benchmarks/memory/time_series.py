"""Time series: the recommended learner, online, against persistence and linear autoregression."""

from importlib.resources import files
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.report import Benchmark
from benchmarks.timing import make_table_transitions
from psu_agents import make_agent

DISCOUNTS = (0, 0.8, 0.95, 0.9875)
LAG_COUNT = 96
SEEDS = range(100, 103)
_TRUNCATED_ROWS = 800  # excluded at the end of a split, because their returns extend past it

STATIONS = {"Greensboro": "723170TYA.CSV", "Sand Point": "703165TY.csv"}
"""A typical year of hourly weather each: NREL's TMY3 data, as pvlib ships them."""

_SENSORS = ["ghi", "dni", "temp_air", "temp_dew", "relative_humidity", "pressure", "wind_speed"]


def make_sine(seed: int) -> Any:
    noise = np.random.default_rng(seed).normal(0, 10, 60_001)
    return (500 + 200 * np.sin(np.arange(len(noise)) * np.pi / 200) + noise)[:, None]


def load_weather(station: str) -> Any:
    """Return the station's table without its constant columns."""
    from pvlib.iotools import read_tmy3

    table = read_tmy3(files("pvlib") / "data" / STATIONS[station])[0][_SENSORS]
    return table.loc[:, table.std() > 0].to_numpy(float)


def _compute_returns(table: Any) -> Any:
    """Return each column's discounted return after each transition, for each of ``DISCOUNTS``."""
    reversed_cumulants = np.vstack([table[2:], 0 * table[:1]])[::-1]
    return np.hstack(
        [lfilter([1], [1, -gamma], reversed_cumulants, axis=0)[::-1] for gamma in DISCOUNTS]
    )


def compute_error_ratios(table: Any, predictions: Any) -> Any:
    """Return, per discount, the mean over columns of RMSE / std of the return in the last fifth."""
    test_rows = slice(len(predictions) * 4 // 5, -_TRUNCATED_ROWS)
    returns = _compute_returns(table)[test_rows]
    rmse = np.sqrt(((predictions[test_rows] - returns) ** 2).mean(axis=0))
    return (rmse / returns.std(axis=0)).reshape(len(DISCOUNTS), -1).mean(axis=1)


def predict_online(table: Any, name: str | None, seed: int, **settings: Any) -> Any:
    env = gym.make("Series-v0", data=table, discounts=DISCOUNTS)
    return make_agent(env, name, seed=seed, **settings).learn(make_table_transitions(table))


def _predict_least_squares(table: Any) -> Any:
    """Regress the returns on the last ``LAG_COUNT`` rows, fitted to the first four fifths."""
    lagged = [np.roll(table, lag, axis=0)[1:] for lag in range(LAG_COUNT)]
    features = np.column_stack([*lagged, np.ones(len(table) - 1)])
    train_rows = slice(2 * LAG_COUNT, len(features) * 4 // 5 - _TRUNCATED_ROWS)
    targets = _compute_returns(table)[train_rows]
    return features @ np.linalg.lstsq(features[train_rows], targets, rcond=None)[0]


def compare_forecasts(benchmark: Benchmark) -> pd.DataFrame:
    """Compare error ratios on held-out tables and seeds."""
    tables = {station: load_weather(station) for station in STATIONS} | {"sine": make_sine(100)}
    seeds = benchmark.limit_cases(SEEDS)
    rows = []
    for name, table in benchmark.limit_cases(tables.items()):
        forecasts = {
            "persistence": [np.hstack([table[1:] / (1 - gamma) for gamma in DISCOUNTS])],
            "least squares": [_predict_least_squares(table)],
        }
        for learner in ("psu-action-gru", "psu-memory"):
            forecasts[learner] = [predict_online(table, learner, seed) for seed in seeds]
        for method, runs in forecasts.items():
            ratios = [compute_error_ratios(table, predictions) for predictions in runs]
            scores = np.mean(ratios, axis=0)
            rows.append((name, method, *scores, scores.mean()))
    return pd.DataFrame(rows, columns=["table", "method", *map(str, DISCOUNTS), "mean"])
