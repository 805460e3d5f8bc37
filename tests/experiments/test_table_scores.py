"""Each row of a table is scored once, beside the persistence baseline."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from psu_agents import Observation, Question, Sweep, make_agent, run, run_sweep

VALUES = np.random.default_rng(0).normal(size=(501, 1)).cumsum(axis=0)


def make_env(values=VALUES, **settings):
    return gym.make("Series-v0", data=values, **settings)


def run_new_agent(env, steps=None):
    return run(make_agent(env, seed=0), env, steps, seed=0)


class PersistenceAgent:
    """Predicts ``factors`` times the last observation."""

    def __init__(self, questions, factors):
        self.questions, self.factors = questions, np.array(factors)

    def reset(self, observation):
        return self.factors * observation[0]

    def step(self, action, observation, **_):
        return self.reset(observation)


def test_steps_past_the_last_row_give_the_result_of_one_pass():
    with pytest.warns(UserWarning, match="has 500 steps"):
        result = run_new_agent(make_env(), 30_000)
    assert result.steps == 500
    assert result.table().equals(run_new_agent(make_env()).table())


def test_a_sweep_stops_at_the_last_row():
    sweep = Sweep("Series-v0", env_settings={"data": VALUES}, seeds=1, steps=30_000)
    with pytest.warns(UserWarning, match="has 500 steps"):
        table = run_sweep(sweep, jobs=1, progress=False).table
    assert table["accuracy"].item() == run_new_agent(make_env()).accuracy


def test_a_wrapper_that_ends_the_episode_early_does_not_replay_rows():
    class EarlyTruncation(gym.Wrapper):
        def step(self, action):
            row, reward, terminated, _, info = self.env.step(action)
            return row, reward, terminated, row[0] == VALUES[300, 0], info

    for env in (make_env(max_episode_steps=300), EarlyTruncation(make_env())):
        result = run_new_agent(env)
        assert result.steps == 300
        assert result.table().equals(run_new_agent(make_env(VALUES[:301])).table())


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_takes_one_pass_over_each_table(mode):
    tables = [VALUES[:3], np.tile(VALUES, (3, 1)), VALUES[:2], VALUES[:40]]
    scored = []
    questions = [Question("next", lambda step: scored.extend(step.next_observation[:, 0]) or 0.0)]
    envs = SyncVectorEnv([partial(make_env, table) for table in tables], autoreset_mode=mode)
    with pytest.warns(UserWarning, match="nothing could be scored"):
        result = run(make_agent(envs, questions=questions), envs)
    expected = np.concatenate([table[1:, 0] for table in tables])
    assert result.steps == len(expected)
    assert sorted(scored) == sorted(expected)


def test_next_row_persistence_is_the_rms_of_the_first_differences():
    table = run_new_agent(make_env(discounts=0)).table()
    assert table["persistence"].item() == pytest.approx(
        np.sqrt(np.mean(np.diff(VALUES[401:, 0]) ** 2))
    )


def test_persistence_is_the_error_of_an_agent_that_repeats_the_last_cumulant():
    questions = [
        Question("chain", 2 * Observation(0), 0.5, then="delayed"),
        Question("delayed", then="sum"),
        Question("sum", Observation(0), 0.8),
        Question("action", Observation(0), 0.5, action=0),
    ]
    table = run(PersistenceAgent(questions, [9, 5, 5, 2]), make_env()).table()
    assert table["persistence"].tolist() == pytest.approx(table["error"].tolist())
    control = run(PersistenceAgent(questions, [4, 0, 1, 1]), make_env()).table()
    assert (control["error"] != control["persistence"]).all()


def test_persistence_has_the_weights_and_episodes_of_the_error():
    questions = [
        Question("position", Observation(0), 0.5),
        Question("left", Observation(0), 0.5, action=0),
        Question("mostly left", Observation(0), 0.5, policy=[0.7, 0.3]),
    ]
    table = run(
        PersistenceAgent(questions, [2.0] * 3), gym.make("CartPole-v1"), 3000, seed=0
    ).table()
    assert table["persistence"].tolist() == pytest.approx(table["error"].tolist())


def test_persistence_in_a_vector_uses_each_streams_own_cumulant():
    ramps = [np.arange(300.0) + offset for offset in (0, 1000)]
    envs = SyncVectorEnv([partial(make_env, ramp, discounts=0) for ramp in ramps])
    assert run_new_agent(envs).table()["persistence"].item() == pytest.approx(1)


def test_persistence_is_nan_where_a_repeated_step_would_diverge():
    questions = [Question("wait", 1.0, 1 - Observation(0))]
    table = run(PersistenceAgent(questions, [0]), make_env(np.arange(500) % 4 == 0)).table()
    assert table.loc["wait"].isna().tolist() == [False, False, False, True]
