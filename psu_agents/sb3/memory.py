"""The memory that a model owns: its predictor, and the features that its policy gets.

Saved policies hold a ``PolicyMemory``, so its path and its attributes are part of their format.
"""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn

from psu_agents.agent import Agent
from psu_agents.feature_spaces import build_feature_space
from psu_agents.policy.parts import read_parts
from psu_agents.sb3.embedding import ObservationEmbedding, join_leaves, join_spaces, split_leaves
from psu_agents.sb3.extractor import PSUFeaturesExtractor
from psu_agents.sb3.live import LiveSpace
from psu_agents.sb3.stepping import NormalizedFeatures, PredictorVecEnv
from psu_agents.sequence_runner import SequenceRunner

FEATURES = "features"
"""The key of the memory's features, where the policy also gets the observation itself."""

FLAT_PARTS = ("observation", "predictions", "state")
"""Their order. The state ends with the action values."""

_LEAF_PREFIX = "observation/"


class PolicyMemory:
    """The policy's observation is one flat ``Box``, unless there is an ``observation_extractor``.

    Args:
        observation_extractor: the class and the keywords of a features extractor, such as a CNN,
            that gets the environment's observation unchanged.
        env_space: the observation space before stable-baselines3 transposes its images.

    Attributes:
        space: it holds the predictor and its scaling.
    """

    def __init__(
        self,
        agent: Agent,
        embedding: ObservationEmbedding,
        observation_extractor: tuple[type[nn.Module], dict[str, Any]] | None,
        env_space: spaces.Space,
    ) -> None:
        self.space = LiveSpace(agent)
        self.embedding = embedding
        self.observation_extractor = observation_extractor
        self.env_space = env_space

    @property
    def agent(self) -> Agent:
        return self.space.agent

    def build_policy_space(self) -> spaces.Space:
        flat = spaces.Box(-np.inf, np.inf, (sum(self.space.scaling.sizes.values()),), np.float32)
        features = self.attach_leaves(flat, self.embedding.leaf_spaces)
        return spaces.Dict(features) if isinstance(features, dict) else features

    def build_features(self, streams: SequenceRunner, observations: Any) -> Any:
        """Return the policy's observations, for streams that have just taken ``observations``."""
        parts = read_parts(streams)
        flat = np.concatenate([parts[name] for name in FLAT_PARTS], axis=1)
        return self.attach_leaves(flat, split_leaves(self.embedding.space, observations))

    def attach_leaves(self, flat: Any, leaves: dict[str, Any]) -> Any:
        if self.observation_extractor is None:
            return flat
        return {FEATURES: flat} | {_LEAF_PREFIX + name: leaf for name, leaf in leaves.items()}


class MemoryExtractor(PSUFeaturesExtractor):
    """Scales the memory's features, and puts those of the observation's own extractor first.

    Args:
        hidden_count: the last so many features are not part of ``features_dim``. They are for
            the logits alone.
    """

    def __init__(self, _: spaces.Space, memory: PolicyMemory, hidden_count: int) -> None:
        space = build_feature_space(memory.agent, "predictions", memory.space)
        super().__init__(space, parts=FLAT_PARTS)
        self._features_dim -= hidden_count
        self._leaf_names = list(memory.embedding.leaf_spaces)
        self.observation_extractor: Any = None
        if memory.observation_extractor is not None:
            extractor_class, keywords = memory.observation_extractor
            leaf_spaces = join_spaces(memory.embedding.leaf_spaces)
            self.observation_extractor = extractor_class(leaf_spaces, **keywords)
            self._features_dim += self.observation_extractor.features_dim

    def forward(self, observations: Any) -> Tensor:
        flat = observations if self.observation_extractor is None else observations[FEATURES]
        if self._needs_sample():
            self._add_samples({name: flat[:, part] for name, part in self.scaler.slices.items()})
        if self.observation_extractor is None:
            return self.scaler(flat)
        leaves = {name: observations[_LEAF_PREFIX + name] for name in self._leaf_names}
        return torch.cat(
            [self.observation_extractor(join_leaves(leaves)), self.scaler(flat)], dim=1
        )

    def _load_from_state_dict(self, *arguments: Any) -> None:
        try:
            super()._load_from_state_dict(*arguments)
        except ValueError:
            raise ValueError(
                "these parameters belong to a policy with another memory, or with this one at "
                "another stage of learning. Open the whole model with its class's load."
            ) from None


class MemoryVecEnv(NormalizedFeatures, PredictorVecEnv):
    """The environment that a model steps while it learns. Nothing else trains its predictor."""

    def __init__(self, venv: VecEnv, memory: PolicyMemory) -> None:
        streams = memory.agent.streams(venv.num_envs)
        super().__init__(venv, memory.agent, streams, memory.build_policy_space())
        self._memory = memory

    def set_action_probability(self, probability: NDArray[np.float64]) -> None:
        """For the actions of the next step."""
        self._action_probability = probability

    def _convert_observations(self, observations: Any) -> Any:
        return self._memory.embedding.convert_observations(observations)

    def _build_features(self, observations: Any) -> Any:
        return self._memory.build_features(self._streams, observations)
