"""Properties that hold for every learner."""

import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import (
    AGENT_NAMES,
    C5,
    C9,
    GOAL,
    LEARNERS,
    R2,
    R6,
    RULES,
    are_states_equal,
    collect_transitions,
    stack_transitions,
    step_sequentially,
)

from psu_agents import Observation, PredictionAgent, Question, Reward, make_agent, run

every_learner = pytest.mark.parametrize(("name", "rule"), LEARNERS)
both_backends = pytest.mark.parametrize("backend", ["numba", "torch"])


def make_small_agent(env, name=None, **settings):
    return make_agent(
        env, name, **{"seed": 0, "behaviour": "uniform", "hidden_size": 19} | settings
    )


@every_learner
@pytest.mark.parametrize("env_id", [C9, "CartPole-v1"])
def test_seeded_result_is_independent_of_batch_size(env_id, name, rule):
    env = gym.make(env_id)
    steps = collect_transitions(env, 1100)
    sequential_agent = make_small_agent(env, name, rule=rule)
    expected = step_sequentially(sequential_agent, steps)
    for batch_size in (7, 1000):
        agent = make_small_agent(env, name, rule=rule)
        batch_predictions = [
            agent.learn(stack_transitions(env, steps[i : i + batch_size]))
            for i in range(0, 1100, batch_size)
        ]
        assert np.array_equal(np.concatenate(batch_predictions), expected)
        assert are_states_equal(agent.state_dict(), sequential_agent.state_dict())
    assert not np.array_equal(
        step_sequentially(make_small_agent(env, name, rule=rule, seed=1), steps[:70]), expected[:70]
    )


@every_learner
def test_frozen_agent_is_deterministic(name, rule):
    env = gym.make("CartPole-v1")
    agent = make_small_agent(env, name, rule=rule)
    steps = collect_transitions(env, 101)
    assert not np.array_equal(step_sequentially(agent, steps), step_sequentially(agent, steps))
    before = agent.fingerprint()
    agent.learning = False
    assert np.array_equal(step_sequentially(agent, steps), step_sequentially(agent, steps))
    assert agent.fingerprint() == before
    assert agent.state_dict()["schedule"][0] == 202


@every_learner
@pytest.mark.parametrize(
    "make_clone", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))]
)
def test_clone_continues_identically_and_independently(name, rule, make_clone):
    env = gym.make(C9)
    agent = make_small_agent(env, name, rule=rule)
    steps = collect_transitions(env, 700)
    step_sequentially(agent, steps[:563])  # within a BPTT window and a cold start
    clone = make_clone(agent)
    assert np.array_equal(
        step_sequentially(agent, steps[563:], False), step_sequentially(clone, steps[563:], False)
    )


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_default_settings_learn_ring_world(name):
    env = gym.make(R6)
    assert run(make_agent(env, name, seed=0), env, 300_000, seed=0).accuracy < 0.03


@pytest.mark.parametrize(("env_id", "steps"), [(R2, 5e4), (R6, 5e4), (C5, 5e4), (C9, 1e5)])
def test_default_learner_is_ten_times_as_accurate_as_psu_lstm(env_id, steps):
    env = gym.make(env_id)
    default_result, lstm_result = (
        run(make_agent(env, n, seed=0), env, steps, seed=0) for n in (None, "psu-lstm")
    )
    assert 10 * default_result.accuracy < lstm_result.accuracy


def test_default_learner_localizes_after_reset():
    env = gym.make(C9)
    agent = make_agent(env, seed=0)
    run(agent, env, 300_000, seed=0)
    agent.learning = False
    for start in range(20):
        short, long = (n * run(agent, env, n, seed=start).auc for n in (400, 500))
        assert (long - short) / 100 < 0.05
    assert agent.reset(np.eye(6)[3])[agent.questions.position("forward:red")] > 0.9


@pytest.mark.parametrize(("ending", "expected"), [("terminated", 1), ("truncated", 2)])
def test_truncation_bootstraps_and_termination_does_not(ending, expected):
    agent = make_agent(gym.make(R6), questions=[Question("q", 1, 0.5, bounds=(0, 4))], seed=0)
    for _ in range(4000):
        agent.reset([1, 0])
        agent.step(0, [1, 0])
        agent.step(0, [1, 0], **{ending: True})
    agent.reset([1, 0])
    prediction = agent.step(0, [1, 0])[0]
    assert prediction == pytest.approx(expected, abs=0.1)


