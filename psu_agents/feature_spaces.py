"""The observation space that the wrappers give a policy."""

import pickle
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from psu_agents.agent import Agent
from psu_agents.fingerprints import is_same_fingerprint
from psu_agents.formats.legacy.recent_scales import has_recent_scales
from psu_agents.predictor_check import PredictorId, Source, TaggedKey, check_same_predictor

type Features = dict[str, NDArray[Any]]

_GOAL_KEYS = ("achieved_goal", "desired_goal")


class FeatureSpace(spaces.Dict):
    """Rejects another predictor's observations, whatever the policy's features extractor.

    Before each forward pass, stable-baselines3 indexes its space by the observation's own keys.
    Saved policies name this class.
    """

    def __getitem__(self, key: str) -> spaces.Space[Any]:
        subspace: Any = super().__getitem__(key)
        if isinstance(key, TaggedKey) and hasattr(subspace, "check_source"):
            subspace.check_source(key.source)
        return subspace


def build_feature_space(agent: Agent, key: str, prediction_space: spaces.Box) -> spaces.Dict:
    observation_space, state_space = (
        spaces.Box(-np.inf, np.inf, (size,), np.float32)
        for size in (spaces.flatdim(agent.observation_space), len(agent.state))
    )
    subspaces = {"observation": observation_space, key: prediction_space, "state": state_space}
    return FeatureSpace(subspaces | get_goal_spaces(agent))


def get_goal_spaces(agent: Agent) -> dict[str, Any]:
    """These are passed through, so that hindsight replay reaches ``reject_relabeling``."""
    space = agent.observation_space
    if has_recent_scales(agent.config):  # policies of format 1 were saved without them
        return {}
    has_goals = isinstance(space, spaces.Dict) and all(key in space.spaces for key in _GOAL_KEYS)
    return {key: space[key] for key in _GOAL_KEYS} if has_goals else {}  # type: ignore[index]


def reject_relabeling(*_: Any, **__: Any) -> None:
    raise ValueError(
        "HER (HerReplayBuffer) cannot be used behind a predictor: it replaces the goals of past "
        "steps, whose features were computed from the old goals. Use the default replay buffer, "
        "or remove the wrapper. For the reward alone, call env.unwrapped.compute_reward."
    )


class PredictionSpace(spaces.Box):
    """A ``Box`` that holds its frozen predictor, and differs from the space of any other.

    RL libraries save a policy's space, and compare it with that of each environment. Its module
    and its attribute names are part of the format of saved policies.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__(-np.inf, np.inf, (len(agent.questions),), np.float32)
        self.fingerprint = agent.fingerprint()
        self.identity = agent.identity
        self._pickled = cloudpickle.dumps(agent)  # as bytes, a user's lambdas cross any pipe

    @property
    def predictor_id(self) -> PredictorId:
        return PredictorId(self.identity, self.fingerprint)

    def get_agent(self) -> Agent:
        return pickle.loads(self._pickled)

    def check_source(self, source: Source) -> None:
        check_same_predictor(self.predictor_id, source.predictor_id)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__({"identity": ""} | dict(state))  # format 1 has no identity

    def __eq__(self, other: object) -> bool:
        other_fingerprint = getattr(other, "fingerprint", self.fingerprint)
        return is_same_fingerprint(other_fingerprint, self.fingerprint) and super().__eq__(other)

    def __repr__(self) -> str:
        return f"Box({self.shape[0]} predictions of predictor {self.fingerprint})"
