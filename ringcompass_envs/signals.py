"""What a question may refer to: entries of the next observation, the reward, and sums of them."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

type Key = str | int | tuple[str | int, ...] | None


class Transitions(NamedTuple):
    """Steps of experience. Every field has one row per step.

    Observations and actions keep the form of their space: integers for ``Discrete``, a dict of
    arrays for ``Dict``, a tuple of arrays for ``Tuple``.
    """

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminated: Any
    truncated: Any


class Signal:
    """A number that is computed from each step. Signals add, subtract and scale.

    >>> 0.9 * (1 - Observation(1))
    0.9 - 0.9 * Observation(1)
    """

    __array_ufunc__ = None  # makes NumPy's scalars defer to the operators below

    def __add__(self, other: Signal | float) -> Sum:
        left = convert_to_sum(self)
        right = convert_to_sum(other)
        weights = dict(left.terms)
        for source, weight in right.terms:
            weights[source] = weights.get(source, 0.0) + weight
        return Sum(left.constant + right.constant, tuple(weights.items()))

    def __mul__(self, factor: float) -> Sum:
        if not isinstance(factor, Real):
            raise TypeError(
                f"a signal can be scaled by a number, not by {factor!r}; "
                "for anything else, write a function of Transitions"
            )
        signal = convert_to_sum(self)
        scale = float(factor)
        terms = tuple((source, scale * weight) for source, weight in signal.terms)
        return Sum(scale * signal.constant, terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Sum:
        return self * -1

    def __sub__(self, other: Signal | float) -> Sum:
        return self + -convert_to_sum(other)

    def __rsub__(self, other: float) -> Sum:
        return -self + other

    def __truediv__(self, divisor: float) -> Sum:
        return self * (1 / divisor)


@dataclass(frozen=True, repr=False)
class Observation(Signal):
    """One entry of the next observation, flattened as ``gymnasium.spaces.flatten`` does.

    ``key`` selects a subspace of a ``Dict`` or ``Tuple`` space first; a tuple of keys goes deeper.
    """

    index: int
    key: Key = None

    def __post_init__(self) -> None:
        if not isinstance(self.index, Integral):
            raise TypeError(
                f"Observation takes the index of an entry, not {self.index!r}; "
                'for a Dict space write Observation(0, key="name")'
            )
        object.__setattr__(self, "index", int(self.index))

    def __repr__(self) -> str:
        key = "" if self.key is None else f", key={self.key!r}"
        return f"Observation({self.index}{key})"


@dataclass(frozen=True)
class Reward(Signal):
    """The reward of the step."""


@dataclass(frozen=True, repr=False)
class Sum(Signal):
    """A constant plus weighted entries and rewards: the result of arithmetic on signals."""

    constant: float
    terms: tuple[tuple[Observation | Reward, float], ...] = ()

    def __repr__(self) -> str:
        parts = [f"{self.constant:g}"] if self.constant or not self.terms else []
        parts += [f"{weight:g} * {source!r}" for source, weight in self.terms]
        return " + ".join(parts).replace("+ -", "- ")


def deserialize_signal(data: Any) -> Any:
    """Deserialize JSON data: dicts of fields become signals, and lists become tuples."""
    if isinstance(data, list | tuple):
        return tuple(map(deserialize_signal, data))
    if not isinstance(data, dict):
        return data
    if "terms" in data:
        return Sum(data["constant"], deserialize_signal(data["terms"]))
    return (
        Observation(data["index"], deserialize_signal(data["key"])) if "index" in data else Reward()
    )


def convert_to_sum(value: Signal | float) -> Sum:
    """Return any signal or number as a ``Sum``."""
    if isinstance(value, Sum):
        return value
    if isinstance(value, Observation | Reward):
        return Sum(0.0, ((value, 1.0),))
    if isinstance(value, Real):
        return Sum(float(value))
    raise TypeError(f"expected a number or a signal such as Observation(0), not {value!r}")
