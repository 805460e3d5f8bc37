"""Conversion of a DataFrame, an array or a CSV file into a validated time series."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from ringcompass_envs.arguments import suggest_names
from ringcompass_envs.csv_files import CsvFile
from ringcompass_envs.table_index import extract_index, find_index_columns
from ringcompass_envs.timestamps import RowDescriber, has_dates

MAX_COLUMN_COUNT = 4096
# Leaves room for index columns. A wider table is rejected before any per-column work.
_MAX_RAW_COLUMN_COUNT = MAX_COLUMN_COUNT + 16
_GENERATED_NAME = re.compile(r"observation\[\d+\]")
_MISSING_VALUE_TEXTS = ("", "na", "n/a", "#n/a", "nan", "null", "none")


def read_table(data: Any, columns: Any = None, min_rows: int = 2) -> Any:
    """Return a DataFrame of finite float64 values, with its rows in forward time order.

    Its column names are strings, ``observation[i]`` for an array. Its index is the table's date
    column, or else the index that pandas saved, or else the DataFrame's own index.

    Args:
        data: a DataFrame, a pandas Series, an array, or the path of a CSV file with a header.
        columns: the names of the columns to return, in order, as an iterable or as one
            comma-separated string. By default, all columns but the index.
        min_rows: the minimum row count.

    Raises:
        ValueError: if the table is invalid or ambiguous; the message names the row or line.
    """
    import pandas as pd

    is_file = isinstance(data, str | PathLike)
    decimal_mark = "."
    describe_row: RowDescriber
    if is_file:
        file = CsvFile(data)
        if columns is None and len(file.column_names) > _MAX_RAW_COLUMN_COUNT:
            raise _build_width_error((file.count_rows(), len(file.column_names)))
        table = file.read()
        describe_row = file.describe_row
        decimal_mark = file.decimal_mark
    else:
        table = _convert_to_dataframe(data)
        if columns is None and len(table.columns) > _MAX_RAW_COLUMN_COUNT:
            raise _build_width_error(table.shape)
        table = table.set_axis(_format_column_names(table.columns), axis=1)
        describe_row = partial(_describe_dataframe_row, table.index)

    names = None if columns is None else _parse_column_names(columns, table.columns)
    index_columns = find_index_columns(table, names or (), is_file)
    if names is None:
        names = [name for name in table.columns if name not in index_columns.names]
    _check_shape((len(table), len(names)), min_rows)
    _check_unique_names(table.columns, names)
    values = _convert_to_floats(table[names], describe_row, decimal_mark if is_file else None)
    index, is_descending = extract_index(table, index_columns, describe_row)
    step = -1 if is_descending else 1
    return pd.DataFrame(values[::step], index[::step], names, copy=False)


def has_generated_names(table: Any) -> bool:
    """Whether ``read_table`` generated the column names of ``table``, as it does for an array."""
    return all(map(_GENERATED_NAME.fullmatch, table.columns))


def convert_to_list(values: Any) -> list[Any]:
    """Return an iterable's elements, or a list that contains the one scalar or string."""
    is_collection = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if is_collection else [values]


def _convert_to_dataframe(data: Any) -> Any:
    import pandas as pd

    try:
        return pd.DataFrame(data)
    except ValueError as error:
        raise ValueError(
            f"data={data!r:.60} is not a table ({str(error).strip()}). Pass a DataFrame, a 2-D "
            "array with one row per step, or the path of a CSV file."
        ) from None


def _format_column_names(labels: Any) -> list[str]:
    import pandas as pd

    is_unnamed = isinstance(labels, pd.RangeIndex)
    return [f"observation[{label}]" if is_unnamed else str(label) for label in labels]


def _describe_dataframe_row(index: Any, row: int) -> str:
    return f"row {row}" if str(index[row]) == str(row) else f"row {row} ({index[row]})"


def _parse_column_names(columns: Any, available_names: Any) -> list[str]:
    if isinstance(columns, str) and columns not in available_names:
        columns = [name.strip() for name in columns.split(",")]
    names = list(map(str, convert_to_list(columns)))
    for name in names:
        if name not in available_names:
            raise ValueError(f"there is no column {name!r}. {suggest_names(name, available_names)}")
    return names


