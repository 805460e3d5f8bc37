"""Converts the values of a space to raw columns, in which a category is its number, and back."""

from collections.abc import Iterator
from functools import cached_property, reduce
from math import prod
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from psu_agents.inputs.columns import ColumnNames, order_by_name
from ringcompass_envs.terms import get_subspaces

MAX_ENTRIES = 4096
MAX_MAGNITUDE = 1e100
"""The largest magnitude of an entry or a reward. Its square must not overflow."""

UNPACK_HINT = "model.predict returns (action, state); use model.predict(observation)[0]."


def is_action_and_state(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], tuple | None)


class Leaf(NamedTuple):
    """A part of a space that holds an array."""

    path: tuple[Any, ...]
    space: Any
    columns: slice


class Columns(NamedTuple):
    """The type of each raw column."""

    category_counts: NDArray[np.intp]  # 0 for a number
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    is_integer: NDArray[np.bool_]
    is_continuous: NDArray[np.bool_]  # standardized before the network sees it
    is_unit_box: NDArray[np.bool_]  # in Box(0, 1), which may be one-hot or continuous

    @classmethod
    def concatenate(cls, parts: list[Columns]) -> Columns:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Encoding:
    """Writes the values of one space as raw columns, and reads them back.

    Args:
        role: "observation" or "action". Only actions are held to the bounds of a ``Box``, since
            environments often exceed those of their observations.
    """

    def __init__(self, space: spaces.Space, role: str) -> None:
        self.space = space
        self.role = role
        self.leaves: list[Leaf] = []
        self.width = 0
        for path, leaf in _iter_leaves(space, (), role):
            size = prod(leaf.shape)
            self.leaves.append(Leaf(path, leaf, slice(self.width, self.width + size)))
            self.width += size
        self._leaf_indices = [(p, s.shape, c if s.shape else c.start) for p, s, c in self.leaves]
        self._plain_shape = (
            space.shape if space.shape is not None and len(space.shape) < 2 else None
        )
        self._plain_index = self._leaf_indices[0][2] if self._leaf_indices else 0
        self.entry_count = spaces.flatdim(space)
        if not 0 < self.entry_count <= MAX_ENTRIES:
            raise ValueError(
                f"the {role} has {self.entry_count:,} entries, and the limit is 1 to "
                f"{MAX_ENTRIES:,}. Reduce it with gymnasium.wrappers.Transform{role.title()} "
                "(for an image: ResizeObservation, or an encoder of your own)."
            )
        described = [
            _describe_columns(leaf.space, is_bounded=role == "action") for leaf in self.leaves
        ]
        self.columns = Columns.concatenate(described)
        self._is_flat = not self.columns.category_counts.any()
        self._column_names: ColumnNames | None = None

    def set_column_names(self, names: ColumnNames | None) -> None:
        """Match named values to ``names`` in ``write_values``, if the space is a table row."""
        self._column_names = names if names and self.space.shape == (len(names),) else None

    def write_values(self, value: Any, raw: NDArray[np.float64]) -> None:
        """Write one value into ``raw[width]``, or a batch of them into ``raw[steps, width]``."""
        value_type = type(value)
        batch_shape = raw.shape[:-1]
        plain_shape = self._plain_shape
        # The most common cases go first, for speed.
        if value_type is int and plain_shape == () == batch_shape:
            raw[0] = value
            return
        is_plain = (
            value_type is np.ndarray
            and plain_shape is not None
            and value.shape == batch_shape + plain_shape
        )
        if is_plain and value.dtype.kind in "biuf":
            raw[..., self._plain_index] = value
            return
        if self._column_names:
            value = order_by_name(value, self._column_names)
        for path, shape, index in self._leaf_indices:
            try:
                array = np.asarray(reduce(getitem, path, value) if path else value)
            except LookupError, TypeError, ValueError:
                array = np.asarray(None)
            if array.shape != batch_shape + shape or array.dtype.kind not in "biuf":
                raise self._make_shape_error(value, path, batch_shape + shape, array)
            if batch_shape:
                raw[:, index] = array.reshape(*batch_shape, prod(shape)) if shape else array
            else:
                raw[index] = array.ravel() if len(shape) > 1 else array

    def read_values(self, raw: NDArray[np.float64]) -> Any:
        """Return a batch of values in the form of the space, and with its dtypes."""
        arrays = (
            raw[:, index].reshape(len(raw), *space.shape).astype(space.dtype)
            for _, space, index in self.leaves
        )
        return _nest_arrays(self.space, arrays)

    def flatten_rows(self, raw: NDArray[np.float64]) -> NDArray[np.float32]:
        """``gymnasium.spaces.flatten`` of each row."""
        if self._is_flat:
            return raw.astype(np.float32)
        source, category = self.entry_sources
        entries = raw.take(source, axis=1)
        return np.where(np.isnan(category), entries, entries == category).astype(np.float32)

    @cached_property
    def entry_sources(self) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Each entry's column, and the category for which it is 1 or else NaN."""
        category_counts, low = self.columns[:2]
        source = np.repeat(np.arange(self.width), np.maximum(category_counts, 1))
        within = np.arange(len(source)) - source.searchsorted(source)
        return source, np.where(category_counts[source], low[source] + within, np.nan)

    def format_error(self, column: int, value: float) -> str:
        path, space, columns = next(leaf for leaf in self.leaves if column < leaf.columns.stop)
        entry = f"entry {column - columns.start} of " if space.shape else ""
        if not np.isfinite(value):
            return (
                f"{entry}the {self._format_name(path)} is {value}; it must be finite. "
                "Replace such values first, for example with numpy.nan_to_num."
            )
        return f"{entry}the {self._format_name(path)} is {value:g}, which is outside {space}"

    def _format_name(self, path: tuple[Any, ...]) -> str:
        return self.role + "".join(f"[{key!r}]" for key in path)

    def _make_shape_error(
        self, value: Any, path: tuple, shape: tuple, actual: NDArray
    ) -> ValueError:
        description = f"shape {actual.shape}" if actual.dtype.kind in "biuf" else repr(value)[:80]
        hint = f"Pass it as the environment's {self.space} has it, from one environment."
        if len(shape) > len(next(leaf.space.shape for leaf in self.leaves if leaf.path == path)):
            hint = (
                f"Pass a batch of {shape[0]} values of {self.space}, as a vector environment does."
            )
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict):
            hint = "env.reset returns a pair; write observation, info = env.reset()."
        elif self.role == "action" and is_action_and_state(value):
            hint = UNPACK_HINT
        return ValueError(
            f"the {self._format_name(path)} must be numbers of shape {shape}, not {description}. "
            f"{hint}"
        )


