"""``--predictions FILE.csv`` writes the output of ``predict_table``."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from support import are_states_equal

from psu_agents import load_agent, make_agent, predict_table
from psu_agents.cli import checkpointing, main

TIMES = pd.date_range("2024-01-01", periods=600, freq="h", name="time")
TABLE = pd.DataFrame({"a": np.sin(np.arange(600) / 5), "b, °C": np.arange(600) % 7}, TIMES).round(3)


@pytest.fixture(autouse=True)
def _input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv")


def run_command(options):
    return main(f"run Series-v0 --env-set data=data.csv {options}".split())


def assert_file_matches(path, expected):
    actual = pd.read_csv(path, index_col="time", parse_dates=True)
    assert actual.index.tolist() == expected.index.tolist()
    assert actual.to_dict("list") == expected.to_dict("list")


def create_agent():
    return make_agent(gym.make("Series-v0", data=TABLE), seed=0)


def test_csv_and_saved_agent_match_one_call_of_predict_table(monkeypatch):
    monkeypatch.setattr(checkpointing, "_MAX_CALLBACK_INTERVAL", 128)
    assert run_command("--predictions out.csv --save agent.npz --save-every 0") == 0
    agent = create_agent()
    assert_file_matches("out.csv", predict_table(agent, TABLE))
    assert are_states_equal(load_agent("agent.npz").state_dict(), agent.state_dict())


def test_printed_scores_equal_those_without_csv(capsys):
    assert run_command("--steps 400") == 0
    expected = capsys.readouterr().out
    assert run_command("--steps 400 --predictions out.csv") == 0
    assert capsys.readouterr().out == "Wrote the predictions to out.csv\n" + expected
    assert len(pd.read_csv("out.csv")) == 401


def test_loaded_agent_continues_on_reordered_and_extra_columns(capsys):
    TABLE[:300].to_csv("data.csv")
    assert run_command("--predictions first.csv --save agent.npz") == 0
    outputs = []
    for table in (TABLE, TABLE[["b, °C", "a"]].assign(note="text")):
        table[300:].to_csv("data.csv")
        capsys.readouterr()
        assert run_command("--load agent.npz") == 0
        assert run_command("--load agent.npz --predictions out.csv") == 0
        outputs.append(capsys.readouterr().out)
        assert_file_matches("out.csv", predict_table(create_agent(), TABLE)[300:])
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    "options", ["--predictions ./data.csv", "--predictions link.csv", "--save data.csv"]
)
def test_input_file_is_never_overwritten(options, capsys):
    Path("link.csv").symlink_to("data.csv")
    contents = Path("data.csv").read_bytes()
    assert run_command(options) == 2
    assert "would overwrite an input" in capsys.readouterr().err
    assert Path("data.csv").read_bytes() == contents


@pytest.mark.parametrize(
    "arguments",
    [
        "CartPole-v1",
        "Series-v0 --env-set data=data.csv --wrapper gymnasium.wrappers:NormalizeObservation",
    ],
)
def test_csv_requires_an_unmodified_table(arguments, capsys):
    assert main(f"run {arguments} --predictions out.csv".split()) == 2
    assert "needs Series-v0" in capsys.readouterr().err
    assert not Path("out.csv").exists()
