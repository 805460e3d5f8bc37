"""Smoke tests of the benchmarks, and checks of their baselines and metrics."""

import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT

from benchmarks.memory.width import compute_persistence_ratios
from benchmarks.policies import runs
from benchmarks.policies.tasks import GOAL, Task
from benchmarks.policies.training import BELIEF, DECILES, PSU, RECURRENT, make_env, make_model
from benchmarks.report import Benchmark
from benchmarks.thesis import reevaluation
from benchmarks.thesis.__main__ import draw_figure
from benchmarks.thesis.experiment import Experiment
from benchmarks.thesis.settings import LEARNERS

BENCHMARKS = sorted(path.parent.name for path in ROOT.glob("benchmarks/*/__main__.py"))
ARGUMENTS = {"regression": [str(ROOT)], "thesis": ["headline"]}


@pytest.fixture(autouse=True)
def restore_mkldnn(monkeypatch):
    """``make_model`` disables it for the process, which changes the rounding in later tests."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_benchmark_runs_and_writes_tables(name, tmp_path):
    if name in ("regression", "speed") and sys.platform != "linux":
        pytest.skip("os.sched_setaffinity needs Linux")
    if name == "memory":
        pytest.importorskip("pvlib")
    command = [sys.executable, "-m", f"benchmarks.{name}", *ARGUMENTS.get(name, ())]
    process = subprocess.run(
        [*command, "--smoke-test", str(tmp_path)], cwd=ROOT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    tables = [pd.read_csv(path) for path in tmp_path.glob("*.csv")]
    assert tables
    assert not any(table.empty for table in tables)


@pytest.mark.parametrize(("number", "run_count"), [("3.4", 4), ("4.5", 0)])
def test_thesis_figure_is_drawn_alone_from_its_own_runs(number, run_count, tmp_path):
    benchmark = Benchmark(tmp_path, tmp_path / "runs", smoke_test=True)
    draw_figure(Experiment(benchmark, range(2), range(2), 5000, n_jobs=1), number)
    assert [path.name for path in tmp_path.glob("*.png")] == [f"figure_{number}.png"]
    assert len(list(tmp_path.glob("runs/**/*.*"))) == run_count


def test_reevaluation_overrides_grid_ranking(tmp_path, monkeypatch):
    grid = pd.DataFrame(product(LEARNERS, (0.0, 1.0)), columns=["agent", "step_size"])
    grid.assign(scenario="R2", hidden_size=8, predictive_size=None).to_csv(tmp_path / "grid.csv")
    monkeypatch.setattr(reevaluation, "SCENARIOS", ["R2"])
    monkeypatch.setattr(reevaluation, "plot_parameter_studies", lambda grid: [])
    benchmark = Benchmark(tmp_path, tmp_path / "runs")
    reevaluation.run_reevaluation(Experiment(benchmark, range(2), range(2), 500, n_jobs=1))
    assert pd.read_csv(tmp_path / "best_settings.csv")["step_size"].tolist() == [1] * len(LEARNERS)


def test_exact_belief_starts_uniform_and_converges_to_true_state():
    env = make_env(GOAL, BELIEF)
    assert env.reset(seed=0, options={"state": 57})[0][-4:].tolist() == [0.25] * 4
    for action in [0] * 5 + [1] + [0] * 5 + [1, 0, 0]:
        observation, *_, info = env.step(action)
    row, column, heading = np.unravel_index(info["state"], (6, 6, 4))
    assert (observation[6:] == 1).nonzero()[0].tolist() == [row, 6 + column, 12 + heading]


def test_fused_lstm_policy_matches_stock_policy():
    task = Task("popgym:popgym-CountRecallEasy-v0", "default")
    updates = []
    for stock_policy in (True, False):
        model = make_model(task, RECURRENT, 0, stock_policy=stock_policy)
        model.n_epochs = 1
        initial_weights = model.policy.parameters_to_vector()
        updates.append(model.learn(1024).policy.parameters_to_vector() - initial_weights)
    assert abs(updates[0] - updates[1]).max() < 0.01 * abs(updates[0]).max()


@pytest.mark.parametrize(
    ("is_custom_env", "expected"), [(False, [PSU]), (True, [PSU, "stack of 4"])]
)
def test_code_change_retrains_only_dependent_policies(
    is_custom_env, expected, tmp_path, monkeypatch
):
    trained_methods = []

    def record_training(task, method, seed, steps):
        trained_methods.append(method)
        return np.arange(10.0), 1.0

    monkeypatch.setattr(runs, "train_policy", record_training)
    jobs = [runs.Job(GOAL, method, 0, 1000) for method in (PSU, "stack of 4")]
    for code_hash, methods in [("old", [PSU, "stack of 4"]), ("old", []), ("new", expected)]:
        trained_methods.clear()
        monkeypatch.setattr(runs, "hash_code", lambda *_, code_hash=code_hash: code_hash)
        table = runs.run_jobs(tmp_path, jobs, 1, is_custom_env)
        assert trained_methods == methods
        assert table[DECILES].to_numpy().tolist() == [list(range(10))] * 2


def test_policy_report_replaces_rerun_rows_and_keeps_others(tmp_path):
    path = tmp_path / "runs.csv"
    columns = [*runs.KEY_COLUMNS, "seconds"]
    rows = [("Maze", "default", PSU, seed, 1000, 1.0) for seed in (0, 1)]
    runs.update_report(path, pd.DataFrame(rows, columns=columns))
    runs.update_report(path, pd.DataFrame(rows[1:], columns=columns).assign(seconds=2.0))
    assert pd.read_csv(path)[["seed", "seconds"]].to_numpy().tolist() == [[0, 1], [1, 2]]


def test_persistence_ratio_is_one_for_persistence_and_zero_for_next_row():
    table = np.random.default_rng(0).normal(size=(50, 3))
    assert compute_persistence_ratios(table, table[1:]).tolist() == [1] * 3
    assert compute_persistence_ratios(table, np.roll(table, -1, axis=0)[1:]).tolist() == [0] * 3
