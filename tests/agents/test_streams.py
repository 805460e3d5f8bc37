"""Several streams that share one set of weights."""

import copy
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import (
    C9,
    R6,
    RULES,
    RandomEnv,
    are_states_equal,
    collect_transitions,
    stack_transitions,
    step_sequentially,
)

from psu_agents import Observation, Question, make_agent, run

NESTED_SPACE = spaces.Dict({"a": spaces.Box(-3, 3, (2,)), "b": spaces.Tuple([spaces.Discrete(3)])})
both_backends = pytest.mark.parametrize("backend", ["numba", "torch"])


def make_random_env():
    return RandomEnv(copy.deepcopy(NESTED_SPACE), spaces.Discrete(3))


def run_random_steps(streams, envs, vector_steps):
    """Take random actions, and return the predictions after each reset and vector step."""
    envs.action_space.seed(0)
    predictions = [streams.reset(envs.reset(seed=0)[0])]
    for _ in range(vector_steps):
        actions = envs.action_space.sample()
        observations, reward, terminated, truncated, _ = envs.step(actions)
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        predictions.append(streams.step(actions, observations, **outcome))
        if envs.autoreset_mode.value == "Disabled" and (ended := terminated | truncated).any():
            predictions.append(
                streams.reset(envs.reset(options={"reset_mask": ended})[0], mask=ended)
            )
    return np.array(predictions)


def make_vector_env(num_envs, mode="Disabled", make_env=make_random_env):
    return gym.vector.SyncVectorEnv([make_env] * num_envs, autoreset_mode=mode)


@both_backends
@pytest.mark.parametrize("name", ["recommended", "psu-lstm", "cpsr"])
def test_frozen_streams_match_separate_frozen_agents(name, backend):
    env = make_random_env()
    agent = make_agent(env, name, seed=0, hidden_size=9, backend=backend)
    agent.learn(stack_transitions(env, collect_transitions(env, 70)))
    trajectories = [collect_transitions(env, 40, seed) for seed in range(3)]
    single_agents = [agent.snapshot() for _ in range(3)]
    before = agent.fingerprint()
    frozen_streams = agent.streams(3, learning=False)
    ended = np.ones(3, bool)
    agent.learning = False
    frozen_agent_streams = agent.streams(3)
    for vector_step in zip(*trajectories, strict=True):
        steps = stack_transitions(env, vector_step)
        expected = [
            step_sequentially(single, [step], needs_reset)[0]
            for single, step, needs_reset in zip(single_agents, vector_step, ended, strict=True)
        ]
        for streams in (frozen_agent_streams, frozen_streams):
            streams.reset(steps.observation, mask=ended)
            flags = {"terminated": steps.terminated, "truncated": steps.truncated}
            assert np.array_equal(
                streams.step(steps.action, steps.next_observation, **flags), expected
            )
            assert np.array_equal(streams.state, [single.state for single in single_agents])
        ended = steps.terminated | steps.truncated
    assert agent.fingerprint() == before


@pytest.mark.parametrize("rule", RULES)
def test_single_stream_matches_agent_step(rule):
    env = make_random_env()
    agent, clone = (make_agent(env, seed=0, rule=rule) for _ in range(2))
    steps = collect_transitions(env, 99)
    streams = clone.streams(1)
    predictions = []
    ended = True
    for step in steps:
        observations, action, reward, next_observations, terminated, truncated = stack_transitions(
            env, [step]
        )
        streams.reset(observations, mask=np.array([ended]))
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        predictions.append(streams.step(action, next_observations, **outcome)[0])
        ended = any(step[4:])
    assert np.array_equal(predictions, step_sequentially(agent, steps))
    assert clone.fingerprint() == agent.fingerprint()


