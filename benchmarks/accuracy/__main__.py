"""The recommended learner's prediction error: python -m benchmarks.accuracy [part …]

Sweeps are stored in runs/, so an interrupted part resumes.
"""

from dataclasses import replace
from itertools import product

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.report import RESULTS_DIRECTORY, Benchmark, run_parts
from benchmarks.thesis.settings import (
    BEST_SETTINGS,
    LEARNERS,
    SCENARIO_NAMES,
    SCENARIOS,
    TEST_SEEDS,
    make_sweep,
)
from psu_agents import Agent, Observation, Question, Sweep, SweepResults, make_agent, run, run_sweep
from ringcompass_envs import NEXT, PREVIOUS

DEFAULT_CONFIG = make_agent(gym.make(SCENARIOS["R6"])).config
RECOMMENDED = DEFAULT_CONFIG["name"]
ABLATION_SEEDS = range(2)

ABLATIONS = {
    "recommended": (RECOMMENDED, {}),
    "psu-action-gru": ("psu-action-gru", {}),
    "psu-gru": ("psu-gru", {}),
    "BPTT length 4": (RECOMMENDED, {"window": 4}),
    "BPTT length 32": (RECOMMENDED, {"window": 32}),
    "SGD": (RECOMMENDED, {"optimizer": "sgd", "step_size": [0.03, 0.1, 0.3]}),
    "squared loss": (RECOMMENDED, {"loss": "squared"}),
    "no Polyak averaging": (RECOMMENDED, {"averaging": 0}),
    "no update clipping": (RECOMMENDED, {"step_limit": 0}),
    "no change detection": (RECOMMENDED, {"adaptation": 0}),
    "no cold-start loss": (RECOMMENDED, {"practice": 0}),
    "no repeated cold starts": (RECOMMENDED, {"rehearsal": 0}),
    "TD lambda 0.8": (RECOMMENDED, {"trace": 0.8}),
}


def _run_sweeps(benchmark: Benchmark, *sweeps: Sweep) -> SweepResults:
    if benchmark.smoke_test:
        sweeps = tuple(replace(sweep, seeds=1, steps=200) for sweep in sweeps)
    return run_sweep(sweeps, benchmark.run_directory, jobs=1 if benchmark.smoke_test else -1)


def _read_best_thesis_learners() -> pd.DataFrame:
    """Return each scenario's row with the lowest AUC from ``benchmarks.thesis headline``."""
    table = pd.read_csv(RESULTS_DIRECTORY / "thesis/headline.csv").sort_values("auc")
    return table.drop_duplicates("scenario").set_index("scenario")


def compare_auc(benchmark: Benchmark) -> pd.DataFrame:
    """Compare the AUC with that of the best thesis learner at the thesis's best setting."""
    sweeps = (
        Sweep(env_id, seeds=TEST_SEEDS[: 5 if scenario.startswith("C") else 15])
        for scenario, env_id in SCENARIOS.items()
    )
    ranking = _run_sweeps(benchmark, *sweeps).ranking()
    scenarios = ranking["env"].map(SCENARIO_NAMES).rename("scenario")
    recommended = ranking.set_index(scenarios)[["auc", "auc_se"]]
    baseline = _read_best_thesis_learners().loc[recommended.index]
    ratio = baseline["auc"] / recommended["auc"]
    relative_se = np.hypot(*(table["auc_se"] / table["auc"] for table in (recommended, baseline)))
    print(f"geometric mean {np.exp(np.log(ratio).mean()):.1f}")
    return recommended.assign(
        baseline=baseline["agent"],
        baseline_auc=baseline["auc"],
        ratio=ratio,
        ratio_se=ratio * relative_se,
    ).reset_index()


def plot_learning_curves(benchmark: Benchmark) -> pd.DataFrame:
    """Plot the recommended learner and the best thesis learner, over five seeds."""
    baselines = _read_best_thesis_learners()["agent"]
    sweeps = [
        make_sweep(scenario, name, BEST_SETTINGS.get((scenario, name), {}), TEST_SEEDS[:5])
        for scenario in SCENARIOS
        for name in (RECOMMENDED, baselines[scenario])
    ]
    results = _run_sweeps(benchmark, *sweeps)
    benchmark.save_figure(results.plot_curves(), "curves")
    return results.ranking()[["env", "agent", "runs", "speed", "accuracy"]]


