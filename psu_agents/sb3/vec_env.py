"""A vector environment in which a predictor learns from a policy's own steps."""

import copy
import io
from os import PathLike
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from psu_agents.agent import Agent
from psu_agents.feature_spaces import (
    Features,
    build_feature_space,
    get_goal_spaces,
    reject_relabeling,
)
from psu_agents.policy.agents import SpacesOnlyEnv, reject_off_policy_questions, resolve_agent
from psu_agents.policy.endless import check_episode_length
from psu_agents.policy.parts import read_parts
from psu_agents.predictor_check import TaggedKey
from psu_agents.sb3.live import LiveSource, LiveSpace, find_predictor_space, get_stage
from psu_agents.sb3.stepping import NormalizedFeatures, PredictorVecEnv


class PSUVecEnv(PredictorVecEnv):
    """Gives the ``Dict`` that ``PSUObservation`` gives, from one predictor that learns online.

    Args:
        venv: a vector of stable-baselines3, as from ``make_vec_env``.
        agent: the predictor, which is used and not copied. By default a new one.
        training: whether these steps train it. If not, they use its current weights.
        settings: those of ``make_agent`` for a new predictor, such as ``seed`` or ``memory``.
            The default ``preset`` is "policy".

    >>> from stable_baselines3.common.env_util import make_vec_env
    >>> envs = PSUVecEnv(make_vec_env("CartPole-v1", 8), seed=0)
    >>> {key: part.shape for key, part in envs.reset().items()}
    {'observation': (8, 4), 'predictions': (8, 20), 'state': (8, 136)}
    """

    def __new__(cls, venv: Any = None, *_: Any, **__: Any) -> PSUVecEnv:
        is_normalized = cls is PSUVecEnv and unwrap_vec_normalize(venv) is not None
        return super().__new__(_NormalizedPSUVecEnv if is_normalized else cls)

    def __init__(
        self, venv: VecEnv, agent: Agent | None = None, training: bool = True, **settings: Any
    ) -> None:
        if not isinstance(venv, VecEnv):
            raise TypeError(
                f"PSUVecEnv takes a vector of stable-baselines3, not {venv!r}. Write "
                "PSUVecEnv(make_vec_env(env_id, 8)), with make_vec_env from "
                "stable_baselines3.common.env_util."
            )
        reject_nested_predictor(venv)
        spaces_only = SpacesOnlyEnv(venv.observation_space, venv.action_space)
        agent = resolve_agent(spaces_only, agent, settings)
        source = LiveSource(agent)
        space = build_feature_space(agent, "predictions", LiveSpace(copy.deepcopy(agent), source))
        super().__init__(venv, agent, agent.streams(venv.num_envs, learning=False), space)
        self._source = source
        self._key = TaggedKey(source)
        self._goals = get_goal_spaces(agent)
        self.training = training

    @classmethod
    def load(
        cls,
        path: str | PathLike[str] | io.BufferedIOBase,
        venv: VecEnv,
        training: bool = True,
        custom_objects: dict[str, Any] | None = None,
    ) -> PSUVecEnv:
        """Wrap ``venv`` with the predictor of a saved policy. That file is a pickle.

        ``path`` and ``custom_objects`` are as for ``PPO.load``.
        """
        file = Path(path).expanduser() if isinstance(path, str | PathLike) else path
        saved = load_from_zip_file(file, custom_objects=custom_objects, device="cpu")[0] or {}
        predictions = find_predictor_space(saved.get("observation_space"))
        if predictions is None:
            raise ValueError(
                f"{path} holds no policy that was trained with a predictor in its environment. "
                "Open a MemoryPPO with MemoryPPO.load, which needs no wrapper. For the file of "
                "agent.save, write PSUVecEnv(envs, agent=load_agent(path))."
            )
        return cls(venv, predictions.get_agent(), training)

    @property
    def training(self) -> bool:
        """It may be changed at any step. A frozen agent learns nothing either way."""
        return self._source.is_training

    @training.setter
    def training(self, value: bool) -> None:
        if bool(value) != self.training:
            if value:
                reject_off_policy_questions(self.agent)
                self._source.origin = get_stage(self.agent)
            self._streams = self._streams.continued(learning=bool(value))
            self._source.is_training = bool(value)

    def step_wait(self) -> Any:
        features, rewards, dones, infos = super().step_wait()
        self._source.waited_steps = 0 if dones.any() else self._source.waited_steps + 1
        check_episode_length(self._source.waited_steps)
        return features, rewards, dones, infos

    def env_method(self, method_name: str, *arguments: Any, **keywords: Any) -> list[Any]:
        if method_name == "compute_reward" and self._goals:
            reject_relabeling()
        return super().env_method(method_name, *arguments, **keywords)

    def _build_features(self, observations: Any) -> Features:
        parts = read_parts(self._streams)
        features = {
            "observation": parts["observation"],
            self._key: parts["predictions"],
            "state": parts["state"],
        }
        return features | {key: observations[key].copy() for key in self._goals}


class _NormalizedPSUVecEnv(NormalizedFeatures, PSUVecEnv, VecNormalize):  # type: ignore[misc]
    """stable-baselines3 uses the outermost ``VecNormalize``. This one reads the inner one's
    attributes, as any wrapper does."""

    def save(self, save_path: str) -> None:
        unwrap_vec_normalize(self.venv).save(save_path)  # type: ignore[union-attr]


def reject_nested_predictor(venv: VecEnv) -> None:
    if find_predictor_space(venv.observation_space) is not None:
        raise ValueError(
            "these environments have a predictor already, from PSUVecEnv or PSUObservation. "
            "Pass the environments without that wrapper."
        )
