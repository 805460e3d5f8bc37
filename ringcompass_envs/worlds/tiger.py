"""The tiger problem (Kaelbling, Littman and Cassandra, 1998)."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from ringcompass_envs.env import WorldEnv
from ringcompass_envs.questions import Question
from ringcompass_envs.vector import WorldVectorEnv
from ringcompass_envs.world import World, make_default_questions

_STATE_NAMES = ("tiger left", "tiger right")


class Tiger(WorldEnv):
    """A tiger is behind the left door (state 0) or the right one (1). The world never ends.

    Actions: 0 listen, for -1; 1 open the left door and 2 the right one, for -100 with the tiger and
    10 without. After either, the tiger is behind a random door.
    Observation: the door at which it is heard, one-hot. It is correct with probability 0.85 after
    listening, and uniform after opening. At a reset it is all zeros.

    Args:
        questions: replace the default ones.
        render_mode: ``"rgb_array"`` or ``"ansi"``.
    """

    def __init__(
        self, questions: Iterable[Question] | None = None, render_mode: str | None = None
    ) -> None:
        uniform = np.full((2, 2), 0.5)
        world = World.stochastic(
            transitions=[np.eye(2), uniform, uniform],
            emissions=[[[0.85, 0.15], [0.15, 0.85]], uniform, uniform],
            questions=make_default_questions(
                ("left", "right"), ("listen", "open-left", "open-right")
            ),
            rewards=[[-1, -1], [-100, 10], [10, -100]],
            state_names=_STATE_NAMES,
            text=_render_text,
            steps=200_000,
        )
        super().__init__(world, questions, render_mode)


TigerVector = partial(WorldVectorEnv, Tiger)


def _render_text(state: int) -> str:
    return f"{_STATE_NAMES[state]}\n"
