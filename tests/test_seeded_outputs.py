"""A seed gives the recorded predictions and state, from initialization through learning.

After a change that is meant to alter them, run ``python tests/test_seeded_outputs.py``.
"""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from psu_agents import make_agent
from psu_agents.sb3 import PSUFeaturesExtractor, PSUVecEnv

RECORDING = Path(__file__).parent / "data/seeded-outputs.npz"
C9, CARTPOLE = "CompassWorld-C9-v0", "CartPole-v1"


class PeriodicEnv(gym.Env):
    """Deterministic in the step count, so that no library's random numbers are involved."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.t = observation_space, action_space, 0

    def reset(self, *, seed=None, options=None):
        return get_element(self.observation_space, self.t), {}

    def step(self, action):
        self.t += 1
        observation = get_element(self.observation_space, self.t)
        return observation, np.sin(self.t), self.t % 70 == 0, False, {}


def get_element(space, t):
    if isinstance(space, spaces.Box):
        return np.sin(t / (2 + np.arange(space.shape[0]))).astype(space.dtype)
    if isinstance(space, spaces.MultiDiscrete):
        return (t * t // 7 + t // 3 * np.arange(len(space.nvec))) % space.nvec
    return t * t // 7 % int(space.n)


def compute_agent_outputs(make_env, name=None, step_count=700, **settings):
    env = gym.make(make_env) if isinstance(make_env, str) else make_env()
    agent = make_agent(env, name, seed=1, behaviour="uniform", **settings)
    agent.reset(env.reset(seed=0)[0])
    for t in range(step_count):
        action = get_element(env.action_space, t)
        observation, reward, terminated, truncated, _ = env.step(action)
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        predictions = agent.step(action, observation, **outcome)
        if terminated or truncated:
            agent.reset(env.reset()[0])
    return np.concatenate([predictions, agent.state])


def compute_policy_features(observation_space, action_space):
    envs = PSUVecEnv(
        DummyVecEnv([partial(PeriodicEnv, observation_space, action_space)] * 2), seed=1
    )
    extractor = PSUFeaturesExtractor(envs.observation_space)
    envs.reset()
    for t in range(100):
        actions = np.array([get_element(action_space, t + offset) for offset in (0, 5)])
        observations = {key: torch.tensor(part) for key, part in envs.step(actions)[0].items()}
        features = extractor.train(t % 20 == 10)(observations)
    return features.numpy().ravel()


def make_table_env(width):
    return PeriodicEnv(spaces.Box(-np.inf, np.inf, (width,), np.float64), spaces.Discrete(1))


AGENT_CASES = {
    **{name: (C9, name) for name in ("predictive", "cpsr", "psu-lstm", "psu-action-gru")},
    "td-network": (C9,),
    "actions": (CARTPOLE,),
    "categorical": (partial(PeriodicEnv, spaces.Discrete(5), spaces.Discrete(3)),),
    "table": (partial(make_table_env, 3),),
    "wide table": (partial(make_table_env, 70),),
    "linear thesis": (CARTPOLE, "psu-lstm"),
}
CASES = {name: partial(compute_agent_outputs, *case) for name, case in AGENT_CASES.items()} | {
    "torch": partial(compute_agent_outputs, CARTPOLE, step_count=70, backend="torch"),
    "custom cell": partial(compute_agent_outputs, C9, step_count=40, cell=torch.nn.LSTMCell),
    "policy": partial(compute_policy_features, spaces.Discrete(4), spaces.Discrete(3)),
    "board policy": partial(
        compute_policy_features, spaces.Discrete(3), spaces.MultiDiscrete([4, 4])
    ),
    "continuous policy": partial(
        compute_policy_features, spaces.Box(-2, 2, (3,)), spaces.Box(-1, 1, (2,))
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_seed_gives_recorded_outputs(name):
    """The tolerance is for the rounding of other processors."""
    assert CASES[name]() == pytest.approx(np.load(RECORDING)[name], rel=2e-3, abs=2e-3)


def test_recording_detects_changed_step_size():
    actual = compute_agent_outputs(CARTPOLE, step_size=0.021)
    assert actual != pytest.approx(np.load(RECORDING)["actions"], rel=2e-3, abs=2e-3)


if __name__ == "__main__":
    np.savez(RECORDING, **{name: compute_outputs() for name, compute_outputs in CASES.items()})
