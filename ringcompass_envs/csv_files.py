"""Reading of delimited text files, with errors that name the line."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ringcompass_envs.timestamps import find_timestamp_formats

_DELIMITERS = ("\t", ";", ",", "|")  # by priority: a file with semicolons may also contain commas
_SAMPLE_FIELD_COUNT = 20_000  # the leading fields from which the decimal mark is inferred
_COMMA_DECIMAL = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_POINT_DECIMAL = re.compile(r"[+-]?\d*\.\d+([eE][+-]?\d+)?")
_GROUPED_INTEGER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_INTEGER = re.compile(r"[+-]?\d+")
_VALUE = re.compile(r"[+-]?([.,]?\d[\d.,]*(e[+-]?\d+)?|inf)|true|false", re.IGNORECASE)
_MISSING_VALUE = re.compile(r"|na|n/a|nan|null", re.IGNORECASE)


class _Record(NamedTuple):
    line_number: int
    fields: list[str]


class CsvFile:
    """A UTF-8 file with a header line. The constructor validates the header.

    Attributes:
        column_names: the header's fields. Empty ones are ``Unnamed: i``, as in pandas.
        decimal_mark: ``"."`` or ``","``.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        from pandas.io.common import get_handle

        self._path = Path(path)
        with get_handle(self._path, "rb", compression="infer", is_text=False) as handles:
            self._content = handles.handle.read()
        self._check_encoding()
        self._delimiter = self._infer_delimiter()
        self._header = next(self._iter_records(), _Record(1, []))
        self._check_header()
        names = [field.strip() for field in self._header.fields]
        self._field_count = max(position for position, name in enumerate(names) if name) + 1
        self.column_names = [
            name or f"Unnamed: {position}"
            for position, name in enumerate(names[: self._field_count])
        ]
        self._sample = list(
            islice(self._iter_rows(), max(2, _SAMPLE_FIELD_COUNT // self._field_count))
        )
        self._check_field_counts(self._sample)
        self.decimal_mark = self._infer_decimal_mark()

    def count_rows(self) -> int:
        return sum(1 for _ in self._iter_rows())

    def describe_row(self, row: int) -> str:
        """Return the location of the row at position ``row`` in the result of ``read``."""
        return self._describe_line(next(islice(self._iter_rows(), row, None)))

    def read(self) -> Any:
        """Return a DataFrame in which only empty cells are NaN; other text stays text."""
        import pandas as pd

        try:
            # A column of mixed types is reported later, with the line of its first non-number.
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                table = self._parse_rows()
        except pd.errors.ParserError as error:
            self._check_field_counts(self._iter_rows())
            raise ValueError(
                f"{self._path} is not valid CSV ({str(error).strip()}). Check its quotes and "
                "delimiters."
            ) from None
        # Trailing empty rows are padding, but pandas writes a one-column row of NaN as "".
        ends_with_nan = self._content[-16:].split()[-1:] == [b'""']
        if len(table) and table.iloc[-1].isna().all() and not ends_with_nan:
            table = table[table.notna().any(axis=1)[::-1].cummax()[::-1]]
        has_surplus_fields = table.iloc[:, self._field_count :].notna().any(axis=None)
        if has_surplus_fields or table[self._field_count - 1].hasnans:
            self._check_field_counts(self._iter_rows())
        return table.iloc[:, : self._field_count].set_axis(self.column_names, axis=1)

    def _parse_rows(self) -> Any:
        import pandas as pd

        stream = self._open_text()
        for _ in range(self._header.line_number):
            stream.readline()
        # The extra column receives a trailing delimiter's empty field, or a surplus value.
        column_count = max(len(record.fields) for record in [self._header, *self._sample]) + 1
        return pd.read_csv(
            stream,
            sep=self._delimiter,
            decimal=self.decimal_mark,
            header=None,
            names=range(column_count),
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=self._field_count > 1,
            keep_default_na=False,
            na_values=[""],
        )

    def _open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig")

    def _describe_line(self, record: _Record) -> str:
        return f"line {record.line_number} of {self._path}"

    def _iter_records(self, keep_blank_lines: bool = False) -> Iterator[_Record]:
        reader = csv.reader(self._open_text(), delimiter=self._delimiter, skipinitialspace=True)
        line_number = 0
        try:
            for fields in reader:
                line_number = reader.line_num
                if keep_blank_lines or len(fields) > 1 or "".join(fields).strip():
                    yield _Record(line_number, fields)
        except csv.Error as error:
            raise ValueError(
                f"line {line_number + 1} of {self._path} is not valid CSV ({error}). Check its "
                "quotes and delimiters."
            ) from None

    def _iter_rows(self) -> Iterator[_Record]:
        """Yield the records after the header. With one column, a blank line is an empty cell."""
        records = self._iter_records(keep_blank_lines=self._field_count == 1)
        return (record for record in records if record.line_number > self._header.line_number)

    def _check_encoding(self) -> None:
        if self._content.isascii():
            return
        try:
            self._content.decode("utf-8")
        except UnicodeDecodeError as error:
            line_number = self._content.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"line {line_number} of {self._path} is not UTF-8 text. Save the file as CSV in "
                "UTF-8, or read it with pandas and pass the DataFrame."
            ) from None

    def _infer_delimiter(self) -> str:
        """Prefer one that splits both the header and the first row, then one that splits either."""
        first_lines = list(islice(filter(str.strip, self._open_text()), 2))
        unquoted_lines = [re.sub(r'"[^"]*"', "", line) for line in first_lines]
        return max(_DELIMITERS, key=lambda mark: [mark in line for line in unquoted_lines])

    def _check_header(self) -> None:
        names = [field.strip() for field in self._header.fields]
        location = self._describe_line(self._header)
        if not any(names):
            raise ValueError(f"{location} has no column names. Start the file with a header line.")
        if names == ["", *map(str, range(len(names) - 1))]:
            return  # pandas writes this header for an array with its index
        values = [name for name in names if not _MISSING_VALUE.fullmatch(name)]
        has_names_like_na = any(name and _MISSING_VALUE.fullmatch(name) for name in names)
        if has_names_like_na and all(name.isdigit() for name in values):
            return
        if all(_VALUE.fullmatch(name) or _is_timestamp(name) for name in values):
            raise ValueError(
                f"{location} contains values ({self._delimiter.join(names)!r:.60}), so the header "
                "is missing. Add a line of column names above it. If these are the names, read "
                "the file with pandas and pass the DataFrame."
            )

    def _check_field_counts(self, records: Iterable[_Record]) -> None:
        for record in records:
            has_surplus_fields = "".join(record.fields[self._field_count :]).strip()
            is_short = len(record.fields) < self._field_count and "".join(record.fields).strip()
            if has_surplus_fields or is_short:
                raise ValueError(
                    f"{self._describe_line(record)} has {len(record.fields)} field(s) "
                    f"({self._delimiter.join(record.fields)!r:.60}), but the header in line "
                    f"{self._header.line_number} names {self._field_count}. Remove any title, "
                    "comment or footer line, name every column, and write numbers with a decimal "
                    "point and no thousands separator."
                )

    def _infer_decimal_mark(self) -> str:
        """Return "," if a sampled value proves it: 12,5 does, and 1,250 may be an integer."""
        fields = [field.strip() for record in self._sample for field in record.fields]
        comma_decimals = list(filter(_COMMA_DECIMAL.fullmatch, fields))
        point_decimals = list(filter(_POINT_DECIMAL.fullmatch, fields))
        if all(map(_GROUPED_INTEGER.fullmatch, point_decimals)):
            if not all(map(_GROUPED_INTEGER.fullmatch, comma_decimals)):
                return ","
            if self._delimiter == ";":
                self._check_thousands_points()
        return "."

    def _check_thousands_points(self) -> None:
        """Reject a column such as 987, 1.234, 1.250, which a European spreadsheet writes."""
        rows = [record for record in self._sample if len(record.fields) >= self._field_count]
        for position, name in enumerate(self.column_names):
            grouped = [row for row in rows if _POINT_DECIMAL.fullmatch(row.fields[position])]
            if grouped and any(_INTEGER.fullmatch(row.fields[position]) for row in rows):
                raise ValueError(
                    f"{grouped[0].fields[position]!r} in column {name!r}, "
                    f"{self._describe_line(grouped[0])}, may have a decimal point or a thousands "
                    'separator. Read the file with pandas.read_csv(path, sep=";"), adding '
                    'thousands="." for the latter, and pass the DataFrame.'
                )


def _is_timestamp(text: str) -> bool:
    return bool(re.fullmatch(r"\d+:[\d:.]+", text) or find_timestamp_formats(text))
