"""Stochastic worlds: python -m benchmarks.pomdps [part …] --files DIRECTORY

DIRECTORY holds the standard problems in Cassandra's format, such as those in gym_pomdps/pomdps
of github.com/abaisero/gym-pomdps. A prefix on a file's name is ignored.
"""

import time
import tracemalloc
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.report import Benchmark, make_benchmark, make_parser, parse_parts
from benchmarks.timing import measure_microseconds, time_env_step
from psu_agents import Transitions, make_agent, run
from ringcompass_envs import read_pomdp, solve

PROBLEMS = ("tiger", "network", "4x4", "hallway", "loadunload")
LEARNERS = ("psu-memory", "psu-action-gru", "psu-lstm", "lstm", "psu-gru", "psu-srnn", "predictive")
SEEDS = range(100, 103)

type Files = dict[str, Path]


def _compute_relative_rmse(
    env: gym.Env, name: str, seed: int, steps: Transitions, true_values: Any
) -> float:
    predictions = make_agent(env, name, seed=seed).learn(steps)
    last_tenth = np.s_[-len(predictions) // 10 :, : env.observation_space.shape[0]]
    expected = true_values[last_tenth]
    mean_squared_error = ((predictions[last_tenth] - expected) ** 2).mean()
    return float(np.sqrt(mean_squared_error / expected.var(axis=0).mean()))


def _collect_transitions(env: gym.Env, step_count: int, seed: int) -> tuple[Transitions, Any]:
    """Return the transitions of a uniform policy, and ``gvf_expected`` after each."""
    first_observation = env.reset(seed=seed)[0]
    actions = np.random.default_rng(seed).integers(env.action_space.n, size=step_count)
    results = [
        (observation, reward, info["gvf_expected"])
        for observation, reward, *_, info in map(env.unwrapped.step, actions.tolist())
    ]
    next_observations, rewards, true_values = map(np.array, zip(*results, strict=True))
    observations = np.vstack([first_observation, next_observations[:-1]])
    done = np.zeros(step_count, bool)
    return Transitions(observations, actions, rewards, next_observations, done, done), true_values


def measure_learning(benchmark: Benchmark, files: Files) -> pd.DataFrame:
    """The RMSE against the exact probabilities of the next symbol, over the best constant's, in the
    last tenth of 200,000 random steps. Each learner has its defaults and the world's questions."""
    rows = []
    for (problem, path), seed in product(files.items(), benchmark.limit_cases(SEEDS)):
        env = gym.make("POMDP-v0", path=path)
        steps, true_values = _collect_transitions(env, benchmark.limit_steps(2e5), seed)
        for name in benchmark.limit_cases(LEARNERS, 2):
            rows.append(
                (name, problem, _compute_relative_rmse(env, name, seed, steps, true_values))
            )
    table = pd.DataFrame(rows, columns=["agent", "problem", "score"])
    return table.pivot_table("score", "agent", "problem", sort=False).reset_index()


def measure_speed(benchmark: Benchmark, files: Files) -> pd.DataFrame:
    """Microseconds per step, with FrozenLake or the learner as baseline. ``make`` is in seconds."""
    step_count = benchmark.limit_steps(20_000)
    hallway = gym.make("POMDP-v0", path=files["hallway"])
    frozen_lake_time = time_env_step(gym.make("FrozenLake-v1"), step_count)
    steps, _ = _collect_transitions(hallway, step_count, 0)
    create_agent = partial(make_agent, hallway, seed=0)
    learn_time = measure_microseconds(lambda: create_agent().learn(steps), step_count)
    run_time = measure_microseconds(lambda: run(create_agent(), hallway, step_count), step_count)
    rows = [
        ("env.step on hallway", time_env_step(hallway, step_count), frozen_lake_time),
        ("run on it", run_time, learn_time),
    ]
    for size in benchmark.limit_cases((100, 1000, 10_000, 100_000)):
        make_env = partial(gym.make, "RingWorld-v0", size=size, slip=0.1)
        rows.append((f"make, ring of {size:,}", measure_microseconds(make_env, 10**6), np.nan))
        step_time = time_env_step(make_env(), benchmark.limit_steps(1000))
        rows.append((f"env.step, ring of {size:,}", step_time, frozen_lake_time))
    return pd.DataFrame(rows, columns=["what", "ours", "beside"])


def measure_opening(benchmark: Benchmark, files: Files) -> pd.DataFrame:
    """The seconds and the peak memory of ``gym.make`` on each file, or its error."""
    rows: list[dict[str, Any]] = []
    for path in sorted(files["hallway"].parent.glob("*.[pP][oO][mM][dD][pP]")):
        make_env = partial(gym.make, "POMDP-v0", path=path)
        row: dict[str, Any] = {"file": path.name}
        rows.append(row)
        try:
            row["states"] = len(make_env().unwrapped.answers)
        except ValueError as error:
            row["refused"] = str(error).removeprefix(f"{path}, ")
            continue
        row["seconds"] = measure_microseconds(make_env, 10**6)
        tracemalloc.start()
        make_env()
        row["peak_mb"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    return pd.DataFrame(rows)


def measure_scaling(benchmark: Benchmark, files: Files) -> pd.DataFrame:
    """The seconds to read and to solve a random POMDP with two successors per state and action."""
    rows = []
    for state_count in benchmark.limit_cases((1000, 10_000, 100_000)):
        with TemporaryDirectory() as directory:
            path = Path(directory) / "random.pomdp"
            _write_random_pomdp(path, state_count)
            start_time = time.process_time()
            world = read_pomdp(path)
        read_end_time = time.process_time()
        solve(world)
        rows.append((state_count, read_end_time - start_time, time.process_time() - read_end_time))
    return pd.DataFrame(rows, columns=["states", "read_seconds", "solve_seconds"])


def _write_random_pomdp(path: Path, state_count: int) -> None:
    generator = np.random.default_rng(0)
    first = generator.integers(state_count, size=(state_count, 3))
    second = (first + generator.integers(1, state_count, size=first.shape)) % state_count
    with path.open("w", encoding="utf-8") as file:
        file.write(f"discount: 0.95 states: {state_count} actions: 3 observations: 10\n")
        file.write("R: * : 0 : * : * 1\n")
        for state in range(state_count):
            file.write(f"O: * : {state} : {state % 10} 1\n")
            for action in range(3):
                file.write(f"T: {action} : {state} : {first[state, action]} 0.7\n")
                file.write(f"T: {action} : {state} : {second[state, action]} 0.3\n")


def measure_belief_drift(benchmark: Benchmark, files: Files) -> pd.DataFrame:
    """The extremes of Hallway's belief over 10,000,000 steps."""
    env = gym.make("POMDP-v0", path=files["hallway"]).unwrapped
    start_time = time.process_time()
    generator = np.random.default_rng(0)
    max_sum_error = 0.0
    min_probability = 0.0
    min_true_probability = 1.0
    env.reset(seed=0)
    for _ in range(benchmark.limit_steps(1000, 1)):
        actions = generator.integers(env.action_space.n, size=10_000).tolist()
        results = [(info["belief"], info["state"]) for *_, info in map(env.step, actions)]
        beliefs, states = map(np.array, zip(*results, strict=True))
        true_probabilities = beliefs[np.arange(len(states)), states]
        max_sum_error = np.maximum(max_sum_error, abs(beliefs.sum(axis=1) - 1).max())
        min_probability = np.minimum(min_probability, beliefs.min())
        min_true_probability = np.minimum(min_true_probability, true_probabilities.min())
    row = max_sum_error, min_probability, min_true_probability, time.process_time() - start_time
    return pd.DataFrame(
        [row], columns=["sum_error", "min_belief", "min_true_state_belief", "seconds"]
    )


def _find_files(benchmark: Benchmark, directory: Path | None) -> Files:
    if benchmark.smoke_test:
        benchmark.output_directory.mkdir(parents=True, exist_ok=True)
        path = benchmark.output_directory / "synthetic.pomdp"
        text = "states: 2 actions: 1 observations: 2 T: 0 .9 .1 .1 .9 O: 0 identity"
        path.write_text(text, "utf-8")
        return {"hallway": path}
    matches = {
        name: sorted(directory.glob(f"*{name}.pomdp")) if directory else [] for name in PROBLEMS
    }
    if missing := [f"{name}.pomdp" for name, paths in matches.items() if not paths]:
        raise SystemExit(f"--files must name a directory with {', '.join(missing)}; see --help")
    return {name: paths[0] for name, paths in matches.items()}


def main() -> None:
    parts = {
        "opening": measure_opening,
        "scaling": measure_scaling,
        "speed": measure_speed,
        "learning": measure_learning,
        "endless": measure_belief_drift,
    }
    parser = make_parser(__doc__)
    parser.add_argument("--files", type=Path, metavar="DIRECTORY")
    options, part_names = parse_parts(parser, list(parts))
    benchmark = make_benchmark("pomdps", options.smoke_test)
    files = _find_files(benchmark, options.files)
    for name in part_names:
        benchmark.save_table(parts[name](benchmark, files), name)


if __name__ == "__main__":
    main()
