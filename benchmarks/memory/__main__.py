"""The recommended learner's memory, and its cost: python -m benchmarks.memory [part …]

The baselines' runs are stored in runs/, so interrupted tuning resumes.
"""

from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.memory.conditioning import CONDITIONING_ID, compare_conditioning
from benchmarks.memory.time_series import (
    SEEDS,
    compare_forecasts,
    compute_error_ratios,
    load_weather,
    make_sine,
    predict_online,
)
from benchmarks.memory.width import measure_width
from benchmarks.report import Benchmark, run_parts
from benchmarks.thesis.settings import SCENARIOS
from benchmarks.timing import measure_microseconds, time_env_step
from psu_agents import make_agent, run

ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "nothing": ("psu-memory", {}),
    "the filter bank": ("psu-memory", {"memory_size": 0}),
    "the readout": ("psu-memory", {"readout_size": 0}),
    "the GRU": ("psu-memory", {"hidden_size": 0}),
    "PSU's feedback": ("memory", {}),
}
"""The learner's name and settings, by the component that they remove."""


def run_ablations(benchmark: Benchmark) -> pd.DataFrame:
    """Measure ``Result.auc`` over 500,000 steps, and the mean error ratio on time series."""
    env_ids = {"conditioning": CONDITIONING_ID, "R6": SCENARIOS["R6"], "C9": SCENARIOS["C9"]}
    tables = {"sine": make_sine(100), "Greensboro": load_weather("Greensboro")}
    seeds = benchmark.limit_cases(SEEDS[:2])
    rows = []
    for (component, (name, settings)), seed in product(ABLATIONS.items(), seeds):
        row = {"without": component}
        for task, env_id in env_ids.items():
            env = gym.make(env_id)
            agent = make_agent(env, name, seed=seed, **settings)
            row[task] = run(agent, env, benchmark.limit_steps(5e5), seed=seed).auc
        for task, table in benchmark.limit_cases(tables.items(), 0):
            predictions = predict_online(table, name, seed, **settings)
            row[task] = compute_error_ratios(table, predictions).mean()
        rows.append(row)
    return pd.DataFrame(rows).groupby("without", sort=False).mean().reset_index()


def measure_long_run(benchmark: Benchmark) -> pd.DataFrame:
    """Measure the error over the 300,000 steps before step 3M and step 30M, without resets."""
    rows = []
    for env_id in (SCENARIOS["C9"], CONDITIONING_ID):
        env = gym.make(env_id)
        agent = make_agent(env, seed=SEEDS[0])
        errors = run(agent, env, benchmark.limit_steps(3e7), seed=SEEDS[0]).errors
        rows.append((env_id, errors[:3000][-300:].mean(), errors[-300:].mean()))
    return pd.DataFrame(rows, columns=["env", "at_3M", "at_30M"])


class _PrecomputedNoiseEnv(gym.Env):
    """Cycles through precomputed Gaussian observations, so that a step costs almost nothing."""

    def __init__(self, width: int) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (width,))
        self.action_space = gym.spaces.Discrete(4)
        self._step_count = 0
        self._rows = np.random.default_rng(0).normal(size=(101, width)).astype(np.float32)

    def reset(self, **_: Any) -> Any:
        return self._rows[0], {}

    def step(self, action: int) -> Any:
        self._step_count += 1
        return self._rows[self._step_count % len(self._rows)], 0.0, False, False, {}


def measure_step_time(benchmark: Benchmark) -> pd.DataFrame:
    """Time a step of ``run`` on wide observations, minus the time of ``env.step``."""
    from minigrid.wrappers import FlatObsWrapper, ImgObsWrapper

    envs = {
        wrapper.__name__: wrapper(gym.make("MiniGrid-MemoryS7-v0"))
        for wrapper in (ImgObsWrapper, FlatObsWrapper)
    }
    envs |= {f"{width} sensors": _PrecomputedNoiseEnv(width) for width in (16, 64, 128, 512, 2048)}
    return pd.DataFrame(
        {"observation": name} | _time_run(benchmark, env)
        for name, env in benchmark.limit_cases(envs.items())
    )


def _time_run(benchmark: Benchmark, env: gym.Env) -> dict[str, float]:
    agent = make_agent(env, seed=0)
    width = gym.spaces.flatdim(env.observation_space)
    steps = benchmark.limit_steps(20_000 if width < 200 else 4000, 400)
    env_us = time_env_step(env, steps)
    total_us = measure_microseconds(lambda: run(agent, env, steps, seed=0), steps)
    return {
        "entries": width,
        "questions": len(agent.questions),
        "weights": agent.weight_count,
        "env_us": env_us,
        "agent_us": total_us - env_us,
    }


PARTS = {
    "readings": compare_forecasts,
    "width": measure_width,
    "step_time": measure_step_time,
    "conditioning": compare_conditioning,
    "ablation": run_ablations,
    "long_run": measure_long_run,
}

if __name__ == "__main__":
    run_parts(__doc__, "memory", PARTS)
