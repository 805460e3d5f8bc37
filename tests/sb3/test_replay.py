"""The compact replay buffer holds what the standard one does."""

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import TQC
from stable_baselines3.common.buffers import ReplayBuffer

from psu_agents.sb3 import add_memory
from psu_agents.sb3.replay import compact_buffer


@pytest.mark.parametrize("step_count", [7, 10, 33])
def test_samples_equal_those_of_the_standard_buffer(step_count):
    arguments = 30, spaces.Box(-np.inf, np.inf, (5,)), spaces.Discrete(2), "cpu", 3
    standard, compact = ReplayBuffer(*arguments), ReplayBuffer(*arguments)
    compact_buffer(compact, exact_count=2)
    generator = np.random.default_rng(0)

    def sample_observations():
        return (generator.normal(size=(3, 5)) * [1, 1, 1e-20, 1, 1e20]).astype(np.float32)

    observations = sample_observations()
    for _ in range(step_count):
        following, dones = sample_observations(), generator.random(3) < 0.2
        for buffer in (standard, compact):
            buffer.add(observations, following, np.zeros(3), np.zeros(3), dones, [{}] * 3)
        observations = np.where(dones[:, None], sample_observations(), following)
    samples = []
    for buffer in (standard, compact):
        np.random.seed(0)
        samples.append(buffer.sample(300))
    for name in ("observations", "next_observations"):
        expected, actual = (getattr(batch, name).numpy() for batch in samples)
        assert np.array_equal(actual[:, :2], expected[:, :2])
        assert actual == pytest.approx(expected, rel=2**-8, abs=0)
    assert len(compact.next_observations.stored) < 15


def test_default_buffer_is_small():
    buffer = add_memory(TQC)("MlpPolicy", "popgym:popgym-PositionOnlyPendulumEasy-v0").replay_buffer
    assert buffer.buffer_size == 1_000_000
    assert buffer.observations.nbytes + buffer.next_observations.nbytes < 300e6
