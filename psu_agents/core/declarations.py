"""Declares a setting as a dataclass field, with its range, default and description."""

from dataclasses import MISSING, dataclass, field, fields
from math import inf
from typing import Any, Literal, NamedTuple, Protocol

from ringcompass_envs.arguments import parse_integer, parse_number

type Scope = Literal["all", "cpsr", "windowed", "memory"]
"""The learners that have a setting: all, CPSR, those under the windowed rule, or with memory."""

MAX_UNITS = 4096


class Domain(Protocol):
    """The valid values of a setting. ``str`` describes them for the manual."""

    def parse(self, name: str, value: Any) -> Any:
        """Return ``value`` in its canonical type, or raise an error that mentions ``name``."""


@dataclass(frozen=True)
class RealRange:
    low: float
    high: float

    def parse(self, name: str, value: Any) -> float:
        return parse_number(name, value, self.low, self.high)

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class IntegerRange:
    low: int
    high: float = inf

    def parse(self, name: str, value: Any) -> int:
        if isinstance(value, bool) and (self.low, self.high) == (0, 1):
            return int(value)
        return parse_integer(name, value, self.low, self.high)

    def __str__(self) -> str:
        return f"{self.low} or more" if self.high == inf else f"{self.low} to {self.high}"


class Choice:
    def __init__(self, *values: str) -> None:
        self.values = values

    def parse(self, name: str, value: Any) -> str:
        choice = str(value).lower().replace("_", "-")
        if choice not in self.values:
            raise ValueError(f"{name} must be {' or '.join(map(repr, self.values))}, not {value!r}")
        return choice

    def __str__(self) -> str:
        return ", ".join(f'`"{value}"`' for value in self.values)


class Declaration(NamedTuple):
    """One setting.

    Attributes:
        default: applies unless a preset, or the thesis rule's table of networks, overrides it.
        implied: the value in force before the setting existed, which a file without it takes.
            ``MISSING`` if every file has it.
        affects_predictions: whether the same weights predict differently under another value,
            although their shapes are equal.
    """

    default: Any
    domain: Domain
    description: str
    scope: Scope = "all"
    implied: Any = MISSING
    affects_predictions: bool = False


def declare_setting(default: Any, domain: Domain, description: str, **options: Any) -> Any:
    """Return a dataclass field. ``options`` are the other attributes of ``Declaration``."""
    declaration = Declaration(default, domain, description, **options)
    return field(default=default, metadata={Declaration: declaration})


def get_declarations(settings_type: Any) -> dict[str, Declaration]:
    return {entry.name: entry.metadata[Declaration] for entry in fields(settings_type)}


def select_settings[T](settings_type: type[T], config: dict[str, Any]) -> T:
    """Return the typed view of ``config``. Settings outside their scope have their defaults."""
    names = get_declarations(settings_type).keys() & config.keys()
    return settings_type(**{name: config[name] for name in names})
