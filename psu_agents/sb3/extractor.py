"""The features extractor: a pure function of the wrappers' observations."""

from collections.abc import Sequence
from typing import Any, Self

import gymnasium as gym
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from psu_agents.agent import Agent
from psu_agents.feature_spaces import FeatureSpace
from psu_agents.fingerprints import is_same_fingerprint
from psu_agents.policy.scaler import FeatureScaler
from psu_agents.policy.scaling import PARTS, FrozenScaling, Scaling
from psu_agents.predictor_check import PredictorId, check_same_predictor, get_predictor_id
from psu_agents.sb3.live import LiveSpace, find_predictor_space

_WRAPPING_EXAMPLE = """
    envs = PSUVecEnv(make_vec_env(env_id, 8))
or, for a predictor that is trained already,
    envs = make_vec_env(env_id, 8, wrapper_class=PSUObservation, wrapper_kwargs={"agent": agent})
and then
    model = PPO("MultiInputPolicy", envs, policy_kwargs=policy_kwargs)"""


class PSUFeaturesExtractor(BaseFeaturesExtractor):
    """Concatenates and scales the parts that ``PSUVecEnv`` or ``PSUObservation`` gives.

    It has no parameters and no memory of the episode, so minibatches, target networks and
    initializers affect neither it nor the predictor.

    Args:
        agent: the predictor with which the environments must have been wrapped.
        parts: which of "observation", "state" and "predictions" the policy gets, in this order.
        standardise: standardize the predictions, and behind ``PSUVecEnv`` the other parts too.
    """

    def __init__(
        self,
        observation_space: gym.spaces.Dict,
        agent: Agent | None = None,
        parts: str | Sequence[str] = PARTS,
        standardise: bool = True,
    ) -> None:
        space = find_predictor_space(observation_space)
        if space is None:
            raise ValueError(
                "PSUFeaturesExtractor needs environments whose outermost observation wrapper is "
                f"PSUVecEnv or PSUObservation, but these give {observation_space}. "
                f"Write:{_WRAPPING_EXAMPLE}"
            )
        selected = (parts,) if isinstance(parts, str) else tuple(parts)
        if not selected or not set(selected) <= set(PARTS):
            raise ValueError(f"parts must be some of {PARTS}, not {parts!r}")
        observation_space.__class__ = FeatureSpace  # formats 1 and 2 saved a plain Dict
        own_agent = space.get_agent()
        live = space if isinstance(space, LiveSpace) else None
        scaling = live.scaling if live else FrozenScaling(own_agent)
        scaler = FeatureScaler(scaling if standardise else Scaling(own_agent), selected)
        super().__init__(observation_space, scaler.output_size)
        self.scaler = scaler
        self._parts = selected
        self._standardize = standardise
        self._space = space
        self._live = live
        self._agent = own_agent
        if live:
            live.session.has_extractor = True
        if agent is not None:
            self._check_agent(agent)

    @property
    def agent(self) -> Agent:
        """The policy's own predictor, which ``model.save`` writes along with it.

        Behind ``PSUObservation`` it is frozen. Behind ``PSUVecEnv`` it takes the weights of the
        environment's predictor at each update of the policy.
        """
        return self._agent

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        if self._needs_sample():
            self._add_samples(observations)
        return self.scaler(torch.cat([observations[part] for part in self._parts], dim=-1))

    def train(self, mode: bool = True) -> Self:
        """Every algorithm sets this mode for an update, and clears it before it acts again."""
        if self._live and mode:
            self._live.begin_update(self)
        elif self._live:
            self._live.end_update()
        return super().train(mode)

    def _needs_sample(self) -> bool:
        """The scales come from the first minibatch of each update, as the policy receives it."""
        return self._live is not None and self._live.session.needs_sample and self.training

    def _add_samples(self, parts: dict[str, Tensor]) -> None:
        assert self._live is not None
        self._live.scaling.add_samples({name: parts[name].numpy(force=True) for name in PARTS})
        self._live.session.needs_sample = False

    def _check_agent(self, agent: Agent) -> None:
        """``agent`` may learn on before the model is saved with it among the policy's arguments."""
        expected = self._space.predictor_id
        is_ancestor = any(is_same_fingerprint(expected.fingerprint, old) for old in agent.ancestors)
        if not is_ancestor and not (self._live and agent.identity == expected.identity):
            check_same_predictor(expected, get_predictor_id(agent))
            agent.ancestors.add(expected.fingerprint)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        if self._live:
            self._live.prepare_saving()
        label = " ".join(self._space.predictor_id).encode()
        destination[f"{prefix}label"] = torch.tensor(list(label))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Reject the parameters of a policy on another predictor, as from ``set_parameters``.

        Formats 1 and 2 also have the predictions' scales, which the predictor implies.
        """
        expected = self._space.predictor_id
        label, factor, _ = (
            state_dict.pop(prefix + key, None) for key in ("label", "factor", "shift")
        )
        if label is not None:
            check_same_predictor(expected, PredictorId(*bytes(label.tolist()).decode().split(" ")))
        elif factor is not None and self._standardize:  # format 1 has no id
            own_factor = torch.tensor(1 / self._agent.prediction_scale()[1]).float()
            is_same = factor.shape == own_factor.shape and factor.cpu().allclose(own_factor)
            check_same_predictor(expected, expected if is_same else PredictorId("?", "unknown"))
        super()._load_from_state_dict(state_dict, prefix, *rest)
