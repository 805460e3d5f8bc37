"""Any POMDP in Cassandra's format."""

from collections.abc import Iterable
from functools import partial
from os import PathLike

from ringcompass_envs.cassandra import read_pomdp
from ringcompass_envs.env import WorldEnv
from ringcompass_envs.questions import Question
from ringcompass_envs.vector import WorldVectorEnv


class POMDP(WorldEnv):
    """A file's problem as a continuing world.

    Actions: the file's, in its order. Observation: its symbols, one-hot; all zeros at a reset.

    Args:
        path: the file.
        questions: replace the default ones: each next symbol, the return, and the next reward under
            each action.
        render_mode: ``"rgb_array"`` or ``"ansi"``.
    """

    def __init__(
        self,
        path: str | PathLike[str] | None = None,
        questions: Iterable[Question] | None = None,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(path, str | PathLike):
            raise ValueError(f'write gym.make("POMDP-v0", path="hallway.pomdp"), not path={path!r}')
        super().__init__(read_pomdp(path), questions, render_mode)


POMDPVector = partial(WorldVectorEnv, POMDP)
