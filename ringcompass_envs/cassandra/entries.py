"""A sparse table written by entries with wildcards. Later entries overwrite earlier ones."""

from array import array
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcompass_envs.outcomes import Floats, Indices, check_outcome_count

WILDCARD = -1


class _Entries(NamedTuple):
    """One row per entry, in the order of the file."""

    indices: Indices
    values: Floats
    positions: Indices


class EntryTable:
    """Stores entries as written, and expands a wildcard only if its value is not 0.

    Each entry keeps its ``position`` in the token stream, for error messages.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._rows = array("d")  # each row is an entry's index, value and position
        self.set_value([], 0, 0)

    def set_value(self, index: list[int], value: float, position: int) -> None:
        """Set the cells under ``index``. The axes that it omits are wildcards."""
        self._rows.extend([*index, *[WILDCARD] * (len(self.shape) - len(index)), value, position])

    def set_block(self, index: list[int], cells: Any, values: Any, position: int) -> None:
        """Set the cells under ``index`` to 0, except ``cells``: an array for each omitted axis."""
        self.set_value(index, 0, position)
        row_length = len(self.shape) + 2
        check_outcome_count(len(self._rows) // row_length + len(cells[0]))
        rows = np.empty((len(cells[0]), row_length))
        for column, column_values in enumerate((*index, *cells, values, position)):
            rows[:, column] = column_values
        self._rows.frombytes(rows.tobytes())

    @cached_property
    def _entries(self) -> _Entries:
        rows = np.frombuffer(self._rows).reshape(-1, len(self.shape) + 2)
        return _Entries(rows[:, :-2].astype(np.intp), rows[:, -2], rows[:, -1].astype(np.intp))

    def _group_by_pattern(self, mask: NDArray[np.bool_]) -> list[tuple[NDArray[np.bool_], Indices]]:
        """Group the entries in ``mask`` by their fixed axes. Return (fixed axes, entries) pairs."""
        is_fixed = self._entries.indices != WILDCARD
        patterns = np.where(mask, is_fixed @ 2 ** np.arange(len(self.shape)), -1)
        groups = (np.flatnonzero(patterns == pattern) for pattern in np.unique(patterns[mask]))
        return [(is_fixed[group[0]], group) for group in groups]

    def get_values(self, *cells: Indices) -> tuple[Floats, Indices]:
        """Return the value of each cell, and the position of the entry that set it, or 0."""
        indices, values, positions = self._entries
        latest = np.zeros(len(cells[0]), np.intp)
        for is_fixed, group in self._group_by_pattern(np.ones(len(indices), bool)):
            newest_first = group[::-1]
            keys = np.ravel_multi_index(tuple((indices[newest_first] * is_fixed).T), self.shape)
            keys, first_occurrences = np.unique(keys, return_index=True)
            masked_cells = tuple(axis * fixed for axis, fixed in zip(cells, is_fixed, strict=True))
            cell_keys = np.ravel_multi_index(masked_cells, self.shape)
            matches = keys.searchsorted(cell_keys).clip(max=len(keys) - 1)
            entries = newest_first[first_occurrences][matches]
            latest = np.maximum(latest, np.where(keys[matches] == cell_keys, entries, 0))
        return values[latest], positions[latest]

    def find_written_cells(self, ignored_axis: int | None = None) -> tuple[Indices, ...]:
        """Return each cell that some entry sets to a nonzero value, at 0 on ``ignored_axis``."""
        indices, values, _ = self._entries
        keys = [np.zeros(0, np.intp)]
        cell_count = 0.0
        for is_fixed, group in self._group_by_pattern(values != 0):
            origins = np.unique(np.ravel_multi_index(tuple(indices[group].clip(0).T), self.shape))
            spans = np.where(is_fixed | (np.arange(len(is_fixed)) == ignored_axis), 1, self.shape)
            cell_count += len(origins) * spans.prod(dtype=float)
            check_outcome_count(cell_count)
            offsets = np.ravel_multi_index(tuple(np.ix_(*map(range, spans))), self.shape)
            keys.append(np.add.outer(origins, offsets).ravel())
        return np.unravel_index(np.unique(np.concatenate(keys)), self.shape)
