"""Gymnasium's interface over any world."""

from collections.abc import Iterable
from math import inf
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import InvalidAction, ResetNeeded
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_integer
from ringcompass_envs.belief import BayesFilter
from ringcompass_envs.canvas import draw_belief_chart
from ringcompass_envs.oracle import solve
from ringcompass_envs.outcomes import NO_SYMBOL, Floats
from ringcompass_envs.questions import Question, Questions
from ringcompass_envs.world import World

type Info = dict[str, Any]


class WorldEnv(gym.Env[NDArray[np.float32], Any]):
    """A world as an environment whose ``info`` holds the exact answers to its questions.

    ``info["state"]`` is the index of the state just reached and ``info["gvf_values"]`` the answers
    there. ``reset(options={"state": s})`` sets the start state. A stochastic world adds
    ``"belief"``, the distribution of the state given the history, ``"gvf_expected"``, the answers
    given the history, and ``"symbol"``, the index of the observation's active entry, or -1.

    Args:
        world: defines the actions, which are ``Discrete``, and the one-hot observations.
        questions: replace those of ``world``.
        render_mode: ``"rgb_array"`` or ``"ansi"``.

    Attributes:
        world: the table.
        state: the current state, or None before the first reset.
        belief: in a stochastic world, the current one.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        world: World,
        questions: Iterable[Question] | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.metadata = {**WorldEnv.metadata, **self.metadata, "full_run": world.steps}
        self.render_mode = check_render_mode(render_mode, self.metadata["render_modes"])
        self.world = world
        self.observation_space, self.action_space = world.make_spaces()
        self._questions = world.questions if questions is None else Questions(questions)
        self._behaviour = tuple(world.behaviour)
        self._answers = solve(world, self._questions)
        self.state: int | None = None
        self._outcomes = world.outcomes
        self._action_count = world.outcomes.action_count
        self._filter: Any = BayesFilter(world.outcomes) if world.is_stochastic else None
        self.belief: Any = None
        self._elapsed_steps = 0
        self._step_limit = world.limit or inf
        self._terminated = False

    @property
    def questions(self) -> Questions:
        """The questions of ``gvf_values``, in order. ``gym.make(…, questions=)`` replaces them."""
        return self._questions

    @property
    def behaviour(self) -> tuple[float, ...]:
        """The action probabilities that the answers assume. ``run(…, policy=)`` overrides them."""
        return self._behaviour

    @property
    def answers(self) -> NDArray[np.float64]:
        """The result of ``solve``, which is usually ``[states, questions]``."""
        return self._answers

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[NDArray[np.float32], Info]:
        start = self.parse_start_option(options or {})
        super().reset(seed=seed)
        self.state, self.belief = self.sample_start(self.np_random, start)
        self._elapsed_steps = 0
        self._terminated = False
        return self._observe_state(self.state, self._outcomes.first_symbols.item(self.state))

    def step(self, action: Any) -> tuple[NDArray[np.float32], float, bool, bool, Info]:
        if self.state is None:
            raise ResetNeeded("call reset before the first step")
        index = parse_action(action, self._action_count)
        outcomes = self._outcomes
        if self._filter is None:
            outcome = self.state * self._action_count + index
            self.state = state = outcomes.next_state.item(outcome)
        elif self._terminated:
            raise ResetNeeded("the episode has ended; call reset")
        else:
            uniform = self.np_random.random()
            outcome, self.belief = self.sample_step(self.state, self.belief, index, uniform)
            self.state = state = outcomes.next_state.item(outcome)
            self._terminated = outcomes.terminal.item(state)
            self._elapsed_steps += 1
        observation, info = self._observe_state(state, outcomes.symbol.item(outcome))
        truncated = self._elapsed_steps >= self._step_limit
        return observation, outcomes.reward.item(outcome), self._terminated, truncated, info

    def render(self) -> Any:
        if self.state is None:
            raise ResetNeeded("call reset before render")
        return self.render_state(self.state, self.belief)

    def render_state(self, state: int, belief: Floats | None = None) -> Any:
        """Render ``state`` in ``render_mode``. A world without a picture shows the belief."""
        if self.render_mode != "rgb_array":
            return self.world.text(state) if self.render_mode == "ansi" else None
        if self.world.picture:
            return self.world.picture(state)
        if belief is None:
            belief = 1.0 * (np.arange(self._outcomes.state_count) == state)
        return draw_belief_chart(belief, state, self.world.state_names)

    def parse_start_option(self, options: Info) -> int | None:
        """Return the start state in the ``options`` of ``reset``, if any."""
        if options.keys() - {"state"}:
            raise ValueError(f"the only option of reset is 'state', not {list(options)}")
        if (start := options.get("state")) is None:
            return None
        state = parse_integer("state", start, high=self._outcomes.state_count - 1)
        if self._outcomes.terminal[state]:
            raise ValueError(f"state {state} is terminal, so no episode can start in it")
        return state

    def sample_start(self, generator: np.random.Generator, state: int | None) -> tuple[int, Any]:
        """Return ``state`` or a sampled start state, and its belief if the world is stochastic.

        It does not modify the environment.
        """
        if self._filter is None:
            return int(generator.integers(len(self._answers))) if state is None else state, None
        is_known = state is not None
        if state is None:
            state = self._outcomes.sample_start(generator.random())
        return state, self._filter.compute_initial_belief(state, is_known)

    def sample_step(
        self, state: int, belief: Floats, action: int, uniform: float
    ) -> tuple[int, Floats]:
        """Sample a step of a stochastic world. Return its outcome's index and the next belief.

        It does not modify the environment.
        """
        outcome = self._outcomes.sample_outcome(state, action, uniform)
        return outcome, self._filter.update_belief(belief, outcome)

    def _observe_state(self, state: int, symbol: int) -> tuple[NDArray[np.float32], Info]:
        observation = np.zeros(self._outcomes.symbol_count, np.float32)
        if symbol != NO_SYMBOL:
            observation[symbol] = 1.0
        if self._filter is None:
            return observation, {"gvf_values": self._answers[state].copy(), "state": state}
        return observation, self.make_info(state, symbol, self.belief)

    def make_info(self, state: int, symbol: int, belief: Floats) -> Info:
        """Return the ``info`` of a stochastic world."""
        answers = self._answers if self._answers.ndim == 2 else self._answers[symbol]
        return {
            "gvf_values": answers[state].copy(),
            "state": state,
            "symbol": symbol,
            "belief": belief.copy(),
            "gvf_expected": belief.dot(answers),
        }


class ActionError(InvalidAction, ValueError):
    """Gymnasium's error for an invalid action, which callers may also catch as a ``ValueError``."""


def parse_action(action: Any, count: int) -> int:
    """Return ``action`` as an integer, or raise ``ActionError`` if it is not in range(count)."""
    try:
        index = action.__index__()
    except AttributeError, TypeError:
        index = -1
    if not 0 <= index < count:
        raise ActionError(f"the action must be an integer from 0 to {count - 1}, not {action!r}")
    return index


def check_render_mode(mode: str | None, modes: list[str]) -> str | None:
    if mode not in (None, *modes):
        raise ValueError(f"render_mode must be one of {modes} or None, not {mode!r}")
    return mode
