"""The seeds, run lengths and parallelism of one reproduction of the thesis."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks.report import Benchmark
from benchmarks.thesis.settings import SCENARIOS
from psu_agents import Sweep, SweepResults, run_sweep


class Experiment(NamedTuple):
    benchmark: Benchmark
    test_seeds: range
    grid_seeds: range
    length_divisor: int = 1
    scheduler: str | None = None
    n_jobs: int = -1

    def get_run_length(self, scenario: str) -> int:
        return gym.make(SCENARIOS[scenario]).unwrapped.world.steps // self.length_divisor

    def run_sweeps(self, sweeps: Iterable[Sweep]) -> SweepResults:
        directory = self.benchmark.run_directory
        results = run_sweep(list(sweeps), directory, jobs=self.n_jobs, scheduler=self.scheduler)
        if failure_count := (results.table["status"] == "failed").sum():
            raise SystemExit(f"{failure_count} runs failed; their errors are printed above")
        return results

    def save_figures(self, figures: Iterable[tuple[str, Any]]) -> None:
        for number, figure in figures:
            if self.length_divisor > 1:
                title = f"QUICK VERSION: runs of 1/{self.length_divisor} the length"
                figure.suptitle(title, color="#d55e00")
            self.benchmark.save_figure(figure, f"figure_{number}")
