"""Invalidation of stored runs, and recovery from corrupt files and dead workers."""

import os
import shutil
import textwrap
import threading
import time

import gymnasium as gym
import numpy as np
import pytest
from distributed import LocalCluster
from support import R6, run_python

from psu_agents import Question, Sweep, load_results, run_sweep

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(Overriding environment|nothing could be|passed over)"
)

SCRIPT = """
    import gymnasium as gym, numpy as np
    import helper
    from psu_agents import Sweep, load_results, run_sweep

    GAIN = 1.0

    class Wave(gym.Env):
        observation_space, action_space = gym.spaces.Box(-9, 9, (1,), float), gym.spaces.Discrete(2)
        period = 7

        def __init__(self):
            self.table, self.noise = np.loadtxt("table.txt"), np.random.default_rng()

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.t = 0
            return np.zeros(1), {}

        def step(self, action):
            self.t += 1
            value = helper.shape(self.t / self.period) * self.table[self.t % 2]
            return np.array([value]), GAIN * value, False, False, {}

    class Doubled(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    gym.register("Inner-v0", "__main__:Wave", additional_wrappers=(Doubled.wrapper_spec(),))
    gym.register("Outer-v0", lambda: gym.wrappers.ClipReward(gym.make("Inner-v0"), -0.5, 0.5))
    sweep = Sweep("Outer-v0", "srnn", seeds=1, steps=300)
    assert set(run_sweep(sweep, "runs", jobs=JOBS).table["status"]) == {"done"}
    print(*sorted(load_results("runs").ranking()["runs"]))
"""


def run_quiet_sweep(sweep, output_directory=None, **options):
    return run_sweep(sweep, output_directory, **{"jobs": 1, "progress": False} | options)


def test_changed_environment_code_or_data_invalidates_stored_runs(tmp_path):
    files = {
        "script.py": textwrap.dedent(SCRIPT).replace("JOBS", "2"),
        "helper.py": "from math import sin as shape",
        "table.txt": "1 2",
    }
    edits = [
        ("", "", "1"),
        ("jobs=2", "jobs=1", "1"),
        ("seeds=1", "seeds=2", "2"),
        ("GAIN = 1.0", "GAIN = 2.0", "2 2"),
        ("period = 7", "period = 8", "2 2 2"),
        ("-0.5, 0.5", "-0.5, 0.6", "2 2 2 2"),
        ("sin as", "atan as", "2 2 2 2 2"),
        ("1 2", "1 3", "2 2 2 2 2 2"),
        ("2 * reward", "3 * reward", "2 2 2 2 2 2 2"),
    ]
    for old, new, expected_run_counts in edits:
        for name, text in files.items():
            files[name] = text.replace(old, new)
            (tmp_path / name).write_text(files[name])
        assert run_python("exec(open('script.py').read())", tmp_path) == expected_run_counts


@pytest.mark.parametrize(
    "env_id", [R6, "CartPole-v1", "FrozenLake-v1", "popgym:popgym-AutoencodeEasy-v0"]
)
def test_an_unchanged_environment_is_not_computed_again(env_id, tmp_path):
    first, second = (
        run_quiet_sweep(Sweep(env_id, "srnn", steps=100), tmp_path).table for _ in range(2)
    )
    assert first["seconds"].to_dict() == second["seconds"].to_dict()


def test_sweep_accepts_specs_entry_points_and_lambdas():
    def create_masked_env(keep, table):
        space = gym.spaces.Box(-9, 9, (2,))
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), keep, space)

    gym.register("Hidden-v0", create_masked_env, kwargs={"table": np.zeros((50, 50))})
    env_settings = {"keep": [lambda o: o[::2], lambda o: o[1::2]]}
    sweeps = [
        Sweep("Hidden-v0", "srnn", steps=500, env_settings=env_settings),
        Sweep([gym.spec("CartPole-v1"), "ringcompass_envs:RingWorld"], "srnn", steps=500),
        Sweep(R6, "srnn", steps=500, questions=[Question("q", lambda t: t.action)]),
    ]
    table = run_quiet_sweep(sweeps, jobs=2).table
    assert table["status"].tolist() == ["done"] * 5
    assert table["auc"].nunique() == 5


def test_duplicate_and_unrelated_files_are_ignored_and_corrupt_runs_recomputed(tmp_path):
    sweep = Sweep(R6, seeds=2, steps=2000)
    expected = run_quiet_sweep(sweep, tmp_path).table["auc"].sort_index()
    first, second = sorted(tmp_path.glob("*.run"))
    shutil.copy(first, tmp_path / f"{first.stem} (1).run")
    (tmp_path / f"._{first.name}").write_bytes(b"\0\5\26\7")
    (tmp_path / "notes.run").mkdir()
    with pytest.warns(UserWarning, match="passed over"):
        assert load_results(tmp_path).select(agent="Recommended").table["auc"].equals(expected)
    contents = second.read_bytes()
    for damaged in (contents.replace(b'"auc": 0', b'"auc": 1'), contents.replace(b"(2,)", b"(1,)")):
        second.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            load_results(tmp_path).curves()
        assert run_quiet_sweep(sweep, tmp_path).table["auc"].sort_index().equals(expected)
    shutil.copy(first, second)
    assert run_quiet_sweep(sweep, tmp_path).table["auc"].sort_index().equals(expected)


def register_process_logger(log_path, crash_seed=None, delay_seconds=0.0):
    class ProcessLoggerEnv(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            if seed == crash_seed:
                os._exit(1)
            time.sleep(delay_seconds)
            with open(log_path, "a") as file:
                print(os.getpid(), threading.get_ident(), file=file)
            return 0, {}

        def step(self, action):
            return int(action), 0.0, False, False, {}

    gym.register("ProcessLogger-v0", ProcessLoggerEnv, disable_env_checker=True)


def create_cluster(worker_count, **options):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        **options,
    )


def test_worker_crash_fails_only_its_run_and_is_retried_on_resume(tmp_path):
    register_process_logger(tmp_path / "log", crash_seed=1)
    for _ in range(2):
        table = run_quiet_sweep(
            Sweep("ProcessLogger-v0", "srnn", seeds=4, steps=20), tmp_path, jobs=2
        ).table
        assert table["status"].tolist() == ["done", "failed", "done", "done"]
        assert "worker died" in table["error"].iloc[1]


def test_dask_worker_crash_fails_only_its_run_and_caller_computes_nothing(tmp_path):
    register_process_logger(tmp_path / "log", crash_seed=0)
    with create_cluster(1, scheduler_kwargs={"allowed_failures": 0}) as cluster:
        sweep = Sweep("ProcessLogger-v0", "srnn", seeds=3, steps=20)
        table = run_quiet_sweep(sweep, scheduler=cluster.scheduler_address).table
    assert table["status"].tolist() == ["failed", "done", "done"]
    assert os.getpid() not in np.loadtxt(tmp_path / "log")[:, 0]


def test_dask_workers_that_join_late_are_used(tmp_path):
    def scale_up():
        while not (tmp_path / "log").exists():
            time.sleep(0.01)
        cluster.scale(3)

    register_process_logger(tmp_path / "log", delay_seconds=0.3)
    with create_cluster(1, processes=False, protocol="tcp") as cluster:
        threading.Thread(target=scale_up, daemon=True).start()
        run_quiet_sweep(
            Sweep("ProcessLogger-v0", "srnn", seeds=24, steps=20),
            scheduler=cluster.scheduler_address,
        )
    assert len(set((tmp_path / "log").read_text().splitlines())) == 3
