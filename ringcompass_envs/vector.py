"""A vector environment over one world. A deterministic world is stepped by array lookups."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils.seeding import np_random
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_integer
from ringcompass_envs.env import ActionError, Info, WorldEnv
from ringcompass_envs.oracle import MAX_ANSWERS
from ringcompass_envs.outcomes import Indices
from ringcompass_envs.questions import Questions

MAX_ENVS = 1_000_000


class WorldVectorEnv(VectorEnv):
    """The result of ``gym.make_vec``. For each seed it agrees with Gymnasium's ``SyncVectorEnv``.

    Args:
        make: makes the single environment from the remaining keywords.
        autoreset_mode: any of Gymnasium's three; the next step by default.

    Attributes:
        single: an environment that holds the world and is never stepped.
        states: the current state of each sub-environment.
        max_episode_steps: the time limit, which is infinite if there is none.
    """

    def __init__(
        self,
        make: Callable[..., WorldEnv],
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **kwargs: Any,
    ) -> None:
        self.num_envs = parse_integer("num_envs", num_envs, 1, MAX_ENVS)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.single = single = make(**kwargs)
        self.max_episode_steps = single.world.limit or np.inf
        if max_episode_steps not in (None, -1):  # -1 removes the limit, as in gym.make
            time_limit = parse_integer("max_episode_steps", max_episode_steps, 1)
            self.max_episode_steps = min(self.max_episode_steps, time_limit)
        parse_integer("num_envs × questions", self.num_envs * len(single.questions), 1, MAX_ANSWERS)
        self._outcomes = single.world.outcomes
        self._is_stochastic = single.world.is_stochastic
        belief_size = self.num_envs * self._outcomes.state_count * self._is_stochastic
        parse_integer("num_envs × states", belief_size, 0, MAX_ANSWERS)
        self.metadata = {**single.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = single.render_mode
        self.single_observation_space, self.single_action_space = single.world.make_spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._generators: dict[int, np.random.Generator] = {}
        self.states = np.zeros(self.num_envs, np.intp)
        self._symbols = np.zeros(self.num_envs, np.intp)
        self._elapsed_steps = np.zeros(self.num_envs, np.intp)
        self._beliefs: list[Any] = [None] * self.num_envs

    @property
    def questions(self) -> Questions:
        return self.single.questions

    @property
    def behaviour(self) -> tuple[float, ...]:
        return self.single.behaviour

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: Info | None = None
    ) -> tuple[NDArray[np.float32], Info]:
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, not {mask!r}")
        start = self.single.parse_start_option(options)
        for index, env_seed in enumerate(self._expand_seeds(seed)):
            if mask[index] and (env_seed is not None or index not in self._generators):
                self._generators[index], actual_seed = np_random(env_seed)
                if index == 0:  # the first sub-environment's seed is the vector's
                    self._np_random = self._generators[0]
                    self._np_random_seed = actual_seed
        if len(self._generators) < self.num_envs:
            raise ResetNeeded("the first reset must include all sub-environments; omit reset_mask")
        self._reset_envs(mask, start)
        if not self._is_stochastic:  # ``run`` may have assigned ``states``
            self._symbols = self._outcomes.first_symbols[self.states]
        return self.single.world.encode_symbols(self._symbols), self._make_info(mask)

    def step(self, actions: Any) -> tuple[NDArray[np.float32], NDArray, NDArray, NDArray, Info]:
        actions = self._parse_actions(actions)
        outcomes = self._outcomes
        was_done = (self._elapsed_steps >= self.max_episode_steps) | outcomes.terminal[self.states]
        if self.autoreset_mode is AutoresetMode.DISABLED and was_done.any():
            raise ResetNeeded("an episode has ended; reset it with options={'reset_mask': …}")
        if self._is_stochastic:
            indices = self._sample_outcomes(actions, was_done)
        else:
            indices = self.states * outcomes.action_count + actions
        self.states = outcomes.next_state[indices]
        self._symbols = outcomes.symbol[indices]
        self._elapsed_steps += 1
        self._reset_envs(was_done)
        rewards = np.where(was_done, 0.0, outcomes.reward[indices])
        terminated = outcomes.terminal[self.states]
        truncated = self._elapsed_steps >= self.max_episode_steps
        final_info = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            is_done = terminated | truncated
            if is_done.any():
                final_info = self._make_final_info(is_done)
                self._reset_envs(is_done)
        info = self._make_info(np.ones(self.num_envs, bool)) | final_info
        return self.single.world.encode_symbols(self._symbols), rewards, terminated, truncated, info

    def _sample_outcomes(self, actions: Indices, was_done: NDArray[np.bool_]) -> Indices:
        """Sample from each sub-environment's own generator, as a single environment would."""
        outcomes = np.zeros(self.num_envs, np.intp)
        state_list = self.states.tolist()
        action_list = actions.tolist()
        for index in np.flatnonzero(~was_done).tolist():
            uniform = self._generators[index].random()
            outcomes[index], self._beliefs[index] = self.single.sample_step(
                state_list[index], self._beliefs[index], action_list[index], uniform
            )
        return outcomes

    def render(self) -> tuple[Any, ...]:
        return tuple(
            map(self.single.render_state, self.states.tolist(), self._beliefs, strict=True)
        )

    def _expand_seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        seeds = list(range(seed, seed + self.num_envs) if np.ndim(seed) == 0 else seed)
        if len(seeds) != self.num_envs:
            raise ValueError(f"give one seed or {self.num_envs}, not {len(seeds)}")
        return seeds

    def _parse_actions(self, actions: Any) -> Indices:
        if len(self._generators) < self.num_envs:
            raise ResetNeeded("call reset before the first step")
        array = np.asarray(actions)
        count = self._outcomes.action_count
        is_integer_vector = array.shape == (self.num_envs,) and array.dtype.kind in "iu"
        if not is_integer_vector or array.min() < 0 or array.max() >= count:
            raise ActionError(
                f"the actions must be {self.num_envs} integers from 0 to {count - 1}, not {array!r}"
            )
        return array.astype(np.intp, copy=False)

    def _reset_envs(self, mask: NDArray[np.bool_], start: int | None = None) -> None:
        for index in mask.nonzero()[0].tolist():
            state, self._beliefs[index] = self.single.sample_start(self._generators[index], start)
            self.states[index] = state
            self._symbols[index] = self._outcomes.first_symbols[state]
            self._elapsed_steps[index] = 0

    def _make_info(self, mask: NDArray[np.bool_]) -> Info:
        if self._is_stochastic:
            arguments = self.states.tolist(), self._symbols.tolist(), self._beliefs
            env_infos = [*map(self.single.make_info, *arguments, strict=True)]
            info = {key: np.array([each[key] for each in env_infos]) for key in env_infos[0]}
        else:
            values = self.single.answers.take(self.states, axis=0)
            info = {"gvf_values": values, "state": self.states.copy()}
        if not mask.all():
            for values in info.values():
                values[~mask] = 0
        return info | {f"_{key}": mask.copy() for key in info}

    def _make_final_info(self, mask: NDArray[np.bool_]) -> Info:
        observations = self.single.world.encode_symbols(self._symbols)
        final_observations = np.full(self.num_envs, None, object)
        for index in np.flatnonzero(mask):
            final_observations[index] = observations[index]
        info = {"final_obs": final_observations, "final_info": self._make_info(mask)}
        return info | {f"_{key}": mask.copy() for key in info}
