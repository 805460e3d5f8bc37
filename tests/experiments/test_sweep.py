import dataclasses
import io
import os
import signal
import threading
import time

import gymnasium as gym
import numpy as np
import pytest
from distributed import LocalCluster
from support import R2, R6, start_python, wait_for_output

from psu_agents import Observation, Question, Sweep, load_results, make_agent, run, run_sweep

SMALL_SWEEP = Sweep([R2, R6], ["srnn", "psu-srnn"], {"step_size": [0.1, 1]}, seeds=2, steps=3000)
LONG_SWEEP = Sweep(R6, "srnn", seeds=24, steps=400_000)
LONG_SWEEP_SCRIPT = f"from psu_agents import *; run_sweep({LONG_SWEEP!r}, '.', jobs=1)"


def run_quiet_sweep(sweep, output_directory=None, **options):
    return run_sweep(sweep, output_directory, **{"jobs": 1, "progress": False} | options)


def get_modification_times(output_directory):
    return {path.name: path.stat().st_mtime_ns for path in output_directory.glob("*.run")}


def wait_for_runs(output_directory, count):
    deadline = time.monotonic() + 300
    while len(get_modification_times(output_directory)) < count and time.monotonic() < deadline:
        time.sleep(0.01)


@pytest.fixture(scope="module")
def long_curves():
    return run_quiet_sweep(LONG_SWEEP).curves()


def test_sweep_matches_run_for_any_worker_count(tmp_path):
    results = run_quiet_sweep(SMALL_SWEEP, tmp_path, jobs=2)
    env = gym.make(R6)
    expected = run(make_agent(env, "srnn", step_size=1, seed=1), env, 3000, seed=1)
    selection = results.select(env=R6, agent="srnn", step_size=1, seed=1)
    assert np.array_equal(selection.curves(), [expected.errors])
    assert np.array_equal(results.curves(), run_quiet_sweep(SMALL_SWEEP).curves())
    assert load_results(tmp_path).table["auc"].to_dict() == results.table["auc"].to_dict()


def test_ranking_gives_the_mean_and_standard_error_best_first():
    results = run_quiet_sweep(SMALL_SWEEP)
    ranking = results.ranking().query("env == @R6")
    top = ranking.iloc[0]
    areas = results.select(env=R6, agent=top["agent"], step_size=top["step_size"]).table["auc"]
    assert ranking["auc"].is_monotonic_increasing
    assert (top["auc"], top["auc_se"]) == pytest.approx((areas.mean(), np.ptp(areas) / 2))
    assert len(results.best().table) == 2 * 2 * 2


@pytest.mark.parametrize(
    ("change", "new_run_count"),
    [
        ({}, 0),
        ({"agents": "SRNN", "settings": {"step_size": "1e0", "rule": "thesis"}}, 0),
        ({"seeds": 3}, 8),
        ({"settings": {"step_size": [1, 0.5]}}, 8),
        ({"steps": 2000}, 16),
        ({"policy": [0.4, 0.6]}, 16),
        ({"env_settings": {"size": 6}}, 16),
        ({"env_settings": {"max_episode_steps": 50}}, 16),
        ({"questions": [Question("next1", Observation(0), action=0)]}, 16),
    ],
)
def test_only_new_configurations_are_computed(tmp_path, change, new_run_count):
    run_quiet_sweep(SMALL_SWEEP, tmp_path)
    before = get_modification_times(tmp_path)
    run_quiet_sweep(dataclasses.replace(SMALL_SWEEP, **change), tmp_path)
    assert before.items() <= get_modification_times(tmp_path).items()
    assert len(get_modification_times(tmp_path)) == 16 + new_run_count


def test_killed_sweep_resumes_in_a_shared_directory(tmp_path, long_curves):
    target = start_python(LONG_SWEEP_SCRIPT, tmp_path)
    wait_for_runs(tmp_path, 1)
    target.kill()
    target.communicate()
    concurrent_process = start_python(LONG_SWEEP_SCRIPT, tmp_path)
    assert np.array_equal(run_quiet_sweep(LONG_SWEEP, tmp_path).curves(), long_curves)
    wait_for_output(concurrent_process)
    assert len(get_modification_times(tmp_path)) == 24


def test_a_dask_sweep_survives_the_death_of_a_worker(tmp_path, long_curves):
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        target = cluster.workers[0].pid
        killer = threading.Thread(
            target=lambda: (wait_for_runs(tmp_path, 2), os.kill(target, signal.SIGKILL))
        )
        killer.start()
        results = run_quiet_sweep(
            LONG_SWEEP, tmp_path, jobs=-1, scheduler=cluster.scheduler_address
        )
        killer.join()
        assert cluster.scheduler.n_tasks > 0
    assert np.array_equal(results.curves(), long_curves)


def test_a_diverged_run_is_stored_and_counts_against_its_setting(tmp_path):
    run_quiet_sweep(Sweep(R6, "psu-lstm", {"step_size": [1e7, 1]}, 2, 1000), tmp_path)
    ranking = load_results(tmp_path).ranking()
    assert ranking[["step_size", "runs", "diverged"]].to_numpy().tolist() == [
        [1, 2, 0],
        [1e7, 2, 2],
    ]
    assert ranking["auc"].iloc[1] == np.inf


def test_failed_run_is_isolated_and_not_stored(tmp_path):
    broken = Sweep("CartPole-v1", "srnn", steps=100, questions=[Question("q", 5, bounds=(0, 1))])
    table = run_quiet_sweep([broken, SMALL_SWEEP], tmp_path).table
    assert table["status"].tolist() == ["failed"] + ["done"] * 16
    assert "outside its bounds" in table["error"].iloc[0]
    assert len(get_modification_times(tmp_path)) == 16


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"envs": "RingWorld-R7-v0"}, "Did you mean"),
        ({"agents": ["srnn", "lsmt"]}, "Did you mean"),
        ({"settings": {"step_size": [1, -1]}}, "at least 0"),
        ({"settings": {"step_size": []}}, "has 0"),
        ({"seeds": 10**6}, "1,000,000 runs"),
        ({"policy": lambda observation: 0}, "function"),
    ],
)
def test_invalid_declaration_raises_before_any_run(tmp_path, change, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        run_quiet_sweep(dataclasses.replace(SMALL_SWEEP, **change), tmp_path)
    assert not get_modification_times(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected_message"), [("{", "damaged"), ('{"format": 99}', "upgrade")]
)
def test_unreadable_run_error_names_the_file(tmp_path, text, expected_message):
    (tmp_path / "a.run").write_text(text)
    with pytest.raises(ValueError, match=f"a.run.*{expected_message}"):
        load_results(tmp_path)


def test_plots_label_each_setting_and_escape_user_text():
    gym.register("_Odd-v0", "ringcompass_envs:RingWorld")
    results = run_quiet_sweep(
        [SMALL_SWEEP, Sweep("_Odd-v0", "gru", {"step_size": 1e9}, steps=1000)]
    )
    curves = results.plot_curves()
    sensitivity = results.plot_sensitivity()
    labels = [text.get_text() for text in curves.legends[0].get_texts()]
    assert labels[0] == "srnn, step_size=0.1"
    assert labels[-1] == "gru (1 of 1 runs diverged or failed)"
    assert [len(panel.lines) for panel in sensitivity.axes] == [2, 2, 1]
    for figure in (curves, sensitivity):
        figure.savefig(io.BytesIO())
