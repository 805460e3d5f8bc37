"""The grammar: tokens → names, the start distribution and the tables of entries."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from ringcompass_envs.arguments import suggest_names
from ringcompass_envs.cassandra.entries import WILDCARD, EntryTable
from ringcompass_envs.cassandra.tokens import (
    ParseError,
    TokenStream,
    is_number,
    is_unsigned_integer,
)
from ringcompass_envs.outcomes import MAX_OUTCOMES, SUM_TOLERANCE, Floats, Indices

MAX_AXIS_SIZES = {"states": 1_000_000, "actions": 4096, "observations": 4096}
_ENTRY_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "OO": ("actions", "states", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}


class ParsedFile:
    """The contents of a file, which the constructor parses.

    Attributes:
        names: of the states, the actions and the observations; a range if only a count is given.
        tables: under "T", "R", and "O", whose second axis is the previous state. Only ``OO``
            entries, an extension that the files of gym-pomdps use, index that axis.
        reward_sign: -1 for ``values: cost``, else 1.
    """

    def __init__(self, tokens: TokenStream) -> None:
        self.tokens = tokens
        self.names: dict[str, Sequence[object]] = {}
        self.tables: dict[str, EntryTable] = {}
        self.start: Floats | None = None
        self.discount = 1.0
        self.reward_sign = 1.0
        self.observes_previous_state = False
        self._name_indices: dict[str, dict[str, int]] = {}
        self._has_reset_entry = False
        while keyword := tokens.read_token():
            try:
                self._parse_statement(keyword)
            except ParseError as error:
                raise error from None
            except ValueError as error:
                raise tokens.make_error(str(error)) from None
        self._create_tables()

    def _parse_statement(self, keyword: str) -> None:
        tokens = self.tokens
        if keyword not in (*_ENTRY_AXES, *MAX_AXIS_SIZES, "discount", "values", "start"):
            expected = "a statement such as 'states:', 'T:', 'O:' or 'R:'"
            raise tokens.make_syntax_error(keyword, expected)
        has_modifier = keyword == "start" and tokens.peek_token() in ("include", "exclude")
        modifier = tokens.read_token() if has_modifier else ""
        tokens.expect_token(":")
        if keyword in _ENTRY_AXES:
            self._parse_entry(keyword)
        elif keyword in MAX_AXIS_SIZES:
            self._parse_declaration(keyword)
        elif keyword == "start":
            self.start = self._parse_start(modifier)
        elif keyword == "discount":
            (self.discount,) = tokens.read_numbers(1, are_probabilities=True)
        elif (value_type := tokens.read_token().lower().removesuffix("s")) in ("reward", "cost"):
            self.reward_sign = -1.0 if value_type == "cost" else 1.0
        else:
            raise tokens.make_syntax_error(value_type, "'reward' or 'cost'")

    def _parse_declaration(self, axis: str) -> None:
        if axis in self.names:
            raise self.tokens.make_error(f"the {axis} are declared a second time")
        names = self.tokens.read_until_statement()
        if len(names) == 2 and names[0] in ("+", "-") and is_number("".join(names)):
            names = ["".join(names)]
        is_count = len(names) == 1 and is_number(names[0])
        size_text = names[0].removeprefix("+") if is_count else str(len(names))
        if not is_unsigned_integer(size_text) or not 1 <= int(size_text) <= MAX_AXIS_SIZES[axis]:
            raise self.tokens.make_error(
                f"the number of {axis} must be an integer from 1 to the limit of "
                f"{MAX_AXIS_SIZES[axis]:,}, not {size_text[:40]}"
            )
        self.names[axis] = range(int(size_text)) if is_count else names
        self._name_indices[axis] = {}
        for index, name in enumerate(() if is_count else names):
            if name == "*" or self._name_indices[axis].setdefault(name, index) != index:
                raise self.tokens.make_error(
                    f"the names of the {axis} must be unique and not '*', and found {name[:40]!r}"
                )

    def _get_size(self, axis: str) -> int:
        if axis not in self.names:
            raise self.tokens.make_error(f"'{axis}:' is missing; it must come before this point")
        return len(self.names[axis])

    def _create_tables(self) -> None:
        if self.tables:
            return
        action_count, state_count, symbol_count = map(self._get_size, _ENTRY_AXES["O"])
        if action_count * state_count > MAX_OUTCOMES:
            raise self.tokens.make_error(f"states × actions exceeds the limit of {MAX_OUTCOMES:,}")
        shape = (action_count, state_count, state_count, symbol_count)
        self.tables = {"T": EntryTable(shape[:3]), "O": EntryTable(shape), "R": EntryTable(shape)}

    def _find_index(self, axis: str, token: str) -> int | None:
        if token == "*":
            return WILDCARD
        if (index := self._name_indices[axis].get(token)) is not None:
            return index
        if is_unsigned_integer(token) and (index := int(token)) < len(self.names[axis]):
            return index
        return None

    def _resolve_index(self, axis: str, token: str) -> int:
        if (index := self._find_index(axis, token)) is not None:
            return index
        hint = f"Their indices go from 0 to {self._get_size(axis) - 1}."
        if self._name_indices[axis] and not is_unsigned_integer(token):
            hint = suggest_names(token[:40], list(self._name_indices[axis])[:5000])
        raise self.tokens.make_error(f"{token[:40]!r} is not one of the {axis}. {hint}")

    def _parse_index(self, axis: str) -> int:
        tokens = self.tokens
        if (index := self._find_index(axis, tokens.peek_token())) is not None:
            tokens.position += 1
            return index
        return self._resolve_index(axis, tokens.split_index() or tokens.read_token())

    def _parse_start(self, modifier: str) -> Floats:
        tokens = self.tokens
        state_count = self._get_size("states")
        if self._has_reset_entry:
            raise tokens.make_error("'start' must come before the entries that use 'reset'")
        first = tokens.peek_token()
        is_index = is_unsigned_integer(first) and int(first) < state_count
        is_single_state = is_index and not tokens.is_at_number(1)
        if not modifier and tokens.is_at_number() and not is_single_state:
            weights = np.array(tokens.read_numbers(state_count, are_probabilities=True))
            if abs(weights.sum() - 1) > SUM_TOLERANCE:
                raise tokens.make_error(f"the start probabilities sum to {weights.sum():g}, not 1")
        elif not modifier and tokens.accept_token("uniform"):
            weights = np.ones(state_count)
        else:
            states = [self._resolve_index("states", name) for name in tokens.read_until_statement()]
            is_listed = np.isin(np.arange(state_count), states) | (WILDCARD in states)
            weights = np.asarray(is_listed ^ (modifier == "exclude"), np.float64)
            if not weights.any():
                raise tokens.make_error("the start distribution contains no state")
        return weights / weights.sum()

    def _parse_entry(self, keyword: str) -> None:
        self._create_tables()
        tokens = self.tokens
        axes = _ENTRY_AXES[keyword]
        table = self.tables[keyword[0]]
        position = tokens.position
        index = [self._parse_index(axes[0])]
        while tokens.accept_token(":") and len(index) < len(axes):  # a colon may precede the number
            index.append(self._parse_index(axes[len(index)]))
        free_shape = [self._get_size(axis) for axis in axes[len(index) :]]
        if keyword == "O":
            index.insert(1, WILDCARD)
        self.observes_previous_state |= keyword == "OO"
        are_probabilities = keyword != "R"
        is_square = len(free_shape) == 2 and free_shape[0] == free_shape[1]
        if not free_shape:
            table.set_value(index, tokens.read_numbers(1, are_probabilities)[0], position)
        elif are_probabilities and tokens.accept_token("uniform"):
            table.set_value(index, 1 / free_shape[-1], position)
        elif are_probabilities and is_square and tokens.accept_token("identity"):
            table.set_block(index, [np.arange(free_shape[0])] * 2, 1.0, position)
        elif keyword == "T" and tokens.accept_token("reset"):
            self._add_reset_entry([*index, WILDCARD][:2], position)
        else:
            numbers = tokens.read_numbers(prod(free_shape), are_probabilities)
            values = np.reshape(numbers, free_shape)
            table.set_block(index, values.nonzero(), values[values != 0], position)

    def _add_reset_entry(self, index: list[int], position: int) -> None:
        self._has_reset_entry = True
        if self.start is None:
            self.tables["T"].set_value(index, 1 / self._get_size("states"), position)
        else:
            states = self._start_states
            self.tables["T"].set_block(index, [states], self.start[states], position)

    @cached_property
    def _start_states(self) -> Indices:
        """The support of ``start``, which cannot change after the first ``reset`` entry."""
        assert self.start is not None
        return np.flatnonzero(self.start)
