"""Parses the arguments of ``predict``."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import maybe_transpose

from psu_agents.sb3.embedding import join_leaves, split_leaves


def batch_observations(space: spaces.Space, observation: Any) -> tuple[Any, int, bool]:
    """Return a batch in ``space``, its length, and whether ``observation`` was a batch."""
    if isinstance(observation, tuple) and isinstance(observation[-1], dict):
        raise ValueError("env.reset returns a pair; write observation, info = env.reset()")
    try:
        values = split_leaves(space, observation)
    except LookupError, TypeError:
        raise ValueError(f"observation must be in {space}, not {observation!r:.80}") from None
    leaves = {}
    batch_shapes = set()
    for name, leaf_space in split_leaves(space, space).items():
        array = maybe_transpose(np.asarray(values[name]), leaf_space)
        batch_shape = array.shape[: array.ndim - len(leaf_space.shape)]
        batch_shapes.add(batch_shape)
        is_valid = len(batch_shape) < 2 and array.shape == batch_shape + leaf_space.shape
        if not is_valid or len(batch_shapes) > 1:
            raise ValueError(
                f"observation{f'[{name!r}]' if name else ''} has the shape {array.shape}, but must "
                f"be one value or a batch of {leaf_space}, as the environment gives it"
            )
        leaves[name] = array if batch_shape else array[None]
    batch = tuple(leaves.values()) if isinstance(space, spaces.Tuple) else join_leaves(leaves)
    return batch, batch_shape[0] if batch_shape else 1, bool(batch_shape)


def parse_episode_start(episode_start: Any, count: int, has_state: bool) -> NDArray[np.bool_]:
    flags = np.asarray(False if episode_start is None else episode_start, bool).ravel()
    if len(flags) not in (1, count):
        raise ValueError(f"episode_start must have {count} flags, not {len(flags)}")
    if not has_state and not flags.all():
        raise ValueError(
            "predict got state=None other than at an episode's start, so the policy would act "
            "without its memory. Pass each state to the next call:\n"
            "    action, state = model.predict(observation, None, episode_start=True)  # first\n"
            "    action, state = model.predict(observation, state, episode_start=False)"
        )
    return np.broadcast_to(flags, count)
