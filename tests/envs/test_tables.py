"""``read_table`` on DataFrames and arrays."""

import numpy as np
import pandas as pd
import pytest

from ringcompass_envs.tables import MAX_COLUMN_COUNT, read_table

DATES = pd.date_range("2024-01-30", periods=4, name="day")
TABLE = pd.DataFrame({"a": [1.5, 2.5, 0.5, 4.0], "b": [8.0, 6.0, 7.0, 5.0]}, DATES)


@pytest.mark.parametrize(
    "index",
    [
        DATES,
        DATES.tz_localize("Europe/Berlin"),
        DATES.to_period("D"),
        DATES - DATES[0],
        DATES.strftime("%d.%m.%Y"),
        pd.Index(DATES.date),
        pd.MultiIndex.from_product([["station"], DATES]),
        pd.to_datetime(["2020-01-01", "2020-01-02", "2023-05-01", "2023-05-02"]),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_time_index_is_kept_in_forward_order(index, step):
    expected = TABLE.set_axis(index)
    pd.testing.assert_frame_equal(read_table(expected[::step]), expected)


def test_integer_index_does_not_reorder_rows():
    expected = TABLE.set_axis([3, 2, 1, 0])
    pd.testing.assert_frame_equal(read_table(expected), expected)


@pytest.mark.parametrize("columns", [None, "a,b"])
@pytest.mark.parametrize("dtype", [DATES.dtype, str, object])
def test_date_column_becomes_index(dtype, columns):
    data = TABLE[::-1].reset_index().astype({"day": dtype})
    pd.testing.assert_frame_equal(read_table(data, columns), TABLE, check_freq=False)


def test_date_and_time_columns_are_joined():
    times = pd.date_range("2024-01-01 22:00", periods=4, freq="h")
    data = pd.DataFrame({"day": times.normalize(), "clock": times.time, "a": range(4)})
    assert read_table(data).index.equals(times)


def test_numeric_dataframe_column_is_observed_whatever_its_name():
    assert list(read_table({"time": [0, 1], "date": [5, 6]})) == ["time", "date"]


def test_numeric_dtypes_become_float64_without_changing_the_input():
    data = pd.DataFrame({"bool": [True, False], "object": np.array([1, 2.5], object)})
    data = data.assign(nullable=pd.array([3, 4]), category=pd.Categorical([5, 6]))
    original = data.copy()
    table = read_table(data)
    assert table.to_numpy().tolist() == [[1, 1, 3, 5], [0, 2.5, 4, 6]]
    assert (table.dtypes == np.float64).all()
    pd.testing.assert_frame_equal(data, original)


def test_columns_are_selected_in_order_and_others_are_not_validated():
    data = TABLE.assign(note="text", gap=np.nan)
    pd.testing.assert_frame_equal(read_table(data, ["b", "a"]), TABLE[["b", "a"]])


def test_min_rows_admits_one_row():
    pd.testing.assert_frame_equal(read_table(TABLE[:1], min_rows=1), TABLE[:1])


def test_width_limit_applies_to_selected_columns():
    assert read_table(np.zeros((2, MAX_COLUMN_COUNT))).shape == (2, MAX_COLUMN_COUNT)
    data = np.zeros((3, MAX_COLUMN_COUNT + 1))
    assert read_table(data, "observation[7]").shape == (3, 1)
    with pytest.raises(ValueError, match=r"shape \(3, 4097\).*transpose"):
        read_table(data)
    with pytest.raises(ValueError, match=r"shape \(1, 20000\).*transpose"):
        read_table(np.zeros((1, 20_000)))


@pytest.mark.parametrize(
    ("data", "columns", "message"),
    [
        (None, None, "at least 2 rows"),
        (TABLE[:1], None, "at least 2 rows"),
        (TABLE, [], r"shape \(4, 0\)"),
        (np.zeros((3, 2, 2)), None, "is not a table"),
        ({"a": [1, None, 3]}, None, "'a' in row 1 is missing"),
        ({"a": pd.array([1, None])}, None, "'a' in row 1 is missing"),
        ({"a": np.array([1, pd.NA], object)}, None, "'a' in row 1 is missing"),
        ({"a": [1, 2, np.inf]}, None, "'a' in row 2 is infinite"),
        ({"a": [1, 2], "b": ["3", "n/a"]}, None, "'b' has 'n/a' in row 1"),
        ({"a": [1j, 2]}, None, "not a number"),
        (TABLE.reset_index(), "day,a", "'day' has Timestamp.*omit this column"),
        (TABLE, ["aa"], "Did you mean 'a'"),
        (TABLE, ["a", "a"], "2 columns are named 'a'"),
        (TABLE.set_axis([1, "1"], axis=1), None, "2 columns are named '1'"),
        (TABLE.iloc[[0, 2, 1, 3]], None, "row 2 .* out of order after 2024-02-01"),
        (TABLE.iloc[[0, 1, 1, 2]], None, "row 2 .* duplicates"),
        (TABLE.set_axis(DATES.insert(1, pd.NaT)[:4]), None, "timestamp in row 1 .* is missing"),
    ],
)
def test_invalid_table_raises(data, columns, message):
    with pytest.raises(ValueError, match=message):
        read_table(data, columns)
