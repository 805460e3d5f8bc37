import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pytest
from support import R6

from ringcompass_envs import Observation, Question, Questions, Reward, solve
from ringcompass_envs.arguments import parse_integer

AT_STATE_0 = Observation(1)


def solve_ring(*questions):
    return solve(gym.make(R6).unwrapped.world, questions)


def test_signals_add_subtract_and_scale():
    signal = np.float32(2) * (1 - AT_STATE_0) / 4 + -Observation(0) * 3 - Reward() + 10
    assert solve_ring(Question("q", signal, action=0))[:, 0].tolist() == [7.5, 7.5, 7.5, 7.5, 10]


def test_function_and_equivalent_signal_have_equal_answers():
    function = Question(
        "f", lambda t: t.next_observation[:, 1], lambda t: 0.9 * t.next_observation[:, 0]
    )
    both = solve_ring(function, Question("s", AT_STATE_0, 0.9 * Observation(0)))
    assert both[:, 0] == pytest.approx(both[:, 1])
    assert both.std() > 0


def test_questions_are_frozen_data():
    questions = Questions([Question("a", 1 - AT_STATE_0, policy=[0.5, 0.5], bounds=[0, 1])])
    assert {pickle.loads(pickle.dumps(questions)), questions} == {questions}
    with pytest.raises(dataclasses.FrozenInstanceError):
        questions[0].discount = 0.5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"name": "fine"}, "repeated"),
        ({"then": "fin"}, "Did you mean 'fine'"),
        ({"then": "bad"}, "circular"),
        ({"cumulant": Observation(2)}, "outside the observation"),
        ({"cumulant": Observation(-1)}, "outside the observation"),
        ({"cumulant": Observation(0, key="x")}, "keys"),
        ({"cumulant": Reward}, r"write Reward\("),
        ({"cumulant": float("nan")}, "must be a number"),
        ({"cumulant": lambda t: t.next_observation}, "one number per step"),
        ({"cumulant": lambda t: t.reward * np.nan}, "not finite"),
        ({"action": 2}, "outside Discrete"),
        ({"action": -1}, "outside Discrete"),
        ({"action": 0, "policy": (0.5, 0.5)}, "exclude"),
        ({"discount": 1.1}, "at most 1"),
        ({"discount": 2 * AT_STATE_0}, r"outside \[0, 1\]"),
        ({"policy": (0.5, 0.6)}, "sum to 1"),
        ({"policy": (1.5, -0.5)}, "sum to 1"),
        ({"policy": (0.5, 0.25, 0.25)}, "3 probabilities for 2 actions"),
        ({"policy": lambda observations: observations * 2}, "sum to 1"),
        ({"bounds": (1, 0)}, "low < high"),
        ({"guess": 0.5}, "needs bounds"),
        ({"cumulant": AT_STATE_0, "discount": 1}, "infinite"),
        ({"cumulant": AT_STATE_0, "discount": 0.9, "bounds": (0, 1)}, "outside its bounds"),
    ],
)
def test_invalid_question_raises_with_its_name(settings, cause):
    settings = {"name": "bad"} | settings
    with pytest.raises((ValueError, TypeError), match=cause) as error:
        solve_ring(Question("fine"), Question(**settings))
    assert repr(settings["name"]) in str(error.value)


@pytest.mark.parametrize("value", ["1e6", "1_000_000", " 1000000 ", 1e6, np.int32(10**6)])
def test_whole_number_parses_common_notations(value):
    assert parse_integer("steps", value) == 1_000_000


@pytest.mark.parametrize("value", ["1,5", "many", 1.5, -1, True, None, float("inf")])
def test_whole_number_rejects_invalid_values(value):
    with pytest.raises(ValueError, match="steps must be"):
        parse_integer("steps", value)
