"""An episode as a GIF: the world beside an agent's predictions and the true values."""

import copy
from collections.abc import Iterable, Iterator
from itertools import islice
from os import PathLike
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from psu_agents.agent import Agent, PredictionAgent
from psu_agents.experiments.behaviour import BehaviourPolicy
from psu_agents.experiments.oracles import Oracle, find_oracle
from psu_agents.formats.files import atomic_write
from psu_agents.inputs.environments import check_agent_spaces, check_single_env
from psu_agents.inputs.table_envs import select_columns
from psu_agents.plots import PALETTE, escape_text
from ringcompass_envs.arguments import parse_integer, parse_number

MAX_FRAMES = 2000
MAX_QUESTION_COUNT = 60


def draw_episode(
    agent: PredictionAgent,
    env: gym.Env,
    path: str | PathLike[str],
    steps: int = 60,
    *,
    seed: int = 0,
    policy: Any = None,
    show: Iterable[str] | None = None,
    fps: float = 4,
) -> None:
    """Write a GIF of one episode, from a reset, with a clone of the agent, frozen if built in.

    Args:
        env: made with ``render_mode="rgb_array"``.
        steps: the maximum number of steps to draw.
        policy: as for ``run``.
        show: the names of the questions to draw; by default the first 60.
    """
    check_single_env(env, "Use gym.make(…).")
    if isinstance(agent, Agent):
        env = select_columns(env, agent.column_names, agent.questions)
        check_agent_spaces(agent, env)
    if env.render_mode != "rgb_array":
        raise ValueError(
            'draw_episode needs RGB frames: create env with gym.make(…, render_mode="rgb_array")'
        )
    names = (
        [show]
        if isinstance(show, str)
        else list(show or agent.questions.names[:MAX_QUESTION_COUNT])
    )
    parse_integer("the number of questions shown", len(names), 1, MAX_QUESTION_COUNT)
    indices = [agent.questions.position(name) for name in names]
    steps = parse_integer("steps", steps, 1, MAX_FRAMES)
    fps = parse_number("fps", fps, 0.1, 50)
    behaviour = BehaviourPolicy(env, policy, seed)
    oracle = find_oracle(env, agent.questions, behaviour)
    clone = agent.snapshot() if isinstance(agent, Agent) else copy.deepcopy(agent)
    episode = islice(_iter_episode(clone, env, behaviour, oracle, seed), steps + 1)
    renderings, predictions, oracle_outputs = zip(*episode, strict=True)
    true_values = None
    if oracle and not any(output is None for output in oracle_outputs):
        value_table, rows = oracle.get_true_values(np.array(oracle_outputs))
        true_values = value_table[rows][:, indices]
    frames = _render_frames(renderings, names, np.array(predictions)[:, indices], true_values)
    with atomic_write(path) as file:
        next(frames).save(
            file, "GIF", save_all=True, append_images=frames, duration=1000 / fps, loop=0
        )


def _iter_episode(
    agent: PredictionAgent,
    env: gym.Env,
    behaviour: BehaviourPolicy,
    oracle: Oracle | None,
    seed: int,
) -> Iterator[tuple[Any, ...]]:
    """Yield the rendered image, the predictions and the oracle's output for each step."""
    observation, info = env.reset(seed=seed)
    predictions = agent.reset(observation)
    terminated = truncated = False
    while True:
        yield np.array(env.render()), predictions, oracle and oracle.read_info(info)
        if terminated or truncated:
            return
        action, action_prob = behaviour.select_action(observation)
        observation, reward, terminated, truncated, info = env.step(copy.deepcopy(action))
        predictions = agent.step(action, observation, reward=reward, action_probability=action_prob)


def _render_frames(
    renderings: tuple[Any, ...], names: list[str], predictions: NDArray, true_values: NDArray | None
) -> Iterator[Image.Image]:
    """Yield the GIF's frames. Only the animated artists are redrawn (blitting)."""
    figure = Figure((10, 4.6), dpi=90, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    bars = []
    markers = []
    columns = np.array_split(np.arange(len(names)), -(-len(names) // 23))
    world_axes, *charts = figure.subplots(
        1, 1 + len(columns), width_ratios=[2.6] + [2 / len(columns)] * len(columns)
    )
    values = predictions if true_values is None else np.concatenate([predictions, true_values])
    low = min(values.min(), 0)
    high = max(values.max(), 0)
    for chart, column_questions in zip(charts, columns, strict=True):
        rows = np.arange(len(column_questions))
        bars += chart.barh(rows, 0, color=PALETTE[4], label="prediction")
        if true_values is not None:
            markers += chart.plot(0 * rows, rows, "k|", markersize=9, mew=2, label="true answer")
        chart.set_yticks(rows, [escape_text(names[q]) for q in column_questions], fontsize=8)
        chart.set_ylim(len(columns[0]) - 0.4, -0.6)
        chart.set_xlim(low - 0.04 * (high - low), high + 0.04 * (high - low) or 1)
        chart.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(
        *charts[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    world_axes.set_axis_off()
    image = world_axes.imshow(renderings[0])
    title = world_axes.set_title("step 0")
    animated_artists = [image, title, *bars, *markers]
    for artist in animated_artists:
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for step, rendering in enumerate(renderings):
        canvas.restore_region(background)
        image.set_data(rendering)
        title.set_text(f"step {step}")
        for bar, value in zip(bars, predictions[step], strict=True):
            bar.set_width(value)
        for marker, column_questions in zip(markers, columns, strict=False):
            marker.set_xdata(np.asarray(true_values)[step, column_questions])
        for artist in animated_artists:
            figure.draw_artist(artist)
        yield Image.fromarray(np.array(canvas.buffer_rgba())[..., :3]).quantize(
            128, Image.Quantize.FASTOCTREE
        )
