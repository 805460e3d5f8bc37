"""A plot of a run's predictions and their targets."""

from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure

from psu_agents.experiments.result import Result
from psu_agents.plots import PALETTE, add_legend, panels
from ringcompass_envs.arguments import parse_integer, suggest_names

DEFAULT_PANEL_COUNT = 12
MAX_PANEL_COUNT = 60


def plot_predictions(result: Result, show: str | Iterable[str] | None = None) -> Figure:
    """Plot a run's last online predictions over the empirical returns.

    If an oracle scored the run, its true values replace the returns.

    Args:
        show: the names of the questions, one per panel. By default those whose returns vary; of
            more than 12, an evenly spaced subset of 12.
    """
    if not isinstance(result, Result) or result.excerpt is None:
        raise ValueError(
            "plot_predictions takes what run returns; with an oracle, from one environment and "
            "not a vector"
        )
    names, steps, predictions, true_values = result.excerpt
    indices = (
        _select_default_questions(true_values)
        if show is None
        else _find_question_indices(names, show)
    )
    figure, axes = panels([names[q] for q in indices], columns=1 if len(indices) < 5 else 3)
    figure.set_size_inches(11, 1.1 + 1.7 * axes[0].get_gridspec().nrows)  # type: ignore[union-attr]
    label = "the return that came" if result.errors is None else "the true answer"
    for panel, q in zip(axes, indices, strict=True):
        has_gaps = np.isnan(true_values[:, q]).any()  # where the target policy was not followed
        panel.plot(
            steps, true_values[:, q], ".-" if has_gaps else "-", c="0.6", lw=1.8, ms=3, label=label
        )
        panel.plot(steps, predictions[:, q], c=PALETTE[0], lw=1, label="the prediction")
        panel.ticklabel_format(useOffset=False, axis="x", style="plain")
        panel.locator_params(axis="x", nbins=4)
    axes[-1].set_xlabel("step")
    add_legend(figure)
    return figure


def _select_default_questions(true_values: np.ndarray) -> list[int]:
    varying = np.flatnonzero(np.fmax.reduce(true_values) > np.fmin.reduce(true_values))
    candidates = varying if len(varying) else np.arange(true_values.shape[1])
    offsets = np.linspace(0, len(candidates) - 1, min(len(candidates), DEFAULT_PANEL_COUNT))
    return candidates[offsets.round().astype(int)].tolist()


def _find_question_indices(names: tuple[str, ...], show: str | Iterable[str]) -> list[int]:
    requested_names = [show] if isinstance(show, str) else list(show)
    parse_integer("the number of questions shown", len(requested_names), 1, MAX_PANEL_COUNT)
    for name in requested_names:
        if name not in names:
            raise ValueError(f"there is no question {name!r}. {suggest_names(name, names)}")
    return [names.index(name) for name in requested_names]
