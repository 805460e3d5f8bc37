"""With ``moving_averages``, the state has averages of the action and the continuous entries."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from support import RandomEnv, collect_transitions, stack_transitions, step_sequentially

from psu_agents import load_agent, make_agent
from psu_agents.policy.scaling import OnlineScaling

SETTINGS = {"seed": 0, "hidden_size": 4, "memory_size": 8, "readout_size": 8, "moving_averages": 3}


def get_averages(agent):
    """Return them as ``[rate, input]``."""
    return agent.state[agent.state_slices["moving_averages"]].reshape(3, -1)


def test_averages_halve_their_rate_and_restart_with_each_episode():
    space = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (1,))])  # 0 and 1 are not rescaled
    agent = make_agent(RandomEnv(space, spaces.Discrete(2)), **SETTINGS)
    for bits in np.random.default_rng(0).integers(2, size=(2, 2, 30)):
        agent.reset((0, [1]))
        inputs = [[0, 0, 1]]
        for action, value in bits.T:
            agent.step(action, (2, [value]))
            inputs.append([1 - action, action, value])
        series = pd.DataFrame(inputs)
        expected = [
            series.ewm(alpha=rate, adjust=False).mean().iloc[-1] for rate in (0.5, 0.25, 0.125)
        ]
        assert get_averages(agent) == pytest.approx(np.array(expected), abs=1e-6)


def test_batches_and_saved_agents_give_same_averages_as_steps(tmp_path):
    env = RandomEnv(spaces.Box(-50, 50, (2,)), spaces.Box(-1, 1, (1,)))
    steps = collect_transitions(env, 60)
    stepped, batched = make_agent(env, **SETTINGS), make_agent(env, **SETTINGS)
    step_sequentially(stepped, steps)
    batched.learn(stack_transitions(env, steps[:58]))
    batched.save(tmp_path / "agent.npz")
    loaded = load_agent(tmp_path / "agent.npz")
    loaded.learn(stack_transitions(env, steps[58:]))
    assert get_averages(stepped).all()
    assert np.array_equal(get_averages(loaded), get_averages(stepped))


@pytest.mark.parametrize(("action_count", "input_count"), [(64, 66), (65, 2)])
def test_wide_actions_have_no_averages(action_count, input_count):
    env = RandomEnv(spaces.Box(0, 1, (2,)), spaces.Discrete(action_count))
    agent = make_agent(env, **SETTINGS)
    agent.reset([0, 1])
    agent.step(0, [1, 1])
    assert get_averages(agent).shape == (3, input_count)
    assert get_averages(agent)[0, -2:].tolist() == [0.5, 1]


def test_discrete_observations_have_no_averages():
    agent = make_agent(RandomEnv(spaces.Discrete(3), spaces.Discrete(2)), **SETTINGS)
    assert "moving_averages" not in agent.state_slices


def test_policy_gets_averages_of_noisy_entries_but_not_of_smooth_or_binary_ones():
    agent = make_agent(
        RandomEnv(spaces.Box(-9, 9, (3,)), spaces.Discrete(1)), differences=1, **SETTINGS
    )
    generator, t = np.random.default_rng(0), np.arange(1000)
    observations = np.c_[generator.normal(size=1000), np.sin(t / 50), t % 2]
    agent.reset(observations[0])
    states = np.array(
        [(agent.step(0, observation), agent.state)[1] for observation in observations]
    )
    scaling = OnlineScaling(agent)
    scaling.add_samples({"observation": observations, "state": states})
    scaling.update_maps(agent)
    scaled = (states * scaling.maps["state"].factor)[:, agent.state_slices["moving_averages"]]
    _, noisy, smooth, binary = scaled.std(0).reshape(3, -1)[0]
    assert (noisy, smooth, binary) == pytest.approx((0.5, 0.01, 0), abs=0.005)
