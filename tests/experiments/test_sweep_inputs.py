"""A run is stored only under the data and code that it was computed from."""

import importlib
import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import R6

from psu_agents import Sweep, run_sweep

pytestmark = pytest.mark.filterwarnings("ignore:.*(Overriding environment|nothing could be)")

POMDP = """discount: 0.5
values: reward
states: 2
actions: 1
observations: 2
T: * uniform
O: * uniform
R: * : * : * : * 1
"""
MODULE = """
import gymnasium as gym
import numpy as np

GAIN, CALL_COUNT, CACHE = 1.0, 0, {}

class FileEnv(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (1,), float), gym.spaces.Discrete(1)

    def __init__(self):
        self.levels = np.loadtxt("levels.txt")
        self.coin, self.cache = np.random.default_rng().random() < 0.5, CACHE

    def reset(self, *, seed=None, options=None):
        global CALL_COUNT
        CALL_COUNT += 1
        CACHE[CALL_COUNT] = seed
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        from input_helper import OFFSETS
        return GAIN * self.np_random.choice(self.levels, 1) + OFFSETS[0], 0.0, False, False, {}
"""
FILES = {
    "data.csv": "level\n" + "1\n2\n4\n" * 30,
    "model.pomdp": POMDP,
    "levels.txt": "1 2",
    "input_env.py": MODULE,
    "input_helper.py": "OFFSETS = [1]",
}
DATA_CASES = {
    "data.csv": ("Series-v0", {"data": "data.csv"}),
    "model.pomdp": ("POMDP-v0", {"path": "model.pomdp"}),
    "levels.txt": ("FileEnv-v0", {}),
}


def write_files(directory):
    directory.mkdir(exist_ok=True)
    for name, text in FILES.items():
        (directory / name).write_text(text)


def edit_file(path):
    Path(path).write_text(FILES[Path(path).name].replace("1\n", "3\n").replace("1 2", "1 3"))


def build_sweep(file_name="levels.txt", **options):
    env_id, env_settings = DATA_CASES[file_name]
    return Sweep(env_id, "srnn", steps=50, env_settings=env_settings, **options)


def compute_table(sweep, **options):
    return run_sweep(sweep, "runs", **{"jobs": 1, "progress": False} | options).table


def count_stored_runs():
    return len(list(Path("runs").glob("*.run")))


@pytest.fixture(autouse=True)
def _caller_directory(tmp_path, monkeypatch):
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    gym.register("FileEnv-v0", "input_env:FileEnv")
    yield
    del gym.registry["FileEnv-v0"]
    for name in ("input_env", "input_helper"):
        sys.modules.pop(name, None)


def test_dask_worker_must_have_the_callers_files_and_modules(tmp_path):
    worker_directory = tmp_path / "worker"
    write_files(worker_directory)
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        client.run(os.chdir, worker_directory)
        scheduler = cluster.scheduler_address
        for name in DATA_CASES:
            edit_file(worker_directory / name)
            error = compute_table(build_sweep(name), scheduler=scheduler)["error"].item()
            assert f"{name.removesuffix('.txt')} differs" in error
            (worker_directory / name).unlink()
            assert name in compute_table(build_sweep(name), scheduler=scheduler)["error"].item()
        assert count_stored_runs() == 0

        write_files(worker_directory)
        compute_table([build_sweep(name, seeds=2) for name in DATA_CASES], scheduler=scheduler)
        assert count_stored_runs() == 6

        Path("input_helper.py").write_text("OFFSETS = [2]")
        importlib.reload(sys.modules["input_helper"])
        error = compute_table(build_sweep(), scheduler=scheduler)["error"].item()
        assert "module 'input_helper' differs" in error
        client.run(lambda: importlib.reload(sys.modules["input_helper"]) and None)
        assert compute_table(build_sweep(), scheduler=scheduler)["status"].item() == "done"


def create_hook_wrapper(hook):
    """Return a wrapper that calls ``hook`` when the run with seed 1 begins."""

    class HookWrapper(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            if seed == 1:
                hook()
            return self.env.reset(seed=seed, options=options)

    return HookWrapper


@pytest.mark.parametrize("change", [edit_file, lambda _: os.chdir("other")])
@pytest.mark.parametrize("file_name", DATA_CASES)
def test_runs_after_a_change_of_file_or_directory_are_not_stored(file_name, change, tmp_path):
    write_files(tmp_path / "other")
    edit_file(tmp_path / "other" / file_name)
    sweep = build_sweep(file_name, seeds=3, wrappers=create_hook_wrapper(lambda: change(file_name)))
    table = run_sweep(sweep, tmp_path / "runs", jobs=1, progress=False).table
    assert table["status"].iloc[[0, 2]].tolist() == ["done", "failed"]
    assert not (tmp_path / "runs" / f"{table.index[2]}.run").exists()


@pytest.mark.parametrize("member", ["GAIN", "FileEnv.step"])
def test_local_worker_rejects_a_module_that_differs_from_the_imported_one(member):
    module = importlib.import_module("input_env")
    if member == "GAIN":
        module.GAIN = 2.0
    else:
        Path("input_env.py").write_text(MODULE.replace("+ OFFSETS", "- OFFSETS"))
    assert f"input_env.{member} differs" in compute_table(build_sweep(), jobs=2)["error"].item()
    assert count_stored_runs() == 0


def test_random_attributes_counters_and_caches_are_not_mismatches():
    assert set(compute_table(build_sweep(seeds=8))["status"]) == {"done"}


def test_file_named_by_a_learners_setting_is_part_of_the_key(monkeypatch, tmp_path):
    class FileLearner:
        def __init__(self, env, questions, seed, paths):
            self.questions = questions
            self.level = np.loadtxt(os.path.expanduser(paths[0]))[1]

        def reset(self, *args, **kwargs):
            return np.full(len(self.questions), self.level)

        step = reset

    monkeypatch.setenv("HOME", str(tmp_path))
    sweep = Sweep(R6, FileLearner, {"paths": [["~/levels.txt"]]}, steps=50)
    first_error = compute_table(sweep)["auc"].item()
    edit_file("levels.txt")
    assert compute_table(sweep)["auc"].item() > first_error + 0.5
