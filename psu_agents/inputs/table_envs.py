"""Column names and lengths of the tables that a ``Series``, or a vector of them, plays."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from psu_agents.inputs.columns import (
    ColumnNames,
    find_column_indices,
    format_names,
)
from psu_agents.inputs.environments import Env, get_sub_envs, is_unaltered
from psu_agents.question_names import infer_column_names
from ringcompass_envs import Questions


def is_table_env(env: Env) -> bool:
    """Return whether ``env``, or each of its sub-environments, is a possibly wrapped ``Series``."""
    return bool(_get_attribute(env, "has_column_names"))


def get_column_names(env: Env) -> list[ColumnNames | None]:
    """Return the column names of each table in ``env``; None for a table without names."""
    if not (has_names := _get_attribute(env, "has_column_names")):
        return []
    pairs = zip(_get_attribute(env, "columns"), has_names, strict=True)
    return [tuple(names) if is_named else None for names, is_named in pairs]


def get_table_indexes(env: Env) -> list[Any]:
    """Return the pandas index of each table in ``env``."""
    return _get_attribute(env, "index") if is_table_env(env) else []


def count_table_steps(env: Env) -> int | None:
    """Return the steps in one pass over each table of ``env``, or None if it plays no table."""
    if not (counts := [len(index) - 1 for index in get_table_indexes(env)]):
        return None
    return sum(map(min, counts, _get_attribute(env, "_max_episode_steps") or counts, strict=True))


def check_question_columns(questions: Questions, env: Env) -> None:
    """Reject the default questions of a table whose columns were in another order."""
    expected = infer_column_names(questions)
    for actual in filter(None, get_column_names(env)):
        if expected and expected != actual[: len(expected)] and set(expected) <= set(actual):
            raise _make_order_error("the questions refer to", expected, actual)


def check_column_order(expected: ColumnNames | None, env: Env) -> None:
    """Reject a table in ``env`` whose columns have names other than ``expected``, in that order."""
    for actual in filter(None, get_column_names(env)):
        if expected and actual != expected:
            find_column_indices(expected, actual)
            raise _make_order_error("the agent was made for", expected, actual)


def select_columns(env: Env, expected: ColumnNames | None, questions: Questions) -> Any:
    """Return ``env``, wrapped if necessary so that its observations have the ``expected`` columns.

    A wrapper that changes observations may depend on the column order, so under one a different
    order raises ``ValueError``.
    """
    tables = get_column_names(env)
    if expected is None or all(names in (None, expected) for names in tables):
        return env
    if None in tables or not is_unaltered(env, get_sub_envs(env), questions):
        check_column_order(expected, env)
    indices = np.array([find_column_indices(expected, names or expected) for names in tables])
    space = gym.spaces.Box(-np.inf, np.inf, (len(expected),), np.float64)
    if isinstance(env, VectorEnv):
        return _VectorColumnSelector(env, indices, space)
    return gym.wrappers.TransformObservation(env, lambda row: row[indices[0]], space)


class _VectorColumnSelector(VectorWrapper):
    """Selects the columns ``indices[i]`` of sub-environment ``i``, under any autoreset mode."""

    def __init__(self, env: VectorEnv, indices: Any, space: gym.spaces.Box) -> None:
        super().__init__(env)
        self._indices = indices
        self.single_observation_space = space
        self.observation_space = batch_space(space, env.num_envs)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(**kwargs)
        return np.take_along_axis(observations, self._indices, axis=1), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, reward, terminated, truncated, info = self.env.step(actions)
        for env_index in np.flatnonzero(info.get("_final_obs", ())):
            info["final_obs"][env_index] = info["final_obs"][env_index][self._indices[env_index]]
        observations = np.take_along_axis(observations, self._indices, axis=1)
        return observations, reward, terminated, truncated, info


def _get_attribute(env: Env, name: str) -> list[Any]:
    """Return an attribute of each sub-environment, or an empty list unless all of them have it."""
    if isinstance(env, gym.Env):
        return [env.get_wrapper_attr(name)] if env.has_wrapper_attr(name) else []
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        return list(base.get_attr(name)) if all(base.call("has_wrapper_attr", name)) else []
    return []


def _make_order_error(subject: str, expected: ColumnNames, actual: ColumnNames) -> ValueError:
    return ValueError(
        f"{subject} the columns {format_names(expected)}, in that order, but the environment has "
        f'{format_names(actual)}. Select them with gym.make("Series-v0", data=…, columns=[…]).'
    )
