"""Each learner's best setting: selected among the grid's top few, and tested on other seeds.

The grid can afford few seeds, on which a setting that fails one run in five may rank first.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.thesis import claims
from benchmarks.thesis.experiment import Experiment
from benchmarks.thesis.figures import plot_parameter_studies
from benchmarks.thesis.settings import BEST_SETTINGS, SCENARIOS, SETTING_NAMES, make_sweep


class Candidate(NamedTuple):
    name: str
    settings: dict[str, Any]


class Budget(NamedTuple):
    candidate_count: int
    validation_seed_count: int
    test_seed_count: int


BUDGETS = {
    "R2": Budget(5, 24, 30),
    "R6": Budget(5, 24, 30),
    "C5": Budget(3, 6, 10),
    "C9": Budget(2, 4, 8),
}
"""Smaller in Compass World, where runs are long and vary little between seeds."""

VALIDATION_SEEDS = range(200, 300)  # disjoint from the grid's seeds and from the test seeds


def run_reevaluation(experiment: Experiment) -> None:
    benchmark = experiment.benchmark
    grid = pd.read_csv(benchmark.output_directory / "grid.csv")
    experiment.save_figures(plot_parameter_studies(grid))
    candidate_rows = []
    best_rows = []
    verdicts = []
    for scenario in SCENARIOS:
        budget = BUDGETS[scenario]
        seed_count = min(budget.validation_seed_count, len(experiment.test_seeds))
        validation_seeds = VALIDATION_SEEDS[:seed_count]
        test_seeds = experiment.test_seeds[: budget.test_seed_count]
        ranking = grid[grid["scenario"] == scenario]
        test_aucs = {}
        for label, candidates in _select_candidates(ranking, budget.candidate_count):
            aucs = _evaluate_candidates(experiment, scenario, candidates, validation_seeds)
            for index, candidate in enumerate(candidates):
                candidate_rows.append(_make_row(scenario, label, candidate, aucs[index]))
            best = candidates[aucs.mean().argmin()]
            test_aucs[label] = _evaluate_candidates(experiment, scenario, [best], test_seeds)[0]
            row = _make_row(scenario, label, best, test_aucs[label])
            thesis_settings = BEST_SETTINGS.get((scenario, best.name), {})
            best_rows.append(row | {f"thesis_{k}": v for k, v in thesis_settings.items()})
        rows = claims.check_rankings(scenario, pd.DataFrame(test_aucs))
        verdicts += claims.label_rows(scenario, "tuned", rows)
    benchmark.save_table(pd.DataFrame(candidate_rows), "candidates", show=False)
    benchmark.save_table(pd.DataFrame(best_rows), "best_settings")
    benchmark.save_table(pd.DataFrame(verdicts), "claims_best")


def _select_candidates(ranking: pd.DataFrame, count: int) -> Iterator[tuple[str, list[Candidate]]]:
    """Yield each learner's top ``count`` settings. CPSR with a size of 0 is a learner apart."""
    is_component = (ranking["agent"] == "cpsr") & (ranking[SETTING_NAMES[1:]] == 0).any(axis=1)
    labels = ranking["agent"].mask(is_component, claims.CPSR_COMPONENT)
    for label, rows in ranking.groupby(labels, sort=False):
        top_settings = rows[SETTING_NAMES].head(count).dropna(axis=1).to_dict("records")
        yield label, [Candidate(rows["agent"].iloc[0], settings) for settings in top_settings]


def _evaluate_candidates(
    experiment: Experiment, scenario: str, candidates: list[Candidate], seeds: range
) -> pd.DataFrame:
    """Return AUCs with a column per candidate and a row per seed. A diverged run gets 1."""
    steps = experiment.get_run_length(scenario)
    sweeps = [make_sweep(scenario, *candidate, seeds, steps) for candidate in candidates]
    aucs = experiment.run_sweeps(sweeps).table["auc"].astype(float).fillna(1)
    return pd.DataFrame(aucs.to_numpy().reshape(len(candidates), -1).T)


def _make_row(scenario: str, label: str, candidate: Candidate, aucs: pd.Series) -> dict[str, Any]:
    settings = dict.fromkeys(SETTING_NAMES) | candidate.settings
    metrics = {"runs": len(aucs), "auc": aucs.mean(), "auc_se": aucs.sem()}
    return {"scenario": scenario, "agent": label, **settings, **metrics}
