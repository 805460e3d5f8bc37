"""One training run: an SB3 algorithm on a task, with one memory method."""

import time
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces
from numpy.typing import NDArray

from benchmarks.policies.belief import ExactBelief
from benchmarks.policies.tasks import PRESETS, Task

NUM_ENVS = 8
DECILES = [f"decile_{number}" for number in range(1, 11)]

PSU = "MemoryPPO"
HAND_BUILT = "PSUVecEnv"
MEMORYLESS = "observation"
RECURRENT = "RecurrentPPO"
BELIEF = "exact belief"
STACK_SIZES = {"stack of 4": 4, "stack of 64": 64, RECURRENT: 1}
ABLATIONS: dict[str, dict[str, Any]] = {
    "no selective read": {"lag_count": 0},
    "no action memory": {"action_memory_size": 0},
    "no moving averages": {"moving_averages": 0},
    "no feedback": {"name": "memory"},
    "untrained": {"step_size": 0, "value_step_size": 0},
}
"""The ``memory_kwargs`` of each. ``HAND_BUILT`` is the ablation of the values in the logits."""


class FrameStack(gym.Wrapper):
    """The last ``stack_size`` observations, each with the preceding action, as one flat vector."""

    def __init__(self, env: gym.Env, stack_size: int) -> None:
        super().__init__(env)
        self._observation_size = spaces.flatdim(env.observation_space)
        frame_size = self._observation_size + spaces.flatdim(env.action_space)
        self._frames = np.zeros((stack_size, frame_size), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._frames.size,), np.float32)

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        self._frames[:] = 0
        return self._push_frame(observation, 0), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self._push_frame(observation, spaces.flatten(self.action_space, action)), *rest

    def _push_frame(self, observation: Any, action: Any) -> Any:
        flat_observation = spaces.flatten(self.env.observation_space, observation)
        self._frames[1:] = self._frames[:-1]
        self._frames[0, : self._observation_size] = flat_observation
        self._frames[0, self._observation_size :] = action
        return self._frames.flatten()


def make_env(task: Task, method: str) -> gym.Env:
    settings = {"size": task.size} if task.size else {}
    env = gym.make(task.env_id, disable_env_checker=True, **settings)
    if "minigrid:" in task.env_id:
        from minigrid.wrappers import ImgObsWrapper

        env = gym.wrappers.FlattenObservation(ImgObsWrapper(env))
    if isinstance(env.observation_space, spaces.Tuple):  # VecNormalize takes no Tuple
        env = gym.wrappers.FlattenObservation(env)
    if method == BELIEF:
        return ExactBelief(env)
    return FrameStack(env, STACK_SIZES[method]) if method in STACK_SIZES else env


def make_model(task: Task, method: str, seed: int, *, stock_policy: bool = False) -> Any:
    """Return an untrained model. ``stock_policy`` selects sb3-contrib's own LSTM policy."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import DQN, PPO, SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    settings = PRESETS[task.preset] | {"seed": seed, "device": "cpu"}
    if initial_rate := settings.pop("initial_learning_rate", None):
        settings["learning_rate"] = lambda progress_remaining: progress_remaining * initial_rate
    envs = make_vec_env(partial(make_env, task, method), NUM_ENVS, seed)
    algorithm = {"DQN": DQN, "SAC": SAC}.get(task.preset, PPO)
    has_images = len(envs.observation_space.shape or ()) == 3
    policy: Any = "CnnPolicy" if has_images else "MlpPolicy"
    torch.backends.mkldnn.enabled = has_images  # its LSTM is slower on RecurrentPPO's single steps
    if method == PSU or method in ABLATIONS:
        from psu_agents.sb3 import add_memory

        algorithm = add_memory(algorithm)
        settings["memory_kwargs"] = ABLATIONS.get(method)
    elif method == HAND_BUILT:
        from psu_agents.sb3 import PSUFeaturesExtractor, PSUVecEnv

        envs = PSUVecEnv(envs, seed=seed)
        policy = "MultiInputPolicy"
        settings["policy_kwargs"] = {"features_extractor_class": PSUFeaturesExtractor}
    elif method == RECURRENT:
        from benchmarks.policies.recurrent import FusedLstmPolicy

        algorithm = RecurrentPPO
        policy = "MlpLstmPolicy" if stock_policy else FusedLstmPolicy
        settings["policy_kwargs"] = {"lstm_hidden_size": 64}
    if task.preset != "default":  # POPGym's rewards are tiny
        is_normalized = task.preset == "continuous" and method in (MEMORYLESS, *STACK_SIZES)
        envs = VecNormalize(envs, norm_obs=is_normalized, gamma=settings.get("gamma", 0.99))
    return algorithm(policy, envs, **settings)


def configure_torch() -> None:
    """Limit torch to one thread, and turn off what slows small batches down."""
    import torch

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)


def train_policy(
    task: Task, method: str, seed: int, steps: int
) -> tuple[NDArray[np.float64], float]:
    """Return the mean return of the episodes that ended in each decile, and the CPU seconds.

    A decile in which no episode ended is NaN.
    """
    configure_torch()
    model = make_model(task, method, seed)
    start = time.process_time()
    model.learn(steps)
    seconds = time.process_time() - start
    lengths = model.get_env().env_method("get_episode_lengths")
    returns = pd.Series(np.concatenate(model.get_env().env_method("get_episode_rewards")))
    end_steps = np.concatenate([NUM_ENVS * np.cumsum(env_lengths) for env_lengths in lengths])
    deciles = ((end_steps - 1) * len(DECILES) // steps).clip(max=len(DECILES) - 1)
    curve = returns.groupby(deciles).mean().reindex(range(len(DECILES)))
    return curve.to_numpy(np.float64), seconds
