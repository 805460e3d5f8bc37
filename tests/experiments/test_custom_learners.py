"""A user's learner, cell, questions and wrappers in sweeps and in the command."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from distributed import LocalCluster
from support import R6

from psu_agents import Sweep, load_agent, load_results, make_agent, run, run_sweep
from psu_agents.cli import main

MODULE_SOURCE = """
import gymnasium as gym
import numpy as np
from torch.nn import GRUCell
from psu_agents import Observation, Question

QUESTIONS = [Question("lit", lambda t: t.next_observation[:, 1])]

class Constant:
    def __init__(self, env, questions, seed, level=0.0):
        self.questions, self.level = questions, level

    def reset(self, observation):
        return np.full(len(self.questions), self.level + 0)

    def step(self, action, observation, **outcome):
        return self.reset(observation)

class Cell(GRUCell):
    pass

def halve_observations(env):
    return gym.wrappers.TransformObservation(env, lambda observation: observation / 2, None)
"""


@pytest.fixture(autouse=True)
def module_path(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MODULE_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "mine.py"
    sys.modules.pop("mine", None)


def run_quiet_sweep(*sweeps, **options):
    return run_sweep(sweeps, **{"jobs": 1, "progress": False} | options)


def test_custom_learner_is_ranked_and_plotted_with_built_in_agents():
    custom = Sweep(R6, "mine:Constant", {"level": [0.2, 0.9]}, seeds=2, steps=2000)
    results = run_quiet_sweep(custom, Sweep(R6, "srnn", seeds=2, steps=2000), jobs=2)
    assert list(results.tasks()) == [R6]
    constant = sys.modules["mine"].Constant
    expected = run(
        constant(None, gym.make(R6).unwrapped.questions, 0, 0.9), gym.make(R6), 2000, seed=1
    )
    assert results.select(agent=constant, level=0.9, seed=1).table["auc"].item() == expected.auc
    assert results.best().select(agent="mine:Constant").table["level"].tolist() == [0.2, 0.2]
    assert len(results.plot_curves().legends[0].get_texts()) == 3
    ticks = results.plot_sensitivity("level").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["0.2", "0.9"]


def test_changed_learner_is_recomputed_and_ranked_separately(module_path):
    sweep = Sweep(R6, ["mine:Constant", "srnn"], steps=500)
    first = run_quiet_sweep(sweep, folder="runs").table
    by_class = Sweep(R6, [sys.modules["mine"].Constant, "srnn"], steps=500)
    assert run_quiet_sweep(by_class, folder="runs").table["seconds"].equals(first["seconds"])
    module_path.write_text(MODULE_SOURCE.replace("self.level + 0", "self.level + 1"))
    del sys.modules["mine"]
    second = run_quiet_sweep(sweep, folder="runs").table
    assert (second["auc"].to_numpy() == first["auc"].to_numpy()).tolist() == [False, True]
    assert load_results("runs").ranking()["runs"].tolist() == [1, 1, 1]


def test_dask_workers_need_not_have_the_learners_module(module_path):
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        sweep = Sweep(R6, "mine:Constant", steps=100)
        run_quiet_sweep(sweep)
        module_path.unlink()
        table = run_quiet_sweep(sweep, scheduler=cluster.scheduler_address).table
    assert table["status"].tolist() == ["done"]


def test_cell_setting_applies_to_cell_agents_with_per_action_weights():
    agents = ["psu-cell", "PSU action cell", "gru"]
    settings = {"cell": "mine:Cell", "hidden_size": 4}
    table = run_quiet_sweep(Sweep(R6, agents, settings, steps=40)).table
    assert table["cell"].fillna("").tolist() == ["mine:Cell", "mine:Cell", ""]
    assert (table["status"] == "done").all()
    env = gym.make(R6)
    agent = make_agent(env, "psu-action-cell", cell=torch.nn.GRUCell, window=4)
    before = agent.export_network().get_weights()
    run(agent, env, 20, policy=[1, 0])
    agent.save("agent")
    after = load_agent("agent", cell=torch.nn.GRUCell).export_network().get_weights()
    changed = [
        not np.array_equal(*(w[f"cells.{n}.weight_ih"] for w in (before, after))) for n in range(3)
    ]
    assert changed == [True, True, False]


@pytest.mark.parametrize(
    ("sweep", "expected_message"),
    [
        (Sweep(R6, "mine:Constnat"), "Did you mean 'Constant'"),
        (Sweep(R6, "yours:Constant"), "cannot be imported"),
        (Sweep(R6, "../mine:Constant"), "expected module:Name"),
        (Sweep(R6, "mine:Constant", {"lvl": 1}), "must be callable as"),
        (Sweep(R6, "mine:Constant", {"steps": 1}), "column of the table"),
        (Sweep(R6, "gru", {"cell": "mine:Cell"}), "cell= goes with"),
        (Sweep(R6, wrappers=lambda env: None), "must return an environment"),
    ],
)
def test_invalid_custom_code_raises_before_any_run(sweep, expected_message):
    with pytest.raises((ImportError, TypeError, ValueError), match=expected_message):
        run_quiet_sweep(sweep)


def test_command_accepts_custom_code_and_value_lists_and_prints_80_columns(capsys):
    custom = "--agent mine:Constant --questions mine:QUESTIONS"
    custom += " --wrapper mine:halve_observations --set level=0,0.25"
    assert (
        main(f"run {R6} {custom} --env-set size=3 --env-set size=4 --steps 500 --jobs 1".split())
        == 0
    )
    assert main(f"run --step-size 0.1 0.3 {R6} --agent srnn --steps 500 --jobs 1".split()) == 0
    assert main(f"show {R6} --agent mine:Constant --steps 10 --frames 2".split()) == 0
    stdout, stderr = capsys.readouterr()
    for part in (
        "level=0.25",
        "env_size=4",
        "over the best constant's",
        "step_size=0.3",
        "early error",
    ):
        assert part in stdout
    assert (max(map(len, stdout.splitlines())) <= 80, stderr) == (True, "")


def test_long_labels_fit_the_printed_ranking_and_the_figure():
    levels = {
        "hidden_size": [2, 3],
        "step_size": [0.000123, 0.0456],
        "loss": ["squared", "cross-entropy"],
    }
    results = run_quiet_sweep(Sweep(R6, "psu-action-gru", levels | {"window": [2, 3]}, 2, 10))
    stdout = str(results.ranking())
    assert (stdout.count("loss=squared"), stdout.count("optimizer")) == (8, 0)
    assert max(map(len, stdout.splitlines())) <= 80
    figure = results.plot_curves()
    figure.draw_without_rendering()
    box = figure.legends[0].get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1
    assert 0 <= box.y0 < box.y1 <= figure.axes[0].get_tightbbox().y0
    note = results.plot_sensitivity().legends[0].get_title().get_text().replace("\n", " ")
    assert "standard error" in note
    assert "hidden_size and window and loss" in note


def test_a_learners_annotations_may_name_what_only_a_type_checker_imports(module_path):
    module_path.write_text(
        MODULE_SOURCE
        + "\ndef create(env: Env, questions, seed):\n  return Constant(env, questions, seed)"
    )
    assert run_quiet_sweep(Sweep(R6, "mine:create", steps=100)).table["status"].tolist() == ["done"]


def test_reading_a_learners_annotations_does_not_compute_its_runs_again(module_path):
    module_path.write_text(
        MODULE_SOURCE.replace("class Constant:", "class Constant:\n    level: float")
    )
    sweep = Sweep(R6, "mine:Constant", steps=100)
    run_quiet_sweep(sweep, folder="runs")
    assert sys.modules["mine"].Constant.__annotations__ == {"level": float}
    run_quiet_sweep(sweep, folder="runs")
    assert len(load_results("runs").table) == 1
