"""Worker processes follow joblib's conventions."""

import json
import multiprocessing
import os

import pytest
from joblib import ParallelBackendBase, cpu_count
from support import R6

from psu_agents import Sweep, run_sweep


def run_and_record_process(log_path):
    """Run a sweep with ``jobs=2``, and return the pid and thread limits of its process."""

    def record_process(env):
        limits = {name: os.getenv(name) for name in ParallelBackendBase.MAX_NUM_THREADS_VARS}
        log_path.write_text(json.dumps([os.getpid(), limits]))
        return env

    sweep = Sweep(R6, "srnn", steps=50, wrappers=record_process)
    assert run_sweep(sweep, jobs=2, progress=False).table["status"].item() == "done"
    return json.loads(log_path.read_text())


def test_workers_inherit_thread_limits_and_get_defaults_for_the_rest(tmp_path, monkeypatch):
    *limited, unset = ParallelBackendBase.MAX_NUM_THREADS_VARS
    expected = dict.fromkeys(limited, "1")
    for name, value in expected.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv(unset, raising=False)
    pid, variables = run_and_record_process(tmp_path / "log")
    assert pid != os.getpid()
    assert expected.items() <= variables.items()
    assert variables[unset] == str(cpu_count())


def test_daemon_process_runs_the_sweep_serially(tmp_path, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with pytest.warns(UserWarning, match="n_jobs=1"):
        assert run_and_record_process(tmp_path / "log")[0] == os.getpid()
