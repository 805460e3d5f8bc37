"""The passive T-maze (Ni et al., "When do transformers shine in RL?", 2023)."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_integer
from ringcompass_envs.canvas import FOREGROUND, LIGHT_GREY, Canvas
from ringcompass_envs.env import WorldEnv
from ringcompass_envs.questions import Question
from ringcompass_envs.stochastic import make_one_hot_matrix
from ringcompass_envs.vector import WorldVectorEnv
from ringcompass_envs.world import World, make_default_questions

EAST, NORTH, WEST, SOUTH = range(4)
SYMBOLS = ("cue north", "cue south", "corridor", "junction", "arm")
MAX_SIZE = 100_000


class TMaze(WorldEnv):
    """A cue at the start says which way to turn at the far end. It is shown once.

    State: 2 · location + cue, with cue 0 for north. Location 0 is the start with the cue visible,
    1 is the same cell later, ``size + 1`` is the junction, and the north and south arms follow.
    Actions: 0 east, 1 north, 2 west, 3 south. Observation: one-hot over ``SYMBOLS``.
    Reward: -1 / size for a step in the corridor that does not go east, and 1 for the correct turn.
    A turn ends the episode, which is truncated after ``size + 1`` steps.

    Args:
        size: the steps from the start to the junction.
        questions: replace the default ones.
        render_mode: ``"rgb_array"`` or ``"ansi"``.
    """

    def __init__(
        self,
        size: int = 50,
        questions: Iterable[Question] | None = None,
        render_mode: str | None = None,
    ) -> None:
        size = parse_integer("size", size, 1, MAX_SIZE)
        location, cue = np.divmod(np.arange(2 * (size + 4)), 2)
        junction = size + 1
        cell = location.clip(1, junction)
        at_junction = location == junction
        next_locations = (
            (cell + 1).clip(max=junction),  # east
            np.where(at_junction, cell + 1, cell),  # north
            (cell - 1).clip(1),  # west
            np.where(at_junction, cell + 2, cell),  # south
        )
        symbols = np.select([location == 0, location < junction, at_junction], [cue, 2, 3], 4)
        rewards = np.tile((location < junction) / -size, (4, 1))
        rewards[EAST] = 0
        rewards[NORTH, 2 * junction] = 1
        rewards[SOUTH, 2 * junction + 1] = 1
        world = World.stochastic(
            transitions=[
                make_one_hot_matrix(2 * target + cue, len(location)) for target in next_locations
            ],
            emissions=make_one_hot_matrix(symbols, len(SYMBOLS)),
            questions=make_default_questions(SYMBOLS, ("east", "north", "west", "south")),
            rewards=rewards + 0.0,  # turns -0.0 into 0.0
            start=(location == 0) / 2,
            terminal=location > junction,
            first_symbols=symbols,
            limit=size + 1,
            picture=partial(_render_image, size),
            text=partial(_render_text, size),
            steps=200_000,
        )
        super().__init__(world, questions, render_mode)


TMazeVector = partial(WorldVectorEnv, TMaze)


def _get_coordinates(size: int, state: int) -> tuple[int, int]:
    """Return the offsets in cells: east of the start, and south of the corridor."""
    location = state // 2
    return min(max(location - 1, 0), size), {size + 2: -1, size + 3: 1}.get(location, 0)


def _render_text(size: int, state: int) -> str:
    x, y = _get_coordinates(size, state)
    cells = np.full((3, size + 1), " ")
    cells[1] = "."
    cells[:, -1] = "."
    cells[2 * (state % 2), -1] = "*"
    cells[1 + y, x] = "^v"[state] if state < 2 else "@"
    return "".join("".join(row) + "\n" for row in cells)


def _render_image(size: int, state: int) -> NDArray[np.uint8]:
    x, y = _get_coordinates(size, state)
    canvas = Canvas()
    canvas.draw_box((0.04, 0.45), (0.86, 0.55), LIGHT_GREY)
    canvas.draw_box((0.86, 0.25), (0.96, 0.75), LIGHT_GREY)
    canvas.draw_disc((0.91, 0.3 + 0.4 * (state % 2)), 0.04, "#f5c518")
    if state < 2:
        canvas.draw_arrowhead((0.09, 0.37), state * np.pi, 0.045, "#d9482b")
    canvas.draw_disc((0.09 + 0.82 * x / size, 0.5 + 0.2 * y), 0.028, FOREGROUND)
    return canvas.get_pixels()
