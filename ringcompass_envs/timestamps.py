"""Parsing of a table's timestamps, and validation of their order."""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from itertools import product
from typing import Any

import numpy as np

type RowDescriber = Callable[[int], str]
"""Maps a row's position to its location in an error message, such as ``line 7 of data.csv``."""

_SAMPLE_ROW_COUNT = 1000
_TIME_SUFFIX = re.compile(r"([ T,]*)(\d{1,2}:\d\d.*)?$")
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d[\d:.+Z-]*)?")
_DATE_FORMATS = (
    *(
        separator.join(f"%{directive}" for directive in directives)
        for directives in ("Ymd", "dmY", "mdY", "dmy", "mdy", "ymd", "dbY", "dby")
        for separator in "-/. "
    ),
    *("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y"),
    *("%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%a, %d %b %Y"),
)
_TIME_FORMATS = tuple(
    clock.format(seconds) + zone
    for clock, seconds, zone in product(
        ("%H:%M{}", "%I:%M{} %p", "%I:%M{}%p"), ("", ":%S", ":%S.%f"), ("", "%z", " %z", " %Z")
    )
)
_ORDER_REMEDY = (
    "To use the rows as they stand, pass a DataFrame without the timestamps: drop their column, "
    "or call table.reset_index(drop=True)."
)


def find_timestamp_formats(text: str) -> list[str]:
    """Return the formats in which pandas parses ``text`` as a date with an optional time.

    >>> find_timestamp_formats("01/02/2024 9:30")
    ['%d/%m/%Y %H:%M', '%m/%d/%Y %H:%M']
    """
    if _ISO_TIMESTAMP.fullmatch(text.strip()):
        return ["ISO8601"]
    date_text, separator, time_text = _TIME_SUFFIX.split(text.strip(), maxsplit=1)[:3]
    time_formats = _filter_formats(time_text, _TIME_FORMATS)[:1] if time_text else [""]
    date_formats = _filter_formats(date_text, _DATE_FORMATS)
    return [separator.join(pair) for pair in product(date_formats, time_formats)]


def has_dates(values: Any) -> bool:
    """Whether the first non-missing element of a Series or Index is a date, or a date as text."""
    import pandas as pd

    value = _get_first_value(values)
    if isinstance(value, str):
        return bool(find_timestamp_formats(value))
    return isinstance(value, date | pd.Period)


def has_times_of_day(values: Any) -> bool:
    """Whether the first non-missing element is a time without a date, such as ``"09:30"``."""
    value = _get_first_value(values)
    if isinstance(value, str):
        return bool(_filter_formats(value.strip(), _TIME_FORMATS))
    return isinstance(value, time)


def parse_timestamps(values: Any, describe_row: RowDescriber) -> tuple[Any, bool]:
    """Return ``values`` as a pandas Index, and whether it is descending.

    Text that is in order both as day-first and as month-first dates is returned as text, since
    the row order is certain and the dates are not.

    Raises:
        ValueError: if a timestamp is missing, invalid, duplicated or out of order.
    """
    import pandas as pd

    labels = pd.Index(values)
    if labels.hasnans:
        raise ValueError(
            f"the timestamp in {describe_row(int(labels.isna().argmax()))} is missing. "
            "Fill it in, or remove the row."
        )
    if labels.dtype.kind == "O" and not isinstance(labels, pd.PeriodIndex):
        labels = labels.astype(str).str.strip()
        candidates = _parse_text(labels, describe_row)
    else:
        candidates = [labels]
    violations = [_find_order_violations(candidate) for candidate in candidates]
    ordered = [times for times, rows in zip(candidates, violations, strict=True) if not len(rows)]
    if not ordered:
        best = int(np.argmin([len(rows) for rows in violations]))
        raise _build_order_error(candidates[best], labels, violations[best][0], describe_row)
    if len({_is_descending(times) for times in ordered}) > 1:
        raise ValueError(
            f"the date {labels[0]!r} in {describe_row(0)} can be day-first or month-first, and the "
            "row order depends on which. Write the dates as YYYY-MM-DD, or convert them with "
            "pandas.to_datetime(…, format=…)."
        )
    is_ambiguous = not all(times.equals(ordered[0]) for times in ordered[1:])
    return labels if is_ambiguous else ordered[0], _is_descending(ordered[0])


