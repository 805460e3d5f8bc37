"""Questions (general value functions) as frozen, named data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ringcompass_envs.arguments import (
    parse_integer,
    parse_number,
    parse_probabilities,
    suggest_names,
)
from ringcompass_envs.signals import Signal, Transitions, convert_to_sum, deserialize_signal

MAX_QUESTIONS = 20_000

DEFAULT_DISCOUNTS = (0.0, 0.5, 0.9)
"""The discounts of the default questions."""

type Term = float | Signal | Callable[[Transitions], Any]
Policy = Sequence[float] | Callable[[Any], Any]


@contextmanager
def prefix_errors(question: str) -> Iterator[None]:
    """Prefix the message of a ``TypeError`` or ``ValueError`` with the question's name."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"question {question!r}: {error}") from error


@dataclass(frozen=True)
class Question:
    """One general value function. With primes for the next step, its TD target is

        Z = cumulant' + discount' * y'[itself] + (1 - discount') * y'[then]

    Args:
        name: unique among the questions asked together.
        cumulant, discount: a number, a signal, or a vectorised function of ``Transitions``.
        action: ask about always taking this action. ``MultiDiscrete`` ones are numbered as
            ``numpy.ravel_multi_index`` does.
        policy: ask about these probabilities, or a function from a batch of observations to them.
            With neither ``action`` nor ``policy``, the question follows the behaviour.
        then: the successor question, whose answer is the terminal value of this one.
        bounds: the range of the return, if known. Gives a sigmoid head instead of a linear one.
        guess: the initial prediction of a sigmoid head; the midpoint of ``bounds`` by default.
    """

    name: str
    cumulant: Term = 0.0
    discount: Term = 0.0
    action: int | None = None
    policy: Policy | None = None
    then: str | None = None
    bounds: tuple[float, float] | None = None
    guess: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f"a question's first argument is its name, not {self.name!r}")
        with prefix_errors(self.name):
            if self.action is not None and self.policy is not None:
                raise ValueError("action= and policy= exclude each other; give one of them")
            if not isinstance(self.then, str | None):
                raise TypeError(f"then= takes the name of a question, not {self.then!r}")
            for field, value in self._parse_fields():
                object.__setattr__(self, field, value)

    def _parse_fields(self) -> Iterator[tuple[str, Any]]:
        yield "cumulant", _parse_term("cumulant", self.cumulant)
        yield "discount", _parse_term("discount", self.discount, 0, 1)
        if self.action is not None:
            yield "action", parse_integer("action", self.action, low=-(2**53))
        if self.policy is not None and not callable(self.policy):
            if parse_probabilities("policy", self.policy).ndim != 1:
                raise ValueError("policy must be one probability per action, or a function")
            yield "policy", tuple(map(float, self.policy))
        if self.bounds is not None:
            yield "bounds", _parse_bounds(self.bounds)
        if self.guess is not None:
            yield "guess", parse_number("guess", self.guess)
            if self.bounds is None or not self.bounds[0] < self.guess < self.bounds[1]:
                raise ValueError("guess= needs bounds=, and must lie strictly between them")

    @property
    def follows_behaviour(self) -> bool:
        return self.action is None and self.policy is None


def _parse_term(name: str, term: Term, *limits: float) -> Term:
    if isinstance(term, type):
        raise TypeError(f"{name} is the class {term.__name__}; write {term.__name__}(…)")
    if callable(term):
        return term
    if not isinstance(term, Signal):
        return parse_number(name, term, *limits)
    for weight in (convert_to_sum(term).constant, *dict(convert_to_sum(term).terms).values()):
        parse_number(f"each factor in the {name}", weight)
    return term


def _parse_bounds(bounds: Any) -> tuple[float, float]:
    if not isinstance(bounds, Iterable) or len(pair := tuple(bounds)) != 2:
        raise ValueError(f"bounds must be a pair (low, high), not {bounds!r}")
    low, high = (parse_number("each bound", bound) for bound in pair)
    if low >= high:
        raise ValueError(f"bounds must be (low, high) with low < high, not {bounds!r}")
    return low, high


