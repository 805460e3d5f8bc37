"""Agents with default settings on third-party environments and arbitrary spaces."""

import gymnasium as gym
import numpy as np
import popgym  # noqa: F401
import pytest
from gymnasium import spaces
from support import C9, RandomEnv, collect_transitions, stack_transitions

from psu_agents import Observation, Question, Questions, default_questions, make_agent, run

NESTED_SPACE = spaces.Dict(
    [
        ("z", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2])])),
        ("a", spaces.Box(-5, 5, (2, 3))),
        ("m", spaces.MultiDiscrete([[2, 3]], start=[[1, 5]])),
    ]
)


def compute_error_ratio(env, steps=30_000):
    table = run(make_agent(env, seed=0), env, steps, seed=0).table()
    return table.filter(like="observation", axis=0)["ratio"].mean()


@pytest.mark.parametrize(
    ("env_id", "max_ratio"),
    [
        ("CartPole-v1", 0.5),
        ("Pendulum-v1", 0.2),
        ("FrozenLake-v1", 0.97),
        ("popgym-PositionOnlyCartPoleEasy-v0", 0.36),
    ],
)
def test_default_agent_beats_constant_baseline(env_id, max_ratio):
    assert compute_error_ratio(gym.make(env_id)) < max_ratio


@pytest.mark.parametrize("transform", [lambda o: o * 1e6, lambda o: o * 1e-30, lambda o: o + 300])
def test_error_ratio_is_invariant_to_observation_units(transform):
    space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    env = gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda o: transform(o.astype(float)), space
    )
    assert compute_error_ratio(env) == pytest.approx(
        compute_error_ratio(gym.make("Pendulum-v1")), abs=0.05
    )


def test_constant_signal_is_predicted_as_its_mean():
    agent = make_agent(RandomEnv(spaces.Box(-9, 9, (1,), float), spaces.Discrete(2)))
    agent.reset([7.25])
    predictions = [agent.step(0, [7.25], reward=-3) for _ in range(50)]
    assert predictions[-1][:2].tolist() == [7.25, -3]


def test_one_hot_predictions_are_initially_uniform():
    agent = make_agent(RandomEnv(spaces.Discrete(50), spaces.Discrete(2)), seed=0)
    assert agent.reset(3)[:50] == pytest.approx(1 / 50, rel=0.6)
    assert agent.questions["observation[3]@0.5"] == Question(
        "observation[3]@0.5", 0.5 * Observation(3), 0.5, bounds=(0, 1), guess=1 / 50
    )


def test_observation_indices_match_gymnasium_flatten():
    env = RandomEnv(NESTED_SPACE, NESTED_SPACE)
    steps = collect_transitions(env, 60)
    size = spaces.flatdim(NESTED_SPACE)
    flat = np.array([spaces.flatten(NESTED_SPACE, step[3]) for step in steps])
    by_key = [Question(q.name, q.cumulant) for q in default_questions(env)[:size]]
    rows = {step[2]: row for row, step in enumerate(steps)}  # each reward is unique
    by_flatten = [
        Question(f"{i}", lambda t, i=i: flat[[rows[r] for r in t.reward], i]) for i in range(size)
    ]
    actual, expected = (
        make_agent(env, "psu-action-gru", questions=questions, seed=0).learn(
            stack_transitions(env, steps)
        )
        for questions in (by_key, by_flatten)
    )
    assert np.array_equal(actual, expected)
    assert actual[-1].all()


@pytest.mark.parametrize("space", [NESTED_SPACE, *NESTED_SPACE.values()], ids=repr)
def test_run_supports_all_space_types_and_seeds_actions(space):
    env = RandomEnv(space, space)
    first, second = (run(make_agent(env, seed=0), env, 600, seed=1).return_errors for _ in range(2))
    assert first == second
    assert np.isfinite(first["reward@0"])


def test_multidiscrete_actions_get_question_per_combination_and_reach_functions_unflattened():
    class CombinationRewardEnv(RandomEnv):
        def step(self, action):
            return 0, float(tuple(action) == (2, 5)), False, False, {}

    env = CombinationRewardEnv(spaces.Discrete(1), spaces.MultiDiscrete([2, 3], start=[1, 4]))
    questions = Questions(
        [*default_questions(env), Question("column", lambda t: t.action[:, 1], action=5)]
    )
    agent = make_agent(env, questions=questions, seed=0)
    run(agent, env, 5000, seed=0)
    predictions = dict(zip(questions.names, agent.step([1, 4], 0), strict=True))
    expected = {"reward if [2, 5]": 1, "reward if [2, 4]": 0, "reward if [1, 5]": 0, "column": 6}
    assert {name: predictions[name] for name in expected} == pytest.approx(expected, abs=0.01)
    with pytest.raises(ValueError, match="entry 1 of the action is 3"):
        agent.step([1, 3], 0)


def test_dict_observation_signal_requires_key():
    with pytest.raises(ValueError, match=r"needs key=, one of \['z', 'a', 'm'\]"):
        make_agent(RandomEnv(NESTED_SPACE, NESTED_SPACE), questions=[Question("q", Observation(0))])


def test_observation_wrapper_replaces_world_questions_with_defaults():
    stacked = gym.wrappers.FrameStackObservation(gym.make(C9), 2)
    assert make_agent(stacked).questions == default_questions(stacked)
    assert make_agent(gym.make(C9)).questions == gym.make(C9).unwrapped.questions
