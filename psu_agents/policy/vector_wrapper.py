"""The learning wrapper for ``gymnasium.vector``."""

import copy
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from psu_agents.agent import Agent, serialize_agent, unpickle
from psu_agents.formats.archives import read_arrays
from psu_agents.formats.files import atomic_write
from psu_agents.inputs.autoreset import get_autoreset_mode, get_final_observations
from psu_agents.inputs.environments import get_spaces
from psu_agents.policy.agents import SpacesOnlyEnv, reject_off_policy_questions, resolve_agent
from psu_agents.policy.parts import read_parts
from psu_agents.policy.scaler import FeatureScaler
from psu_agents.policy.scaling import PARTS, AffineMap, OnlineScaling

_SCALING_INTERVAL = 128  # vector steps; before the first, the scales follow each power of 2


class PSUVectorObservation(VectorWrapper):
    """Gives one flat, scaled ``Box`` from a predictor that learns online, for any RL library.

    It holds the observation, the predictor's state and its predictions. Every autoreset mode works.

    Args:
        agent: the predictor, which is used and not copied. By default a new one.
        training: whether steps train the predictor and update the scales.
        settings: those of ``make_agent`` for a new predictor, such as ``seed``.

    >>> import gymnasium as gym
    >>> envs = PSUVectorObservation(gym.make_vec("CartPole-v1", 8), seed=0)
    >>> envs.reset(seed=0)[0].shape
    (8, 160)
    """

    def __init__(
        self, envs: VectorEnv, agent: Agent | None = None, training: bool = True, **settings: Any
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise TypeError(
                f"PSUVectorObservation takes a vector from gym.make_vec, not {envs!r}. For a "
                "vector of stable-baselines3, use psu_agents.sb3.PSUVecEnv."
            )
        super().__init__(envs)
        self.agent = resolve_agent(SpacesOnlyEnv(*get_spaces(envs)), agent, settings)
        self._streams = self.agent.streams(envs.num_envs, learning=False)
        self._training = False
        self.training = training
        self._is_same_step = get_autoreset_mode(envs) == AutoresetMode.SAME_STEP
        self._scaling = OnlineScaling(self.agent)
        self._scaler = FeatureScaler(self._scaling, PARTS)
        shape = (self._scaler.output_size,)
        self.single_observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.observation_space = batch_space(self.single_observation_space, envs.num_envs)

    @property
    def training(self) -> bool:
        """It may be changed at any step. With False, equal histories give equal features."""
        return self._training

    @training.setter
    def training(self, value: bool) -> None:
        if bool(value) != self._training:
            if value:
                reject_off_policy_questions(self.agent)
            self._streams = self._streams.continued(learning=bool(value))
            self._training = bool(value)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        mask = (options or {}).get("reset_mask")  # the vector removes it from ``options``
        observations, info = self.env.reset(seed=seed, options=options)
        self._streams.reset(observations, mask)
        return self._build_features(), info

    def step(self, actions: Any) -> tuple[NDArray[np.float32], Any, Any, Any, dict[str, Any]]:
        taken = self._clip_actions(actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        has_ended = np.logical_or(terminated, truncated)
        final = get_final_observations(info, has_ended) if self._is_same_step else {}
        self._streams.step(
            taken,
            observations,
            reward=rewards,
            terminated=terminated,
            truncated=truncated,
            final_observations=final,
        )
        features = self._build_features(is_sample=self._training)
        if final:
            final_features = np.full(self.num_envs, None)
            for index in final:
                final_features[index] = features[index]
            info = info | {"final_obs": final_features}
            self._streams.reset(observations, has_ended)
            features = self._build_features()
        return features, rewards, terminated, truncated, info

    def save(self, path: str | PathLike[str]) -> None:
        """Write the predictor and the scales to one file, atomically. It holds no code."""
        scaling = self._scaling
        arrays: dict[str, Any] = {
            "agent": np.frombuffer(serialize_agent(self.agent), np.uint8),
            "sample_count": scaling.sample_count,
        }
        arrays |= {f"statistics/{part}": table for part, table in scaling.statistics.items()}
        arrays |= {f"maps/{part}": np.broadcast_arrays(*scaling.maps[part]) for part in PARTS}
        with atomic_write(path) as file:
            np.savez(file, **arrays)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        envs: VectorEnv,
        training: bool = True,
        *,
        cell: Any = None,
        memory: Any = None,
        questions: Any = None,
    ) -> PSUVectorObservation:
        """Wrap ``envs`` as the saved wrapper did. The keywords are those of ``load_agent``."""
        contents = Path(path).expanduser().read_bytes()
        try:
            arrays = read_arrays(contents)
            agent_contents = arrays["agent"].tobytes()
        except Exception as error:  # a damaged archive can raise almost anything
            raise ValueError(
                f"{path} is damaged, or is not a file that PSUVectorObservation.save wrote. For "
                "that of agent.save, write PSUVectorObservation(envs, load_agent(path))."
            ) from error
        wrapper = cls(envs, unpickle(agent_contents, cell, questions, memory), training)
        wrapper.load_scales(arrays)
        return wrapper

    def load_scales(self, arrays: dict[str, NDArray[Any]]) -> None:
        """Take the scales among the ``arrays`` of a saved file."""
        scaling = self._scaling
        scaling.sample_count = int(arrays["sample_count"])
        scaling.statistics = {part: arrays[f"statistics/{part}"] for part in scaling.statistics}
        scaling.maps = {part: AffineMap(*arrays[f"maps/{part}"]) for part in PARTS}

    def _clip_actions(self, actions: Any) -> Any:
        """Return a copy. A Gaussian policy leaves clipping to the environment."""
        space = self.single_action_space
        if isinstance(space, spaces.Box):
            return np.clip(actions, space.low, space.high)
        return copy.deepcopy(actions)

    def _build_features(self, is_sample: bool = False) -> NDArray[np.float32]:
        parts = read_parts(self._streams)
        scaling = self._scaling
        if is_sample:
            scaling.add_samples(parts)
            count = scaling.sample_count
            if count % _SCALING_INTERVAL == 0 or count.bit_count() == 1:
                scaling.update_maps(self.agent)
        return self._scaler(torch.from_numpy(np.hstack([parts[name] for name in PARTS]))).numpy()
