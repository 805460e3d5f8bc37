"""Ring World (thesis, §3.2): a circle of states that are all aliased except one."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_integer, parse_number
from ringcompass_envs.canvas import BACKGROUND, FOREGROUND, LIGHT_GREY, Canvas, compute_polar_point
from ringcompass_envs.env import WorldEnv
from ringcompass_envs.questions import Question, Questions
from ringcompass_envs.signals import Observation
from ringcompass_envs.stochastic import make_one_hot_matrix
from ringcompass_envs.vector import WorldVectorEnv
from ringcompass_envs.world import World

NEXT, PREVIOUS = range(2)
MAX_SIZE = 1_000_000
MAX_DEPTH = 10_000


class RingWorld(WorldEnv):
    """States 0 … size - 1 in a circle.

    Actions: 0 next (+1), 1 previous. The behaviour is uniform.
    Observation: ``[0, 1]`` in state 0, else ``[1, 0]``.

    Args:
        size: the number of states.
        depth: the default questions ask whether entry 1 is active after 1 … ``depth`` steps.
        questions: replace the default ones.
        render_mode: ``"rgb_array"`` or ``"ansi"``.
        slip: the probability of staying in the same state. Above 0 the world is stochastic.
    """

    def __init__(
        self,
        size: int = 5,
        depth: int = 3,
        questions: Iterable[Question] | None = None,
        render_mode: str | None = None,
        slip: float = 0.0,
    ) -> None:
        size = parse_integer("size", size, 2, MAX_SIZE)
        slip = parse_number("slip", slip, 0, 1)
        depth = parse_integer("depth", depth, 1, MAX_DEPTH)
        states = np.arange(size)
        next_state = (states[:, None] + [1, -1]) % size
        symbols = (states == 0).astype(np.intp)
        task: dict[str, Any] = {
            "questions": make_chain_questions(depth, next=NEXT, previous=PREVIOUS),
            "picture": partial(render_ring_image, size),
            "text": partial(render_ring_text, size),
        }
        if slip:
            self_loops = slip * make_one_hot_matrix(states, size)
            transitions = [
                self_loops + (1 - slip) * make_one_hot_matrix(targets, size)
                for targets in next_state.T
            ]
            emissions = make_one_hot_matrix(symbols, 2)
            world = World.stochastic(transitions, emissions, first_symbols=symbols, **task)
        else:
            world = World(next_state, symbols, **task)
        super().__init__(world, questions, render_mode)


RingWorldVector = partial(WorldVectorEnv, RingWorld)


def make_chain_questions(depth: int, **actions: int) -> Questions:
    """Ask whether entry 1 is active after 1 … ``depth`` steps of each action."""
    return Questions(
        Question(
            f"{name}{steps}",
            cumulant=Observation(1) if steps == 1 else 0,
            action=action,
            then=None if steps == 1 else f"{name}{steps - 1}",
            bounds=(0, 1),
        )
        for steps in range(1, depth + 1)
        for name, action in actions.items()
    )


def render_ring_text(size: int, state: int) -> str:
    cells = ["*", *"." * (size - 1)]
    labels = (f"[{cell}]" if index == state else f" {cell} " for index, cell in enumerate(cells))
    return "".join(labels) + "\n"


def render_ring_image(size: int, state: int) -> NDArray[np.uint8]:
    canvas = Canvas()
    centre = (0.5, 0.5)
    ring_radius = 0.36
    radius = float(np.clip(0.8 * ring_radius * np.sin(np.pi / size), 0.012, 0.085))
    canvas.draw_disc(centre, ring_radius + 0.004, LIGHT_GREY)
    canvas.draw_disc(centre, ring_radius - 0.004, BACKGROUND)
    for node in range(size) if size <= 80 else (0, state):
        position = compute_polar_point(centre, 2 * np.pi * node / size, ring_radius)
        canvas.draw_disc(position, radius, FOREGROUND)
        canvas.draw_disc(
            position, radius * (0.84 if node == state else 0.96), BACKGROUND if node else "#f5c518"
        )
        if size <= 26:
            canvas.draw_text(position, chr(ord("A") + node), radius * 0.9)
    angle = 2 * np.pi * state / size
    canvas.draw_arrowhead(
        compute_polar_point(centre, angle, ring_radius - radius - 0.065), angle, 0.05, FOREGROUND
    )
    return canvas.get_pixels()
