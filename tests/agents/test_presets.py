"""Named presets, and the named parts of the state."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from support import C9, GOAL, R6, RandomEnv

from psu_agents import make_agent
from psu_agents.sb3 import PSUVecEnv


@pytest.mark.parametrize(
    ("env", "name", "expected"),
    [
        (gym.make(C9), None, "td-network"),
        (gym.make("FrozenLake-v1"), None, "categorical"),
        (gym.make("CartPole-v1"), None, "actions"),
        (gym.make("Series-v0", data=[1.0, 2.0]), None, "table"),
        (gym.make("TraceConditioning-v0"), None, "returns"),
        (gym.make(R6), "psu-lstm", "plain"),
    ],
)
def test_config_records_preset_that_auto_selects(env, name, expected):
    config = make_agent(env, name, seed=0).config
    assert config["preset"] == expected
    assert make_agent(env, name, preset=expected, seed=0).config == config


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1", GOAL])
def test_policy_preset_gives_predictor_of_psu_vec_env(env_id):
    agent = make_agent(gym.make_vec(env_id, 2), preset="policy", seed=0)
    expected = PSUVecEnv(make_vec_env(env_id, 2), seed=0).agent
    assert (agent.config, agent.questions) == (expected.config, expected.questions)
    assert agent.fingerprint() == expected.fingerprint()


def test_explicit_setting_overrides_preset():
    config = make_agent(gym.make(R6), preset="policy", memory_size=7).config
    assert (config["memory_size"], config["readout_size"]) == (7, 64)


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (gym.make(R6), {}, {"cell": 64, "readout": 64}),
        (gym.make(R6), {"name": "predictive"}, {"predictions": 6}),
        (gym.make(R6), {"name": "cpsr"}, {"cell": 32, "predictions": 6}),
        (
            gym.make("CartPole-v1"),
            {"preset": "policy"},
            {"observation_deltas": 4, "moving_averages": 24}
            | {"cell": 16, "last_action": 2, "readout": 64}
            | {"initial_observation": 6, "observation_counts": 6}
            | {"value_summary": 8, "action_values": 6},
        ),
        (
            RandomEnv(spaces.Discrete(3), spaces.MultiDiscrete([2, 2])),
            {"preset": "policy"},
            {
                "cell": 16,
                "last_action": 4,
                "readout": 64,
                "initial_observation": 3,
                "observation_counts": 3,
                "value_summary": 8,
                "action_values": 12,
            },
        ),
    ],
)
def test_state_slices_partition_state(env, settings, expected):
    agent = make_agent(env, **settings)
    indices = np.arange(len(agent.state))
    parts = {name: indices[entries] for name, entries in agent.state_slices.items()}
    assert [(name, len(part)) for name, part in parts.items()] == list(expected.items())
    assert np.array_equal(np.concatenate(list(parts.values())), indices)


def test_named_parts_hold_their_values():
    env = RandomEnv(spaces.Discrete(3), spaces.MultiDiscrete([2, 2]))
    agent = make_agent(env, preset="policy")
    agent.reset(0)
    agent.step([1, 0], 2)
    assert agent.state[agent.state_slices["last_action"]].tolist() == [0, 0, 1, 0]
    assert (agent.state[agent.state_slices["observation_counts"]] > 0).tolist() == [
        True,
        False,
        True,
    ]
