"""With ``differences``, the state starts with the deltas of the continuous observations."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import R6, RandomEnv, collect_transitions, stack_transitions, step_sequentially

from psu_agents import load_agent, make_agent

SMALL_SETTINGS = {"seed": 0, "hidden_size": 4, "memory_size": 8, "readout_size": 8}


def make_mixed_env():
    subspaces = spaces.Discrete(3), spaces.Box(-50, 50, (2,)), spaces.MultiBinary(2)
    return RandomEnv(spaces.Tuple(subspaces), spaces.Discrete(2))


def approximate_delta(step):
    return pytest.approx(step[3][1] - step[0][1], abs=1e-4)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_observation_deltas_are_prepended_to_state(backend):
    env = make_mixed_env()
    agent, baseline = (
        make_agent(env, differences=d, backend=backend, **SMALL_SETTINGS) for d in (True, False)
    )
    steps = collect_transitions(env, 60)
    needs_reset = True
    assert sum(any(step[4:]) for step in steps) > 1
    for step in steps:
        assert np.array_equal(
            step_sequentially(agent, [step], needs_reset),
            step_sequentially(baseline, [step], needs_reset),
        )
        assert agent.state[:2] == approximate_delta(step)
        assert np.array_equal(agent.state[2:], baseline.state)
        needs_reset = any(step[4:])
    agent.reset(steps[0][0])
    assert not agent.state[:2].any()


@pytest.mark.parametrize("batch_size", [1, 2, 7])
def test_deltas_after_batch_are_from_its_last_transition(batch_size):
    env = make_mixed_env()
    agent = make_agent(env, differences=1, **SMALL_SETTINGS)
    steps = collect_transitions(env, 70)
    for end in range(batch_size, len(steps) + 1, batch_size):
        agent.learn(stack_transitions(env, steps[end - batch_size : end]))
        assert agent.state[:2] == approximate_delta(steps[end - 1])


def test_deltas_are_per_stream_and_unchanged_while_masked():
    env = RandomEnv(spaces.Box(-9, 9, (1,)), spaces.Discrete(2))
    streams = make_agent(env, differences=1, **SMALL_SETTINGS).streams(3)
    actions = np.zeros(3, int)
    streams.reset([[1], [2], [3]])
    streams.step(actions, [[2], [4], [6]], terminated=[False, False, True])
    assert streams.state[:, 0].tolist() == [1, 2, 3]
    streams.step(actions, [[9], [-1], [9]], mask=np.array([False, True, False]))
    assert streams.state[:, 0].tolist() == [1, -5, 3]
    streams.step(actions, [[5], [5], [5]])  # stream 2 autoresets
    assert streams.state[:, 0].tolist() == [3, 6, 0]


def test_deltas_are_restored_on_load(tmp_path):
    env = make_mixed_env()
    agent = make_agent(env, differences=1, **SMALL_SETTINGS)
    steps = collect_transitions(env, 4)
    step_sequentially(agent, steps[:3])
    agent.save(tmp_path / "agent.npz")
    loaded = load_agent(tmp_path / "agent.npz")
    assert loaded.state[:2] == approximate_delta(steps[2])
    step_sequentially(loaded, steps[3:], needs_reset=False)
    assert loaded.state[:2] == approximate_delta(steps[3])


def test_unit_box_has_deltas():
    agent = make_agent(gym.make(R6), differences=1, **SMALL_SETTINGS)
    agent.reset([1, 0])
    agent.step(0, [0.25, 1])
    assert agent.state[agent.state_slices["observation_deltas"]].tolist() == [-0.75, 1]


def test_discrete_observations_have_no_deltas():
    env = gym.make("FrozenLake-v1")
    agent, baseline = (make_agent(env, differences=d, **SMALL_SETTINGS) for d in (1, 0))
    assert agent.state.shape == baseline.state.shape


@pytest.mark.parametrize("value", [2, -1, 0.5])
def test_non_boolean_differences_setting_raises(value):
    with pytest.raises(ValueError, match="differences"):
        make_agent(make_mixed_env(), differences=value)
