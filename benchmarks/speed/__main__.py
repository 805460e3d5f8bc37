"""Speed against baselines, on one core: python -m benchmarks.speed [part …]

Each figure is the minimum CPU time of a few repeats, and excludes compilation on both sides.
Linux only, because it sets its CPU affinity.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.report import Benchmark, run_parts
from benchmarks.speed.cells import time_custom_cells
from benchmarks.thesis.settings import BEST_SETTINGS, SCENARIOS
from benchmarks.timing import measure_microseconds, time_agent_step, time_env_step
from psu_agents import make_agent, run

BATCH_SIZES = (1, 4, 30, 128, 512)
UNROLL_FACTORS = (2, 4, 8)
MAX_BATCH_WEIGHTS = 2_000_000  # over all runs of a batch; more do not fit in any CPU cache
C9 = SCENARIOS["C9"]


def _compare_with_jax(
    benchmark: Benchmark, scenario: str, name: str | None, settings: dict[str, Any]
) -> dict[str, Any]:
    from benchmarks.speed import jax_baseline

    env = gym.make(SCENARIOS[scenario])
    build_agent = partial(make_agent, env, name, seed=0, **settings)
    agent = build_agent()
    length_multiple = 10 * agent.config.get("window", 10)
    step_size = min(agent.config["step_size"], 0.1)  # larger ones amplify rounding errors
    max_error = jax_baseline.compute_max_error(
        env, build_agent(step_size=step_size), 8 * length_multiple
    )
    if max_error > 1e-3:
        raise RuntimeError(f"the predictions of {name} in JAX differ by {max_error}, over 1e-3")
    steps = benchmark.limit_steps(500_000 if scenario.startswith("R") else 50_000)
    library_us = measure_microseconds(lambda: run(build_agent(), env, steps, seed=0), steps)

    def time_jax(batch_size: int, unroll: int) -> float:
        length = length_multiple * max(steps // (5 * batch_size * length_multiple), 5)
        run_batch = jax_baseline.compile_runs(env, build_agent(), length, batch_size, unroll)
        return measure_microseconds(run_batch, length * batch_size, 2)

    jax_times = {
        (batch_size, 1): time_jax(batch_size, 1)
        for batch_size in benchmark.limit_cases(BATCH_SIZES)
        if batch_size <= 4 or batch_size * agent.weight_count <= MAX_BATCH_WEIGHTS
    }
    batch_size, _ = min(jax_times, key=jax_times.__getitem__)
    for unroll in benchmark.limit_cases(UNROLL_FACTORS):
        jax_times[batch_size, unroll] = time_jax(batch_size, unroll)
        if jax_times[batch_size, unroll] > 1.05 * min(jax_times.values()):
            break
    _, unroll = min(jax_times, key=jax_times.__getitem__)
    return {
        "scenario": scenario,
        "agent": agent.config["name"],
        "hidden_size": agent.config["hidden_size"],
        "library_us": library_us,
        "jax_us": jax_times[batch_size, unroll],
        "jax_batch": batch_size,
        "jax_unroll": unroll,
        "ratio": jax_times[batch_size, unroll] / library_us,
    }


def time_thesis_learners(benchmark: Benchmark) -> pd.DataFrame:
    """Time ``make_agent`` plus ``run`` against JAX, at the thesis's 28 best settings."""
    table = pd.DataFrame(
        _compare_with_jax(benchmark, scenario, name, settings)
        for (scenario, name), settings in benchmark.limit_cases(BEST_SETTINGS.items())
    )
    ratios = table["ratio"]
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.2f}, minimum {ratios.min():.2f}")
    return table


def time_recommended(benchmark: Benchmark) -> pd.DataFrame:
    """Time the recommended learner, and its GRU alone, against JAX."""
    names = benchmark.limit_cases(("recommended", "psu-action-gru"))
    return pd.DataFrame(_compare_with_jax(benchmark, "C9", name, {}) for name in names)