@both_backends
@pytest.mark.parametrize("rule", RULES)
def test_reset_does_not_update_weights(backend, rule):
    agent = make_small_agent(gym.make(R6), "psu-gru", rule=rule, backend=backend)
    before = agent.fingerprint()
    assert len({agent.reset([1, 0]).tobytes() for _ in range(40)}) == 1
    assert agent.fingerprint() == before


def test_importance_weights_correct_for_off_policy_behaviour():
    indicator = Observation(1)
    questions = [
        Question(
            "q",
            indicator,
            0.5 * (1 - indicator),
            policy=lambda o: np.where(o[:, 1:], [0.5, 0.5], [0.9, 0.1]),
        )
    ]
    env = gym.make(R6, questions=questions)
    assert run(make_agent(env, seed=0), env, 100_000, seed=0, policy=[0.3, 0.7]).accuracy < 0.02


def test_behaviour_setting_equals_per_step_action_probability():
    env = gym.make(C9)
    steps = stack_transitions(env, collect_transitions(env, 100))
    expected = make_small_agent(env).learn(steps)
    assert make_small_agent(env, behaviour=None).learn(
        steps, action_probability=1 / 3
    ) == pytest.approx(expected)
    assert make_small_agent(env, behaviour=[0.5, 0.25, 0.25]).learn(steps) != pytest.approx(
        expected
    )


def test_function_question_matches_equivalent_signal_question():
    env = gym.make(GOAL)
    steps = collect_transitions(env, 200)
    signal = [Question("q", Reward() - Observation(1), 0.5 * Observation(0))]
    function = [
        Question(
            "q",
            lambda t: t.reward - t.next_observation[:, 1],
            lambda t: t.next_observation[:, 0] / 2,
        )
    ]
    expected = step_sequentially(make_small_agent(env, questions=signal), steps)
    assert np.array_equal(
        step_sequentially(make_small_agent(env, questions=function), steps), expected
    )
    assert np.array_equal(
        make_small_agent(env, questions=function).learn(stack_transitions(env, steps)), expected
    )


@both_backends
@pytest.mark.parametrize("name", ["psu-lstm", "psu-action-gru", "psu-memory"])
def test_exported_network_is_independent_copy_with_same_predictions(name, backend):
    env = gym.make(R6)
    agent = make_small_agent(env, name, backend=backend)
    other = make_small_agent(env, name, seed=1)
    step_sequentially(agent, collect_transitions(env, 60))
    network = agent.export_network()
    expected = agent.snapshot().reset([0, 1])
    x = torch.tensor([[0.0] * (agent.input_size - 1) + [1]])
    assert network(network.initial_state(), x)[1][0].sigmoid().tolist() == pytest.approx(
        expected, abs=1e-6
    )
    other.load_weights(network.state_dict())
    network.heads.bias.data += 1
    assert other.reset([0, 1]) == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(agent.snapshot().reset([0, 1]), expected)


def test_config_reproduces_agent_including_generated_seed():
    env = gym.make(R6)
    agent = make_agent(env, "PSU_LSTM", hidden_size="1e1")
    assert isinstance(agent, PredictionAgent)
    assert make_agent(env, **agent.config).fingerprint() == agent.fingerprint()
    assert make_agent(env, "psu-lstm", hidden_size=10).fingerprint() != agent.fingerprint()


@pytest.mark.parametrize("settings", [{}, {"backend": "torch"}, {"cell": torch.nn.GRUCell}])
def test_global_rng_state_and_thread_count_are_unchanged(settings):
    def serialize_global_state():
        generators = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
        return pickle.dumps((generators, torch.get_num_threads()))

    env = gym.make("Pendulum-v1")
    before = serialize_global_state()
    agent = make_agent(env, **settings)
    run(agent, env, 30)
    agent.export_network()
    assert serialize_global_state() == before


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_torch_backend_learns_inside_a_callers_no_grad(mode):
    env = gym.make(R6)
    steps = collect_transitions(env, 40)
    with mode():
        predictions = step_sequentially(make_small_agent(env, backend="torch"), steps)
    assert np.array_equal(
        predictions, step_sequentially(make_small_agent(env, backend="torch"), steps)
    )


def test_agents_in_separate_threads_are_independent():
    def compute_errors(seed):
        env = gym.make(C9)
        return run(make_agent(env, seed=seed), env, 20_000, seed=seed).errors

    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(
            list(pool.map(compute_errors, range(2))), [compute_errors(0), compute_errors(1)]
        )
