"""Learning curves and sensitivity plots. They avoid pyplot, so they need no display."""

import textwrap
from collections.abc import Iterable, Mapping
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogFormatter

from psu_agents.experiments.result import Curve

__all__ = [
    "BANDS",
    "PALETTE",
    "add_legend",
    "draw_band",
    "draw_ranking",
    "draw_settings",
    "numbered_style",
    "panels",
    "style_of",
]

type SweepResults = Any
"""``psu_agents.SweepResults``, whose methods call the functions here."""

# The Okabe-Ito palette, which is colour-blind safe. Each cell type has a fixed colour, and is
# drawn solid with PSU and dashed without.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
_BLUE, _ORANGE, _GREEN, _PURPLE, _SKY, _VERMILION, _BLACK = PALETTE
_COLOURS = {
    "predictive": _PURPLE,
    "srnn": _ORANGE,
    "lstm": _BLUE,
    "gru": _GREEN,
    "cpsr": _VERMILION,
    "action-gru": "#8c564b",
    "memory": _BLACK,
}
_MARKERS = "os^Dv<>"
_MEASURE_LABELS = {
    "auc": "mean error (area under the curve)",
    "speed": "early error",
    "accuracy": "final error",
}
_MAX_POINTS = 300
_MAX_TICKS = 12
BANDS = "Lines are means over seeds, and bands ± 1 standard error."


def style_of(agent: str) -> dict[str, Any]:
    """Return the colour and line style that ``agent`` has in every figure."""
    cell = agent.removeprefix("psu-")
    is_dashed = agent == cell and cell not in ("predictive", "cpsr")
    return {"color": _COLOURS.get(cell, _SKY), "linestyle": "--" if is_dashed else "-"}


def numbered_style(number: int) -> dict[str, Any]:
    """Return the style of line ``number``, for lines that their agents do not distinguish."""
    cycle_index, index = divmod(number, len(PALETTE))
    return {"color": PALETTE[index], "linestyle": ("-", "--", ":", "-.")[cycle_index % 4]}


def escape_text(text: str) -> str:
    """Escape ``text`` so that Matplotlib neither parses mathtext nor hides it from a legend."""
    escaped = text.replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def panels(titles: Iterable[str], columns: int = 2) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel per title, and return it with the panels' axes."""
    names = list(titles)
    columns = min(columns, len(names))
    rows = ceil(len(names) / columns)
    figure = Figure((max(4.6 * columns, 6.4), 3.3 * rows + 0.7), dpi=120, layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(names))]
    for panel, title in zip(axes, names, strict=True):
        panel.set_title(escape_text(textwrap.fill(title, 50)), fontsize="medium")
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def add_legend(figure: Figure, columns: int = 4, note: str | None = None) -> None:
    """Add one legend below all panels, with at most ``columns`` columns, and resize the figure."""
    lines: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        lines |= dict(zip(labels, handles, strict=True))
    width, height = figure.get_size_inches()
    wrap = partial(textwrap.fill, width=int(9 * width), break_on_hyphens=False)
    style: dict[str, Any] = {
        "loc": "outside lower center",
        "frameon": False,
        "title_fontsize": "small",
    }
    for column_count in range(columns if lines else 0, 0, -1):
        title = note and escape_text(textwrap.fill(note, int(13 * width)))
        legend = figure.legend(
            lines.values(), [*map(wrap, lines)], ncols=column_count, title=title, **style
        )
        size = np.divide(legend.get_window_extent().size, figure.dpi)
        if size[0] < width - 0.2 or column_count == 1:
            figure.set_size_inches(max(width, size[0] + 0.2), height + max(size[1] - 0.5, 0))
            return
        legend.remove()


