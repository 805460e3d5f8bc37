"""The base of the vector environments that step a predictor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from psu_agents.agent import Agent
from psu_agents.inputs.autoreset import get_final_observations
from psu_agents.streams import Streams


class PredictorVecEnv(VecEnvWrapper):
    """Passes each step of ``venv`` to ``streams``, and replaces its observations by features.

    Attributes:
        step_hooks: each is called with the streams after they have stepped, and before any reset.
    """

    def __init__(self, venv: VecEnv, agent: Agent, streams: Streams, space: spaces.Space) -> None:
        VecEnvWrapper.__init__(self, venv, space)
        self.agent = agent
        self._streams = streams
        self.step_hooks: list[Callable[[Streams], None]] = []
        self._action_probability: NDArray[np.float64] | None = None

    def reset(self) -> Any:
        return self.begin_episodes(self.venv.reset())

    def begin_episodes(self, observations: Any) -> Any:
        self._streams.reset(self._convert_observations(observations))
        self._features = self._build_features(observations)
        return self._features

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = np.array(actions)  # an environment may change its action in place
        self.venv.step_async(actions)

    def step_wait(self) -> tuple[Any, NDArray[Any], NDArray[Any], list[dict[str, Any]]]:
        observations, rewards, dones, infos = self.venv.step_wait()
        final = get_final_observations(infos, dones, "terminal_observation")
        truncated = np.zeros(len(dones), bool)
        for index in final:
            truncated[index] = infos[index].get("TimeLimit.truncated", False)
        last_observations = _replace_rows(observations, final) if final else observations
        self._streams.step(
            self._actions,
            self._convert_observations(last_observations),
            reward=rewards,
            terminated=dones > truncated,
            truncated=truncated,
            action_probability=self._action_probability,
        )
        for hook in self.step_hooks:
            hook(self._streams)
        self._features = self._build_features(last_observations)
        if final:
            for index in final:
                infos[index]["terminal_observation"] = _get_row(self._features, index)
            self._streams.reset(self._convert_observations(observations), dones > 0)
            self._features = self._build_features(observations)
        return self._features, rewards, dones, infos

    def _convert_observations(self, observations: Any) -> Any:
        """Return a batch in the predictor's observation space."""
        return observations

    def _build_features(self, observations: Any) -> Any:
        """From the streams, whose latest step took ``observations``."""
        raise NotImplementedError


class NormalizedFeatures:
    """Stands in for a ``VecNormalize`` inside a ``PredictorVecEnv``.

    An off-policy algorithm stores what its ``VecNormalize`` calls original, and normalizes each
    sample again. Features cannot be computed again, so they are stored as they are.
    """

    _features: Any

    def get_original_obs(self) -> Any:
        return self._features

    def normalize_obs(self, obs: Any) -> Any:
        return obs

    def unnormalize_obs(self, obs: Any) -> Any:
        return obs


def _replace_rows(batch: Any, rows: dict[int, Any]) -> Any:
    """Return a copy of a batch of observations, in which ``rows`` replace those at their index."""
    if isinstance(batch, dict | tuple):
        keys = batch.keys() if isinstance(batch, dict) else range(len(batch))
        parts = {key: _replace_rows(batch[key], {i: rows[i][key] for i in rows}) for key in keys}
        return parts if isinstance(batch, dict) else tuple(parts.values())
    replaced = np.array(batch)
    for index, row in rows.items():
        replaced[index] = row
    return replaced


def _get_row(features: Any, index: int) -> Any:
    if isinstance(features, dict):
        return {key: part[index] for key, part in features.items()}
    return features[index]
