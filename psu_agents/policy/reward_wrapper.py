"""A wrapper that makes the last reward part of the observation."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from psu_agents.inputs.environments import check_single_env


class AppendReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Adds the last reward to the observation, for bandits and meta-RL. It is 0 at a reset.

    A vector of floats gains a last entry, a ``Tuple`` a last element, and a ``Dict`` the key
    ``"reward"``. Any other observation becomes a ``Dict`` of ``"observation"`` and ``"reward"``.

    >>> env = AppendReward(gym.make("CartPole-v1"))
    >>> float(env.reset(seed=0)[0][-1]), float(env.step(0)[0][-1])
    (0.0, 1.0)
    """

    def __init__(self, env: gym.Env) -> None:
        check_single_env(env, 'Write gym.make_vec(id, n, "sync", wrappers=[AppendReward]).')
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        space = env.observation_space
        reward_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        if isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f":
            dtype: Any = np.promote_types(space.dtype, np.float32)
            low = np.append(space.low, -np.inf)
            high = np.append(space.high, np.inf)
            self.observation_space = spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
        elif isinstance(space, spaces.Tuple):
            self.observation_space = spaces.Tuple([*space.spaces, reward_space])
        else:
            subspaces = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
            if "reward" in subspaces:
                raise ValueError('the observation has the key "reward" already; omit AppendReward')
            self.observation_space = spaces.Dict([*subspaces.items(), ("reward", reward_space)])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._append_reward(observation, 0.0), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._append_reward(observation, reward), reward, terminated, truncated, info

    def _append_reward(self, observation: Any, reward: Any) -> Any:
        space = self.observation_space
        if isinstance(space, spaces.Box):
            return np.append(observation, reward).astype(space.dtype)
        entry = np.array(reward, np.float32).reshape(1)
        if isinstance(space, spaces.Tuple):
            return (*observation, entry)
        is_dict = isinstance(self.env.observation_space, spaces.Dict)
        return {**(observation if is_dict else {"observation": observation}), "reward": entry}