class _DecimalLogFormatter(LogFormatter):
    """Labels the same ticks as ``LogFormatter``, but as 0.02 instead of a power of ten."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def draw_band(panel: Axes, x: Any, mean: Any, error: Any, label: str, **style: Any) -> None:
    """Draw ``mean`` with a band of ± ``error``. On a log axis the band ends at ``mean / 10``."""
    mean = np.asarray(mean, float)
    error = np.nan_to_num(np.asarray(error, float))
    mean = np.where(np.isfinite(mean), mean, np.nan)
    low = np.maximum(mean - error, mean / 10) if panel.get_yscale() == "log" else mean - error
    if panel.get_yscale() == "log":
        panel.yaxis.set(
            major_formatter=_DecimalLogFormatter(), minor_formatter=_DecimalLogFormatter()
        )
    (line,) = panel.plot(x, mean, label=escape_text(label), linewidth=1.5, markersize=4, **style)
    panel.fill_between(x, low, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)


def _draw_curves(panel: Axes, curves: Curve, steps: int, label: str, **style: Any) -> None:
    """Draw the mean of the ``[runs, points]`` curves, in at most ``_MAX_POINTS`` bins."""
    length = curves.shape[1]
    edges = np.unique(np.rint(length * np.linspace(0, 1, _MAX_POINTS + 1) ** 1.5).astype(int))
    binned = np.add.reduceat(curves, edges[:-1], axis=1) / np.diff(edges)
    error = binned.std(axis=0, ddof=1) / len(curves) ** 0.5 if len(curves) > 1 else 0
    marker = {"marker": "o"} if length < 5 else {}
    draw_band(
        panel, edges[1:] * steps / length, binned.mean(axis=0), error, label, **style | marker
    )
    panel.set_xlabel("steps")
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_settings(panel: Axes, results: SweepResults, group: str = "") -> None:
    """Draw the mean learning curve of each setting in one task."""
    settings = results.settings()
    has_oracle = results.table["oracle"].any()
    panel.set_yscale("log" if has_oracle and results.table["auc"].max() > 0 else "linear")
    panel.set_ylabel(
        "RMSE against the exact answers" if has_oracle else "error / a constant's error"
    )
    for (label, runs), style in zip(settings.items(), _get_setting_styles(settings), strict=True):
        curves = runs.curves(group)
        if unfinished_count := len(runs.table) - len(curves):
            label = f"{label} ({unfinished_count} of {len(runs.table)} runs diverged or failed)"
        if len(curves):
            _draw_curves(panel, curves, runs.table["steps"].iloc[0], label, **style)
        else:
            panel.plot([], [], label=escape_text(label), **style)


def _get_setting_styles(settings: Mapping[str, SweepResults]) -> list[dict[str, Any]]:
    agents = [runs.table["agent"].iloc[0] for runs in settings.values()]
    return _get_distinct_styles(agents)


def _get_distinct_styles(agents: list[str]) -> list[dict[str, Any]]:
    default_styles = [style_of(agent) for agent in agents]
    if len({tuple(style.values()) for style in default_styles}) == len(agents):
        return default_styles
    return [numbered_style(number) for number in range(len(agents))]


def draw_ranking(panel: Axes, rows: Any, x: str, measure: str, label: str, **style: Any) -> None:
    """Draw ``measure`` against column ``x`` of ``ranking()``, at each value's lowest auc."""
    best = rows.sort_values("auc").drop_duplicates(x).sort_values(x)
    if np.isfinite(best[measure]).any():  # a log axis needs a finite value
        panel.set_yscale("log")
        if best[x].dtype.kind in "iuf" and best[x].min() > 0:
            panel.set_xscale("log")
    style = {"marker": _MARKERS[len(panel.lines) % len(_MARKERS)]} | style
    draw_band(panel, best[x], best[measure], best[f"{measure}_se"], label, **style)
    panel.set(xlabel=escape_text(x.replace("_", " ")), ylabel=_MEASURE_LABELS[measure])
    values = sorted(
        {value for line in panel.lines for value in np.asarray(line.get_xdata())}, key=str
    )
    if (
        best[x].dtype.kind in "iuf"
        and x not in ("weights", "weight_count")
        and len(values) <= _MAX_TICKS
    ):
        panel.set_xticks(values, [f"{value:g}" for value in values])
        panel.set_xticks([], minor=True)


def create_curves_figure(results: SweepResults) -> Figure:
    tasks = results.tasks()
    figure, axes = panels(tasks)
    for panel, runs in zip(axes, tasks.values(), strict=True):
        draw_settings(panel, runs)
    add_legend(figure, note=BANDS if results.groups().size().max() > 1 else None)
    return figure


def create_sensitivity_figure(results: SweepResults, setting: str, measure: str) -> Figure:
    if setting not in results.table or measure not in _MEASURE_LABELS:
        raise ValueError(
            f"setting must be a column of the table and measure one of {list(_MEASURE_LABELS)}, "
            f"not {setting!r} and {measure!r}"
        )
    tasks = results.tasks()
    figure, axes = panels(tasks)
    agents = sorted(results.table["agent"].unique())
    styles = dict(zip(agents, _get_distinct_styles(agents), strict=True))
    for panel, runs in zip(axes, tasks.values(), strict=True):
        for agent, rows in runs.ranking().dropna(subset=setting).groupby("agent"):
            draw_ranking(panel, rows, setting, measure, agent, marker="o", **styles[agent])
    other_settings = " and ".join(name for name in results.varying() if name != setting)
    best = (
        f" Each point is at the {other_settings} with the lowest mean error."
        if other_settings
        else ""
    )
    add_legend(figure, note=BANDS + best)
    return figure
