"""Compass World (thesis, §3.2): a square room in which only the walls have colours."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_integer
from ringcompass_envs.canvas import FOREGROUND, LIGHT_GREY, Canvas
from ringcompass_envs.env import WorldEnv
from ringcompass_envs.questions import Question, Questions
from ringcompass_envs.signals import Observation
from ringcompass_envs.vector import WorldVectorEnv
from ringcompass_envs.world import World

FORWARD, LEFT, RIGHT = range(3)
COLOURS = ("white", "magenta", "yellow", "red", "blue", "green")
WHITE, MAGENTA, YELLOW, RED, BLUE, GREEN = range(6)
BEHAVIOUR = (0.5, 0.25, 0.25)
MAX_SIZE = 256

_HEADING_OFFSETS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # north, east, south, west
_HEX_COLOURS = ("#ffffff", "#d162b4", "#f5c518", "#d9482b", "#2f74c0", "#2ca66f")
_CORNER = -1


class CompassWorld(WorldEnv):
    """``size`` × ``size`` free cells; state = (row · size + column) · 4 + heading (N, E, S, W).

    Actions: 0 forward, 1 left, 2 right, which the behaviour takes with 0.5, 0.25 and 0.25.
    Observation: the colour of the cell ahead, one-hot: 0 white, 1 magenta (north wall), 2 yellow
    (east), 3 red (south), 4 blue (west), 5 green (the west wall at row 0).

    Args:
        size: the free cells along each wall.
        nodes: 9 for the thesis's C-9; 5 for C-5, where green is painted blue.
        goal: a (row, column) that gives a reward of 1 for each step that ends there.
        questions: replace the default ones.
        render_mode: ``"rgb_array"`` or ``"ansi"``.
    """

    def __init__(
        self,
        size: int = 6,
        nodes: int = 9,
        goal: tuple[int, int] | None = None,
        questions: Iterable[Question] | None = None,
        render_mode: str | None = None,
    ) -> None:
        size = parse_integer("size", size, 1, MAX_SIZE)
        if nodes not in (5, 9):
            raise ValueError(f"nodes must be 5 or 9, not {nodes!r}")
        last_colour = GREEN if nodes == 9 else BLUE
        grid = _build_grid(size, last_colour)
        next_state, symbols = _build_table(grid)
        world = World(
            next_state,
            symbols,
            _make_questions(nodes, last_colour),
            behaviour=BEHAVIOUR,
            symbol_count=len(COLOURS),
            rewards=_build_rewards(size, goal),
            picture=partial(_render_image, grid),
            text=partial(_render_text, grid),
            steps=3_000_000,
            early=0.3,
        )
        super().__init__(world, questions, render_mode)


CompassWorldVector = partial(WorldVectorEnv, CompassWorld)


def _build_grid(size: int, last_colour: int) -> NDArray[np.intp]:
    """Return the colour of every cell, walls included."""
    grid = np.full((size + 2, size + 2), _CORNER)
    inner = slice(1, -1)
    grid[inner, inner] = WHITE
    grid[0, inner] = MAGENTA
    grid[inner, -1] = YELLOW
    grid[-1, inner] = RED
    grid[inner, 0] = BLUE
    grid[1, 0] = last_colour
    return grid


def _build_table(grid: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return ``next_state`` and ``symbols``."""
    size = len(grid) - 2
    states = np.arange(size * size * 4)
    row, column, heading = np.unravel_index(states, (size, size, 4))
    row_step, column_step = _HEADING_OFFSETS[heading].T
    ahead = grid[row + 1 + row_step, column + 1 + column_step]
    forward = states + (ahead == WHITE) * (row_step * size + column_step) * 4
    left, right = (states - heading + (heading + turn) % 4 for turn in (-1, 1))
    return np.column_stack([forward, left, right]), ahead


def _build_rewards(size: int, goal: tuple[int, int] | None) -> NDArray[np.float64]:
    rewards = np.zeros((size, size, 4))
    if goal is not None:
        if len(goal) != 2 or not all(index in range(size) for index in goal):
            raise ValueError(
                f"the goal {goal} is not a (row, column) in a room of size {size}; "
                "pass a larger size= or another goal="
            )
        rewards[int(goal[0]), int(goal[1])] = 1
    return rewards.ravel()


def _make_questions(nodes: int, last_colour: int) -> Questions:
    white = Observation(WHITE)
    leap = {"action": FORWARD, "discount": white}
    network: list[tuple[str, dict[str, Any], str | None]] = [
        ("left", {"action": LEFT}, None),
        ("forward", {"action": FORWARD}, None),
        ("right", {"action": RIGHT}, None),
        ("wander", {"policy": BEHAVIOUR, "discount": 0.5 * white}, None),
        ("leap", leap, None),
        ("left-leap", {"action": LEFT}, "leap"),
        ("leap-left-leap", leap, "left-leap"),
        ("right-leap", {"action": RIGHT}, "leap"),
        ("leap-right-leap", leap, "right-leap"),
    ]
    return Questions(
        Question(
            f"{node}:{COLOURS[colour]}",
            cumulant=0 if then else Observation(colour),
            then=then and f"{then}:{COLOURS[colour]}",
            bounds=(0, 1),
            **option,
        )
        for node, option, then in network[-nodes:]
        for colour in range(MAGENTA, last_colour + 1)
    )


def _decode_state(grid: NDArray[np.intp], state: int) -> tuple[int, int, int]:
    """Return the agent's row and column in ``grid``, and its heading."""
    cell, heading = divmod(state, 4)
    row, column = divmod(cell, len(grid) - 2)
    return row + 1, column + 1, heading


def _render_text(grid: NDArray[np.intp], state: int) -> str:
    cells = np.array(list(".MYRBG "))[grid]
    row, column, heading = _decode_state(grid, state)
    cells[row, column] = "^>v<"[heading]
    return "".join(" ".join(line).rstrip() + "\n" for line in cells)


def _render_image(grid: NDArray[np.intp], state: int) -> NDArray[np.uint8]:
    canvas = Canvas()
    edges = np.linspace(0.02, 0.98, len(grid) + 1)
    cell = edges[1] - edges[0]
    for row, column in np.argwhere(grid > WHITE):
        corner = (edges[column], edges[row])
        opposite = (edges[column + 1], edges[row + 1])
        canvas.draw_box(corner, opposite, _HEX_COLOURS[grid[row, column]])
    for edge in edges[1:-1] if len(grid) <= 70 else ():
        canvas.draw_line([(edge, edges[0]), (edge, edges[-1])], LIGHT_GREY, cell / 50)
        canvas.draw_line([(edges[0], edge), (edges[-1], edge)], LIGHT_GREY, cell / 50)
    row, column, heading = _decode_state(grid, state)
    centre = (edges[column] + cell / 2, edges[row] + cell / 2)
    canvas.draw_arrowhead(centre, heading * np.pi / 2, max(0.4 * cell, 0.012), FOREGROUND)
    return canvas.get_pixels()
