"""Scores without an oracle."""

import gymnasium as gym
import numpy as np
import pytest
from support import R6, ScriptedEnv

from psu_agents import Observation, Question, Questions, Reward, default_questions, make_agent, run


class ConstantAgent:
    def __init__(self, questions, value):
        self.questions = Questions(questions)
        self.values = np.full(len(questions), value)

    def reset(self, *_, **__):
        return self.values

    step = reset


def make_lottery_env(max_episode_steps):
    return ScriptedEnv(
        lambda generator, t, observation: (
            observation,
            float(won := generator.random() < 0.02),
            won,
        ),
        max_episode_steps=max_episode_steps,
    )


def score_constant(value, question, env, steps, **kwargs):
    return run(ConstantAgent([question], value), env, steps, seed=0, **kwargs).curve[-1]


@pytest.mark.parametrize("value", [0, 0.05, -1])
@pytest.mark.parametrize("name", ["Taxi", "FrozenLake", "MountainCar"])
def test_constant_prediction_has_ratio_of_at_least_1(name, value):
    env = gym.make(max(i for i in gym.registry if i.startswith(f"{name}-v")))
    result = run(ConstantAgent(default_questions(env), value), env, 4000, seed=0)
    assert min(result.curve.min(), result.table()["ratio"].min()) >= 1 - 1e-9


def test_curve_aggregates_ratios_of_all_questions():
    env = gym.make("CartPole-v1")
    result = run(make_agent(env, seed=0), env, 5000, seed=0)
    ratios = result.table()["ratio"].dropna()
    mean_fraction = (ratios / (1 + ratios)).mean()
    assert result.curve[-1] == pytest.approx(mean_fraction / (1 - mean_fraction))
    assert result.accuracy == pytest.approx(result.curve[-10:].mean())


@pytest.mark.parametrize("max_episode_steps", [80, 150])
def test_time_limit_does_not_bias_score(max_episode_steps):
    question = Question("q", Reward(), 0.9)
    exact = 0.02 / (1 - 0.98 * 0.9)
    low, correct, high = (
        score_constant(exact + offset, question, make_lottery_env(max_episode_steps), 150_000)
        for offset in (-0.04, 0, 0.04)
    )
    assert correct < min(low, high)


def test_run_warns_if_no_return_can_be_scored():
    with pytest.warns(UserWarning, match="nothing could be scored"):
        result = run(
            ConstantAgent([Question("q", Reward(), 0.9)], 0), make_lottery_env(50), 20_000, seed=0
        )
    assert np.isnan([*result.summary().values(), *result.table().loc["q"]]).all()


def test_action_conditional_question_is_scored_on_matching_actions():
    env = gym.wrappers.TransformObservation(gym.make(R6), lambda o: o, None)
    result = run(make_agent(env, seed=0), env, 20_000, seed=0)
    assert result.errors is None
    assert result.table()["constant"].tolist() == pytest.approx([0.4] * 6, abs=0.05)
    assert result.table()["ratio"].max() < 0.05


@pytest.mark.parametrize("conditioning", [{"action": 0}, {"policy": [0.8, 0.2]}])
def test_off_policy_score_is_not_biased_towards_short_returns(conditioning):
    """Return lengths are geometric, and longer ones match the behaviour's actions less often."""
    env = ScriptedEnv(lambda generator, t, observation: ([generator.random() < 0.3], 1.0))
    question = Question("q", Reward(), 0.5 * Observation(0), **conditioning)
    exact = 1 / (1 - 0.15)
    low, correct, high = (
        score_constant(exact + offset, question, env, 100_000) for offset in (-0.06, 0, 0.06)
    )
    assert correct < min(low, high)
