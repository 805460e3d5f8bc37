"""``run`` on a single environment."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from stable_baselines3.common.monitor import Monitor
from support import C9, GOAL, R6, are_states_equal

from psu_agents import Observation, Question, Questions, Reward, make_agent, run


class StepCounter(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


class RecordingAgent:
    """Implements only the agent protocol. Records each step, and delegates to ``agent`` if set."""

    def __init__(self, questions, agent=None):
        self.questions = Questions(questions)
        self.agent = agent
        self.steps = []

    def reset(self, observation):
        return self.agent.reset(observation) if self.agent else np.zeros(len(self.questions))

    def step(self, action, observation, **outcome):
        self.steps.append(outcome | {"action": action, "observation": np.copy(observation)})
        return self.agent.step(action, observation, **outcome) if self.agent else self.reset(None)


@pytest.mark.parametrize("name", ["psu-lstm", "recommended"])
@pytest.mark.parametrize("policy", [None, [0.2, 0.3, 0.5]])
def test_tabular_batched_and_sequential_runs_are_identical(name, policy):
    variants = [(gym.make(C9), False), (gym.Wrapper(gym.make(C9)), False), (gym.make(C9), True)]
    outcomes = []
    for env, is_wrapped in variants:
        agent = make_agent(env, name, seed=0)
        result = run(
            RecordingAgent(agent.questions, agent) if is_wrapped else agent,
            env,
            4321,
            seed=5,
            policy=policy,
        )
        outcomes.append(
            {"errors": result.errors, "next_state": env.step(0)[4]["state"], **agent.state_dict()}
        )
    assert are_states_equal(outcomes[0], outcomes[1])
    assert are_states_equal(outcomes[0], outcomes[2])


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", GOAL])
def test_batched_and_sequential_runs_match_across_episodes_and_autoreset(env_id):
    env = gym.make(env_id)
    batched = make_agent(env, seed=0)
    sequential = make_agent(env, seed=0)
    first = run(batched, wrappers.Autoreset(env), 4500, seed=0)
    second = run(RecordingAgent(sequential.questions, sequential), env, 4500, seed=0)
    assert are_states_equal(batched.state_dict(), sequential.state_dict())
    assert np.array_equal(first.curve, second.curve, equal_nan=True)


def test_errors_are_rmse_of_thesis_section_3_3_per_1000_steps():
    env = gym.make(C9)
    agent = RecordingAgent(env.unwrapped.questions)
    result = run(agent, env, "2.5e3", seed=0, groups={"left": ["left:red", "left:blue"]})
    env.reset(seed=0)
    true_values = np.array([env.step(step["action"])[4]["gvf_values"] for step in agent.steps])
    for errors, columns in [(result.errors, slice(None)), (result.group_errors["left"], [2, 3])]:
        step_errors = np.sqrt((true_values[:, columns] ** 2).mean(axis=1))
        assert errors == pytest.approx(
            [step_errors[:1000].mean(), step_errors[1000:2000].mean(), step_errors[2000:].mean()]
        )
    assert (result.auc, result.speed, result.accuracy) == (
        result.errors.mean(),
        *result.errors[[0, 2]],
    )
    action_frequencies = np.bincount([step["action"] for step in agent.steps]) / 2500
    assert action_frequencies == pytest.approx([0.5, 0.25, 0.25], abs=0.03)


def test_custom_wrapper_is_never_bypassed():
    env = StepCounter(gym.make(R6))
    run(make_agent(env), env, 1234)
    assert env.steps == 1234


@pytest.mark.parametrize(
    ("wrap", "question", "policy", "uses_oracle"),
    [
        (Monitor, Question("q", Reward()), None, True),
        (wrappers.RecordEpisodeStatistics, Question("q", Reward()), "uniform", True),
        (lambda e: wrappers.TransformReward(e, abs), Question("q", Observation(1)), None, True),
        (lambda e: wrappers.TransformReward(e, abs), Question("q", Reward()), None, False),
        (lambda e: wrappers.TransformAction(e, lambda a: 1 - a, None), Question("q"), None, False),
        (lambda e: wrappers.TransformObservation(e, np.flip, None), Question("q"), None, False),
        (gym.Wrapper, Question("q"), lambda observation: 0, False),
        (gym.Wrapper, Question("q", action=0), lambda observation: [0.5, 0.5], True),
    ],
)
def test_oracle_is_used_only_when_known_to_apply(wrap, question, policy, uses_oracle):
    result = run(RecordingAgent([question]), wrap(gym.make(R6)), 50, policy=policy)
    assert (result.errors is not None, result.return_errors is None) == (uses_oracle, uses_oracle)


def test_oracle_uses_actual_behaviour_policy():
    env = gym.make(R6)
    agent = make_agent(env, questions=[Question("q", Observation(1))], seed=0)
    assert run(agent, env, 30_000, seed=0, policy=[0.9, 0.1]).accuracy < 0.02


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MountainCar-v0"])
def test_return_errors_are_computed_against_observed_returns(env_id):
    questions = [Question("own", Observation(0), 0.9), Question("then", Reward(), 0.5, then="own")]
    agent = RecordingAgent(
        [*questions, Question("other", action=0), Question("after", then="other")]
    )
    result = run(agent, gym.make(env_id), 6000, seed=0)
    returns = np.zeros(2)
    truncation_weights = np.ones(2)
    scored_returns = []
    discount_matrix = np.array([[0.9, 0], [0.5, 0.5]])
    for step in agent.steps[:4799:-1]:
        if step["terminated"] or step["truncated"]:
            returns = np.zeros(2)
            truncation_weights = np.full(2, 1.0 - step["terminated"])
        else:
            scored_returns.append(np.where(truncation_weights <= 1e-3, returns, np.nan))
        returns = [step["observation"][0], step["reward"]] + discount_matrix @ returns
        truncation_weights = discount_matrix @ truncation_weights
    table = result.table()[:2]
    assert table["error"].tolist() == pytest.approx(
        np.nanmean(np.square(scored_returns), axis=0) ** 0.5, rel=2e-3
    )
    assert table["constant"].tolist() == pytest.approx(np.nanstd(scored_returns, axis=0), rel=2e-3)


@pytest.mark.parametrize(("env_id", "steps"), [(C9, 30_000), ("CartPole-v1", 6000)])
def test_memory_use_does_not_grow_with_step_count(env_id, steps):
    env = gym.make(env_id)
    peaks = []
    for count in (10, steps, 8 * steps):
        tracemalloc.start()
        run(make_agent(env, hidden_size=8), env, count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        (gym.make(C9), {}, "was made for"),
        (gym.make_vec(C9, 2), {}, "was made for"),
        (gym.make(R6), {"policy": lambda o: (np.array(0), None)}, r"predict\(observation\)\[0\]"),
        (gym.make(R6), {"steps": 0}, "at least 1"),
        (gym.make(R6), {"policy": [1, 1]}, "sum to 1"),
        (gym.make(R6), {"groups": {"g": ["next"]}}, "Did you mean"),
    ],
)
def test_invalid_arguments_raise_before_first_step(env, kwargs, message):
    agent = make_agent(gym.make(R6))
    with pytest.raises((TypeError, ValueError), match=message):
        run(agent, env, **kwargs)
    assert agent.steps == 0
