"""Training runs in a ``RunStore``, keyed by their configuration and by a hash of their code."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.policies.tasks import PRESETS, Task
from benchmarks.policies.training import (
    ABLATIONS,
    DECILES,
    HAND_BUILT,
    MEMORYLESS,
    PSU,
    make_env,
    train_policy,
)
from psu_agents import RunStore, hash_code

KEY_COLUMNS = ["task", "preset", "method", "seed", "steps"]
_BASELINE_MODULES = ("belief.py", "recurrent.py", "training.py")
_BASELINE_PACKAGES = (
    "gymnasium",
    "minigrid",
    "popgym",
    "sb3-contrib",
    "stable-baselines3",
    "torch",
)


class Job(NamedTuple):
    task: Task
    method: str
    seed: int
    steps: int


def _hash_all_code(task: Task) -> str:
    """Hash the library, the training code and the environment of ``task``."""
    with make_env(task, MEMORYLESS) as env:
        return hash_code(train_policy, env.unwrapped.spec, _hash_baseline_code())


def _hash_baseline_code() -> str:
    """Hash the training code and the packages that it uses, but not the library."""
    sources = [Path(__file__).with_name(name).read_text("utf-8") for name in _BASELINE_MODULES]
    versions = [version(package) for package in _BASELINE_PACKAGES]
    return hashlib.sha256(repr([sources, versions]).encode()).hexdigest()[:16]


def _make_configurations(jobs: list[Job], is_custom_env: bool) -> list[dict[str, Any]]:
    task_hashes = {task: _hash_all_code(task) for task in dict.fromkeys(job.task for job in jobs)}
    baseline_hash = _hash_baseline_code()
    return [
        {
            "env": task.env_id,
            "size": task.size,
            "preset": task.preset,
            "settings": PRESETS[task.preset],
            "method": method,
            "seed": seed,
            "steps": steps,
            "code": task_hashes[task]
            if method in (PSU, HAND_BUILT, *ABLATIONS) or is_custom_env
            else baseline_hash,
        }
        for task, method, seed, steps in jobs
    ]


def _train_and_store(directory: Path, job: Job, configuration: dict[str, Any]) -> None:
    returns, seconds = train_policy(*job)
    outcome = {"status": "done", "seconds": seconds}
    RunStore(directory).write(configuration, outcome, {"return": returns})


def run_jobs(
    directory: Path, jobs: list[Job], n_jobs: int, is_custom_env: bool = False
) -> pd.DataFrame:
    """Train the ``jobs`` that are not stored in ``directory``, and return a row for each job.

    Args:
        n_jobs: the number of processes. With 0 nothing is trained, and missing runs have no row.
        is_custom_env: whether the environment is the user's. Its code may change, so the
            baselines are then keyed by ``hash_code`` too.
    """
    directory.mkdir(parents=True, exist_ok=True)
    store = RunStore(directory)
    keyed_jobs = list(zip(jobs, _make_configurations(jobs, is_custom_env), strict=True))
    missing = [(job, key) for job, key in keyed_jobs if store.read(key) is None]
    if missing and n_jobs:
        parallel = Parallel(n_jobs, batch_size=1, verbose=10)
        parallel(delayed(_train_and_store)(directory, job, key) for job, key in missing)
    rows = []
    for (task, method, seed, steps), key in keyed_jobs:
        if (stored := store.read(key)) is not None:
            returns = stored.curves["return"].round(4)
            seconds = round(stored.outcome["seconds"], 1)
            rows.append((task.name, task.preset, method, seed, steps, *returns, seconds))
    return pd.DataFrame(rows, columns=[*KEY_COLUMNS, *DECILES, "seconds"])


def update_report(path: Path, runs: pd.DataFrame) -> None:
    """Write ``runs`` into the CSV report at ``path``, and keep the rows of other parts."""
    if path.exists():
        runs = pd.concat([pd.read_csv(path, dtype={"task": str}), runs])
    path.parent.mkdir(parents=True, exist_ok=True)
    runs.drop_duplicates(KEY_COLUMNS, keep="last").to_csv(path, index=False)
