"""Error and speed on C9 by the number of streams: python -m benchmarks.streams [part …]"""

from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.report import Benchmark, run_parts
from benchmarks.thesis.settings import SCENARIOS, TEST_SEEDS
from benchmarks.timing import measure_microseconds
from psu_agents import Agent, make_agent, run

C9 = SCENARIOS["C9"]


def _make_env(stream_count: int) -> gym.Env | gym.vector.VectorEnv:
    return gym.make_vec(C9, stream_count) if stream_count > 1 else gym.make(C9)


def _compute_auc(stream_count: int, steps: int, seed: int) -> tuple[int, float]:
    env = _make_env(stream_count)
    return stream_count, run(make_agent(env, seed=seed), env, steps, seed=seed).auc


def measure_accuracy(benchmark: Benchmark) -> pd.DataFrame:
    """Measure the AUC with default settings, at the same total number of steps."""
    runs = Parallel(1 if benchmark.smoke_test else -1)(
        delayed(_compute_auc)(stream_count, benchmark.limit_steps(3e6), seed)
        for stream_count in (1, 8, 64)
        for seed in benchmark.limit_cases(TEST_SEEDS[:3])
    )
    aucs = pd.DataFrame(runs, columns=["streams", "auc"]).groupby("streams")["auc"]
    table = aucs.agg(auc="mean", auc_se="sem").reset_index()
    return table.assign(ratio=table["auc"] / table["auc"].iloc[0])


def _time_run(stream_count: int, steps: int) -> float:
    env = _make_env(stream_count)
    return measure_microseconds(lambda: run(make_agent(env, seed=0), env, steps, seed=0), steps)


def _time_step(agent: Agent, stream_count: int, steps: int) -> float:
    """Time ``streams.step`` per stream, or ``agent.step`` if ``stream_count`` is 1."""
    envs = gym.make_vec(C9, stream_count)
    shape = (max(steps // stream_count, 2), stream_count)
    actions = np.random.default_rng(0).choice(3, shape, p=envs.unwrapped.behaviour)
    initial_observation = envs.reset(seed=0)[0]
    transitions = [(action, *envs.step(action)[:4]) for action in actions]
    learner = agent.streams(stream_count) if stream_count > 1 else agent
    if stream_count == 1:
        initial_observation = initial_observation[0]
        transitions = [[field[0] for field in transition] for transition in transitions]
    learner.reset(initial_observation)

    def step_learner() -> None:
        for action, observation, reward, terminated, truncated in transitions:
            learner.step(
                action, observation, reward=reward, terminated=terminated, truncated=truncated
            )

    return measure_microseconds(step_learner, actions.size)


def measure_speed(benchmark: Benchmark) -> pd.DataFrame:
    """Measure microseconds per step of one stream."""
    env = gym.make(C9)
    steps = benchmark.limit_steps(65_536)
    build_agent = partial(make_agent, env, seed=0, behaviour=env.unwrapped.behaviour)
    return pd.DataFrame(
        {
            "streams": stream_count,
            "step_us": _time_step(build_agent(), stream_count, steps),
            "frozen_step_us": _time_step(build_agent().snapshot(), stream_count, steps),
            "run_us": _time_run(stream_count, 2 * steps),
        }
        for stream_count in benchmark.limit_cases((1, 8, 16, 64, 256), 2)
    )


if __name__ == "__main__":
    run_parts(__doc__, "streams", {"accuracy": measure_accuracy, "speed": measure_speed})
