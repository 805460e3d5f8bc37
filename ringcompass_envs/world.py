"""A world: a table of transitions and observations, with the task that goes with it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_integer, parse_probabilities
from ringcompass_envs.outcomes import NO_SYMBOL, Indices, Outcomes, build_deterministic_outcomes
from ringcompass_envs.questions import Question, Questions
from ringcompass_envs.signals import Observation, Reward, Transitions
from ringcompass_envs.stochastic import build_stochastic_outcomes

MAX_STEP_ENTRIES = 300_000_000
DEFAULT_DISCOUNT = 0.95


@dataclass(eq=False)
class World:
    """A deterministic, continuing world whose states are numbered from 0. See also ``stochastic``.

    Args:
        next_state: ``[states, actions]``, the state that each action leads to.
        symbols: ``[states]``, the active entry of the one-hot observation in each state.
        questions: the default questions.
        behaviour: the probability of each action; uniform by default.
        symbol_count: the length of the observation; ``max(symbols) + 1`` by default.
        rewards: ``[states]``, the reward for a step that ends in each state; 0 by default.
        picture, text: render a state for the render modes ``rgb_array`` and ``ansi``.
        steps: the length of a full run.
        early: the fraction of a run over which the early error is measured (thesis, §3.6).
        state_names: for the belief chart, which is rendered if there is no ``picture``.
        limit: the number of steps at which a stochastic world's episodes are truncated.

    Attributes:
        outcomes: the table of either kind of world. Only a deterministic one has ``next_state``.
    """

    next_state: Any
    symbols: Any
    questions: Questions
    behaviour: Sequence[float] = ()
    symbol_count: int = 0
    rewards: Any = 0.0
    picture: Callable[[int], NDArray[np.uint8]] | None = None
    text: Callable[[int], str] = "state {}\n".format
    steps: int = 1_000_000
    early: float = 0.1
    state_names: Sequence[str] = ()
    limit: int | None = None
    outcomes: Outcomes = field(default=None, repr=False)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.next_state is not None or self.outcomes is None:
            self.outcomes = self._build_outcomes()
        self.symbol_count = self.outcomes.symbol_count
        action_count = self.outcomes.action_count
        uniform = np.full(action_count, 1 / action_count)
        behaviour = self.behaviour if len(self.behaviour) else uniform
        self.behaviour = tuple(parse_probabilities("behaviour", behaviour, action_count).tolist())
        self.questions = Questions(self.questions)
        if self.limit is not None:
            if not self.is_stochastic:
                raise ValueError("limit= is for World.stochastic; give gym.make max_episode_steps=")
            self.limit = parse_integer("limit", self.limit, 1)

    def _build_outcomes(self) -> Outcomes:
        self.symbols = _parse_indices("symbols", self.symbols, 1, self.symbol_count or 2**16)
        self.next_state = _parse_indices("next_state", self.next_state, 2, len(self.symbols))
        state_count = len(self.next_state)
        if len(self.symbols) != state_count or np.shape(self.rewards) not in ((), (state_count,)):
            raise ValueError(f"symbols and rewards need one entry for each of {state_count} states")
        self.rewards = np.full(state_count, np.asarray_chkfinite(self.rewards), np.float64)
        symbol_count = self.symbol_count or int(self.symbols.max()) + 1
        return build_deterministic_outcomes(
            self.next_state, self.symbols, self.rewards, symbol_count
        )

    @classmethod
    def stochastic(
        cls,
        transitions: Any,
        emissions: Any,
        questions: Iterable[Question] | None = None,
        rewards: Any = 0.0,
        start: Any = None,
        terminal: Any = (),
        first_symbols: Any = None,
        **task: Any,
    ) -> World:
        """Build a world from any finite POMDP.

        Args:
            transitions: ``[action, state, next state]``: an array, or a sparse matrix per action.
            emissions: ``[action, next state, symbol]`` likewise, or one matrix for all actions. Or
                a function from arrays of actions, states and next states to a row for each.
            questions: by default each next symbol, the return at 0.95, and each action's reward.
            rewards: a number, ``[next state]``, ``[action, state]``, ``[action, state, next
                state]``, the same by symbol, or a function of these four as arrays.
            start: a state, or the probability of each; uniform over those that are not terminal.
            terminal: the states in which an episode ends.
            first_symbols: ``[states]``, the symbol after a reset; -1, the default, is all zeros.
            task: ``behaviour``, ``picture``, ``limit`` and the other fields of ``World``.

        >>> coin = World.stochastic([[[1.0]]], [[[0.25, 0.75]]])
        >>> coin.questions.names
        ('next 0', 'next 1', 'return', 'reward if 0')
        """
        outcomes = build_stochastic_outcomes(
            transitions, emissions, rewards, start, terminal, first_symbols
        )
        if questions is None:
            questions = make_default_questions(
                range(outcomes.symbol_count), range(outcomes.action_count)
            )
        return cls(None, None, Questions(questions), rewards=None, outcomes=outcomes, **task)

    @property
    def is_stochastic(self) -> bool:
        return self.next_state is None

    def make_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        """Return new observation and action spaces."""
        observation_space = spaces.Box(0, 1, (self.symbol_count,), np.float32)
        return observation_space, spaces.Discrete(self.outcomes.action_count)

    def get_initial_observations(self, states: Indices) -> NDArray[np.float32]:
        """Return the observation with which an episode starts in each state."""
        return self.encode_symbols(self.outcomes.first_symbols[states])

    def encode_symbols(self, symbols: Indices) -> NDArray[np.float32]:
        """Return one-hot observations, which are all zeros for ``NO_SYMBOL``."""
        observations = np.zeros((len(symbols), self.symbol_count), np.float32)
        observations[np.arange(len(symbols)), symbols] = symbols != NO_SYMBOL
        return observations

    def find_distinct_steps(
        self, selected: Any = slice(None), previous_symbols: Indices | None = None
    ) -> tuple[Transitions, Indices]:
        """Return the steps that an agent can distinguish, and each outcome's index among them.

        Args:
            selected: the outcomes to consider; all by default.
            previous_symbols: the symbol before each of them; by default its state's first symbol.
        """
        outcomes = self.outcomes
        action = outcomes.action[selected]
        symbol = outcomes.symbol[selected]
        reward = outcomes.reward[selected]
        terminated = outcomes.terminal[outcomes.next_state[selected]]
        if previous_symbols is None:
            previous_symbols = outcomes.first_symbols[outcomes.state[selected]]
        reward_indices = np.unique(reward, return_inverse=True)[1] if reward.any() else 0 * action
        fields = (previous_symbols + 1, action, symbol, reward_indices, terminated)
        codes = np.ravel_multi_index(fields, [int(values.max()) + 1 for values in fields])
        _, first, step_indices = np.unique(codes, return_index=True, return_inverse=True)
        entry_count = len(first) * outcomes.symbol_count
        parse_integer("distinct steps × symbols", entry_count, 1, MAX_STEP_ENTRIES)
        steps = Transitions(
            observation=self.encode_symbols(previous_symbols[first]),
            action=action[first],
            reward=reward[first],
            next_observation=self.encode_symbols(symbol[first]),
            terminated=terminated[first],
            truncated=np.zeros(len(first), bool),
        )
        return steps, step_indices


def make_default_questions(
    symbol_names: Iterable[Any], action_names: Iterable[Any], discount: float = DEFAULT_DISCOUNT
) -> Questions:
    """Ask for each next symbol, the return, and the next reward under each action."""
    names = list(symbol_names)
    guess = 1 / max(len(names), 2)
    symbol_questions = [
        Question(f"next {name}", Observation(symbol), bounds=(0, 1), guess=guess)
        for symbol, name in enumerate(names)
    ]
    reward_questions = [
        Question(f"reward if {name}", Reward(), action=action)
        for action, name in enumerate(action_names)
    ]
    return Questions([*symbol_questions, Question("return", Reward(), discount), *reward_questions])


def _parse_indices(name: str, values: Any, ndim: int, limit: int) -> Indices:
    array = np.asarray(values)
    if array.ndim != ndim or array.dtype.kind not in "biu" or not array.size:
        raise ValueError(f"{name} must be a {ndim}-dimensional array of integers")
    if array.min() < 0 or array.max() >= limit:
        raise ValueError(f"{name} must lie between 0 and {limit - 1}")
    return array.astype(np.intp, order="C")
