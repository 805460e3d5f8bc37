"""A wrapper that gives any RL library a predictor's state and predictions."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from psu_agents.agent import Agent
from psu_agents.feature_spaces import (
    Features,
    PredictionSpace,
    build_feature_space,
    get_goal_spaces,
    reject_relabeling,
)
from psu_agents.inputs.environments import check_agent_spaces, check_single_env, iter_wrappers
from psu_agents.inputs.table_envs import check_column_order
from psu_agents.policy.endless import check_episode_length
from psu_agents.policy.legacy import PredictionKey
from psu_agents.predictor_check import FirstObservation, TaggedKey
from psu_agents.shared_snapshot import SharedSnapshot
from psu_agents.streams import Stream

# Policies of 0.1.0 and 0.2.0 name the last two in this module.
__all__ = ["PSUObservation", "PredictionKey", "PredictionSpace"]


class PSUObservation(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Runs a frozen snapshot of an agent along this environment's episodes.

    The observation becomes a ``Dict`` of three float32 vectors: ``"observation"`` (flattened),
    ``"state"`` and ``"predictions"``. Training the agent later does not change the wrapper.
    Wrappers that are made from one agent at one time share one snapshot.

    >>> from psu_agents import make_agent
    >>> env = gym.make("CompassWorld-Goal-v0")
    >>> features, _ = PSUObservation(env, make_agent(env, hidden_size=32)).reset(seed=0)
    >>> {key: len(part) for key, part in features.items()}
    {'observation': 6, 'predictions': 45, 'state': 96}
    """

    def __init__(self, env: gym.Env, agent: Agent) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"agent must come from make_agent or load_agent, not be {agent!r}")
        check_single_env(env, "Write PSUVectorObservation(envs, agent, training=False).")
        check_column_order(agent.column_names, env)
        check_agent_spaces(agent, env)
        if any(isinstance(inner, gym.wrappers.Autoreset) for inner in iter_wrappers(env)):
            raise ValueError(
                "the predictor must see each reset: Autoreset(PSUObservation(env, agent))"
            )
        self._shared = shared = SharedSnapshot.from_agent(agent)
        gym.utils.RecordConstructorArgs.__init__(self, agent=shared.agent, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self._stream = Stream(shared.agent.predictor, 1, may_learn=False)
        self._inner_space = env.observation_space
        prediction_space = copy.copy(shared.space)
        self._is_box = isinstance(self._inner_space, spaces.Box)
        self._predictor_id = prediction_space.predictor_id
        self._key = TaggedKey(self._predictor_id)
        self._episode_steps = 0
        self._goals = get_goal_spaces(agent)
        self.observation_space = build_feature_space(agent, self._key, prediction_space)
        if self._goals:
            self.compute_reward = reject_relabeling

    @property
    def agent(self) -> Agent:
        """A copy of the frozen predictor."""
        return self._shared.agent.snapshot()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Features, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        first = FirstObservation(self._build_features(observation, self._stream.reset(observation)))
        first.predictor_id = self._predictor_id
        self._episode_steps = 0
        return first, info

    def step(self, action: Any) -> tuple[Features, Any, bool, bool, dict[str, Any]]:
        with (stream := self._stream).lock:
            stream.write_action(action)  # before the environment can change it
            observation, reward, terminated, truncated, info = self.env.step(action)
            predictions = stream.complete_step(observation, (reward, terminated, truncated, None))
        self._episode_steps += 1
        check_episode_length(self._episode_steps)
        return self._build_features(observation, predictions), reward, terminated, truncated, info

    def _build_features(self, observation: Any, predictions: NDArray[np.float64]) -> Features:
        flat = observation if self._is_box else spaces.flatten(self._inner_space, observation)
        features = {
            "observation": np.array(flat, np.float32).ravel(),
            self._key: predictions.astype(np.float32),
            "state": self._stream.state[0],
        }
        for name in self._goals:
            features[name] = copy.deepcopy(observation[name])
        return features
