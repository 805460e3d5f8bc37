"""``run`` on vector environments."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, VectorWrapper
from support import C9, GOAL, R6

from psu_agents import Observation, Question, default_questions, make_agent, run


def make_vector_env(env_id, num_envs, vectorization_mode, mode, **kwargs):
    if vectorization_mode == "vector_entry_point":
        return gym.make_vec(env_id, num_envs, vectorization_mode, autoreset_mode=mode, **kwargs)
    return gym.make_vec(env_id, num_envs, vectorization_mode, {"autoreset_mode": mode}, **kwargs)


def run_new_agent(envs, steps=3001, policy=None, **settings):
    agent = make_agent(envs, seed=0, hidden_size=12, **settings)
    result = run(agent, envs, steps, seed=3, policy=policy)
    assert agent.steps == steps
    envs.close()
    return result, agent.fingerprint()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_native_and_gymnasium_vector_envs_give_identical_results(mode):
    vectorization_modes = ("vector_entry_point", "sync", "async")
    (native_result, fingerprint), *gymnasium_outcomes = (
        run_new_agent(make_vector_env(GOAL, 3, vectorization_mode, mode))
        for vectorization_mode in vectorization_modes
    )
    assert len(native_result.errors) == 4
    assert [(list(r.errors), w) for r, w in gymnasium_outcomes] == [
        (list(native_result.errors), fingerprint)
    ] * 2


def test_tabular_simulation_matches_env_step():
    tabular = run_new_agent(gym.make_vec(C9, 11))
    stepped = run_new_agent(VectorWrapper(gym.make_vec(C9, 11)))
    assert (list(tabular[0].errors), tabular[1]) == (list(stepped[0].errors), stepped[1])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", "Pendulum-v1"])
def test_vector_env_of_size_one_matches_single_env(env_id, mode):
    def select_action(observation):
        first = np.ravel(observation)[0]
        return np.float32([first]) if env_id == "Pendulum-v1" else int(first % 2 > 0.7)

    previous_observation = Question(
        "before", lambda t: 1.0 * np.reshape(t.observation, (-1, len(t.reward))).T.sum(1)
    )
    extra_questions = [previous_observation] if env_id == "Blackjack-v1" else []
    questions = default_questions(gym.make(env_id)) + extra_questions
    (vector_result, fingerprint), (single_result, expected) = (
        run_new_agent(env, 700, select_action, questions=questions)
        for env in (make_vector_env(env_id, 1, "sync", mode), gym.make(env_id))
    )
    assert fingerprint == expected
    assert np.array_equal(vector_result.curve, single_result.curve, equal_nan=True)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_sub_environment_is_scored_and_trained_on_its_own_transitions(mode):
    questions = [
        Question("next", Observation(0), 0.5),
        Question("moved", lambda t: t.next_observation[:, 0] - t.observation[:, 0]),
    ]
    result, _ = run_new_agent(
        make_vector_env("CartPole-v1", 5, "sync", mode), 60_000, questions=questions
    )
    assert result.table()["ratio"].max() < 0.25


def test_oracle_is_not_used_with_action_wrapper_or_mixed_sub_environments():
    flipped = gym.wrappers.vector.TransformAction(gym.make_vec(R6, 2), lambda a: 1 - a)
    mixed = gym.vector.SyncVectorEnv([lambda n=n: gym.make(R6, size=n) for n in (4, 5)])
    assert [run_new_agent(envs)[0].errors for envs in (flipped, mixed)] == [None, None]


def test_eight_streams_are_nearly_as_sample_efficient_as_one():
    single_result, vector_result = (
        run(make_agent(env, seed=0), env, 600_000, seed=0)
        for env in (gym.make(C9), gym.make_vec(C9, 8))
    )
    assert vector_result.accuracy < 2 * single_result.accuracy


def test_partial_reset_after_run_returns_current_observations():
    envs = gym.make_vec(C9, 32)
    run(make_agent(envs, seed=0), envs, 3200, seed=0)
    observations = envs.reset(options={"reset_mask": np.arange(32) == 0})[0]
    assert np.array_equal(observations, envs.single.world.get_initial_observations(envs.states))