def _build_width_error(shape: tuple[int, int]) -> ValueError:
    return ValueError(
        f"data has the shape {shape}, and the limit is {MAX_COLUMN_COUNT:,} columns. Each row is "
        "one time step, so transpose it (data.T) if time runs along the columns, or select "
        "columns with columns=[…]."
    )


def _check_shape(shape: tuple[int, int], min_rows: int) -> None:
    row_count, column_count = shape
    if column_count > MAX_COLUMN_COUNT:
        raise _build_width_error(shape)
    if row_count < min_rows or not column_count:
        raise ValueError(
            f"data needs at least {min_rows} row{'s' * (min_rows != 1)} and 1 column besides the "
            f"index, but has the shape {shape}. Pass data=table, with one row per time step."
        )


def _check_unique_names(available_names: Any, selected_names: list[str]) -> None:
    for counts in (Counter(available_names), Counter(selected_names)):
        for name in selected_names:
            if counts[name] > 1:
                raise ValueError(f"{counts[name]} columns are named {name!r}; rename or drop one")


def _convert_to_floats(table: Any, describe_row: RowDescriber, decimal_mark: str | None) -> Any:
    """Return a new C-ordered array. ``decimal_mark`` is None unless ``table`` is from a file."""
    for name, dtype in table.dtypes.items():
        if dtype.kind not in "biuf":
            _check_numeric(table[name], describe_row, decimal_mark)
            table[name] = table[name].astype(object).fillna(np.nan)
    values = np.array(table.to_numpy(np.float64, na_value=np.nan), order="C")
    if not (is_finite := np.isfinite(values)).all():
        row, position = divmod(int(is_finite.argmin()), values.shape[1])
        state = "missing" if np.isnan(values[row, position]) else "infinite"
        raise _build_non_finite_error(table.columns[position], describe_row(row), state)
    return values


def _build_non_finite_error(name: str, location: str, state: str) -> ValueError:
    return ValueError(
        f"the value of column {name!r} in {location} is {state}. Fill it in, for example with "
        "table.ffill(), or exclude the column with columns=[…]."
    )


def _check_numeric(column: Any, describe_row: RowDescriber, decimal_mark: str | None) -> None:
    """Raise at the value that makes ``column`` non-numeric: the first unparsable one, if any."""
    import pandas as pd

    is_real = column.astype(object).map(lambda value: isinstance(value, Real | np.bool_))
    is_invalid = (column.notna() & ~is_real).to_numpy()
    if not is_invalid.any():
        return
    texts = column.astype(str).str.strip()
    if decimal_mark == ",":
        texts = texts.str.translate(str.maketrans(",.", ".,"))
    is_unparsable = is_invalid & pd.to_numeric(texts, errors="coerce").isna().to_numpy()
    row = int((is_unparsable if is_unparsable.any() else is_invalid).argmax())
    value = column.iloc[row]
    text = texts.iloc[row]
    if decimal_mark and text.lower() in _MISSING_VALUE_TEXTS:
        raise _build_non_finite_error(column.name, describe_row(row), f"missing ({value!r})")
    if text == column.name:
        remedy = "The header is repeated there; remove that row."
    elif has_dates(column):
        remedy = "Dates become the index, so omit this column from columns=[…]."
    elif decimal_mark is None:
        remedy = "Convert the column to numbers, or exclude it with columns=[…]."
    elif re.fullmatch(r"[+-]?\d+([.,]\d+|['\s]\d{3})+", text):
        remedy = (
            "Write all numbers with a decimal point and no thousands separator, or read the file "
            "with pandas.read_csv(path, decimal=…, thousands=…) and pass the DataFrame."
        )
    else:
        remedy = (
            "A file has one header line and then only data, delimited by commas, semicolons or "
            "tabs: remove any title, units or footer line, or exclude the column with columns=[…]."
        )
    raise ValueError(
        f"column {column.name!r} has {value!r:.60} in {describe_row(row)}, which is not a number. "
        f"{remedy}"
    )
