"""Gives any algorithm of stable-baselines3 a memory that its policy owns."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3 import PPO, HerReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize

from psu_agents.agent import Agent
from psu_agents.core.action_values.spec import VALUES_PER_ACTION
from psu_agents.core.action_values.structure import ActionStructure
from psu_agents.feature_spaces import reject_relabeling
from psu_agents.policy.agents import reject_off_policy_questions
from psu_agents.policy.stateless import StatelessStreams
from psu_agents.sb3.arguments import POLICY_NAMES, create_memory, drop_lstm_keywords
from psu_agents.sb3.logits import add_values_to_logits
from psu_agents.sb3.memory import MemoryExtractor, MemoryVecEnv, PolicyMemory
from psu_agents.sb3.observations import batch_observations, parse_episode_start
from psu_agents.sb3.replay import compact_buffer
from psu_agents.sb3.vec_env import reject_nested_predictor

if TYPE_CHECKING:
    _Algorithm: Any  # the class that follows the mixin
else:
    _Algorithm = object


class MemoryMixin(_Algorithm):
    """Overrides the hooks that all algorithms share. ``env`` and the spaces stay the user's.

    Attributes:
        memory: the predictor and its scaling, which ``save`` writes.
        has_normalized_observations: whether it learned behind a ``VecNormalize`` of them.
        memory_env: ``env`` behind the predictor. Only ``learn`` steps it.
    """

    memory: PolicyMemory

    def __init__(
        self,
        policy: Any,
        env: Any,
        *arguments: Any,
        memory_kwargs: dict[str, Any] | None = None,
        encoder: Any = None,
        _init_setup_model: bool = True,
        **keywords: Any,
    ) -> None:
        self.memory_env: MemoryVecEnv | None = None
        self._streams: StatelessStreams | None = None
        # sb3-contrib's masked evaluate_policy drops each state, but reuses one episode_start array.
        self._masked_call: tuple[Any, Any] = None, None
        self._is_sampling = self.has_normalized_observations = False
        policy_name, policy_class = self._resolve_policy(policy)
        super().__init__(policy_class, env, *arguments, _init_setup_model=False, **keywords)
        self.policy_kwargs: dict[str, Any] = drop_lstm_keywords(self.policy_kwargs)
        if _init_setup_model:
            reject_nested_predictor(self.env)
            settings = {"encoder": encoder} | (memory_kwargs or {})
            self.memory = create_memory(
                self.env, policy_name, self.policy_kwargs, settings, self.seed
            )
            self._setup_model()

    @property
    def agent(self) -> Agent:
        """The predictor."""
        return self.memory.agent

    def predict(
        self,
        observation: Any,
        state: tuple[NDArray[Any], ...] | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *arguments: Any,
        **keywords: Any,
    ) -> tuple[NDArray[Any], tuple[NDArray[Any], ...]]:
        """Return the action and the next state. It changes neither ``state`` nor the model.

        Args:
            observation: one of the environment's, or a batch of them.
            state: what the last call returned. The environment must have taken that call's action.
            episode_start: whether each observation is an episode's first. Where all are, ``state``
                may be None.
        """
        if self._is_sampling:  # ``learn`` passes features
            return super().predict(observation, deterministic=deterministic)
        is_masked = keywords.get("action_masks") is not None
        is_same_loop = episode_start is self._masked_call[0] and not np.all(episode_start)
        if is_masked and state is None and is_same_loop:
            state = self._masked_call[1]
        observations, count, is_batch = batch_observations(self.observation_space, observation)
        is_first = parse_episode_start(episode_start, count, has_state=state is not None)
        if self._streams is None or self._streams.count != count:
            self._streams = StatelessStreams(self.agent.predictor, count)
        streams = self._streams
        embedded = self.memory.embedding.convert_observations(observations)
        with streams.lock:
            state = streams.step(
                streams.initial_state if state is None else state, embedded, is_first
            )
            features = self.memory.build_features(streams, observations)
        actions, _ = super().predict(features, None, None, deterministic, *arguments, **keywords)
        streams.write_actions(state, actions)
        if is_masked and isinstance(episode_start, np.ndarray):
            self._masked_call = episode_start, state
        return actions if is_batch else actions.squeeze(0), tuple(state)

    def collect_rollouts(self, env: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._reporting_probabilities():
            return super().collect_rollouts(self.memory_env, *arguments, **keywords)

    def get_vec_normalize_env(self) -> VecNormalize | None:
        return unwrap_vec_normalize(self.env)

    def _resolve_policy(self, policy: Any) -> tuple[str, type]:
        """Every built-in policy differs from the others only in its features extractor."""
        if not isinstance(policy, str):
            if not policy.__name__.startswith("Recurrent"):
                return policy.__name__.removeprefix("ActorCritic"), policy
            policy = "CnnPolicy" if "Cnn" in policy.__name__ else "MlpPolicy"
        if policy not in POLICY_NAMES:
            raise ValueError(f"policy must be one of {POLICY_NAMES} or a class, not {policy!r}")
        return policy, self.policy_aliases["MlpPolicy"]

    def _setup_model(self) -> None:
        if not hasattr(self, "memory"):
            raise ValueError(
                f"this file holds a policy without a memory of its own, so {type(self).__name__} "
                "cannot load it. Open it with the class that saved it, such as PPO."
            )
        if issubclass(getattr(self, "replay_buffer_class", None) or object, HerReplayBuffer):
            reject_relabeling()
        if isinstance(self, OffPolicyAlgorithm):
            reject_off_policy_questions(self.agent)
        actions = self._find_logit_actions()
        hidden_count = VALUES_PER_ACTION * actions.size if actions else 0
        keywords = {"memory": self.memory, "hidden_count": hidden_count}
        original = self.observation_space, self.policy_kwargs
        self.observation_space: spaces.Space = self.memory.build_policy_space()
        self.policy_kwargs = self.policy_kwargs | {
            "features_extractor_class": MemoryExtractor,
            "features_extractor_kwargs": keywords,
        }
        try:
            super()._setup_model()
        finally:
            self.observation_space, self.policy_kwargs = original
        if actions:
            add_values_to_logits(self.policy, actions)
        if isinstance(self, OffPolicyAlgorithm):
            sizes = self.memory.space.scaling.sizes
            compact_buffer(self.replay_buffer, sizes["observation"] + sizes["predictions"])

    def _find_logit_actions(self) -> ActionStructure | None:
        """Return the actions, if their values are added to their logits.

        Masks are given for each component of a ``MultiDiscrete`` action, not for joint ones.
        """
        values = self.agent.predictor.action_values
        if not (values and values.spec.actions.is_enumerated):
            return None
        is_joint = isinstance(self.action_space, spaces.MultiDiscrete)
        if is_joint and not issubclass(self.policy_class, ActorCriticPolicy):
            return None
        return values.spec.actions if isinstance(self, OnPolicyAlgorithm) else None

    def _setup_learn(self, *arguments: Any, **keywords: Any) -> Any:
        if self.memory_env is None or self.memory_env.venv is not self.env:
            self._last_obs: Any = None
        self._vec_normalize_env: Any = unwrap_vec_normalize(self.env)
        self.has_normalized_observations = getattr(self._vec_normalize_env, "norm_obs", False)
        features = self._last_obs
        result = super()._setup_learn(*arguments, **keywords)
        if self._last_obs is not features:  # the environment was reset
            self.memory_env = MemoryVecEnv(self.env, self.memory)
            self._last_obs = self.memory_env.begin_episodes(self._last_obs)
        self._last_original_obs = self._last_obs
        self._vec_normalize_env = self._vec_normalize_env and self.memory_env
        return result

    def _sample_action(self, *arguments: Any, **keywords: Any) -> Any:
        self._is_sampling = True
        try:
            return super()._sample_action(*arguments, **keywords)
        finally:
            self._is_sampling = False

    @contextmanager
    def _reporting_probabilities(self) -> Iterator[None]:
        """An actor-critic policy returns the actions, their values and their log-probabilities."""

        def report_probabilities(_: Any, __: Any, outputs: Any) -> None:
            assert self.memory_env is not None
            probability = outputs[2].double().exp().clamp(1e-30, 1)
            self.memory_env.set_action_probability(probability.numpy(force=True))

        if not self._needs_probabilities:
            yield
            return
        with self.policy.register_forward_hook(report_probabilities):
            yield

    @property
    def _needs_probabilities(self) -> bool:
        return any(question.policy is not None for question in self.agent.questions)

    def _excluded_save_params(self) -> list[str]:
        transient = [
            "memory_env",
            "_streams",
            "_masked_call",
            "_is_sampling",
            "_last_obs",
            "_last_original_obs",
        ]
        return [*super()._excluded_save_params(), *transient]


class MemoryPPO(MemoryMixin, PPO):
    """PPO with a memory, in place of sb3-contrib's ``RecurrentPPO``.

    It takes PPO's arguments, the policy names of both, and:

    Args:
        memory_kwargs: those of ``make_agent``. The default ``preset`` is "policy", and the default
            ``seed`` is the model's.
        encoder: a torch module or a function that gives the memory ``[batch, features]`` of each
            observation, which it gets as a features extractor does. It is not trained.

    >>> model = MemoryPPO("MlpPolicy", "CartPole-v1", n_steps=64, seed=0).learn(64)
    >>> action, state = model.predict(model.get_env().reset(), episode_start=[True])
    >>> action.shape, model.agent.steps
    ((1,), 64)
    """


@cache
def add_memory[T](algorithm: type[T]) -> type[T]:
    """Return the subclass of an algorithm that has a memory, as ``MemoryPPO`` is of ``PPO``.

    >>> from stable_baselines3 import SAC
    >>> add_memory(SAC).__name__
    'MemorySAC'
    """
    is_class = isinstance(algorithm, type)
    if not is_class or not issubclass(algorithm, OnPolicyAlgorithm | OffPolicyAlgorithm):
        raise TypeError(
            "add_memory takes the class of an on-policy or off-policy algorithm of "
            f"stable-baselines3 or sb3-contrib, such as SAC, not {algorithm!r}"
        )
    if issubclass(algorithm, MemoryMixin) or "MlpLstmPolicy" in algorithm.policy_aliases:
        raise TypeError(f"{algorithm.__name__} has a memory already; use MemoryPPO")
    if algorithm is PPO:
        return MemoryPPO
    namespace = {"__doc__": f"{algorithm.__name__} with a memory. See ``MemoryPPO``."}
    return type(f"Memory{algorithm.__name__}", (MemoryMixin, algorithm), namespace)
