"""Creates and inspects environments and vectors of them: spaces, wrappers and worlds."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from psu_agents.inputs.spaces import Encoding
from ringcompass_envs import Questions, WorldEnv, WorldVectorEnv
from ringcompass_envs.arguments import suggest_names
from ringcompass_envs.terms import GVFEvaluator

type Env = gym.Env | VectorEnv
type Spaces = tuple[spaces.Space, spaces.Space]

_CHECKERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_PASSTHROUGH_WRAPPERS = (
    *_CHECKERS,
    wrappers.Autoreset,  # never acts, since ``run`` resets first
    wrappers.HumanRendering,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
    wrappers.vector.RecordEpisodeStatistics,
)
_SB3_MONITOR = "stable_baselines3.common.monitor"


def make_env(env_id: Any, **settings: Any) -> gym.Env:
    """``gym.make``, with the nearest ids for a misspelt one, and the settings that it rejected."""
    try:
        return gym.make(env_id, **settings)
    except gym.error.UnregisteredEnv:
        raise ValueError(
            f"there is no environment {env_id!r}. {suggest_names(env_id, gym.registry)}"
        ) from None
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError) as error:
        if not settings:
            raise
        formatted = ", ".join(f"{name}={value!r:.60}" for name, value in settings.items())
        cause = error.__cause__ or error  # Gymnasium appends all of the spec's keywords
        raise ValueError(
            f"{env_id} cannot be made with {formatted} ({type(cause).__name__}: {cause}). "
            "Check the names and values of these settings against the environment's arguments."
        ) from error


def apply_wrappers(env: gym.Env, wrappers: Iterable[Any]) -> gym.Env:
    """The first wrapper is innermost."""
    for wrap in wrappers:
        if not isinstance(env := wrap(env), gym.Env):
            raise TypeError(f"a wrapper must return an environment, and {wrap!r} gave {env!r:.80}")
    return env


def get_spaces(env: Any) -> Spaces:
    """Return the observation and action space of one environment or sub-environment."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    if isinstance(env, gym.Env):
        return env.observation_space, env.action_space
    example = f"gym.make({env!r})" if isinstance(env, str) else "gym.make(…) or gym.make_vec(…)"
    raise TypeError(f"expected a Gymnasium environment, as from {example}, not {env!r}")


def check_agent_spaces(agent: Any, env: Any) -> None:
    expected = (agent.observation_space, agent.action_space)
    actual = get_spaces(env)
    if not are_same_spaces(expected, actual):
        raise ValueError(
            f"the agent was made for {expected[0]} and {expected[1]}, but this environment has "
            f"{actual[0]} and {actual[1]}. Make one for it."
        )


def check_single_env(env: Any, remedy: str) -> None:
    if isinstance(env, VectorEnv):
        raise TypeError(f"this takes one environment, not a vector of them. {remedy}")


def are_same_spaces(one: Spaces, other: Spaces) -> bool:
    """Whether values mean the same in both. Equal ``Dict`` spaces may differ in order."""
    return all(
        a == b and _get_leaf_paths(a) == _get_leaf_paths(b) for a, b in zip(one, other, strict=True)
    )


def _get_leaf_paths(space: spaces.Space) -> list[tuple[Any, ...]]:
    return [leaf.path for leaf in Encoding(space, "observation").leaves]


def iter_wrappers(env: Any) -> Iterator[Any]:
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield env
        env = env.env


def get_sub_envs(env: Env) -> list[gym.Env]:
    """Return a vector's sub-environments; for processes, new instances if they have questions."""
    if isinstance(env, gym.Env):
        return [env]
    base = env.unwrapped
    if isinstance(base, AsyncVectorEnv) and all(base.call("has_wrapper_attr", "questions")):
        instances = [make() for make in {id(make): make for make in base.env_fns}.values()]
        for instance in instances:
            instance.close()
        return instances
    if isinstance(base, WorldVectorEnv):
        return [base.single]
    return list(base.envs) if isinstance(base, SyncVectorEnv) else []


def find_world(sub_envs: list[gym.Env]) -> WorldEnv | None:
    """The world under all wrappers, if there is one and it is the same in each of these."""
    worlds = [sub_env.unwrapped for sub_env in sub_envs]
    if not worlds or not isinstance(first := worlds[0], WorldEnv):
        return None
    return first if all(_has_same_table(first, other) for other in worlds[1:]) else None


def _has_same_table(one: WorldEnv, other: Any) -> bool:
    if not isinstance(other, WorldEnv) or one.world.is_stochastic != other.world.is_stochastic:
        return False
    expected = one.world.outcomes
    actual = other.world.outcomes
    return all(
        np.array_equal(getattr(expected, f.name), getattr(actual, f.name)) for f in fields(expected)
    )


def is_unwrapped_world(env: Env) -> bool:
    """Whether stepping this environment only looks up its table, and never ends an episode."""
    if type(env) is WorldVectorEnv:
        return env.max_episode_steps == np.inf and not env.single.world.is_stochastic
    if not isinstance(inner := env.unwrapped, WorldEnv) or not _inherits_steps(inner, WorldEnv):
        return False
    is_endless = inner.world.limit is None and not inner.world.outcomes.terminal.any()
    return is_endless and all(type(wrapper) in _CHECKERS for wrapper in iter_wrappers(env))


def is_unaltered(env: Env, sub_envs: list[gym.Env], questions: Questions) -> bool:
    """Whether the wrappers, and any subclass of a world, change nothing the questions refer to."""
    if not are_same_spaces(get_spaces(env), get_spaces(sub_envs[0].unwrapped)):
        return False
    bases: list[Any] = [one.unwrapped for one in sub_envs if isinstance(one.unwrapped, WorldEnv)]
    bases += [env.unwrapped] * isinstance(env, VectorEnv)
    base_types = (WorldEnv, WorldVectorEnv, SyncVectorEnv, AsyncVectorEnv)
    ignores_reward = not GVFEvaluator(questions, *get_spaces(env)).reads_reward
    return all(_inherits_steps(base, *base_types) for base in bases) and all(
        type(wrapper) in _PASSTHROUGH_WRAPPERS
        or type(wrapper).__module__ == _SB3_MONITOR
        or _inherits_steps(wrapper, gym.Wrapper, VectorWrapper)
        or (ignores_reward and _inherits_steps(wrapper, gym.RewardWrapper))
        for outermost in (env, *sub_envs)
        for wrapper in iter_wrappers(outermost)
    )


def _inherits_steps(env: Any, *bases: type) -> bool:
    """Whether its ``reset`` and ``step`` are those of one of these classes."""
    methods = [getattr(getattr(env, method), "__func__", None) for method in ("reset", "step")]
    return any(methods == [base.reset, base.step] for base in bases)  # type: ignore[attr-defined]
