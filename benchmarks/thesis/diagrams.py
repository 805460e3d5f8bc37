"""Figures 3.1 and 3.2: each world, and question networks drawn from the questions themselves."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc

from benchmarks.thesis.settings import SCENARIOS
from psu_agents import Question, Questions

ACTIONS = {"R": ("next", "previous"), "C": ("forward", "left", "right")}


def _get_node_name(name: str | None) -> str | None:
    """Drop the colour from a question's name, so that all colours share one node."""
    return name and name.partition(":")[0]


def _compute_layout(nodes: dict[str, Question]) -> dict[str | None, tuple[float, float]]:
    """Lay the nodes out as a tree under the cumulant, each centred above its children."""
    positions = {}
    leaf_xs = iter(range(len(nodes)))

    def position_subtree(node: str | None, depth: int) -> float:
        child_xs = [
            position_subtree(n, depth + 1)
            for n, question in nodes.items()
            if _get_node_name(question.then) == node
        ]
        positions[node] = (float(np.mean(child_xs)) if child_xs else next(leaf_xs), -depth)
        return positions[node][0]

    position_subtree(None, 0)
    return positions


def _draw_network(panel: Axes, questions: Questions, actions: tuple[str, ...]) -> None:
    nodes = {_get_node_name(question.name): question for question in questions}
    positions = _compute_layout(nodes)
    panel.plot(*positions[None], "s", color="#f5c518", mec="k", markersize=24)
    panel.text(positions[None][0], 0.33, "cumulant", ha="center")
    for number, (node, question) in enumerate(nodes.items(), start=1):
        x, y = positions[node]
        parent = positions[_get_node_name(question.then)]
        arrow = {"arrowstyle": "-|>", "shrinkA": 13, "shrinkB": 16, "color": "0.3"}
        panel.annotate("", parent, (x, y), arrowprops=arrow)
        label = "policy" if question.action is None else actions[question.action]
        label_position = (0.58 * x + 0.42 * parent[0], y + 0.42)
        panel.text(
            *label_position,
            label,
            size=8,
            style="italic",
            ha="center",
            va="center",
            bbox={"fc": "w", "ec": "w", "pad": 1},
        )
        if question.discount != 0:
            panel.add_patch(Arc((x + 0.22, y), 0.34, 0.26, color="0.3"))
        panel.plot(x, y, "o", color="#dcebf7", mec="k", markersize=24)
        panel.text(x, y, str(number), ha="center", va="center")
    legend = "\n".join(f"{number}  {node}" for number, node in enumerate(nodes, start=1))
    width = max(x for x, _ in positions.values())
    margin = 0.5 if width > 2 else 1.5  # a wide tree has room for the legend beneath it
    panel.text(0.2 - margin, -1.7, legend, size=9, va="top")
    panel.set(xlim=(-margin, width + margin / 2 + 0.3), ylim=(-4.2, 0.7))


def draw_diagrams() -> Iterator[tuple[str, Figure]]:
    for number, scenarios, state in (("3.1", ("R6", "R2"), 1), ("3.2", ("C9", "C5"), 57)):
        figure = Figure((13, 4.6), layout="constrained")
        world, *networks = figure.subplots(1, 3, width_ratios=[0.8, 1, 1])
        envs = [gym.make(SCENARIOS[name], render_mode="rgb_array").unwrapped for name in scenarios]
        world.imshow(envs[0].render_state(state))
        world.set_title(type(envs[0]).__name__.replace("World", " World"))
        for panel, name, env in zip(networks, scenarios, envs, strict=True):
            _draw_network(panel, env.questions, ACTIONS[name[0]])
            panel.set_title(f"{name}: {len(env.questions)} questions")
        for panel in figure.axes:
            panel.set_axis_off()
        figure.supxlabel(
            "An arrow leads to what a question predicts. A loop is an option that may go on.",
            size=9,
        )
        yield number, figure
