"""Default normalization of sparse, slow, offset and narrow signals, outliers and long horizons."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import (
    RandomEnv,
    ScriptedEnv,
    collect_transitions,
    make_agent_with_scales,
    make_series_transitions,
    stack_transitions,
    step_sequentially,
)

from psu_agents import Observation, Question, Reward, load_agent, make_agent, run

SCALAR_ENV = ScriptedEnv(None)
GRU = "psu-action-gru"


def compute_error_ratio(env, steps=30_000, **settings):
    return run(make_agent_with_scales(env, seed=0, **settings), env, steps, seed=0).curve[-1]


def make_pendulum(transform, low=-np.inf, high=np.inf):
    steps = iter(range(10**9))
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"),
        lambda observation: transform(observation.astype(float), next(steps)),
        spaces.Box(low, high, (3,), np.float64),
    )


@pytest.fixture(scope="module")
def baseline_ratio():
    return compute_error_ratio(make_pendulum(lambda o, t: o))


@pytest.mark.parametrize(("size", "noise"), [(1, 0), (-1e-4, 0), (1000, 1)])
def test_sparse_reward_magnitude_is_learned(size, noise):
    generator = np.random.default_rng(1)
    cues = (generator.random(600_000) < 1 / 3000).astype(int)
    steps = make_series_transitions(
        cues, size * cues[:-1] + noise * generator.normal(size=len(cues) - 1)
    )
    agent = make_agent(RandomEnv(spaces.Discrete(2), spaces.Discrete(2)), seed=0)
    predictions = agent.learn(steps)[cues[1:] == 1, agent.questions.position("reward@0")]
    assert np.median(predictions[-50:]) == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize(
    ("name", "scales", "is_accurate"),
    [(None, "lasting", True), (GRU, "lasting", True), (GRU, "recent", False)],
)
def test_frozen_agent_predicts_slowly_varying_signal(name, scales, is_accurate):
    def sample_transition(generator, t, observation):
        return [observation[0], generator.normal()], observation[0]

    env = ScriptedEnv(
        sample_transition, lambda generator: [generator.uniform(-1, 1), 0], max_episode_steps=10_000
    )
    agent = make_agent_with_scales(env, name, seed=1, scales=scales)
    run(agent, env, 200_000, seed=1)
    frozen = agent.snapshot()
    levels = [-0.5, 0.1, 0.5]
    predictions = [
        frozen.learn(make_series_transitions(np.tile([level, 0], (50, 1))))[-1, 2]
        for level in levels
    ]
    assert np.allclose(predictions, levels, atol=0.12) == is_accurate


@pytest.mark.parametrize("settings", [{}, {"window": 128, "trace": 0.9}, {"name": "psu-lstm"}])
@pytest.mark.parametrize(("discount", "offset"), [(0.9875, 0), (0.995, 1e4)])
def test_long_horizon_prediction_stays_within_return_bounds(discount, offset, settings):
    wave = offset + 200 * np.sin(np.arange(60_001) * np.pi / 200)[:, None]
    agent = make_agent(
        SCALAR_ENV, questions=[Question("q", Observation(0), discount)], seed=0, **settings
    )
    predictions = agent.learn(make_series_transitions(wave))[:, 0] * (1 - discount) - offset
    assert abs(predictions).max() <= 250.01
    assert abs(predictions[-4000:]).max() < 200


def test_return_of_increasing_signal_is_not_clipped_to_observed_range():
    ramp = np.arange(20_001.0)[:, None]
    agent = make_agent(SCALAR_ENV, questions=[Question("q", Observation(0), 0.99)], seed=0)
    assert agent.learn(make_series_transitions(ramp))[-1, 0] == pytest.approx(
        100 * 20_100, rel=0.02
    )


def test_undiscounted_return_is_learned_from_terminations():
    env = ScriptedEnv(lambda generator, t, observation: (observation + 1, 2.0, observation[0] == 9))
    agent = make_agent(env, questions=[Question("q", Reward(), 1)], seed=0)
    run(agent, env, 30_000, seed=0)
    assert agent.reset([0.0])[0] == pytest.approx(20, abs=0.5)


def test_unbounded_question_takes_offset_from_successor_question():
    questions = [Question("sum", Observation(0), 0.9), Question("later", then="sum", action=0)]
    wave = 1e6 + np.sin(np.arange(20_001) / 5)[:, None]
    agent = make_agent(SCALAR_ENV, questions=questions, seed=0)
    predictions = agent.learn(make_series_transitions(wave))[-1000:]
    assert abs(predictions[:-1, 1] - predictions[1:, 0]).max() < 0.1 * predictions[:, 0].std()


@pytest.mark.parametrize(
    "transform",
    [
        lambda o, t: o * 1e6,
        lambda o, t: o * 1e-30,
        lambda o, t: o + 1e6,
        lambda o, t: o + 10 * (t > 10_000),
        lambda o, t: o - 1000 * (t > 15_000),
        lambda o, t: o + 1e6 * (t == 15_000),
        lambda o, t: o - 1e30 * (t == 0),
        lambda o, t: o + 1e9 * (t == 2),
        lambda o, t: o + 1e6 * (t in (100, 101, 9000)),
    ],
    ids=["large", "small", "offset", "shift", "large shift", "outlier", "first", "third", "three"],
)
def test_error_ratio_is_robust_to_units_shifts_and_outliers(transform, baseline_ratio):
    assert compute_error_ratio(make_pendulum(transform)) == pytest.approx(baseline_ratio, abs=0.05)


def test_outlier_degrades_exponential_normalization(baseline_ratio):
    env = make_pendulum(lambda o, t: o + 1e6 * (t == 15_000))
    assert compute_error_ratio(env, scales="recent") > baseline_ratio + 0.1


@pytest.mark.parametrize(("centre", "amplitude"), [(0.9, 1e-4), (0.5, 0.07), (0, 3)])
def test_unit_box_observation_may_be_narrow_or_out_of_bounds(centre, amplitude, baseline_ratio):
    env = make_pendulum(lambda o, t: centre + amplitude * o, 0, 1)
    assert compute_error_ratio(env) == pytest.approx(baseline_ratio, abs=0.03)


def test_one_hot_box_is_learned_as_well_as_discrete():
    lake = gym.make("FrozenLake-v1")
    floats = gym.wrappers.TransformObservation(
        lake, lambda o: np.eye(16, dtype=np.float32)[o], spaces.Box(0, 1, (16,))
    )
    assert compute_error_ratio(floats) < min(compute_error_ratio(lake) + 0.03, 0.97)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_snapshot_file_and_exported_weights_preserve_normalization(backend, tmp_path):
    env = make_pendulum(lambda o, t: 100 + o)
    agent = make_agent(env, seed=0, backend=backend)
    steps = collect_transitions(env, 230)
    agent.learn(stack_transitions(env, steps[:200]))
    agent.save(tmp_path / "agent")
    clones = [agent.snapshot(), load_agent(tmp_path / "agent"), make_agent(env), make_agent(env)]
    network = agent.export_network()
    torch.save(network.state_dict(), tmp_path / "weights")
    clones[2].load_weights(torch.load(tmp_path / "weights"))
    clones[3].load_weights(network.get_weights())
    for candidate in (agent, *clones):
        candidate.learning = False
    expected, *restored, unscaled = (
        step_sequentially(candidate, steps[200:]) for candidate in (agent, *clones)
    )
    assert np.array(restored) == pytest.approx(np.array([expected] * 3), abs=1e-3)
    assert unscaled != pytest.approx(expected, abs=1)
    assert np.array_equal(clones[2].prediction_scale(), agent.prediction_scale())
    with pytest.raises(ValueError, match="scales='lasting'"):
        make_agent_with_scales(env, scales="recent").load_weights(network.state_dict())
