"""Selection of a table's index: its timestamps, or the index that pandas saved."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from ringcompass_envs.timestamps import (
    RowDescriber,
    has_dates,
    has_times_of_day,
    parse_timestamps,
)

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)*")
_TIMESTAMP_NAMES = ("date", "datetime", "timestamp")


class IndexColumns(NamedTuple):
    """The columns that label rows and are not observed. Each value is a pandas Series."""

    timestamps: list[Any]
    times_of_day: list[Any]
    saved_indices: list[Any]

    @property
    def names(self) -> set[str]:
        return {column.name for columns in self for column in columns}


def find_index_columns(table: Any, selected_names: Collection[str], is_file: bool) -> IndexColumns:
    """Classify the columns of ``table``. One in ``selected_names`` is never an index column."""
    index_columns = IndexColumns([], [], [])
    selected_names = set(selected_names)
    for position, (name, dtype) in enumerate(table.dtypes.items()):
        is_numeric = dtype.kind in "biuf"
        is_leading = position == len(index_columns.saved_indices)
        is_saved_index = is_leading and _UNNAMED.fullmatch(name)
        is_time_name = name.lower() in _TIMESTAMP_NAMES or (is_leading and name.lower() == "time")
        if name in selected_names or (is_numeric and not (is_saved_index or is_time_name)):
            continue
        column = table.iloc[:, position]
        if has_dates(column):
            index_columns.timestamps.append(column)
        elif has_times_of_day(column):
            index_columns.times_of_day.append(column)
        elif is_saved_index:
            index_columns.saved_indices.append(column)
        elif is_file and is_numeric and (name.lower() != "time" or _is_monotonic(column)):
            index_columns.timestamps.append(column)
    return index_columns


def extract_index(
    table: Any, index_columns: IndexColumns, describe_row: RowDescriber
) -> tuple[Any, bool]:
    """Return the index of ``table``, and whether its rows are in descending time order."""
    import pandas as pd

    for level in map(table.index.get_level_values, range(table.index.nlevels)):
        if level.dtype.kind == "m" or has_dates(level):
            return table.index, parse_timestamps(level, describe_row)[1]
    if (timestamps := _join_timestamps(index_columns)) is not None:
        index, is_descending = parse_timestamps(timestamps, describe_row)
        return index.rename(None if _UNNAMED.fullmatch(index.name) else index.name), is_descending
    if saved_indices := [labels for labels in index_columns.saved_indices if labels.count()]:
        # Each further save prepends a row number, so the last one is the original index.
        _check_saved_index(saved_indices[-1], describe_row)
        return pd.Index(saved_indices[-1]).rename(None), False
    return table.index, False


def _is_monotonic(column: Any) -> bool:
    return bool(column.is_monotonic_increasing or column.is_monotonic_decreasing)


def _join_timestamps(index_columns: IndexColumns) -> Any:
    """Return the first timestamp column, joined with a time-of-day column if it has only dates."""
    dates = next(iter(index_columns.timestamps), None)
    times = next(iter(index_columns.times_of_day), None)
    if dates is None or times is None:
        return times if dates is None else dates
    date_texts = dates.astype(str)
    if dates.dtype.kind in "iuf":
        if not date_texts.str.fullmatch(r"\d{8}").all():
            return dates
        date_texts = date_texts.str.replace(r"(....)(..)(..)", r"\1-\2-\3", regex=True)
    if date_texts.str.contains(":").any():
        return dates
    return (date_texts.str.strip() + " " + times.astype(str).str.strip()).rename(dates.name)


def _check_saved_index(labels: Any, describe_row: RowDescriber) -> None:
    """Reject a footer row, and a column of measurements that only lacks its name."""
    import pandas as pd

    is_number = pd.to_numeric(labels, errors="coerce").notna().to_numpy()
    if is_number[0] and not is_number.all():
        row = int(is_number.argmin())
        label = "no label" if pd.isna(labels.iloc[row]) else f"the label {labels.iloc[row]!r:.60}"
        raise ValueError(
            f"{describe_row(row)} has {label} in the unnamed index column, where the rows above "
            "have numbers. Remove the row if it is a footer, or else correct the label."
        )
    if labels.dtype.kind == "f" and not _is_monotonic(labels):
        raise ValueError(
            f"the unnamed column that starts with {labels.iloc[0]} in {describe_row(0)} has "
            "unsorted floats, so it is not an index. Name it in the header, or remove it."
        )