def time_interfaces(benchmark: Benchmark) -> pd.DataFrame:
    """Time one call of each interface against what a user would otherwise call."""
    steps = benchmark.limit_steps(20_000)
    torch_steps = benchmark.limit_steps(600, 20)
    rows = []
    for scenario, name in [("R6", "psu-lstm"), ("C9", "psu-lstm"), ("C9", "recommended")]:
        settings = BEST_SETTINGS.get((scenario, name), {})
        time_step = partial(time_agent_step, SCENARIOS[scenario], name, **settings)
        kernel_us = time_step(steps)
        torch_us = time_step(torch_steps, backend="torch")
        rows.append((f"agent.step, {name} on {scenario}", kernel_us, "the torch backend", torch_us))

    lake_us = time_env_step(gym.make("FrozenLake-v1"), steps)
    rows.append(("env.step on C9", time_env_step(gym.make(C9), steps), "FrozenLake-v1", lake_us))
    native_us = time_env_step(gym.make_vec(C9, 256, "vector_entry_point"), steps // 10)
    sync_us = time_env_step(gym.make_vec(C9, 256, "sync"), torch_steps // 6)
    rows.append(("step of 256 worlds", native_us, "SyncVectorEnv", sync_us))

    cartpole = gym.make("CartPole-v1")
    env_us = time_env_step(cartpole, steps)
    run_us = measure_microseconds(
        lambda: run(make_agent(cartpole, seed=0), cartpole, 2 * steps, seed=0), 2 * steps
    )
    step_us = time_agent_step("CartPole-v1", None, steps)
    rows.append(("run on CartPole, minus its env.step", run_us - env_us, "its env.step", env_us))
    rows.append(("agent.step on CartPole", step_us, "its env.step", env_us))
    table = pd.DataFrame(rows, columns=["call", "library_us", "baseline", "baseline_us"])
    return table.assign(ratio=table["baseline_us"] / table["library_us"])


def _measure_process(*arguments: str, **environment: str) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes of a new Python process."""
    child = subprocess.Popen(
        [sys.executable, *arguments], env=os.environ | environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"python {' '.join(arguments)} failed with wait status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _format_run_script(name: str, steps: int) -> str:
    return (
        "import gymnasium as gym; from psu_agents import make_agent, run;"
        f"env = gym.make({C9!r}); run(make_agent(env, {name!r}), env, {steps})"
    )


def measure_startup(benchmark: Benchmark) -> pd.DataFrame:
    """Measure new processes: imports, compilation into an empty cache, and peak memory."""
    # A child's peak memory is at least its parent's, which exceeds that of these two.
    rows = [
        ("import ringcompass_envs", _measure_process("-c", "import ringcompass_envs")[0], np.nan),
        ("psu-agents --help", _measure_process("-m", "psu_agents", "--help")[0], np.nan),
    ]
    for name in benchmark.limit_cases(("psu-lstm", "recommended"), 0):
        with tempfile.TemporaryDirectory() as cache:
            for cache_state in ("cold", "warm"):
                usage = _measure_process("-c", _format_run_script(name, 10), NUMBA_CACHE_DIR=cache)
                rows.append((f"{name}, 10 steps, {cache_state} cache", *usage))
    _measure_process("-c", _format_run_script("psu-lstm", 10))  # fills the default cache
    for steps in benchmark.limit_cases((100_000, 3_000_000)):
        usage = _measure_process("-c", _format_run_script("psu-lstm", steps))
        rows.append((f"psu-lstm, {steps:,} steps", *usage))
    return pd.DataFrame(rows, columns=["process", "seconds", "peak_mb"])


def time_cpu_targets(benchmark: Benchmark) -> pd.DataFrame:
    """Measure microseconds per step on C9 with the kernels compiled for older x86 targets."""
    targets = {
        "native": {},
        "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""},
        "generic": {"NUMBA_CPU_NAME": "generic"},
    }
    rows = []
    for target, environment in benchmark.limit_cases(targets.items()):
        for name in ("psu-lstm", "psu-action-gru"):
            script = (
                f"{_format_run_script(name, 10)};"
                f"result = run(make_agent(env, {name!r}, seed=0), env, 1e5, seed=0);"
                "print(result.seconds / result.steps * 1e6, result.auc)"
            )
            command = [sys.executable, "-c", script]
            output = subprocess.check_output(command, env=os.environ | environment)
            rows.append((target, name, *map(float, output.split())))
    return pd.DataFrame(rows, columns=["target", "agent", "step_us", "auc"])


PARTS = {
    "startup": measure_startup,  # first, while this process is small
    "interfaces": time_interfaces,
    "cells": time_custom_cells,
    "cpu_targets": time_cpu_targets,
    "thesis": time_thesis_learners,
    "recommended": time_recommended,
}

if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # JAX and torch size their pools by it
    os.environ["JAX_PLATFORMS"] = "cpu"
    run_parts(__doc__, "speed", PARTS)