def measure_nonstationarity(benchmark: Benchmark) -> pd.DataFrame:
    """Grow the ring to 7 states after 1,000,000 steps of R6, and measure the RMSE afterwards."""
    old_env = gym.make(SCENARIOS["R6"])
    new_env = gym.make(SCENARIOS["R6"], size=7)
    rows = []
    for settings, seed in product([{}, {"adaptation": 0}], benchmark.limit_cases(TEST_SEEDS[:5])):
        agent = make_agent(old_env, seed=seed, **settings)
        run(agent, old_env, benchmark.limit_steps(1e6), seed=seed)
        errors = run(agent, new_env, benchmark.limit_steps(2e5), seed=seed).errors
        checkpoints = {f"after_{n}k": errors[:n][-1] for n in (10, 30, 100, 200)}
        rows.append({"adaptation": agent.config["adaptation"], **checkpoints})
    return pd.DataFrame(rows).groupby("adaptation").mean().reset_index()


def measure_ring(benchmark: Benchmark) -> pd.DataFrame:
    """Predict a 10-state ring's active bit under each action, at ten discounts that stop on it."""
    active_bit = Observation(1)
    questions = [
        Question(f"{name}@{gamma}", active_bit, gamma * (1 - active_bit), action, bounds=(0, 1))
        for name, action in (("next", NEXT), ("previous", PREVIOUS))
        for gamma in (index / 10 for index in range(10))
    ]
    sweep = Sweep(
        "RingWorld-v0",
        seeds=TEST_SEEDS,
        steps=300_000,
        env_settings={"size": 10},
        questions=questions,
    )
    results = _run_sweeps(benchmark, sweep)
    table = results.ranking()[["agent", "runs", "accuracy", "accuracy_se"]]
    return table.assign(worst=results.table["accuracy"].max())


def measure_localization(benchmark: Benchmark) -> pd.DataFrame:
    """Train for 300,000 steps of C9, freeze, and measure the RMSE 400 to 500 steps after resets."""
    env = gym.make(SCENARIOS["C9"])
    rows = []
    for settings, seed in product([{}, {"practice": 0}], benchmark.limit_cases(TEST_SEEDS[:3])):
        agent = make_agent(env, seed=seed, **settings)
        run(agent, env, benchmark.limit_steps(3e5), seed=seed)
        agent.learning = False
        errors = []
        for reset_seed in benchmark.limit_cases(range(1000, 1100)):
            # Both runs share their first 400 steps, so the difference covers steps 400 to 500.
            sum_400, sum_500 = (n * run(agent, env, n, seed=reset_seed).auc for n in (400, 500))
            errors.append((sum_500 - sum_400) / 100)
        rows.append(
            {
                "practice": agent.config["practice"],
                "seed": seed,
                "under_0.05_of_100": sum(error < 0.05 for error in errors),
                "max_rmse": max(errors),
                "max_initial_error": _compute_initial_error(agent),
            }
        )
    return pd.DataFrame(rows)


def _compute_initial_error(agent: Agent) -> float:
    """Return the maximum error of a ``forward`` prediction on a reset in front of a wall."""
    indices = [i for i, name in enumerate(agent.questions.names) if name.startswith("forward:")]
    return max(abs(agent.reset(wall)[indices] - wall[1:]).max() for wall in np.eye(6)[1:])


def run_ablations(benchmark: Benchmark) -> pd.DataFrame:
    """Measure the AUC over 500,000 steps of R6 and C9, with one change at a time."""
    env_ids = [SCENARIOS["R6"], SCENARIOS["C9"]]
    rows = []
    for change, (name, overrides) in ABLATIONS.items():
        settings = {"rule": "windowed", "hidden_size": DEFAULT_CONFIG["hidden_size"]} | overrides
        results = _run_sweeps(benchmark, Sweep(env_ids, name, settings, ABLATION_SEEDS, 500_000))
        row = {"change": change}
        for best in results.best().ranking().itertuples():
            scenario = SCENARIO_NAMES[best.env]
            row |= {scenario: best.auc, f"{scenario}_se": best.auc_se}
        rows.append(row)
    return pd.DataFrame(rows)


def measure_thesis_defaults(benchmark: Benchmark) -> pd.DataFrame:
    """Measure the median final error of each thesis learner with its default settings."""
    sweep = Sweep(list(SCENARIOS.values()), [*LEARNERS, "cpsr"], seeds=TEST_SEEDS[:3])
    runs = _run_sweeps(benchmark, sweep).table
    table = runs.pivot_table("accuracy", "agent", "env", "median", sort=False)
    return table.rename(columns=SCENARIO_NAMES).reset_index()


PARTS = {
    "auc": compare_auc,
    "curves": plot_learning_curves,
    "nonstationarity": measure_nonstationarity,
    "ring": measure_ring,
    "localization": measure_localization,
    "ablation": run_ablations,
    "defaults": measure_thesis_defaults,
}

if __name__ == "__main__":
    run_parts(__doc__, "accuracy", PARTS)
