"""The filter bank, and the long-range dependencies that the default learner captures with it."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import C9, RandomEnv, collect_transitions, make_series_transitions, stack_transitions

from psu_agents import Observation, Question, make_agent, run
from psu_agents.autograd.window import Window


@pytest.mark.parametrize(("with_sensitivities", "is_equal"), [(True, True), (False, False)])
def test_rtrl_gradient_equals_full_episode_bptt_gradient(with_sensitivities, is_equal):
    """With no cell, only the filter bank is recurrent. Earlier episodes contribute nothing."""
    env = RandomEnv(spaces.Box(-1, 1, (3,)), spaces.Discrete(2))
    sizes = {"hidden_size": 0, "memory_size": 24, "readout_size": 5}
    agent = make_agent(env, head_baseline="constant", seed=0, **sizes)
    agent.learn(stack_transitions(env, collect_transitions(env, 100)))
    network = agent.export_network().double()
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(150, 1, 5, dtype=torch.float64, generator=generator).unbind()
    action_indices = [0 if t in (0, 21) else 1 for t in range(150)]

    def compute_gradient(logits):
        return torch.autograd.grad(logits.square().sum(), network.bank.weight)[0]

    start = network.initial_state()
    full_window = Window.unroll(network, start, inputs, action_indices, {})
    sensitivities = network.create_window_state(start) if with_sensitivities else {}
    window = Window.unroll(network, start, inputs[:1], action_indices[:1], sensitivities)
    for t in range(1, 150):
        window = window.recompute_newest() if t % 16 == 0 else window
        window.append(
            inputs[t], action_indices[t], *window.compute_next(inputs[t], action_indices[t])
        )
    assert torch.allclose(window.logits[-1], full_window.logits[-1])
    rtrl_gradient = compute_gradient(window.logits[-1])
    bptt_gradient = compute_gradient(full_window.logits[-1])
    assert torch.allclose(rtrl_gradient, bptt_gradient) == is_equal


@pytest.mark.parametrize(("settings", "is_recalled"), [({}, True), ({"memory_size": 0}, False)])
@pytest.mark.parametrize("actions", [1, 2])
def test_observation_is_recalled_after_32_timesteps(actions, settings, is_recalled):
    observations = np.random.default_rng(0).integers(4, size=100_001)
    rewards = 1.0 * (np.roll(observations, 32)[:-1] == 0)
    agent = make_agent(RandomEnv(spaces.Discrete(4), spaces.Discrete(actions)), seed=0, **settings)
    reward_index = agent.questions.position("reward@0")
    predictions = agent.learn(make_series_transitions(observations, rewards))[:-1, reward_index]
    assert (((predictions > 0.5) == rewards[1:])[-5000:].mean() > 0.97) == is_recalled


@pytest.mark.parametrize(("name", "is_learned"), [(None, True), ("psu-action-gru", False)])
def test_trace_conditioning_with_30_timestep_interval_is_learned(name, is_learned):
    env = gym.make("TraceConditioning-v0")
    assert (run(make_agent(env, name, seed=0), env, 100_000, seed=0).accuracy < 0.07) == is_learned


def test_noisy_sine_is_predicted_at_long_horizons():
    noise = np.random.default_rng(0).normal(0, 10, 60_000)
    wave = 500 + 200 * np.sin(np.arange(60_000) * np.pi / 200) + noise
    env = gym.make("Series-v0", data=wave, discounts=[0.95, 0.9875])
    assert run(make_agent(env, seed=0), env, seed=0).table()["ratio"].max() < 0.05


def test_initial_observation_is_retained_for_whole_episode():
    generator = np.random.default_rng(0)
    question = Question("first", lambda t: t.reward)
    agent = make_agent(
        RandomEnv(spaces.Discrete(2), spaces.Discrete(1)), questions=[question], seed=0
    )
    for _ in range(300):
        observations = generator.integers(2, size=301)
        steps = make_series_transitions(observations, observations[0])._replace(
            truncated=np.arange(300) == 299
        )
        predictions = agent.learn(steps)
        assert predictions.shape == (300, 1)
    assert abs(predictions - observations[0]).max() < 0.3


def test_filter_bank_output_is_bounded_on_constant_input():
    env = RandomEnv(spaces.MultiBinary(1), spaces.Discrete(2))
    agent = make_agent(env, questions=[Question("q", Observation(0), 0.9)], seed=0)
    agent.learn(make_series_transitions(np.ones((50_000, 1), int)))
    assert abs(agent.state).max() < 10


def test_weight_count_is_at_most_linear_in_observation_size():
    def count_weights(width):
        return make_agent(RandomEnv(spaces.Box(-1, 1, (width,)), spaces.Discrete(7))).weight_count

    assert count_weights(147) < 100_000
    assert count_weights(4000) < 10.1 * count_weights(400)


def test_default_learner_depends_on_rule():
    env = gym.make(C9)
    assert make_agent(env).config["name"] == "psu-memory"
    assert make_agent(env, rule="thesis").config["name"] == "psu-action-gru"


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(
    ("actions", "action", "expected"),
    [
        (spaces.MultiDiscrete([2, 2]), [1, 0], [0, 0, 1, 0]),
        (spaces.MultiBinary(3), [1, 0, 1], [1, 0, 1]),
        (spaces.Discrete(5), 3, [0, 0, 0, 1, 0]),
    ],
    ids=["combined", "binary", "plain"],
)
def test_state_includes_last_action(actions, action, expected, backend):
    sizes = {"hidden_size": 3, "memory_size": 8, "readout_size": 0}
    env = RandomEnv(spaces.Discrete(2), actions)
    agent = make_agent(env, last_action=1, backend=backend, **sizes)
    agent.reset(0)
    assert not agent.state[3:].any()
    agent.step(action, 1)
    assert agent.state[3:].tolist() == expected


def test_weight_decay_applies_to_all_weights_except_cell():
    env = gym.make(C9)
    agents = [make_agent(env, weight_decay=d, behaviour="uniform", seed=0) for d in (0, 10)]
    initial = agents[0].state_dict()
    for agent in agents:
        agent.learn(stack_transitions(env, collect_transitions(env, 16)))
    undecayed, decayed = (agent.state_dict() for agent in agents)
    for name, factor in [("cells.1.weight_hh", 0), ("readout.1.weight", 1), ("bank.weight", 1.5)]:
        decrease = undecayed[f"weights/{name}"] - decayed[f"weights/{name}"]
        assert np.allclose(
            decrease, 0.11 * factor * initial[f"weights/{name}"], rtol=0.02, atol=1e-7
        )
