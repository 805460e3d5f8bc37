"""Questions bound to an environment's spaces: a sparse linear map from a step to their terms."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from ringcompass_envs.arguments import parse_probabilities
from ringcompass_envs.questions import Question, Questions, Term, prefix_errors
from ringcompass_envs.signals import Observation, Reward, Transitions, convert_to_sum

MAX_ACTIONS = 100_000

CUMULANT, DISCOUNT, ACTION_PROBABILITY = range(3)
"""A question's three terms. The last is π(action taken), or 1 if it follows the behaviour."""


class CSRMatrix(NamedTuple):
    """A matrix in CSR format. The entries of feature ``f`` are ``starts[f]:starts[f + 1]``."""

    starts: NDArray[np.intp]
    targets: NDArray[np.intp]  # indices into a flattened [3, questions] table
    weights: NDArray[np.float64]


def add_feature(links: CSRMatrix, feature: int, value: Any, terms: NDArray[np.float64]) -> None:
    """Add ``value`` times the feature's weights to ``terms``, in place.

    The learners compile this for one step. The oracle passes a vector of steps as ``value`` and as
    each row of ``terms``.
    """
    for link in range(links.starts[feature], links.starts[feature + 1]):
        terms[links.targets[link]] += links.weights[link] * value


def is_invalid_discount(value: Any) -> Any:
    """Return whether ``value`` is outside [0, 1] by more than float32 rounding."""
    return abs(value - 0.5) > 0.5 + 1e-6


class GVFEvaluator:
    """Every term of every question, as a weighted sum of a step's features.

    The features are, in order: the flattened action, the flattened next observation, the reward,
    a bias of 1, and the value of each user's function.

    Attributes:
        action_space: the argument, except that a ``MultiDiscrete`` space is flattened to
            ``Discrete`` if some question has an ``action``.
    """

    def __init__(
        self, questions: Questions, observation_space: spaces.Space, action_space: spaces.Space
    ) -> None:
        self.questions = questions
        self._has_flattened_actions = False
        has_fixed_action = any(question.action is not None for question in questions)
        if has_fixed_action and isinstance(action_space, spaces.MultiDiscrete):
            action_space = spaces.Discrete(min(count_joint_actions(action_space), 2**62))
            self._has_flattened_actions = True
        self._observation_space = observation_space
        self.action_space = action_space
        self._observation_start = spaces.flatdim(action_space)
        self._reward_feature = self._observation_start + spaces.flatdim(observation_space)
        self._bias_feature = self._reward_feature + 1
        self.functions: list[tuple[str, bool, Callable[[Any], Any]]] = []
        self._function_features: dict[tuple[int, bool], int] = {}
        links = []
        for index, question in enumerate(questions):
            with prefix_errors(question.name):
                for term, source, weight in self._generate_links(question):
                    links.append((source, term * len(questions) + index, weight))
        table = np.array(sorted(links)).T
        self._sources, targets = table[:2].astype(np.intp, order="C")
        starts = self._sources.searchsorted(range(self._bias_feature + 2 + len(self.functions)))
        self.links = CSRMatrix(starts, targets, table[2].copy())

    @property
    def reads_reward(self) -> bool:
        return bool(self.functions) or self._reward_feature in self._sources

    def find_reward_questions(self) -> NDArray[np.intp]:
        """Return the indices of the questions in which the reward is a signal."""
        links = slice(*self.links.starts[self._reward_feature :][:2])
        return np.unique(self.links.targets[links] % len(self.questions))

    def find_single_entry_cumulants(self) -> Iterator[tuple[int, int, float]]:
        """Yield (question, entry, weight) for each cumulant with one observation entry alone."""
        for index, question in enumerate(self.questions):
            terms = () if callable(question.cumulant) else convert_to_sum(question.cumulant).terms
            if len(terms) == 1 and isinstance(terms[0][0], Observation):
                yield index, _get_flat_index(self._observation_space, terms[0][0]), terms[0][1]

    def call_functions(self, transitions: Transitions) -> NDArray[np.float64]:
        """Return the values of users' functions, as ``[steps, functions]``."""
        values = np.empty((len(transitions.reward), len(self.functions)))
        for column, (name, is_policy, function) in enumerate(self.functions):
            call = self._call_policy if is_policy else _call_signal
            try:
                values[:, column] = call(function, transitions)
            except TypeError, ValueError:
                with prefix_errors(name):
                    raise
        if not (finite := np.isfinite(values)).all():
            with prefix_errors(self.functions[finite.all(axis=0).argmin()][0]):
                raise ValueError("its function returned a number that is not finite")
        return values

    def make_discount_error(self, index: int, discount: float) -> ValueError:
        return ValueError(
            f"question {self.questions[index].name!r}: its discount came to {discount:g}, "
            "outside [0, 1]. Scale the signal, or clip it in a function of Transitions."
        )

    def _generate_links(self, question: Question) -> Iterator[tuple[int, int, float]]:
        for term, value in ((CUMULANT, question.cumulant), (DISCOUNT, question.discount)):
            yield from ((term, *link) for link in self._build_signal_links(question.name, value))
        yield from ((ACTION_PROBABILITY, *link) for link in self._build_policy_links(question))

    def _build_signal_links(self, name: str, term: Term) -> list[tuple[int, float]]:
        if callable(term):
            return [(self._register_function(name, term, is_policy=False), 1.0)]
        signal = convert_to_sum(term)
        links = [(self._get_feature_index(source), weight) for source, weight in signal.terms]
        return [*links, (self._bias_feature, signal.constant)] if signal.constant else links

    def _build_policy_links(self, question: Question) -> list[tuple[int, float]]:
        space = self.action_space
        if question.follows_behaviour:
            return [(self._bias_feature, 1.0)]
        if not isinstance(space, spaces.Discrete) or (
            self._has_flattened_actions and question.action is None
        ):
            raise ValueError("policy= needs Discrete actions, and action= those or MultiDiscrete")
        if space.n > MAX_ACTIONS:
            raise ValueError(
                f"there are {space.n:,} actions, which exceeds the limit of {MAX_ACTIONS:,}"
            )
        if question.action is not None:
            if not 0 <= question.action - space.start < space.n:
                raise ValueError(f"action {question.action} is outside {space}")
            return [(question.action - int(space.start), 1.0)]
        if callable(question.policy):
            return [(self._register_function(question.name, question.policy, is_policy=True), 1.0)]
        return list(enumerate(parse_probabilities("policy", question.policy, int(space.n))))

    def _get_feature_index(self, source: Observation | Reward) -> int:
        if isinstance(source, Reward):
            return self._reward_feature
        return self._observation_start + _get_flat_index(self._observation_space, source)

    def _register_function(self, name: str, function: Callable[[Any], Any], is_policy: bool) -> int:
        """Return a function's feature index. A function that questions share is called once."""
        key = (id(function), is_policy)
        if key not in self._function_features:
            self._function_features[key] = self._bias_feature + 1 + len(self.functions)
            self.functions.append((name, is_policy, function))
        return self._function_features[key]

    def _call_policy(self, policy: Callable[[Any], Any], transitions: Transitions) -> NDArray:
        space = self.action_space
        step_count = len(transitions.reward)
        assert isinstance(space, spaces.Discrete)
        table = parse_probabilities("policy", policy(transitions.observation), int(space.n))
        if table.shape[:-1] not in ((), (step_count,)):
            raise ValueError(
                f"its policy returned shape {table.shape}, not {(step_count, int(space.n))}"
            )
        action_indices = np.asarray(transitions.action, np.intp) - space.start
        return np.broadcast_to(table, (step_count, int(space.n)))[
            np.arange(step_count), action_indices
        ]