def _deserialize_question(fields: dict[str, Any]) -> Question:
    return Question(**{name: deserialize_signal(value) for name, value in fields.items()})


@dataclass(frozen=True, init=False, repr=False)
class Questions(Sequence[Question]):
    """Questions asked together, in the order of every prediction vector.

    A question may also be a dict of its fields, as in a spec that has been through JSON.

    >>> questions = Questions([Question("soon", then="now"), Question("now", cumulant=1)])
    >>> questions.names, questions["soon"].then
    (('soon', 'now'), 'now')
    """

    members: tuple[Question, ...]

    def __init__(self, questions: Iterable[Question] | Question) -> None:
        items: Any = (
            questions.get("members", [questions]) if isinstance(questions, dict) else questions
        )
        listed = (items,) if isinstance(items, Question) else items
        members = tuple(
            _deserialize_question(item) if isinstance(item, dict) else item for item in listed
        )
        object.__setattr__(self, "members", members)
        if not 1 <= len(members) <= MAX_QUESTIONS:
            raise ValueError(f"ask 1 to {MAX_QUESTIONS:,} questions, not {len(members):,}")
        positions: dict[str, int] = {}
        for position, question in enumerate(members):
            if not isinstance(question, Question):
                raise TypeError(f"expected Question objects, not {question!r}")
            if positions.setdefault(question.name, position) != position:
                raise ValueError(f"question {question.name!r} is repeated; rename one of them")
        object.__setattr__(self, "_positions", positions)
        self.sort_topologically()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(question.name for question in self.members)

    @property
    def parents(self) -> list[int]:
        """The index of each question's ``then``, or -1."""
        parents = []
        for question in self.members:
            with prefix_errors(question.name):
                parents.append(-1 if question.then is None else self.position(question.then))
        return parents

    def position(self, name: str) -> int:
        """Return the index of a question's answer in a prediction vector."""
        positions: dict[str, int] = vars(self)["_positions"]
        if name not in positions:
            raise ValueError(f"there is no question {name!r}. {suggest_names(name, positions)}")
        return positions[name]

    def sort_topologically(self) -> list[int]:
        """Return all indices in topological order, each after that of its ``then``."""
        graph = {
            index: [parent] if parent >= 0 else [] for index, parent in enumerate(self.parents)
        }
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = " → ".join(repr(self.members[index].name) for index in reversed(error.args[1]))
            raise ValueError(
                f"then= is circular: {cycle}. A question continues itself through its discount."
            ) from None

    def check_coverage(self, behaviour: Sequence[float] | None) -> None:
        """Raise ``ValueError`` if a policy takes an action that ``behaviour`` never takes."""
        for question in self.members:
            policy = question.policy if isinstance(question.policy, tuple) else ()
            for action, (target, actual) in enumerate(zip(policy, behaviour or (), strict=False)):
                if target > 0 and actual == 0:
                    raise ValueError(
                        f"question {question.name!r} cannot be learned from a behaviour that never "
                        f"takes action {action}; give that action some probability"
                    )

    def __getitem__(self, key: Any) -> Any:
        return self.members[self.position(key) if isinstance(key, str) else key]

    def __len__(self) -> int:
        return len(self.members)

    def __add__(self, other: Iterable[Question]) -> Questions:
        return Questions([*self, *other])

    def __repr__(self) -> str:
        names = ", ".join(map(repr, self.names[:6]))
        return f"<{len(self)} questions: {names}{', …' if len(self) > 6 else ''}>"


def compute_td_target(cumulant: Any, discount: Any, own_next: Any, then_next: Any) -> Any:
    """Z = cumulant + discount * own_next + (1 - discount) * then_next.

    These are equations 2.1 and 2.2 of the thesis, with the option's termination probability written
    as 1 - discount. ``own_next`` and ``then_next`` are the next predictions of the question and of
    its ``then``.
    """
    return cumulant + discount * own_next + (1 - discount) * then_next
