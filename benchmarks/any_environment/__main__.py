"""make_agent(env) on third-party environments: python -m benchmarks.any_environment [part …]

The score is the last point of the run's curve: the last fifth of 100,000 random steps, over all
default questions. The tables also give the mean and the median of the per-question error ratios.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import popgym  # noqa: F401  (registers its ids)

from benchmarks.report import Benchmark, run_parts
from psu_agents import make_agent, run

STEPS = 100_000
HALF = STEPS // 2
SEEDS = range(100, 103)
STANDARD_ENVS = (
    "CartPole",
    "Pendulum",
    "Acrobot",
    "MountainCar",
    "FrozenLake",
    "Taxi",
    "popgym-PositionOnlyCartPoleEasy",
)

type Perturbation = Callable[[Any, int], Any]

PERTURBATIONS: dict[str, Perturbation] = {
    "none": lambda observation, step: observation,
    "scaled by 1e6": lambda observation, step: observation * 1e6,
    "scaled by 1e-6": lambda observation, step: observation * 1e-6,
    "offset by 1e6": lambda observation, step: observation + 1e6,
    "shifted by 3 half-way": lambda observation, step: observation + 3 * (step >= HALF),
    "shifted by 10 half-way": lambda observation, step: observation + 10 * (step >= HALF),
    "shifted by 1000 half-way": lambda observation, step: observation + 1000 * (step >= HALF),
    "one outlier of 1e3 half-way": lambda observation, step: observation + 1e3 * (step == HALF),
    "one outlier of 1e6 half-way": lambda observation, step: observation + 1e6 * (step == HALF),
    "one outlier of 1e6 first": lambda observation, step: observation + 1e6 * (step == 1),
}


class PerturbedPendulum(gym.ObservationWrapper):
    """Pendulum with ``perturbation(observation, step)`` as its observation."""

    def __init__(self, perturbation: Perturbation) -> None:
        super().__init__(gym.make("Pendulum-v1"))
        shape = self.env.observation_space.shape
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape, np.float64)
        self._perturbation = perturbation
        self._step_count = 0

    def observation(self, observation: Any) -> Any:
        self._step_count += 1
        return self._perturbation(observation.astype(np.float64), self._step_count)


def _score_run(env: gym.Env, seed: int, steps: int) -> dict[str, float]:
    result = run(make_agent(env, seed=seed), env, steps, seed=seed)
    ratios = result.table()["ratio"]
    return {"score": result.curve[-1], "mean": ratios.mean(), "median": ratios.median()}


def _score_seeds(benchmark: Benchmark, make_env: Callable[[], gym.Env]) -> dict[str, float]:
    steps = benchmark.limit_steps(STEPS)
    seeds = benchmark.limit_cases(SEEDS)
    runs = pd.DataFrame(_score_run(make_env(), seed, steps) for seed in seeds)
    return {**runs.mean(), "worst": runs["score"].max()}


def _find_latest_id(name: str) -> str:
    return max(env_id for env_id in gym.registry if env_id.startswith(f"{name}-v"))


def score_standard_envs(benchmark: Benchmark) -> pd.DataFrame:
    return pd.DataFrame(
        {"env": env_id} | _score_seeds(benchmark, partial(gym.make, env_id))
        for env_id in map(_find_latest_id, STANDARD_ENVS)
    )


def score_perturbations(benchmark: Benchmark) -> pd.DataFrame:
    table = pd.DataFrame(
        {"perturbation": name} | _score_seeds(benchmark, partial(PerturbedPendulum, perturbation))
        for name, perturbation in PERTURBATIONS.items()
    )
    return table[["perturbation", "score", "worst"]]


def score_popgym(benchmark: Benchmark) -> pd.DataFrame:
    """Score each POPGym environment. Larger networks run for fewer steps."""
    env_ids = [env_id for env_id in gym.registry if env_id.startswith("popgym-")]
    rows = []
    for env_id in benchmark.limit_cases(env_ids):
        env = gym.make(env_id, disable_env_checker=True)
        weight_count = make_agent(env).weight_count
        steps = benchmark.limit_steps(np.clip(round(2e9 / weight_count, -3), 2000, 20_000))
        scores = _score_run(env, SEEDS[0], steps)
        rows.append({"env": env_id, "weights": weight_count, "steps": steps, **scores})
    return pd.DataFrame(rows)


PARTS = {
    "standard": score_standard_envs,
    "perturbations": score_perturbations,
    "popgym": score_popgym,
}

if __name__ == "__main__":
    run_parts(__doc__, "any_environment", PARTS)