def _call_signal(function: Callable[[Transitions], Any], transitions: Transitions) -> NDArray:
    values = np.asarray(function(transitions), np.float64)
    if values.shape != (len(transitions.reward),):
        raise ValueError(
            f"its function returned shape {values.shape} for {len(transitions.reward)} steps; "
            "return one number per step, as in lambda t: t.next_observation[:, 0]"
        )
    return values


def count_joint_actions(space: spaces.MultiDiscrete) -> int:
    """Return the number of joint actions in ``space``."""
    return prod(np.ravel(space.nvec).tolist())


def get_subspaces(space: spaces.Space) -> dict[Any, spaces.Space]:
    """Return the subspaces of a ``Dict`` or ``Tuple`` space by key, in flattening order."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def _get_flat_index(space: spaces.Space, signal: Observation) -> int:
    """Return the index of ``signal`` in the flattened observation."""
    path = () if signal.key is None else signal.key
    start = 0
    for key in path if isinstance(path, tuple) else (path,):
        subspaces = get_subspaces(space)
        if key not in subspaces:
            raise ValueError(f"{signal!r}: the keys of the observation are {list(subspaces)}")
        preceding = list(subspaces.values())[: list(subspaces).index(key)]
        start += sum(map(spaces.flatdim, preceding))
        space = subspaces[key]
    if isinstance(space, spaces.Dict):
        raise ValueError(f"{signal!r} needs key=, one of {list(space.spaces)}")
    size = spaces.flatdim(space)
    if not 0 <= signal.index < size:
        raise ValueError(f"{signal!r} is outside the observation's entries, 0 to {size - 1}")
    return start + signal.index
