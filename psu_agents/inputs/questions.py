"""The default questions about an environment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from psu_agents.inputs.environments import Env, are_same_spaces, get_spaces, get_sub_envs
from psu_agents.inputs.spaces import MAX_ENTRIES, Encoding, Leaf
from ringcompass_envs import Observation, Question, Questions, Reward, Series
from ringcompass_envs.questions import DEFAULT_DISCOUNTS
from ringcompass_envs.terms import count_joint_actions

MAX_JOINT_ACTIONS = 64

_MAX_POLICY_ENTRIES = 64


def default_questions(env: Env) -> Questions:
    """Each entry of the observation, and the reward, at discounts 0, 0.5 and 0.9.

    An entry that is one-hot, or declared between 0 and 1, is asked as its discounted average.
    The next reward and the return are also asked after each action, if those can be listed: their
    average over a random behaviour often depends on nothing, and so trains no memory.
    Those of a ``Series`` take its columns' names, and leave the reward out.

    >>> import gymnasium as gym
    >>> default_questions(gym.make("CartPole-v1")).names[::6]
    ('observation[0]@0', 'observation[1]@0.5', 'observation[2]@0.9', 'return if 1')
    """
    if (env_questions := _find_env_questions(env, Series)) is not None:
        return env_questions
    return _build_questions(env, MAX_ENTRIES)


def build_policy_questions(env: Env) -> Questions:
    """The default questions, about at most 64 evenly spaced entries and 64 actions.

    A policy reads every prediction, so more would slow it down and hide the useful ones.
    """
    return _find_env_questions(env, Series) or _build_questions(env, _MAX_POLICY_ENTRIES)


def _build_questions(env: Env, max_count: int) -> Questions:
    observations, actions = get_spaces(env)
    encoding = Encoding(observations, "observation")
    questions = []
    entries = [entry for leaf in encoding.leaves for entry in _iter_entries(encoding, leaf)]
    count = min(len(entries), max_count)
    entries = [entries[index * len(entries) // count] for index in range(count)]
    for discount in DEFAULT_DISCOUNTS:
        for name, signal, is_averaged, head in [*entries, ("reward", Reward(), False, {})]:
            cumulant = (1 - discount) * signal if is_averaged else signal
            questions.append(Question(f"{name}@{discount:g}", cumulant, discount, **head))
    if 0 < len(action_names := _name_actions(actions)) <= max_count:
        discount = DEFAULT_DISCOUNTS[-1]
        discounted_return = Question(
            f"{discount:g} * reward@{discount:g}", discount * Reward(), discount
        )
        for name, then in (("reward", None), ("return", discounted_return.name)):
            questions += [
                Question(f"{name} if {text}", Reward(), action=action, then=then)
                for action, text in action_names.items()
            ]
        questions.append(discounted_return)
    return Questions(questions)


def _name_actions(actions: spaces.Space) -> dict[int, str]:
    """The actions that are each asked about, and their names."""
    if isinstance(actions, spaces.Discrete):
        return {action: str(action) for action in (actions.start + np.arange(actions.n)).tolist()}
    if (
        isinstance(actions, spaces.MultiDiscrete)
        and count_joint_actions(actions) <= MAX_JOINT_ACTIONS
    ):
        joint_actions = np.ndindex(*actions.nvec.ravel().tolist())
        return {
            n: str((digits + actions.start.ravel()).tolist())
            for n, digits in enumerate(joint_actions)
        }
    return {}


def _iter_entries(
    encoding: Encoding, leaf: Leaf
) -> Iterator[tuple[str, Any, bool, dict[str, Any]]]:
    """Each entry's name and signal, whether it is averaged, and what makes its head a sigmoid.

    A float in ``Box(0, 1)`` may use a tiny part of that range or exceed it, so its head is linear.
    """
    category_counts = encoding.columns.category_counts[leaf.columns]
    is_continuous = encoding.columns.is_continuous[leaf.columns]
    prefix = "observation" + "".join(f"[{key!r}]" for key in leaf.path)
    key = leaf.path[0] if len(leaf.path) == 1 and not isinstance(leaf.path[0], tuple) else leaf.path
    for index, column in enumerate(
        np.repeat(range(len(is_continuous)), np.maximum(category_counts, 1))
    ):
        is_binary = not is_continuous[column] and leaf.space.dtype.kind != "f"
        head = {"bounds": (0, 1), "guess": 1 / max(category_counts[column], 2)} if is_binary else {}
        signal = Observation(index, key if leaf.path else None)
        yield f"{prefix}[{index}]", signal, not is_continuous[column], head


def get_questions(env: Env) -> Questions:
    """Return the environment's questions if its spaces are unchanged, or else the defaults."""
    return _find_env_questions(env, object) or default_questions(env)


def _find_env_questions(env: Env, env_type: type) -> Questions | None:
    for inner in (inner.unwrapped for inner in get_sub_envs(env)[:1]):
        env_questions = getattr(inner, "questions", None) if isinstance(inner, env_type) else None
        if isinstance(env_questions, Questions) and are_same_spaces(
            get_spaces(env), get_spaces(inner)
        ):
            return env_questions
    return None