@pytest.mark.parametrize(
    ("num_envs", "mode", "make_env", "vector_steps"),
    [
        (3, "Disabled", make_random_env, 80),
        (13, "NextStep", make_random_env, 40),
        (9, "Disabled", make_random_env, 40),
        (2, "Disabled", lambda: gym.make(C9), 560),
    ],
)
@pytest.mark.parametrize(("name", "step_size"), [("psu-action-gru", 0.012), ("psu-memory", 0.005)])
def test_numba_matches_torch_on_multiple_streams(
    name, step_size, num_envs, mode, make_env, vector_steps
):
    def compute_outputs(**settings):
        settings = {"seed": 0, "hidden_size": 7, "behaviour": "uniform", "trace": 0.5} | settings
        agent = make_agent(make_env(), name, **{"step_size": step_size} | settings)
        if make_env is make_random_env:
            # An observation's frequency may equal its head's initial prediction. The gradient is
            # then rounding error, whose sign would decide Adam's first update.
            weights = agent.export_network().state_dict()
            agent.load_weights(weights | {"heads.bias": weights["heads.bias"] + 0.1})
        streams = agent.streams(num_envs)
        agent_steps = collect_transitions(make_env(), 30)
        # The agent's partial BPTT window stays open while the streams update the weights.
        step_sequentially(agent, agent_steps[:7])
        predictions = run_random_steps(
            streams, make_vector_env(num_envs, mode, make_env), vector_steps
        )
        after = step_sequentially(agent, agent_steps[7:], needs_reset=any(agent_steps[6][4:]))
        return np.concatenate([predictions.ravel(), after.ravel(), agent.state_dict()["schedule"]])

    numba_outputs = compute_outputs()
    assert numba_outputs == pytest.approx(compute_outputs(backend="torch"), abs=2e-4, rel=2e-4)
    assert numba_outputs != pytest.approx(compute_outputs(step_size=11 / 12 * step_size), abs=2e-3)


@both_backends
def test_agent_resumes_learning_after_freeze_in_mid_episode(backend):
    env = gym.make(C9)
    predictions = []
    for backend_name in (backend, "numba"):
        agent = make_agent(env, seed=0, behaviour="uniform", backend=backend_name)
        steps = collect_transitions(env, 120)
        step_sequentially(agent, steps[:25])
        agent.learning = False
        step_sequentially(agent, steps[25:60], False)
        before = agent.fingerprint()
        agent.learning = True
        agent = copy.deepcopy(agent) if predictions else agent
        predictions.append(step_sequentially(agent, steps[60:], False))
        assert agent.fingerprint() != before
    assert predictions[0] == pytest.approx(predictions[1], abs=1e-5)


@pytest.mark.parametrize("rule", RULES)
def test_frozen_streams_use_current_weights_and_do_not_modify_agent(rule):
    env = gym.make("CartPole-v1")
    agent = make_agent(env, seed=0, rule=rule)
    steps = collect_transitions(env, 100)
    frozen_streams = agent.streams(2, learning=False)
    clone = copy.deepcopy(agent)
    for start in (0, 50):
        for learner in (agent, clone):
            step_sequentially(learner, steps[start : start + 50])
        predictions = frozen_streams.reset([steps[0][0]] * 2)
        assert np.array_equal(predictions[1], clone.snapshot().reset(steps[0][0]))
        frozen_streams.step([0, 1], [steps[5][0]] * 2, reward=9)
    assert are_states_equal(agent.state_dict(), clone.state_dict())


@both_backends
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"actions": [0, 1, 2]}, "stream 2: the action is 2"),
        ({"observations": [[0], [np.nan], [0]]}, "stream 1: .* is nan"),
        ({"observations": [0.0]}, "batch of 3"),
        ({"reward": [0, 0]}, "reward"),
        ({"reward": [0, 0, 5], "observations": [[7], [8], [9]]}, "TD target came to 5"),
        ({"mask": [0, 1, 1]}, "3 booleans"),
    ],
)
def test_invalid_input_to_one_stream_leaves_all_streams_unchanged(backend, overrides, message):
    env = RandomEnv(spaces.Box(-9, 9, (1,)), spaces.Discrete(2))
    questions = [Question("next", Observation(0)), Question("q", lambda t: t.reward, bounds=(0, 1))]
    stream_pair = [
        make_agent(env, questions=questions, seed=0, backend=backend).streams(3) for _ in range(2)
    ]
    valid_arguments = {
        "actions": [0, 1, 0],
        "observations": [[1], [2], [3]],
        "reward": [[0], [1], [1]],
    }
    for streams in stream_pair:
        streams.reset([[0], [1], [5]])
    with pytest.raises(ValueError, match=message):
        stream_pair[0].step(**valid_arguments | overrides)
    for _ in range(20):
        assert np.array_equal(*(streams.step(**valid_arguments) for streams in stream_pair))