def _get_first_value(values: Any) -> Any:
    """Return None for a numeric column, without a pass over its values."""
    return None if values.dtype.kind in "biufc" else next(iter(values.dropna()), None)


def _filter_formats(text: str, formats: tuple[str, ...]) -> list[str]:
    matching_formats = []
    for text_format in formats:
        try:
            datetime.strptime(text, text_format)
        except ValueError:
            continue
        matching_formats.append(text_format)
    return matching_formats


def _parse_text(labels: Any, describe_row: RowDescriber) -> list[Any]:
    """Return one Index for each format of the first label that parses all labels."""
    date_formats = find_timestamp_formats(labels[0])
    formats = date_formats or _filter_formats(labels[0], _TIME_FORMATS)[:1]
    # A sample rules out most wrong formats, which saves a pass over all rows for each.
    sample = labels[:: max(1, len(labels) // _SAMPLE_ROW_COUNT)]
    likely_formats = [
        text_format
        for text_format in formats
        if not len(_find_order_violations(_parse_with_format(sample, text_format)))
    ]
    candidates = []
    first_invalid_row = 0
    for text_format in likely_formats or formats:
        times = _parse_with_format(labels, text_format)
        if times.hasnans:
            first_invalid_row = max(first_invalid_row, int(times.isna().argmax()))
        else:
            candidates.append(times if date_formats else times - times.normalize())
    if not candidates:
        expected = f"a timestamp like {labels[0]!r}" if first_invalid_row else "a valid timestamp"
        raise ValueError(
            f"{describe_row(first_invalid_row)} has {labels[first_invalid_row]!r:.60} where "
            f"{expected} is expected. Remove the row if it is a footer or a repeated header; "
            "otherwise write all timestamps as YYYY-MM-DD HH:MM:SS."
        )
    return candidates


def _parse_with_format(labels: Any, text_format: str) -> Any:
    """Return NaT for invalid labels. Labels with an offset, which may vary, convert to UTC."""
    import pandas as pd

    times = pd.to_datetime(labels, format=text_format, errors="coerce", utc=True)
    has_offset = pd.to_datetime(labels[0], format=text_format, errors="coerce").tzinfo is not None
    return times if has_offset else times.tz_localize(None)


def _is_descending(times: Any) -> bool:
    """Whether more steps go backward than forward, so that one misplaced row is the outlier."""
    return bool((times[1:] < times[:-1]).sum() > (times[1:] > times[:-1]).sum())


def _find_order_violations(times: Any) -> Any:
    """Return the positions of the rows that do not strictly continue the prevailing direction."""
    is_ordered = times[1:] < times[:-1] if _is_descending(times) else times[1:] > times[:-1]
    return np.flatnonzero(~is_ordered) + 1


def _build_order_error(times: Any, labels: Any, row: int, describe_row: RowDescriber) -> ValueError:
    import pandas as pd

    if times[row] == times[row - 1]:
        cause = "duplicates the previous row's. Keep one row per timestamp"
    else:
        cause = f"is out of order after {labels[row - 1]}. Sort the rows by time"
    message = f"the timestamp {labels[row]} in {describe_row(row)} {cause}. "
    is_local_time = isinstance(times, pd.DatetimeIndex) and times.tz is None
    if is_local_time and abs(times[row] - times[row - 1]) <= pd.Timedelta(hours=1):
        message += (
            "If daylight saving time ends there, add UTC offsets, or call "
            'table.tz_localize(zone, ambiguous="infer"). '
        )
    return ValueError(message + _ORDER_REMEDY)
