"""The parts of the policy benchmark that train. Each public method returns one table."""

from argparse import Namespace
from collections.abc import Iterable
from itertools import product

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.policies import tasks
from benchmarks.policies.figures import draw_curves, draw_final_returns
from benchmarks.policies.runs import Job, run_jobs, update_report
from benchmarks.policies.tasks import POPGYM, Task
from benchmarks.policies.training import (
    ABLATIONS,
    BELIEF,
    DECILES,
    HAND_BUILT,
    MEMORYLESS,
    PSU,
    RECURRENT,
    make_env,
)
from benchmarks.report import Benchmark

SHORT_STEPS = 100_000
POPGYM_STEPS = 300_000
STEPS = 500_000
LONG_STEPS = 2_000_000
SEEDS = {PSU: (101, 102), "stack of 4": (100, 101), "stack of 64": (100, 101), RECURRENT: (100,)}
FINAL_RETURN = DECILES[-1]


def _tabulate_methods(runs: pd.DataFrame) -> pd.DataFrame:
    table = runs.pivot_table(FINAL_RETURN, "task", "method", sort=False, dropna=False)
    return table.rename_axis(columns=None).reset_index()


def _tabulate_seeds(runs: pd.DataFrame) -> pd.DataFrame:
    table = runs.pivot_table(FINAL_RETURN, "task", "seed", dropna=False).add_prefix("seed ")
    return table.rename_axis(columns=None).reset_index()