def test_step_without_reset_raises_with_stream_index():
    streams = make_agent(gym.make(R6)).streams(2)
    observations = np.eye(2)
    streams.reset(observations, mask=np.array([True, False]))
    with pytest.raises(RuntimeError, match="stream 1"):
        streams.step([0, 0], observations)
    streams.step([0, 0], observations, truncated=True, mask=np.array([True, False]))
    streams.reset(observations, mask=np.array([False, True]))
    with pytest.raises(RuntimeError, match="stream 0"):
        streams.step([0, 0], observations, terminated=True)


def test_unpickled_streams_that_were_never_reset_need_a_reset():
    streams = make_agent(gym.make(R6)).streams(2)
    observations = np.eye(2)
    streams.reset(observations, mask=np.array([True, False]))
    for clone in (pickle.loads(pickle.dumps(streams)), copy.deepcopy(streams)):
        with pytest.raises(RuntimeError, match="stream 1"):
            clone.continued(learning=False).step([0, 0], observations)
        clone.step([0, 0], observations, mask=np.array([True, False]))


@pytest.mark.parametrize("reward", [-0.5, -np.inf])
def test_the_reward_of_an_autoreset_step_is_ignored(reward):
    def predict_after_autoreset(autoreset_reward):
        streams = make_agent(gym.make(R6), seed=0).streams(2, learning=False)
        streams.reset(np.eye(2))
        streams.step([0, 0], np.eye(2), truncated=[True, False])
        return streams.step([0, 0], np.eye(2), reward=[autoreset_reward, 0])

    assert np.array_equal(predict_after_autoreset(reward), predict_after_autoreset(0))


@pytest.mark.parametrize("learning", [True, False])
def test_terms_are_those_of_each_streams_last_step(learning):
    questions = [Question("scaled", lambda step: 5 * step.reward, lambda step: step.reward / 10)]
    streams = make_agent(gym.make(R6), questions=questions).streams(2, learning=learning)
    observations = np.eye(2)
    streams.reset(observations)
    assert not streams.terms.any()
    streams.step([0, 0], observations, reward=[1, 2])
    assert streams.terms[..., 0].tolist() == [[5, 0.1, 1], [10, 0.2, 1]]
    streams.step([0, 0], observations, reward=3, truncated=True, mask=np.array([False, True]))
    assert streams.terms[:, 0, 0].tolist() == [5, 15]
    streams.step([0, 0], observations, reward=4)
    streams.reset(observations)
    assert copy.deepcopy(streams).terms[:, 0, 0].tolist() == [20, 15]


def test_thesis_rule_rejects_multiple_learning_streams():
    envs = gym.make_vec(R6, 2)
    agent = make_agent(envs, "lstm")
    with pytest.raises(ValueError, match="one stream only"):
        run(agent, envs, 10)
    agent.learning = False
    streams = agent.streams(2)
    agent.learning = True
    with pytest.raises(ValueError, match="one stream only"):
        streams.reset(np.eye(2))


def test_pickled_streams_give_identical_predictions():
    streams = make_agent(make_random_env(), seed=0).streams(3)
    run_random_steps(streams, make_vector_env(3), 21)
    clone = pickle.loads(pickle.dumps(streams))
    assert np.array_equal(
        run_random_steps(clone, make_vector_env(3), 30),
        run_random_steps(streams, make_vector_env(3), 30),
    )


@pytest.mark.parametrize(
    "use_agent",
    [lambda a: a.reset([1, 0]), lambda a: a.snapshot(), lambda a: run(a, gym.make(R6), 5)],
)
def test_access_from_second_thread_raises_during_run(use_agent):
    agent = make_agent(gym.make(R6))
    rejections = []

    def use_from_other_thread():
        with pytest.raises(RuntimeError, match="another thread"):
            use_agent(agent)
        rejections.append(True)

    def select_action(observation):
        thread = threading.Thread(target=use_from_other_thread)
        thread.start()
        thread.join()
        return 0

    run(agent, gym.make(R6), 2, policy=select_action)
    assert (rejections, agent.steps) == ([True, True], 2)


def test_final_observations_replace_those_of_same_step_autoreset():
    agent = make_agent(gym.make("CartPole-v1"), seed=0)
    final, first = np.full(4, 0.2), np.zeros((2, 4))
    predictions = []
    for observations, options in [
        (first, {"final_observations": {1: final}}),
        (np.array([first[0], final]), {}),
    ]:
        streams = copy.deepcopy(agent).streams(2)
        streams.reset(first + 0.1)
        predictions.append(streams.step([0, 1], observations, truncated=[False, True], **options))
    assert np.array_equal(*predictions)
    assert not np.array_equal(*predictions[0])
