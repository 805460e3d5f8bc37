"""``predict_table``: alignment, continuation and validation."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from support import are_states_equal

from psu_agents import Observation, Question, load_agent, make_agent, predict_table, run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROW_COUNT = 90
FUNCTION_QUESTIONS = [
    Question("change", lambda step: step.next_observation[:, 0] - step.observation[:, 0], 0.5),
    Question("level", Observation(1), 0.5, policy=[1.0]),
]


def make_table():
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 2)).cumsum(axis=0)
    values += [10, 500]
    index = pd.date_range("2024-03-01", periods=ROW_COUNT, freq="h", name="time")
    return pd.DataFrame(values, index, ["temperature", "load"])


def make_table_agent(table, **settings):
    return make_agent(gym.make("Series-v0", data=table), seed=0, **settings)


@pytest.mark.parametrize("settings", [{}, {"questions": FUNCTION_QUESTIONS}])
def test_each_row_equals_the_prediction_of_step(settings, monkeypatch):
    monkeypatch.setattr("psu_agents.streams.Stream.max_batch_rows", 37)
    table = make_table()
    agent, reference = (make_table_agent(table, **settings) for _ in range(2))
    first, *rest = table.to_numpy()
    expected = [reference.reset(first)]
    expected += [reference.step(0, row, action_probability=1.0) for row in rest]
    actual = predict_table(agent, table)
    assert np.array_equal(actual, expected)
    assert actual.index.identical(table.index)
    assert tuple(actual.columns) == agent.questions.names
    assert are_states_equal(agent.state_dict(), reference.state_dict())


def test_a_prediction_does_not_depend_on_later_rows():
    table, changed = make_table(), make_table()
    changed.iloc[50:] += 7
    expected, actual = (predict_table(make_table_agent(table), each) for each in (table, changed))
    assert actual[:50].equals(expected[:50])
    assert (actual.iloc[50] != expected.iloc[50]).all()


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda part: part, id="times"),
        pytest.param(lambda part: part.tz_localize("Asia/Tokyo"), id="time zone"),
        pytest.param(lambda part: part.to_period(), id="periods"),
        pytest.param(lambda part: part.reset_index(drop=True), id="restarted row numbers"),
        pytest.param(lambda part: part.to_numpy(), id="array"),
    ],
)
@pytest.mark.parametrize("part_size", [1, 45])
def test_calls_on_parts_equal_one_call(convert, part_size):
    table = make_table()
    agent, expected = make_table_agent(table), predict_table(make_table_agent(table), table)
    starts = range(0, ROW_COUNT, part_size)
    parts = [predict_table(agent, convert(table[start : start + part_size])) for start in starts]
    assert np.array_equal(np.concatenate(parts), expected)


@pytest.mark.parametrize("uses_run", [False, True])
def test_a_loaded_agent_continues_with_later_rows(uses_run, tmp_path):
    table = make_table()
    agent, expected = make_table_agent(table), predict_table(make_table_agent(table), table)
    if uses_run:
        run(agent, gym.make("Series-v0", data=table[:40]))
    else:
        predict_table(agent, table[:40])
    agent.save(tmp_path / "agent.npz")
    for clone in (load_agent(tmp_path / "agent.npz"), pickle.loads(pickle.dumps(agent)), agent):
        assert clone.last_timestamp == table.index[39]
        assert predict_table(clone, table[40:]).equals(expected[40:])


def test_a_copy_of_a_new_agent_begins_an_episode():
    agent = make_table_agent(table := make_table())
    assert predict_table(copy.deepcopy(agent), table).equals(predict_table(agent, table))


def test_a_row_shared_by_two_label_slices_is_learned_once():
    table = make_table()
    agent, expected = make_table_agent(table), predict_table(make_table_agent(table), table)
    predict_table(agent, table.loc[: table.index[30]])
    assert predict_table(agent, table.loc[table.index[30] :]).equals(expected[30:])
    assert agent.steps == ROW_COUNT - 1


def test_earlier_times_begin_a_new_episode_and_warn_if_learning():
    table = make_table()
    predict_table(agent := make_table_agent(table), table)
    with pytest.warns(UserWarning, match="in-sample"):
        predict_table(agent, table[20:])
    assert agent.steps == (ROW_COUNT - 1) + (ROW_COUNT - 21)
    agent.learning, fingerprint = False, agent.fingerprint()
    assert np.allclose(predict_table(agent, table), predict_table(agent.snapshot(), table))
    assert agent.fingerprint() == fingerprint


def test_a_file_gives_the_predictions_of_its_dataframe(tmp_path):
    table = make_table().round(3)
    table[["load", "temperature"]].assign(note="ok").to_csv(path := tmp_path / "table.csv")
    actual, expected = (predict_table(make_table_agent(table), data) for data in (path, table))
    assert np.array_equal(actual, expected)
    assert actual.index.tolist() == table.index.tolist()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda table: table.mask(table == table.iloc[-1, 0]), "missing"),
        (lambda table: table.mask(table == table.iloc[-1, 0], 1e200), "2024-03-04 17:00"),
        (lambda table: table.set_axis(["a", "b"], axis=1), r"\['temperature', 'load'\]"),
        (lambda table: table.to_numpy()[:, :1], r"shape \(90, 1\)"),
        (lambda table: table[:0], "at least 1 row"),
    ],
)
def test_an_invalid_table_raises_before_any_learning(corrupt, message, monkeypatch):
    monkeypatch.setattr("psu_agents.streams.Stream.max_batch_rows", 37)
    agent = make_table_agent(table := make_table())
    before = agent.state_dict()
    with pytest.raises(ValueError, match=message):
        predict_table(agent, corrupt(table))
    assert are_states_equal(agent.state_dict(), before)


def test_an_agent_with_several_actions_is_rejected():
    with pytest.raises(ValueError, match="Series-v0"):
        predict_table(make_agent(gym.make("CartPole-v1")), np.zeros((5, 4)))
