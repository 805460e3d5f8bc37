"""Matching of named values (table rows, or batches of them) to an agent's columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np

type ColumnNames = tuple[str, ...]

_MAX_LISTED_NAMES = 10


def find_column_indices(expected: ColumnNames, actual: Sequence[str]) -> list[int]:
    """Return the index in ``actual`` of each ``expected`` name. Other names are ignored.

    >>> find_column_indices(("a", "b"), ["b", "note", "a"])
    [2, 0]
    """
    indices = {name: index for index, name in enumerate(actual)}
    counts = Counter(actual)
    if missing := [name for name in expected if name not in indices]:
        raise ValueError(
            f"missing columns: {format_names(missing)}. The agent matches columns by name, and "
            f"the data has {format_names(actual)}. Add or rename them, or pass an array without "
            "names (table.to_numpy()) to match by position."
        )
    if duplicated := [name for name in expected if counts[name] > 1]:
        raise ValueError(f"duplicate columns: {format_names(duplicated)}. Keep one of each.")
    return [indices[name] for name in expected]


def format_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return repr(list(names[:_MAX_LISTED_NAMES])) + suffix


def order_by_name(value: Any, names: ColumnNames) -> Any:
    """Return the entries of a row, or the columns of a batch, in the order of ``names``.

    Names come from a mapping, a named tuple, a pandas Series or DataFrame, or from each row of a
    list. A value without names is returned unchanged.
    """
    if isinstance(value, Mapping):
        entries = list(value.values())
        indices = find_column_indices(names, list(map(str, value)))
        return np.transpose([entries[index] for index in indices])
    if hasattr(value, "_fields"):
        # DataFrame.itertuples renames a column that is not an identifier to its position.
        placeholders = {f"_{index}": name for index, name in enumerate(names)}
        fields = [placeholders.get(field, field) for field in value._fields]
        return [value[index] for index in find_column_indices(names, fields)]
    if isinstance(value, list | tuple):
        is_batch = len(value) > 0 and not np.isscalar(value[0])
        return [order_by_name(row, names) for row in value] if is_batch else value
    if hasattr(value, "iloc") and not is_default_labels(labels := value.axes[-1]):
        indices = find_column_indices(names, list(map(str, labels.tolist())))
        if value.ndim == 1:  # a row of a table with text columns has dtype object
            return value.to_numpy()[indices].tolist()
        return np.transpose([value.iloc[:, index].to_numpy() for index in indices])
    return value


def is_default_labels(labels: Any) -> bool:
    """Return whether a pandas index is the numbering that data without names gets."""
    import pandas as pd

    return isinstance(labels, pd.RangeIndex)


def get_timestamp(index: Any, row: int) -> np.datetime64 | None:
    """Return the time of a row, in UTC if it has a zone, or None if ``index`` has no times."""
    import pandas as pd

    label = index[row]
    time = label.start_time if isinstance(label, pd.Period) else label
    return pd.Timestamp(time).to_datetime64() if isinstance(time, date) else None