class JointActionEncoding(Encoding):
    """``MultiDiscrete`` actions as one category in ``joint_space``."""

    def __init__(self, space: Any, joint_space: spaces.Space) -> None:
        super().__init__(joint_space, "action")
        self._factored = Encoding(space, "action")

    def write_values(self, value: Any, raw: NDArray[np.float64]) -> None:
        factored = self._factored
        (counts, low) = self._factored.columns[:2]
        factored.write_values(value, values := np.empty((*raw.shape[:-1], factored.width)))
        digits = values - low
        if not (is_valid := (digits >= 0) & (digits < counts) & (digits == digits.round())).all():
            index = tuple(np.argwhere(~is_valid)[0])
            raise ValueError(factored.format_error(index[-1], values[index]))
        raw[..., 0] = np.ravel_multi_index(tuple(digits.T.astype(np.intp)), tuple(counts))

    def read_values(self, raw: NDArray[np.float64]) -> Any:
        counts, low = self._factored.columns[:2]
        digits = np.unravel_index(raw[:, 0].astype(np.intp), tuple(counts))
        return self._factored.read_values(np.column_stack(digits) + low)


def _iter_leaves(space: spaces.Space, path: tuple, role: str) -> Iterator[tuple[tuple, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in get_subspaces(space).items():
            yield from _iter_leaves(part, (*path, key), role)
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield path, space
    else:
        raise TypeError(
            f"the {role} space holds {space}, which is not supported. Turn it into Box, Discrete, "
            "MultiDiscrete or MultiBinary, or a Dict or Tuple of them, with a wrapper."
        )


def _nest_arrays(space: spaces.Space, arrays: Iterator[NDArray]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest_arrays(part, arrays) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest_arrays(part, arrays) for part in space.spaces)
    return next(arrays)


def _describe_columns(space: Any, is_bounded: bool) -> Columns:
    size = prod(space.shape)
    no_categories = np.zeros(size, np.intp)
    all_false = np.zeros(size, bool)
    if isinstance(space, spaces.MultiBinary):
        return Columns(
            no_categories, np.zeros(size), np.ones(size), ~all_false, all_false, all_false
        )
    if not isinstance(space, spaces.Box):
        count = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        first = np.ravel(space.start).astype(np.float64)
        return Columns(
            count.astype(np.intp), first, first + count - 1, ~all_false, all_false, all_false
        )
    low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
    is_unit_box = (low == 0) & (high == 1)
    if not is_bounded:
        return Columns(
            no_categories,
            np.full(size, -MAX_MAGNITUDE),
            np.full(size, MAX_MAGNITUDE),
            all_false,
            ~is_unit_box,
            is_unit_box,
        )
    # Actions that were scaled to the box in its own precision may lie just past either bound.
    precision = np.finfo(np.float16 if space.dtype == np.float16 else np.float32).eps
    rounding = (
        8 * float(precision) * np.nan_to_num(abs(np.array([low, high])), posinf=0).max(axis=0)
    )
    low = (low - rounding).clip(-MAX_MAGNITUDE)
    high = (high + rounding).clip(max=MAX_MAGNITUDE)
    return Columns(no_categories, low, high, all_false, ~is_unit_box, is_unit_box)
