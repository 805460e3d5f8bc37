"""Each public interface on small and large inputs: python -m benchmarks.scaling [part …]"""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.report import Benchmark, run_parts
from benchmarks.scaling.policies import time_policies
from benchmarks.scaling.tables import time_tables
from benchmarks.timing import (
    make_interface_timers,
    make_questions,
    measure_microseconds,
    time_env_step,
)
from psu_agents import Sweep, load_results, make_agent, run_sweep

RING = "RingWorld-v0"
C9 = "CompassWorld-C9-v0"


def _time_world(env_id: str, size: int, question_count: int) -> dict[str, object]:
    questions = make_questions(question_count) if question_count > 45 else None
    make_env = partial(gym.make, env_id, size=size, questions=questions, render_mode="rgb_array")
    env = make_env()
    vector_env = gym.make_vec(env_id, 256, size=size, questions=questions)
    return {
        "env": env_id,
        "states": len(env.unwrapped.answers),
        "questions": question_count,
        "make_ms": measure_microseconds(make_env, 1, 1) / 1000,
        "step_us": time_env_step(env, 5000),
        "step_256_us": time_env_step(vector_env, 200),
        "render_ms": measure_microseconds(env.render, 1) / 1000,
    }


def time_worlds(benchmark: Benchmark) -> pd.DataFrame:
    """Time worlds by size and question count. ``gym.make`` includes the oracle's solve."""
    cases = [(RING, size, 6) for size in (5, 10_000, 100_000)]
    cases += [(C9, size, 45) for size in (6, 19, 60)]
    cases += [(C9, 6, question_count) for question_count in (200, 2000)]
    return pd.DataFrame(_time_world(*case) for case in benchmark.limit_cases(cases))


def _time_agent(
    benchmark: Benchmark, name: str, hidden_size: int, question_count: int, use_functions: bool
) -> dict[str, object]:
    env = gym.make(C9, questions=make_questions(question_count, use_functions))
    max_steps = benchmark.limit_steps(20_000)
    with tempfile.TemporaryDirectory() as directory:
        timers = make_interface_timers(env, name, hidden_size, Path(directory, "agent"), max_steps)
        times = {f"{interface}_us": min(timer(), timer()) for interface, timer in timers.items()}
    return {
        "agent": name,
        "units": hidden_size,
        "questions": f"{question_count} functions" if use_functions else question_count,
        "weights": make_agent(env, name, hidden_size=hidden_size).weight_count,
        **times,
    }


def time_agents(benchmark: Benchmark) -> pd.DataFrame:
    """Time each interface of an agent by hidden size and question count."""
    cases = [(hidden_size, 45, False) for hidden_size in (3, 17, 100, 500)]
    cases += [(64, question_count, False) for question_count in (1, 200, 2000)]
    cases += [(64, 10, True)]
    return pd.DataFrame(
        _time_agent(benchmark, name, *case)
        for name in ("psu-lstm", "psu-memory")
        for case in benchmark.limit_cases(cases)
    )


def time_sweeps(benchmark: Benchmark) -> pd.DataFrame:
    """Time sweeps in wall-clock seconds. The large directories contain runs of one step."""
    rows = []

    @contextmanager
    def record_time(operation: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        rows.append((operation, time.perf_counter() - start))

    seed_count = benchmark.limit_steps(24, 2)
    sweep = Sweep(C9, "psu-srnn", {"hidden_size": 60}, seed_count, benchmark.limit_steps(3e6))
    with tempfile.TemporaryDirectory() as directory:
        for n_jobs in (1, 2):
            with record_time(f"24 runs on C9, {n_jobs} jobs"):
                results = run_sweep(sweep, Path(directory, str(n_jobs)), jobs=n_jobs)
        with record_time("plot their curves"):
            results.plot_curves().savefig(io.BytesIO())
        for run_count in benchmark.limit_cases((5000, 50_000)):
            step_sizes = np.linspace(0.1, 1, benchmark.limit_steps(run_count // 25, 2))
            run_directory = Path(directory, str(run_count))
            run_sweep(Sweep(RING, "srnn", {"step_size": step_sizes}, 25, 1), run_directory)
            with record_time(f"load and rank {run_count:,} runs"):
                load_results(run_directory).ranking()
    return pd.DataFrame(rows, columns=["operation", "seconds"])


PARTS = {
    "worlds": time_worlds,
    "agents": time_agents,
    "policies": time_policies,
    "tables": time_tables,
    "sweeps": time_sweeps,
}

if __name__ == "__main__":
    run_parts(__doc__, "scaling", PARTS)
