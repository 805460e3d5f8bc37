"""Every interface that takes named columns matches them by name, or raises."""

import copy
import json
import pickle
from functools import partial
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from psu_agents import (
    Observation,
    PSUObservation,
    Question,
    Transitions,
    draw_episode,
    load_agent,
    make_agent,
    predict_table,
    run,
)

VALUES = np.random.default_rng(0).normal(size=(200, 2)) * [1, 80] + [12, 500]
TABLE = pd.DataFrame(VALUES, columns=["temperature", "load"])
REORDERED = TABLE.assign(extra=1.0)[["extra", "load", "temperature"]]


def make_env(table, **settings):
    return gym.make("Series-v0", data=table, **settings)


def make_table_agent(**settings):
    return make_agent(make_env(TABLE), seed=0, **settings)


@pytest.mark.parametrize(
    "get_row",
    [
        pytest.param(lambda t: REORDERED.iloc[t], id="Series"),
        pytest.param(lambda t: REORDERED.assign(note="ok").iloc[t], id="Series with text"),
        pytest.param(lambda t: REORDERED.iloc[t].to_dict(), id="dict"),
        pytest.param(lambda t: next(REORDERED[t:].itertuples()), id="named tuple"),
        pytest.param(lambda t: pd.Series(VALUES[t]), id="Series without names"),
        pytest.param(lambda t: VALUES[t].tolist(), id="list"),
    ],
)
def test_reset_and_step_match_rows_by_name(get_row):
    agent, reference = make_table_agent(), make_table_agent()
    assert np.array_equal(agent.reset(get_row(0)), reference.reset(VALUES[0]))
    for t in range(1, 5):
        assert np.array_equal(agent.step(0, get_row(t)), reference.step(0, VALUES[t]))


@pytest.mark.parametrize(
    "convert", [lambda t: t, lambda t: t.to_dict("list"), lambda t: t.to_dict("records")]
)
def test_learn_and_streams_match_batches_by_name(convert):
    def predict(before, after):
        agent, zeros = make_table_agent(), np.zeros(3, int)
        learned = agent.learn(Transitions(before, zeros, zeros, after, zeros > 0, zeros > 0))
        (streams := agent.streams(3)).reset(before)
        return learned, streams.step(zeros, after)

    actual = predict(convert(REORDERED[:3]), convert(REORDERED[1:4]))
    assert np.array_equal(actual, predict(VALUES[:3], VALUES[1:4]))


def test_run_and_predict_table_match_columns_by_name():
    expected, actual = (run(make_table_agent(), make_env(t)).table() for t in (TABLE, REORDERED))
    assert actual.equals(expected)
    assert not run(make_table_agent(), make_env(VALUES[:, ::-1])).table().equals(expected)
    expected, actual = (predict_table(make_table_agent(), t) for t in (TABLE, REORDERED))
    assert actual.equals(expected)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_run_matches_the_columns_of_each_sub_environment(mode):
    def score_tables(*tables):
        envs = SyncVectorEnv([partial(make_env, table) for table in tables], autoreset_mode=mode)
        return run(make_table_agent(), envs).table()

    assert score_tables(TABLE[["load", "temperature"]], TABLE[:150]).equals(
        score_tables(TABLE, TABLE[:150])
    )


def test_draw_episode_matches_columns_by_name(tmp_path):
    env = make_env(REORDERED, render_mode="rgb_array")
    policy = Mock(return_value=0)
    draw_episode(make_table_agent(), env, tmp_path / "episode.gif", 1, policy=policy)
    assert np.array_equal(policy.call_args.args[0], VALUES[0])


@pytest.mark.parametrize(
    "use",
    [
        lambda agent, table: agent.reset(table.iloc[0]),
        lambda agent, table: agent.reset(table.iloc[0].to_dict()),
        lambda agent, table: run(agent, make_env(table)),
        lambda agent, table: PSUObservation(make_env(table), agent),
        predict_table,
    ],
)
def test_missing_columns_are_named(use):
    with pytest.raises(ValueError, match=r"missing columns: \['load'\]"):
        use(make_table_agent(), TABLE.rename(columns={"load": "power"}))


@pytest.mark.parametrize(
    "use",
    [
        lambda env: PSUObservation(env, make_table_agent()),
        lambda env: run(make_table_agent(), gym.wrappers.TransformObservation(env, abs, None)),
        lambda env: make_agent(env, questions=make_table_agent().questions),
    ],
)
def test_an_order_that_cannot_be_corrected_raises(use):
    use(make_env(TABLE))
    with pytest.raises(ValueError, match="in that order"):
        use(make_env(TABLE[["load", "temperature"]]))


def test_names_survive_copies_and_files(tmp_path):
    agent = make_table_agent(questions=[Question("next", Observation(1))])
    agent.save(tmp_path / "agent.npz")
    clones = agent.snapshot(), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))
    for clone in (*clones, load_agent(tmp_path / "agent.npz")):
        assert clone.column_names == ("temperature", "load")


@pytest.mark.parametrize(
    ("table", "questions", "expected"),
    [
        (TABLE.rename(columns={"load": "load@site"}), None, ("temperature", "load@site")),
        (VALUES, None, None),
        (TABLE, [Question("next", Observation(1))], None),
        (TABLE, [Question("temperature@0", Observation(0))], None),
    ],
)
def test_a_file_without_names_takes_them_from_its_questions(table, questions, expected, tmp_path):
    make_agent(make_env(table), questions=questions).save(path := tmp_path / "agent.npz")
    arrays = dict(np.load(path))
    header = json.loads(arrays.pop("header").tobytes())
    del header["column_names"], header["last_timestamp"]
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    assert load_agent(path).column_names == expected
