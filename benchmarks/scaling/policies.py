"""The interfaces of a policy's memory, by the number of actions and of observation entries."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces

from benchmarks.report import Benchmark
from benchmarks.timing import measure_microseconds, time_env_step
from psu_agents import PSUVectorObservation

NUM_ENVS = 8
ROLLOUT_LENGTH = 64
EPISODE_LENGTH = 50


class NoiseEnv(gym.Env):
    """Observations and rewards are noise that is drawn in advance, so a step costs little."""

    def __init__(self, entry_count: int, action_count: int) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (entry_count,), np.float32)
        self.action_space = spaces.Discrete(action_count)
        self._shape = EPISODE_LENGTH + 1, entry_count

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._rows = self.np_random.standard_normal(self._shape, np.float32)
        self._index = 0
        return self._rows[0], {}

    def step(self, action: Any) -> Any:
        self._index += 1
        row = self._rows[self._index]
        return row, float(row[0]), self._index == EPISODE_LENGTH, False, {}


def _time_interfaces(entry_count: int, action_count: int, path: Path) -> dict[str, float]:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    from psu_agents.sb3 import MemoryPPO

    def time_learning(model: PPO) -> float:
        steps = NUM_ENVS * ROLLOUT_LENGTH
        return measure_microseconds(partial(model.learn, steps), steps, 2)

    make_env = partial(NoiseEnv, entry_count, action_count)
    settings: dict[str, Any] = {"n_steps": ROLLOUT_LENGTH, "batch_size": 256, "device": "cpu"}
    model = MemoryPPO("MlpPolicy", make_vec_env(make_env, NUM_ENVS), seed=0, **settings)
    plain_model = PPO("MlpPolicy", make_vec_env(make_env, NUM_ENVS), seed=0, **settings)
    wrapper = PSUVectorObservation(gym.vector.SyncVectorEnv([make_env] * NUM_ENVS), seed=0)
    observation, _ = make_env().reset(seed=0)
    _, state = model.predict(observation, episode_start=True)
    return {
        "entries": entry_count,
        "actions": action_count,
        "plain_learn_us": time_learning(plain_model),
        "learn_us": time_learning(model),
        "wrapper_us": time_env_step(wrapper, ROLLOUT_LENGTH) / NUM_ENVS,
        "plain_predict_us": measure_microseconds(partial(plain_model.predict, observation), 1, 20),
        "predict_us": measure_microseconds(partial(model.predict, observation, state), 1, 20),
        "save_ms": measure_microseconds(partial(model.save, path), 1, 2) / 1000,
        "load_ms": measure_microseconds(partial(MemoryPPO.load, path, device="cpu"), 1, 2) / 1000,
        "file_mb": path.stat().st_size / 1e6,
    }


def time_policies(benchmark: Benchmark) -> pd.DataFrame:
    """Time ``MemoryPPO`` beside plain PPO, and ``PSUVectorObservation``, on one thread."""
    from benchmarks.policies.training import configure_torch

    configure_torch()
    cases = [(entry_count, 5) for entry_count in (3, 31, 101, 997)]
    cases += [(3, action_count) for action_count in (50, 200, 1000)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "policy.zip")
        return pd.DataFrame(_time_interfaces(*case, path) for case in benchmark.limit_cases(cases))
