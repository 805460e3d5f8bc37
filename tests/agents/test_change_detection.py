"""Change detection: a task change restarts the schedule, and a stationary task does not."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import R6, RandomEnv, make_series_transitions

from psu_agents import make_agent, run
from psu_agents.core.schedule import compute_averaging_rate
from psu_agents.core.update_rule import UpdateRule


@pytest.mark.parametrize(("settings", "adapts"), [({}, True), ({"adaptation": 0}, False)])
def test_agent_adapts_after_ring_size_changes(settings, adapts):
    agent = make_agent(gym.make(R6), seed=1, **settings)
    run(agent, gym.make(R6), 600_000, seed=0)
    assert (run(agent, gym.make(R6, size=6), 60_000, seed=1).accuracy < 0.02) == adapts


def test_reward_probability_swap_is_detected_and_stationary_noise_is_not():
    generator = np.random.default_rng(0)
    steps = 540_000
    cues = generator.integers(2, size=steps + 1)
    reward_probabilities = np.where(cues ^ (np.arange(steps + 1) >= 500_000), 0.6, 0.3)
    rewards = 1.0 * (generator.random(steps) < reward_probabilities[:-1])
    agent = make_agent(RandomEnv(spaces.Discrete(2), spaces.Discrete(2)), seed=0)
    agent.learn(make_series_transitions(cues[:500_001], rewards[:500_000]))
    total_steps, steps_since_change = agent.state_dict()["schedule"][:2]
    assert steps_since_change > 0.9 * total_steps
    predictions = agent.learn(make_series_transitions(cues[500_000:], rewards[500_000:]))[:, 2]
    assert abs(predictions - reward_probabilities[500_001:])[-5000:].mean() < 0.03


def test_long_polyak_average_tracks_weight_in_float32():
    """Applying the exact rate on every update would round to no change in float32."""
    rule = UpdateRule(0.1, polyak_fraction=0.2)
    schedule = np.ones(4)
    span = 40_000
    average = np.float32(1)
    weight = np.float32(1.002)
    assert average + np.float32(1 / span) * (weight - average) == average
    for count in range(10**6, 10**6 + span // 2):
        average += np.float32(compute_averaging_rate(rule, schedule, count)) * (weight - average)
    assert (weight - average) / 0.002 == pytest.approx(np.exp(-0.5), rel=0.02)
