"""Cycle World (Tanner and Sutton, "TD(λ) networks", 2005)."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from ringcompass_envs.arguments import parse_integer
from ringcompass_envs.env import WorldEnv
from ringcompass_envs.questions import Question
from ringcompass_envs.vector import WorldVectorEnv
from ringcompass_envs.world import World
from ringcompass_envs.worlds.ring import (
    MAX_SIZE,
    NEXT,
    make_chain_questions,
    render_ring_image,
    render_ring_text,
)

_MAX_DEPTH = 100


class CycleWorld(WorldEnv):
    """States 0 … size - 1 in a directed cycle.

    Actions: one. Observation: ``[0, 1]`` in state 0, else ``[1, 0]``.

    Args:
        size: the number of states.
        questions: replace the default ones, which ask whether entry 1 is active after 1 … size - 1
            steps, up to 100.
        render_mode: ``"rgb_array"`` or ``"ansi"``.
    """

    def __init__(
        self,
        size: int = 6,
        questions: Iterable[Question] | None = None,
        render_mode: str | None = None,
    ) -> None:
        size = parse_integer("size", size, 2, MAX_SIZE)
        states = np.arange(size)
        world = World(
            next_state=(states[:, None] + 1) % size,
            symbols=states == 0,
            questions=make_chain_questions(min(size - 1, _MAX_DEPTH), next=NEXT),
            picture=partial(render_ring_image, size),
            text=partial(render_ring_text, size),
            steps=200_000,
        )
        super().__init__(world, questions, render_mode)


CycleWorldVector = partial(WorldVectorEnv, CycleWorld)
