"""Adds the predicted values of each action to its logit.

    logit(a) = MLP(features)[a] + w · values(a)

All actions share the few weights w, so the policy need not learn about each action separately.
"""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution
from torch import Tensor, nn

from psu_agents.core.action_values.spec import VALUES_PER_ACTION
from psu_agents.core.action_values.structure import ActionStructure

_WEIGHT_GAIN = 10.0  # Adam moves a weight by about its learning rate, and w must reach about 10


type _Latent = tuple[Tensor, Tensor]
"""The actor's latent vector, and the values as ``[batch, action, value]``."""


class _BypassedMlp(nn.Module):
    """The last ``count`` features skip the policy's MLP, and join the actor's latent vector."""

    def __init__(self, mlp: Any, count: int) -> None:
        super().__init__()
        self.mlp = mlp
        self._count = count
        self.latent_dim_pi = mlp.latent_dim_pi
        self.latent_dim_vf = mlp.latent_dim_vf

    def forward(self, features: Tensor) -> tuple[_Latent, Tensor]:
        inputs, values = self._split_features(features)
        actor_latent, critic_latent = self.mlp(inputs)
        return (actor_latent, values), critic_latent

    def forward_actor(self, features: Tensor) -> _Latent:
        inputs, values = self._split_features(features)
        return self.mlp.forward_actor(inputs), values

    def forward_critic(self, features: Tensor) -> Tensor:
        return self.mlp.forward_critic(features[:, : -self._count])

    def _split_features(self, features: Tensor) -> tuple[Tensor, Tensor]:
        inputs, values = features.split([features.shape[1] - self._count, self._count], dim=1)
        return inputs, values.unflatten(1, (-1, VALUES_PER_ACTION))


class _Logits(nn.Module):
    """``expansion`` sums the logits of an action's components into that of the joint action."""

    expansion: Tensor | None

    def __init__(self, action_net: nn.Module, expansion: Tensor | None) -> None:
        super().__init__()
        self.action_net = action_net
        self.weight = nn.Parameter(torch.zeros(VALUES_PER_ACTION))
        self.register_buffer("expansion", expansion, persistent=False)

    def forward(self, latent: _Latent) -> Tensor:
        logits = self.action_net(latent[0])
        if self.expansion is not None:
            logits = logits @ self.expansion
        return logits.add(latent[1] @ self.weight, alpha=_WEIGHT_GAIN)


class _JointDistribution(CategoricalDistribution):
    """One categorical choice among all ``MultiDiscrete`` actions, given as their components."""

    def __init__(self, components: Tensor, strides: Tensor) -> None:
        super().__init__(len(components))
        self._components = components
        self._strides = strides

    def log_prob(self, actions: Tensor) -> Tensor:
        return super().log_prob((actions.long() * self._strides.to(actions.device)).sum(-1))

    def sample(self) -> Tensor:
        return self._find_components(super().sample())

    def mode(self) -> Tensor:
        return self._find_components(super().mode())

    def _find_components(self, indices: Tensor) -> Tensor:
        return self._components.to(indices.device)[indices]


def add_values_to_logits(policy: Any, actions: ActionStructure) -> None:
    """Change an actor-critic ``policy`` whose features end with the values of each action."""
    count = VALUES_PER_ACTION * actions.size
    space = policy.action_space
    expansion = None
    if isinstance(space, spaces.MultiDiscrete):
        components = torch.tensor(list(np.ndindex(*space.nvec)))
        policy.action_dist = _JointDistribution(components, torch.tensor(actions.strides))
        codes = map(nn.functional.one_hot, components.T, space.nvec.tolist(), strict=True)
        expansion = torch.cat(list(codes), dim=1).T.float()
    policy.mlp_extractor = _BypassedMlp(policy.mlp_extractor, count)
    policy.action_net = _Logits(policy.action_net, expansion).to(policy.device)
    policy.optimizer.param_groups[0]["params"].append(policy.action_net.weight)
