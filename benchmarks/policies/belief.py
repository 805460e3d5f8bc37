"""The exact belief in the goal world: a baseline whose regret is due to PPO alone."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray


class ExactBelief(gym.Wrapper):
    """Appends the posterior marginals of row, column and heading to Compass World observations."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._world = env.get_wrapper_attr("world")
        self._state_count = len(self._world.symbols)
        side = round((self._state_count / 4) ** 0.5)
        shape = side, side, 4
        coordinates = np.unravel_index(range(self._state_count), shape)
        self._state_features = np.hstack(
            [np.eye(size)[indices] for size, indices in zip(shape, coordinates, strict=True)]
        )
        width = gym.spaces.flatdim(env.observation_space) + sum(shape)
        self.observation_space = gym.spaces.Box(0, 1, (width,), np.float32)

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return self._update_belief(observation, np.ones(self._state_count)), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        prior = np.bincount(self._world.next_state[:, action], self._belief, self._state_count)
        return self._update_belief(observation, prior), *rest

    def _update_belief(self, observation: NDArray[Any], prior: NDArray[Any]) -> NDArray[np.float32]:
        """Condition ``prior`` on ``observation``, and return the extended observation."""
        posterior = prior * (self._world.symbols == observation.argmax())
        self._belief: NDArray[np.float64] = posterior / posterior.sum()
        return np.r_[observation, self._belief @ self._state_features].astype(np.float32)
