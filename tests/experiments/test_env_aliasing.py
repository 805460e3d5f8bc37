"""Environments that reuse or mutate arrays, or whose attribute names collide with ours."""

import gymnasium as gym
import numpy as np
import pytest
from support import collect_transitions, step_sequentially

from psu_agents import PSUObservation, make_agent, run


class BufferReusingWrapper(gym.Wrapper):
    """Returns the same arrays on every step, and overwrites the action in place."""

    def __init__(self, env, shape):
        super().__init__(env)
        self.buffers = (
            np.zeros(3, np.float32),
            np.zeros(shape),
            np.zeros((), bool),
            np.zeros((), bool),
        )

    def step(self, action):
        for buffer, value in zip(self.buffers, self.env.step(action.copy()), strict=False):
            buffer[...] = value
        action[:] = 99
        return *self.buffers, {}


def make_pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=90)


@pytest.mark.parametrize("policy", [None, lambda observation: observation[:1].copy()])
@pytest.mark.parametrize("shape", [(), (1,)])
def test_run_result_is_unchanged_by_reused_arrays(shape, policy):
    fingerprints = set()
    for env in (make_pendulum(), BufferReusingWrapper(make_pendulum(), shape)):
        agent = make_agent(env, seed=0)
        run(agent, env, 500, seed=0, policy=policy)
        fingerprints.add(agent.fingerprint())
    assert len(fingerprints) == 1


def test_wrapper_uses_action_from_before_mutation():
    agent = make_agent(make_pendulum(), seed=0)
    features = []
    step_sequentially(agent, collect_transitions(make_pendulum(), 99))
    for env in (make_pendulum(), BufferReusingWrapper(make_pendulum(), (1,))):
        wrapped = PSUObservation(env, agent)
        wrapped.reset(seed=0)
        features.append([wrapped.step(np.float32([a]))[0] for a in (-1, 2)])
    assert all(np.array_equal(a[key], b[key]) for a, b in zip(*features, strict=True) for key in a)


def test_action_out_of_bounds_by_rounding_is_accepted():
    env = make_pendulum()
    env.action_space = space = gym.spaces.Box(-10, 0.1, (1,))
    agent = make_agent(env)
    agent.reset([1, 0, 0])
    rounded = space.low + (space.high - space.low)
    assert rounded > space.high
    assert np.isfinite(agent.step(rounded, [1, 0, 0])).all()


def test_colliding_env_attribute_names_are_ignored():
    fingerprints = set()
    for names in ((), ("behaviour", "questions", "answers", "world", "num_envs")):
        env = gym.make("CartPole-v1").unwrapped
        vars(env).update(dict.fromkeys(names, (0.9, 0.1)))
        agent = make_agent(env, seed=0)
        run(agent, env, 300, seed=0)
        fingerprints.add(agent.fingerprint())
    assert len(fingerprints) == 1
