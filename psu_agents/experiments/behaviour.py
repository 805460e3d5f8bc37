"""The behaviour policy, which selects the actions of a run."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from psu_agents.config.settings import parse_action_probabilities
from psu_agents.inputs.environments import Env, find_world, get_spaces, get_sub_envs
from psu_agents.inputs.spaces import UNPACK_HINT, is_action_and_state
from psu_agents.kernels.simd.compiling import BoundKernel
from psu_agents.kernels.tabular_rollout import sample_actions
from ringcompass_envs.arguments import parse_probabilities

_SAMPLE_BATCH_SIZE = 250


class BehaviourPolicy:
    """A seeded source of actions.

    Args:
        policy: probabilities, "uniform", or a function from one observation to an action or to
            probabilities. By default the world's behaviour, or else uniform.

    Attributes:
        action_probs: the probability of each Discrete action, if it is the same on every step.
        uses_observations: whether the actions depend on the observations.
        is_uniform: whether all actions are equally likely.
    """

    def __init__(self, env: Env, policy: Any, seed: int) -> None:
        self._space: Any = get_spaces(env)[1]
        self._generator = np.random.default_rng([seed, 2])
        self._policy_function: Callable[[Any], Any] | None = policy if callable(policy) else None
        if policy is None:
            world = find_world(get_sub_envs(env))
            policy = world.behaviour if world and world.action_space == self._space else "uniform"
        self.uses_observations = callable(policy)
        self.action_probs = (
            None
            if self.uses_observations
            else parse_action_probabilities("policy", policy, self._space)
        )
        has_one_action = self._space == spaces.Discrete(1)
        has_equal_probs = not self.uses_observations and len(set(self.action_probs or [0])) == 1
        self.is_uniform = has_one_action or has_equal_probs
        cumulative = np.cumsum(self.action_probs or [1.0])
        self._sample_actions = BoundKernel(sample_actions, cumulative[:-1] / cumulative[-1])
        self._sampled_actions = self._iter_sampled_actions()

    def select_action(self, observation: Any) -> tuple[Any, float | None]:
        """Return the next action and its probability, which is None if unknown."""
        if self._policy_function is None:
            return next(self._sampled_actions)
        policy_output = self._policy_function(observation)
        if is_action_and_state(policy_output) and not isinstance(self._space, spaces.Tuple):
            raise ValueError(f"the policy returned the pair {policy_output!r:.80}. {UNPACK_HINT}")
        if not isinstance(self._space, spaces.Discrete):
            return policy_output, None
        if np.ndim(policy_output) == 0:
            return np.asarray(policy_output).item(), None
        probs = parse_probabilities("policy", np.ravel(policy_output), int(self._space.n))
        index = self._generator.choice(len(probs), p=probs)
        return int(index + self._space.start), float(probs[index])

    def select_actions(self, envs: VectorEnv, observations: Any) -> tuple[Any, Any]:
        """Return ``select_action`` for each sub-environment, as batches."""
        if self.action_probs is not None:
            indices = self.sample_action_indices(envs.num_envs)
            return indices + self._space.start, np.take(self.action_probs, indices)
        selections = map(self.select_action, iterate(envs.observation_space, observations))
        pairs = [(copy.deepcopy(action), probability) for action, probability in selections]
        actions, probs = zip(*pairs, strict=True)
        buffer: Any = create_empty_array(self._space, envs.num_envs)
        batch = concatenate(self._space, actions, buffer)
        return batch, None if None in probs else np.array(probs)

    def sample_action_indices(self, count: int) -> NDArray[np.intp]:
        """Sample ``count`` zero-based action indices from ``action_probs``."""
        actions = np.empty(count, np.intp)
        self._sample_actions.call(self._generator.random(count), actions)
        return actions

    def _iter_sampled_actions(self) -> Iterator[tuple[Any, float | None]]:
        while self.action_probs is not None:
            indices = self.sample_action_indices(_SAMPLE_BATCH_SIZE)
            actions = indices + self._space.start
            probs = np.take(self.action_probs, indices)
            yield from zip(actions.tolist(), probs.tolist(), strict=True)
        batched_space = batch_space(copy.deepcopy(self._space), _SAMPLE_BATCH_SIZE)
        batched_space.seed(int(self._generator.integers(2**32)))
        while True:
            yield from ((action, None) for action in iterate(batched_space, batched_space.sample()))
