"""The figures of the policy benchmark."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.policies.training import DECILES, PSU
from psu_agents.plots import BANDS, PALETTE, add_legend, draw_band, numbered_style, panels


def draw_curves(runs: pd.DataFrame) -> Figure:
    """Each method's return against steps, on one task."""
    figure, (panel,) = panels(runs["task"].unique())
    x = np.arange(1, len(DECILES) + 1) * runs["steps"].max() / len(DECILES) / 1000
    for index, (method, method_runs) in enumerate(runs.groupby("method", sort=False)):
        curves = method_runs[DECILES]
        draw_band(panel, x, curves.mean(), curves.sem(), method, **numbered_style(index))
    panel.set(xlabel="thousands of steps", ylabel="return")
    add_legend(figure, note=BANDS)
    return figure


def draw_final_returns(table: pd.DataFrame, steps: int) -> Figure:
    """A row for each task: each seed's return, the published one, and that of random actions."""
    figure, (panel,) = panels(["POPGym"])
    figure.set_size_inches(8, 1.6 + 0.21 * len(table))
    rows = np.arange(len(table))
    returns = table.filter(like="seed ")
    panel.plot(table["random"], rows, "|", color="grey", label="random actions")
    published = "published best, 15,000,000 steps"
    panel.plot(table["published"], rows, "D", color=PALETTE[1], label=published)
    label = f"{PSU}, {steps:,} steps, {' and '.join(returns)}"
    seed_rows = np.repeat(rows, returns.shape[1])
    panel.plot(returns.to_numpy().ravel(), seed_rows, "o", color=PALETTE[0], ms=4, label=label)
    panel.set_yticks(rows, table["task"], fontsize="small")
    panel.set(xlabel="return", ylim=(len(table), -1))
    add_legend(figure)
    return figure
