"""The tasks that no package has, and variants of those that one has. Importing registers them."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from psu_agents import AppendReward


class NoisyPictures(gym.ObservationWrapper):
    """Shows each symbol as its own 64 × 64 picture of colored blocks, under new pixel noise."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)
        blocks = np.random.default_rng(0).uniform(64, 192, (env.observation_space.n, 4, 4, 3))
        self._pictures = blocks.repeat(16, axis=1).repeat(16, axis=2)

    def observation(self, observation: Any) -> Any:
        noise = 40 * self.np_random.standard_normal(self.observation_space.shape, np.float32)
        return (self._pictures[observation] + noise).clip(0, 255).astype(np.uint8)


class RewardOnlyBandit(gym.Env):
    """Five Bernoulli arms drawn for each episode. Random actions return 50 in 100 steps."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._success_rates = self.np_random.uniform(size=5)
        return 0, {}

    def step(self, action: Any) -> Any:
        return 0, float(self.np_random.binomial(1, self._success_rates[action])), False, False, {}


class ReverseCopy(gym.Env):
    """Shows 5 to 25 of four symbols, and then asks for them in reverse. Random actions return -0.5.

    The observation is whether it is asking, and the symbol or else 4.
    """

    observation_space = spaces.MultiDiscrete([2, 5])
    action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._length = self.np_random.integers(5, 26)
        self._stack = []
        self._is_asking = False
        return self._show_symbol(), {}

    def step(self, action: Any) -> Any:
        reward = (1 if action == self._stack.pop() else -1) / self._length if self._is_asking else 0
        self._is_asking |= len(self._stack) == self._length
        observation = np.array([1, 4]) if self._is_asking else self._show_symbol()
        return observation, float(reward), not self._stack, False, {}

    def _show_symbol(self) -> Any:
        self._stack.append(self.np_random.integers(4))
        return np.array([0, self._stack[-1]])


class IrrelevantSensor(gym.ObservationWrapper):
    """Puts uniform noise beside the observation, in a ``Dict``."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._sensor = spaces.Box(-1, 1, (1,), seed=0)
        self.observation_space = spaces.Dict(sensor=self._sensor, task=env.observation_space)

    def observation(self, observation: Any) -> Any:
        return {"sensor": self._sensor.sample(), "task": observation}


def make_popgym(name: str) -> gym.Env:
    return gym.make(f"popgym:popgym-{name}-v0", disable_env_checker=True)


def select_entries(env: gym.Env, entries: slice) -> gym.Env:
    """Observe some entries of the flat observation, declared as an unbounded ``Box``."""
    env = gym.wrappers.FlattenObservation(env)
    space = spaces.Box(-np.inf, np.inf, env.observation_space.low[entries].shape)
    return gym.wrappers.TransformObservation(env, lambda x: x[entries].astype(np.float32), space)


def make_masked_env(env_id: str, entries: slice) -> gym.Env:
    return select_entries(gym.make(env_id, disable_env_checker=True), entries)


def make_minigrid_memory() -> gym.Env:
    """The objects in a 3 × 3 view, so that the cue is out of sight at the junction, and 3 moves."""
    env = gym.make("minigrid:MiniGrid-MemoryS9-v0", agent_view_size=3, disable_env_checker=True)
    env = gym.wrappers.TransformAction(env, int, spaces.Discrete(3))
    return gym.wrappers.TransformObservation(
        env, lambda x: x["image"][..., 0].ravel().astype(np.int64), spaces.MultiDiscrete([11] * 9)
    )


def make_minigrid_rgb() -> gym.Env:
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(gym.make("minigrid:MiniGrid-MemoryS7-v0")))


def make_picture_recall() -> gym.Env:
    return NoisyPictures(make_popgym("RepeatPreviousEasy"))


gym.register("PictureRecall-v0", make_picture_recall)
gym.register("MiniGridRGB-v0", make_minigrid_rgb)
gym.register("MemoryS9-v0", make_minigrid_memory)
gym.register("ReverseCopy-v0", ReverseCopy)
for _name in ("RepeatFirstHard", "CountRecallEasy"):
    gym.register(f"{_name}WithSensor-v0", lambda name=_name: IrrelevantSensor(make_popgym(name)))
for _name, _env_id, _entries in (
    ("RepeatPreviousHardAsBox", "popgym:popgym-RepeatPreviousHard-v0", slice(None)),
    ("HopperFull", "Hopper-v5", slice(None)),
    ("HopperPositions", "Hopper-v5", slice(5)),
    ("HalfCheetahVelocities", "HalfCheetah-v5", slice(8, None)),
):
    gym.register(f"{_name}-v0", partial(make_masked_env, _env_id, _entries))
gym.register("RewardOnlyBandit-v0", RewardOnlyBandit, max_episode_steps=100)
gym.register("RewardOnlyBanditWithReward-v0", lambda: AppendReward(gym.make("RewardOnlyBandit-v0")))
