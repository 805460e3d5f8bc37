"""The thesis's experiments: python -m benchmarks.thesis PART

quick         every figure from runs a fiftieth as long, into runs/quick/
headline      the thesis's 28 best settings, at full length with 30 seeds
grid          the headline, every setting of Tables 3.1, 4.1 and 4.3, and the reevaluation
reevaluation  from the grid's stored table: its figures, and its top settings on new seeds
4.2           or any other figure's number: that figure alone, with only the runs that it needs

Runs are stored in runs/, so an interrupted part resumes.
"""

from itertools import product

import gymnasium as gym
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.report import RESULTS_DIRECTORY, make_benchmark, make_parser
from benchmarks.thesis import claims
from benchmarks.thesis.clusters import START_STEPS, count_clusters, plot_embeddings
from benchmarks.thesis.diagrams import draw_diagrams
from benchmarks.thesis.experiment import Experiment
from benchmarks.thesis.figures import (
    CURVE_FIGURES,
    GRID_FIGURES,
    plot_learning_curves,
    plot_parameter_studies,
)
from benchmarks.thesis.reevaluation import run_reevaluation
from benchmarks.thesis.settings import (
    CHAPTER_3_LEARNERS,
    SCENARIO_NAMES,
    SCENARIOS,
    SETTING_NAMES,
    TEST_SEEDS,
    make_grid_sweeps,
    make_headline_sweeps,
)

FIGURE_NUMBERS = sorted(["3.1", "3.2", "3.5", *CURVE_FIGURES, *GRID_FIGURES])
METRICS = ["runs", "diverged", "speed", "speed_se", "accuracy", "accuracy_se", "auc", "auc_se"]


def _select_columns(ranking: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    table = ranking.assign(scenario=ranking["env"].map(SCENARIO_NAMES))
    return table.reindex(columns=["scenario", "agent", *columns])


def run_headline(experiment: Experiment) -> None:
    benchmark = experiment.benchmark
    seeds = experiment.test_seeds
    results = experiment.run_sweeps(
        sweep
        for scenario in SCENARIOS
        for sweep in make_headline_sweeps(scenario, seeds, experiment.get_run_length(scenario))
    )
    embeddings = plot_embeddings(seeds[0], benchmark.limit_cases(START_STEPS))
    experiment.save_figures([*draw_diagrams(), *plot_learning_curves(results), ("3.5", embeddings)])
    table = _select_columns(results.ranking(), [*SETTING_NAMES[:2], *METRICS])
    medians = results.table["auc"].groupby(results.groups().ngroup()).median()
    benchmark.save_table(table.assign(auc_median=medians), "headline")
    verdicts = []
    for scenario, env_id in SCENARIOS.items():
        aucs = results.select(env=env_id).table.pivot(index="seed", columns="agent", values="auc")
        rows = [
            *claims.check_rankings(scenario, aucs),
            claims.check_clusters(_tabulate_cluster_counts(experiment, scenario)),
        ]
        verdicts += claims.label_rows(scenario, "thesis", rows)
    benchmark.save_table(pd.DataFrame(verdicts), "claims_headline")


def _tabulate_cluster_counts(experiment: Experiment, scenario: str) -> pd.DataFrame:
    """Count clusters at the end of the interval over which the thesis measures learning speed."""
    early_fraction = gym.make(SCENARIOS[scenario]).unwrapped.world.early
    start_step = round(experiment.get_run_length(scenario) * early_fraction)
    cases = pd.MultiIndex.from_tuples(product(experiment.test_seeds[:10], CHAPTER_3_LEARNERS))
    counts = Parallel(experiment.n_jobs)(
        delayed(count_clusters)(scenario, name, start_step, seed) for seed, name in cases
    )
    return pd.Series(counts, cases).unstack()


def run_grid(experiment: Experiment) -> None:
    seeds = experiment.grid_seeds
    results = experiment.run_sweeps(
        sweep
        for scenario in SCENARIOS
        for sweep in make_grid_sweeps(scenario, seeds, experiment.get_run_length(scenario))
    )
    table = _select_columns(results.ranking(), [*SETTING_NAMES, "weight_count", *METRICS])
    experiment.benchmark.save_table(table, "grid", show=False)
    verdicts = []
    for scenario, env_id in SCENARIOS.items():
        rows = claims.check_sensitivities(results.select(env=env_id).table)
        verdicts += claims.label_rows(scenario, "all", rows)
    experiment.benchmark.save_table(pd.DataFrame(verdicts), "claims_grid")


def draw_figure(experiment: Experiment, number: str) -> None:
    """The figures of the grid come from its stored table."""
    seeds = experiment.test_seeds
    if number in CURVE_FIGURES:
        scenarios, names = CURVE_FIGURES[number]
        results = experiment.run_sweeps(
            sweep
            for scenario in scenarios
            for sweep in make_headline_sweeps(scenario, seeds, experiment.get_run_length(scenario))
            if sweep.agents in names
        )
        experiment.save_figures(plot_learning_curves(results, [number]))
    elif number in GRID_FIGURES:
        grid = pd.read_csv(RESULTS_DIRECTORY / "thesis/grid.csv")
        experiment.save_figures(plot_parameter_studies(grid, [number]))
    elif number == "3.5":
        start_steps = experiment.benchmark.limit_cases(START_STEPS)
        experiment.save_figures([(number, plot_embeddings(seeds[0], start_steps))])
    else:
        experiment.save_figures([(number, dict(draw_diagrams())[number])])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "part", choices=["quick", "headline", "grid", "reevaluation", *FIGURE_NUMBERS]
    )
    parser.add_argument(
        "--seeds",
        type=int,
        default=30,
        choices=range(2, 101),
        metavar="N",
        help="seeds per setting of the grid (default: 30)",
    )
    parser.add_argument("--scheduler", help="the address of a Dask scheduler")
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one per core)")
    options = parser.parse_args()
    benchmark = make_benchmark("thesis", options.smoke_test)
    parallelism = {"scheduler": options.scheduler, "n_jobs": options.jobs}
    if benchmark.smoke_test:
        experiment = Experiment(benchmark, TEST_SEEDS[:2], range(2), length_divisor=5000, n_jobs=1)
    elif options.part == "quick":
        benchmark = benchmark._replace(output_directory=benchmark.run_directory / "quick")
        experiment = Experiment(benchmark, TEST_SEEDS[:3], range(2), 50, **parallelism)
    else:
        experiment = Experiment(benchmark, TEST_SEEDS, range(options.seeds), **parallelism)
    if options.part in FIGURE_NUMBERS:
        draw_figure(experiment, options.part)
    if options.part in ("quick", "headline", "grid"):
        run_headline(experiment)
    if options.part in ("quick", "grid"):
        run_grid(experiment)
    if options.part in ("quick", "grid", "reevaluation"):
        run_reevaluation(experiment)
    print(f"The figures and tables are in {benchmark.output_directory}")


if __name__ == "__main__":
    main()
