"""The learning curves and parameter studies of the thesis, drawn from stored runs."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.thesis.settings import (
    C9_GROUPS,
    CHAPTER_3_LEARNERS,
    LEARNERS,
    SCENARIOS,
    WORLD_TITLES,
)
from psu_agents import SweepResults
from psu_agents.plots import (
    BANDS,
    add_legend,
    draw_ranking,
    draw_settings,
    panels,
    style_of,
)

type Figures = Iterator[tuple[str, Figure]]

METRICS = ("accuracy", "speed")
STEP_SIZES = (0.01, 0.1, 1.0, 10.0, 100.0)
BEST_STEP_SIZE_NOTE = "Each point is at the step size with the least mean error."

CURVE_FIGURES = {
    "3.3": (list(SCENARIOS), CHAPTER_3_LEARNERS),
    "3.4": (["C9"], CHAPTER_3_LEARNERS),
    "4.2": (list(SCENARIOS), list(LEARNERS)),
}
"""The scenarios and the learners of each. With one scenario, a panel is a group of questions."""

GRID_FIGURES: dict[str, Callable[[pd.DataFrame], Figure]] = {
    "3.6": lambda grid: _plot_by_capacity(grid, CHAPTER_3_LEARNERS),
    "3.7": lambda grid: _plot_by_step_size(grid, list(product(("R2", "R6"), CHAPTER_3_LEARNERS))),
    "3.8": lambda grid: _plot_by_step_size(grid, list(product(("C5", "C9"), CHAPTER_3_LEARNERS))),
    "4.3": lambda grid: _plot_by_capacity(grid, [*CHAPTER_3_LEARNERS, "psu-srnn"]),
    "4.4": lambda grid: _plot_by_capacity(grid, ["lstm", "psu-lstm"]),
    "4.5": lambda grid: _plot_by_capacity(grid, ["gru", "psu-gru"]),
    "4.6": lambda grid: _plot_by_step_size(grid, list(product(SCENARIOS, ["psu-srnn"]))),
    "4.7": lambda grid: _plot_cpsr(grid),
}


def plot_learning_curves(headline: SweepResults, numbers: Iterable[str] = CURVE_FIGURES) -> Figures:
    for number in numbers:
        scenarios, names = CURVE_FIGURES[number]
        groups = [None] if len(scenarios) > 1 else list(C9_GROUPS)
        cases = list(product(scenarios, groups))
        titles = [", ".join(filter(None, (WORLD_TITLES[name], group))) for name, group in cases]
        figure, axes = panels(titles, columns=2 if len(scenarios) > 1 else 3)
        for panel, (scenario, group) in zip(axes, cases, strict=True):
            results = headline.select(env=SCENARIOS[scenario], agent=names)
            draw_settings(panel, results, *filter(None, [group]))
        add_legend(figure, note=_describe_bands(headline.table["seed"].nunique()))
        yield number, figure


def plot_parameter_studies(ranking: pd.DataFrame, numbers: Iterable[str] = GRID_FIGURES) -> Figures:
    """Plot the whole grid's ``ranking``. A setting that diverged leaves a gap in its line."""
    ranking = ranking.rename(columns={"weight_count": "weights"})
    return ((number, GRID_FIGURES[number](ranking)) for number in numbers)


def _describe_bands(seed_count: int, *notes: str) -> str:
    return " ".join([BANDS.replace("over seeds", f"over {seed_count} seeds"), *notes])


def _make_panels(titles: list[str]) -> tuple[Figure, list[tuple[Axes, int, str]]]:
    """Make a column for each title, with the final error above the early error."""
    layout = list(product(METRICS, range(len(titles))))
    figure, axes = panels([titles[column] for _, column in layout], len(titles))
    figure.set_size_inches(15, 7)
    return figure, [
        (panel, column, metric) for panel, (metric, column) in zip(axes, layout, strict=True)
    ]


def _select_rows(ranking: pd.DataFrame, scenario: str, name: str) -> pd.DataFrame:
    return ranking[(ranking["scenario"] == scenario) & (ranking["agent"] == name)]


def _plot_by_capacity(ranking: pd.DataFrame, names: list[str]) -> Figure:
    figure, layout = _make_panels(list(WORLD_TITLES.values()))
    for (panel, column, metric), name in product(layout, names):
        rows = _select_rows(ranking, list(SCENARIOS)[column], name)
        draw_ranking(panel, rows, "weights", metric, name, **style_of(name))
    add_legend(figure, note=_describe_bands(ranking["runs"].max(), BEST_STEP_SIZE_NOTE))
    return figure


def _plot_by_step_size(ranking: pd.DataFrame, cases: list[tuple[str, str]]) -> Figure:
    figure, layout = _make_panels([f"{WORLD_TITLES[world]}, {name}" for world, name in cases])
    for panel, column, metric in layout:
        for step_size, rows in _select_rows(ranking, *cases[column]).groupby("step_size"):
            color = colormaps["viridis"](0.9 * STEP_SIZES.index(step_size) / (len(STEP_SIZES) - 1))
            draw_ranking(panel, rows, "weights", metric, f"step size {step_size:g}", color=color)
    add_legend(figure, columns=5, note=_describe_bands(ranking["runs"].max()))
    return figure


def _plot_cpsr(ranking: pd.DataFrame) -> Figure:
    """Each line fixes the size of one component of CPSR; at 0 the other is alone."""
    figure, layout = _make_panels(list(WORLD_TITLES.values()))
    for panel, column, metric in layout:
        scenario = list(SCENARIOS)[column]
        fixed_setting = "predictive_size" if scenario in ("R2", "C9") else "hidden_size"
        lines = _select_rows(ranking, scenario, "cpsr").groupby(fixed_setting)
        for index, (width, rows) in enumerate(lines):
            color = colormaps["viridis"](0.9 * index / (len(lines) - 1))
            draw_ranking(panel, rows, "weights", metric, f"{width:g}", color=color)
        if metric == METRICS[0]:
            panel.legend(
                title=fixed_setting.replace("_", " "), fontsize=8, title_fontsize=8, ncols=2
            )
    figure.supxlabel(_describe_bands(ranking["runs"].max(), BEST_STEP_SIZE_NOTE), fontsize="small")
    return figure
