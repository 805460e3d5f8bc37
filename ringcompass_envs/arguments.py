"""Validation of users' arguments, with errors that name the parameter and its value."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

_POLICY_SUM_TOLERANCE = 0.011  # admits 3 × 0.33


def parse_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Parse a finite number in [low, high], also from text such as ``"1e-3"``."""
    try:
        parsed = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise ValueError(f"{name} must be a number such as 1000, 1_000 or 1e3, not {value!r}")
    if parsed < low:
        raise ValueError(f"{name} must be at least {low:,}, not {value!r}")
    if parsed > high:
        raise ValueError(f"{name} must be at most {high:,}, not {value!r}")
    return parsed


def parse_integer(name: str, value: Any, low: float = 0, high: float = math.inf) -> int:
    """Parse an integer in [low, high].

    >>> parse_integer("steps", "1e6"), parse_integer("steps", 2e3)
    (1000000, 2000)
    """
    parsed = parse_number(name, value, low, high)
    if not parsed.is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    return int(value) if isinstance(value, int | np.integer) else int(parsed)


def parse_probabilities(name: str, values: Any, count: int | None = None) -> NDArray[np.float64]:
    """Parse action probabilities along the last axis, and normalize them to a sum of 1."""
    try:
        array = np.array(values, np.float64, ndmin=1)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be one probability per action, not {values!r}") from None
    if count is not None and array.shape[-1] != count:
        raise ValueError(f"{name} has {array.shape[-1]} probabilities for {count} actions")
    totals = array.sum(axis=-1, keepdims=True)
    valid = (array >= 0).all(axis=-1) & (abs(totals[..., 0] - 1) <= _POLICY_SUM_TOLERANCE)
    if not valid.all():
        raise ValueError(
            f"{name} must be probabilities that sum to 1, not {array[~valid][0].tolist()}"
        )
    return array / totals


def suggest_names(word: Any, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest known names, or else the first 12."""
    names_by_lowercase = {name.lower(): name for name in known}
    matches = get_close_matches(str(word).lower(), names_by_lowercase, n=3)
    if matches:
        return f"Did you mean {' or '.join(repr(names_by_lowercase[name]) for name in matches)}?"
    names = list(names_by_lowercase.values())
    return f"Choose from {', '.join(names[:12])}{', …' if len(names) > 12 else '.'}"
