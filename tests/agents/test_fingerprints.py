"""Agents that predict differently have different fingerprints, and do not exchange weights."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import RandomEnv, collect_transitions, stack_transitions

from psu_agents import Observation, Question, make_agent

CARTPOLE = gym.make("CartPole-v1")
SETTINGS = [{"memory_gain": 4}, {"head_baseline": "constant"}]


def make_trained_agent(**settings):
    agent = make_agent(CARTPOLE, seed=0, **settings)
    agent.learn(stack_transitions(CARTPOLE, collect_transitions(CARTPOLE, 100)))
    return agent


@pytest.mark.parametrize("settings", [*SETTINGS, {"differences": 1}], ids=str)
def test_fingerprint_covers_setting(settings):
    default, other = make_agent(CARTPOLE, seed=0), make_agent(CARTPOLE, seed=0, **settings)
    other.load_weights(default.export_network().get_weights())
    assert other.fingerprint() != default.fingerprint()


def test_fingerprint_ignores_settings_that_only_affect_learning():
    other = make_agent(CARTPOLE, seed=0, step_size=0.5, window=3, averaging=0, backend="torch")
    assert other.fingerprint() == make_agent(CARTPOLE, seed=0).fingerprint()


def test_fingerprint_covers_questions_spaces_and_cell():
    def compute_fingerprint(start=0, bounds=(0, 1), cell=torch.nn.RNNCell):
        env = RandomEnv(spaces.Discrete(2, start=start), spaces.Discrete(2))
        questions = [Question("q", Observation(0), bounds=bounds)]
        return make_agent(env, questions=questions, cell=cell, seed=0).fingerprint()

    relu_cell = partial(torch.nn.RNNCell, nonlinearity="relu")
    variants = [{}, {}, {"start": 1}, {"bounds": (0, 2)}, {"cell": relu_cell}]
    assert len({compute_fingerprint(**variant) for variant in variants}) == 4


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_load_weights_names_setting_that_differs(settings):
    source, target = make_trained_agent(**settings), make_agent(CARTPOLE, seed=0)
    before, state_dict = target.fingerprint(), source.export_network().state_dict()
    with pytest.raises(ValueError, match=f"learned with {min(settings)}="):
        target.load_weights(state_dict)
    assert target.fingerprint() == before
    (target := make_agent(CARTPOLE, **settings)).load_weights(state_dict)
    assert target.fingerprint() == source.fingerprint()


def test_weights_exported_without_settings_need_constant_baseline():
    source = make_trained_agent(head_baseline="constant")
    state_dict = source.export_network().state_dict()
    del state_dict["scales.settings"], state_dict["scales.autoregression"]
    state_dict |= {"scales.recent": torch.tensor(False), "scales.reach": torch.zeros(21)}
    with pytest.raises(ValueError, match="head_baseline='constant'"):
        make_agent(CARTPOLE).load_weights(state_dict)
    (target := make_agent(CARTPOLE, head_baseline="constant")).load_weights(state_dict)
    observation = np.full(4, 0.1)
    expected = source.snapshot().reset(observation)
    assert np.array_equal(target.snapshot().reset(observation), expected)
