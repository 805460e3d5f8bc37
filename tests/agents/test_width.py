"""At any width, the default learner is about as good as persistence on slow signals, or better."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.signal import lfilter
from support import RandomEnv, make_series_transitions

from psu_agents import make_agent

SIGNALS = {
    "autoregression": lambda noise: lfilter([1], [1, -0.99], noise, axis=0),
    "random walk": lambda noise: noise.cumsum(axis=0),
    "prices": lambda noise: 100 * np.exp((0.0005 + 0.01 * noise).cumsum(axis=0)),
    "smooth": lambda noise: lfilter([1], [1, -1.98, 0.9801], noise, axis=0),
}


def compute_error_over_persistence(table, discount=0, **settings):
    """The median over columns, on late rows."""
    agent = make_agent(gym.make("Series-v0", data=table, discounts=discount), seed=0, **settings)
    predictions = agent.learn(make_series_transitions(table))
    returns = lfilter([1], [1, -discount], table[:1:-1], axis=0)[::-1]
    late = slice(len(table) * 3 // 4, len(table) - 200)
    errors = (predictions[late] - returns[late]) ** 2
    baseline = (table[1:][late] / (1 - discount) - returns[late]) ** 2
    return np.median(np.sqrt(errors.mean(axis=0) / baseline.mean(axis=0)))


def make_table(name, width, row_count=4000):
    return SIGNALS[name](np.random.default_rng(width).normal(size=(row_count, width)))


@pytest.mark.parametrize("discount", [0, 0.9])
@pytest.mark.parametrize("width", [1, 5, 64, 65, 210])
@pytest.mark.parametrize("name", SIGNALS)
def test_slow_signal_is_predicted_about_as_well_as_by_persistence(name, width, discount):
    assert compute_error_over_persistence(make_table(name, width), discount) < 1.15


def test_widest_table_is_predicted_about_as_well_as_by_persistence():
    assert compute_error_over_persistence(make_table("random walk", 4096, 1200)) < 1.15


def test_constant_baseline_is_far_worse_on_wide_table():
    table = make_table("autoregression", 65)
    assert compute_error_over_persistence(table, head_baseline="constant") > 3


@pytest.mark.parametrize("width", [1, 100])
def test_white_noise_is_predicted_by_its_mean(width):
    table = np.random.default_rng(0).normal(size=(4000, width))
    assert compute_error_over_persistence(table) == pytest.approx(0.5**0.5, abs=0.03)


@pytest.mark.parametrize(("head_baseline", "is_accurate"), [(None, True), ("constant", False)])
@pytest.mark.parametrize("width", [32, 100])
def test_persistent_binary_entries_need_skip_connection(width, head_baseline, is_accurate):
    bits = (np.random.default_rng(0).random((10_000, width)) < 0.02).cumsum(axis=0) % 2
    env = RandomEnv(spaces.MultiBinary(width), spaces.Discrete(1))
    predictions = make_agent(env, seed=0, head_baseline=head_baseline).learn(
        make_series_transitions(bits)
    )
    error = ((predictions[:-1, :width] - bits[2:])[-2000:] ** 2).mean() ** 0.5
    assert (error < 1.15 * 0.02**0.5) == is_accurate


def test_exported_network_gives_predictions_with_autoregressive_baseline():
    table = make_table("prices", 3, 500)
    agent = make_agent(gym.make("Series-v0", data=table), seed=0)
    agent.learn(make_series_transitions(table))
    frozen, network = agent.snapshot(), agent.export_network()
    expected = frozen.reset(table[-1])
    x = torch.tensor(frozen.state_dict()["stream/shown/inputs"])
    state, _ = network(network.initial_state(), x)
    assert network.predictions(state)[0].numpy() == pytest.approx(expected, rel=1e-5)