def _list_curves(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[["task", "preset", "method", "steps", "seed", *DECILES]]


class Comparison:
    def __init__(self, benchmark: Benchmark, options: Namespace) -> None:
        self.benchmark = benchmark
        self._is_custom_env = bool(options.env)
        self._n_jobs = 1 if benchmark.smoke_test else options.jobs
        self._tasks = [POPGYM[name] for name in options.tasks]
        self._seeds = options.seeds
        self._popgym_steps = int(options.steps or POPGYM_STEPS)

    def compare_methods(self, task: Task, steps: int) -> pd.DataFrame:
        """Also save the curves as a figure."""
        jobs = [Job(task, method, seed, steps) for method in SEEDS for seed in SEEDS[method]]
        runs = self._run_jobs(jobs)
        self.benchmark.save_figure(draw_curves(runs), "custom")
        return _tabulate_methods(runs).assign(
            psu_worst_seed=runs.loc[runs["method"] == PSU, FINAL_RETURN].min()
        )

    def train_baselines(self) -> pd.DataFrame:
        cases = product([*map(POPGYM.get, tasks.BASELINE_TASKS), tasks.GOAL], list(SEEDS)[1:])
        jobs = [Job(task, method, seed, STEPS) for task, method in cases for seed in SEEDS[method]]
        return _tabulate_methods(self._run_jobs(jobs))

    def train_on_popgym(self) -> pd.DataFrame:
        """Return a row for each task, with the published return and that of random actions."""
        table = _tabulate_seeds(self._train_tasks(self._tasks, self._popgym_steps))
        table["published"] = [POPGYM[name].published_return for name in table["task"]]
        table["random"] = [self._measure_random_return(POPGYM[name]) for name in table["task"]]
        self.benchmark.save_figure(draw_final_returns(table, self._popgym_steps), "popgym")
        return table

    def train_longer(self) -> pd.DataFrame:
        """Train for longer where a task ends more than 0.01 below the published return."""
        runs = self._train_tasks(self._tasks, self._popgym_steps)
        returns = runs.groupby("task")[FINAL_RETURN].mean().fillna(-np.inf).items()
        short = [
            POPGYM[name] for name, value in returns if value < POPGYM[name].published_return - 0.01
        ]
        return _list_curves(
            self._train_tasks(short, LONG_STEPS, seed_count=1) if short else runs[:0]
        )

    def train_on_variants(self) -> pd.DataFrame:
        return _tabulate_seeds(self._train_tasks(tasks.VARIANTS, 200_000))

    def train_on_mujoco(self) -> pd.DataFrame:
        return _tabulate_seeds(self._train_tasks(tasks.MUJOCO, POPGYM_STEPS, seed_count=3))

    def train_on_goal(self) -> pd.DataFrame:
        return _list_curves(self._train_tasks([tasks.GOAL], STEPS))

    def train_on_belief(self) -> pd.DataFrame:
        """Train on the goal world with the exact belief as the memory."""
        return _list_curves(self._train_tasks([tasks.GOAL], STEPS, [BELIEF]))

    def train_on_mazes(self) -> pd.DataFrame:
        """A return is the success rate, minus a cost for each step that does not go east."""
        return _list_curves(self._train_tasks([tasks.MAZE], STEPS, seed_count=5))

    def train_on_minigrid(self) -> pd.DataFrame:
        return _list_curves(self._train_tasks([tasks.MINIGRID], LONG_STEPS, seed_count=1))

    def train_with_defaults(self) -> pd.DataFrame:
        """Train on CartPole without velocities, with PPO's default settings."""
        return _list_curves(self._train_tasks([tasks.CARTPOLE], STEPS))

    def train_off_policy(self) -> pd.DataFrame:
        """Train DQN and SAC, whose replay buffers contain features from older weights."""
        cases = product(tasks.OFF_POLICY_STEPS.items(), (PSU, "stack of 4"))
        jobs = [Job(task, method, self._seeds[0], steps) for (task, steps), method in cases]
        return _list_curves(self._run_jobs(jobs))

    def compare_inputs(self) -> pd.DataFrame:
        """Train on symbols and on pictures of them, and on a bandit without and with its reward."""
        steps = dict.fromkeys((tasks.SYMBOLS, tasks.PICTURES), 30_000)
        steps |= dict.fromkeys(tasks.BANDITS, SHORT_STEPS)
        jobs = [Job(task, PSU, self._seeds[0], steps[task]) for task in steps]
        return _list_curves(self._run_jobs(jobs))

    def compare_wrappers(self) -> pd.DataFrame:
        """Compare the policy that owns its memory with the hand-built one."""
        cases = [POPGYM[name] for name in tasks.WRAPPER_TASKS]
        return _tabulate_methods(
            self._train_tasks(cases, SHORT_STEPS, (PSU, HAND_BUILT), seed_count=1)
        )

    def compare_ablations(self) -> pd.DataFrame:
        cases = map(POPGYM.get, tasks.ABLATION_TASKS)
        methods = (*ABLATIONS, HAND_BUILT, PSU)
        return _tabulate_methods(self._train_tasks(cases, SHORT_STEPS, methods, seed_count=1))

    def _train_tasks(
        self,
        cases: Iterable[Task],
        steps: int,
        methods: Iterable[str] = (PSU,),
        seed_count: int | None = None,
    ) -> pd.DataFrame:
        """With a ``seed_count``, on that many consecutive seeds."""
        seeds = range(self._seeds[0], self._seeds[0] + seed_count) if seed_count else self._seeds
        jobs = product(seeds, cases, methods)
        return self._run_jobs([Job(task, method, seed, steps) for seed, task, method in jobs])

    def _run_jobs(self, jobs: list[Job]) -> pd.DataFrame:
        benchmark = self.benchmark
        jobs = [
            job._replace(steps=benchmark.limit_steps(job.steps, 1000))
            for job in benchmark.limit_cases(jobs, 2)
        ]
        directory = benchmark.run_directory / "policies"
        runs = run_jobs(directory, jobs, self._n_jobs, self._is_custom_env)
        if runs.empty:
            raise SystemExit(f"{directory} has no run of this part for this code; omit --jobs 0")
        update_report(benchmark.output_directory / "runs.csv", runs)
        return runs

    def _measure_random_return(self, task: Task) -> float:
        env = gym.wrappers.RecordEpisodeStatistics(make_env(task, MEMORYLESS), 10**6)
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(self.benchmark.limit_steps(30_000, 1000)):
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                env.reset()
        return float(np.mean(env.return_queue))
