"""``read_table`` on CSV files."""

import numpy as np
import pandas as pd
import pytest

from ringcompass_envs.tables import read_table

EXPECTED = pd.DataFrame({"a": [1.5, 3.25, -0.5], "b": [2.0, 4.0, 6.0]})
LONG_FILE = "a,b,note\n" + "1,2,x\n" * 8000  # longer than the sample that is checked first


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, columns=None):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return read_table(tmp_path / "data.csv", columns)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "a;b\n1.5;2\n3.25;4\n-.5;6\n",
        "a\tb\n1.5\t2\n3.25\t4\n-.5\t6",
        "a|b\r1.5|2\r3.25|4\r-.5|6\r",
        "a;b\n1,5;2\n3,250;4\n-0,5;6\n",
        'a,b\n"1,5",2\n"3,25",4\n"-0,5",6\n',
        '\ufeff"a","b"\r\n"1.5","2"\r\n3.25,4\r\n-.5,6\r\n',
        "a , b\n1.5 , 2\n3.25 , 4 \n-.5 , 6\n",
        "\n\na,b\n1.5,2\n\n3.25,4\n  \n-.5,6\n,\n,\n\n",
        "a,b,\n1.5,2,\n3.25,4,\n-.5,6,\n",
        "a,b\n1.5,2\n3.25,4,\n-.5,6,,\n",
        ",a,b\n0,1.5,2\n1,3.25,4\n2,-.5,6\n",
        ",Unnamed: 0.1,Unnamed: 0,a,b\n0,0,0,1.5,2\n1,1,1,3.25,4\n2,2,2,-.5,6\n",
        "timestamp,a,b\n2,-.5,6\n1,3.25,4\n0,1.5,2\n",
        "Time,a,b\n0,1.5,2\n1,3.25,4\n2,-.5,6\n",
    ],
)
def test_file_dialects_equal_clean_file(text, read_text):
    pd.testing.assert_frame_equal(read_text(text), EXPECTED, check_names=False)


@pytest.mark.parametrize("name", ["data.csv", "data.csv.gz"])
@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_floats_round_trip_exactly(name, options, tmp_path):
    generator = np.random.default_rng(0)
    values = generator.normal(size=(500, 2)) * 10.0 ** generator.integers(-30, 30, (500, 2))
    pd.DataFrame(values).to_csv(tmp_path / name, **options)
    assert np.array_equal(read_table(tmp_path / name), values)


def test_column_names_stay_text(read_text):
    assert list(read_text("NA,1,007\n1,2,3\n4,5,6\n")) == ["NA", "1", "007"]
    assert list(read_text('"x;y",z\n1,2\n3,4\n')) == ["x;y", "z"]
    assert list(read_text("x, mm;z\n1;2\n3;4\n")) == ["x, mm", "z"]


def test_saved_index_keeps_its_labels_and_row_order(read_text):
    assert read_text(",a\n9,1\n4,2\n")["a"].to_dict() == {9: 1, 4: 2}
    assert read_text(",Unnamed: 0,a\n0,x,1\n1,NA,2\n").index.tolist() == ["x", "NA"]


def test_numeric_time_column_is_observed_if_selected_or_unsorted(read_text):
    assert list(read_text("time,a\n0,1\n1,2\n", "time,a")) == ["time", "a"]
    assert list(read_text("time,a\n5,1\n3,2\n4,3\n")) == ["time", "a"]


@pytest.mark.parametrize(
    ("header", "text_format"),
    [
        ("", "%Y-%m-%d %H:%M:%S"),
        ("when", "%Y-%m-%dT%H:%M"),
        ("when", "%d.%m.%Y %H:%M"),
        ("when", "%m/%d/%y %I:%M %p"),
        ("when", "%d-%b-%Y %H:%M:%S"),
        ("when", '"%B %d, %Y %H:%M"'),
        ("date,time", "%d/%m/%Y,%H:%M"),
        ("date,time", "%Y%m%d,%H:%M:%S"),
        ("clock,day", "%H:%M,%Y-%m-%d"),
        (",Unnamed: 0", "0,%Y-%m-%d %H:%M"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_timestamps_become_forward_index(header, text_format, step, read_text):
    times = pd.date_range("2024-01-30", periods=9, freq="12h")
    rows = [f"{text},{value}" for value, text in enumerate(times.strftime(text_format))]
    table = read_text("\n".join([f"{header},a", *rows[::step]]))
    assert table.index.equals(times)
    assert table.to_dict("list") == {"a": list(range(9))}


def test_utc_offsets_order_rows_across_daylight_saving_change(read_text):
    times = pd.date_range("2024-10-27", periods=10, freq="30min", tz="Europe/Berlin")
    table = read_text(pd.DataFrame({"a": range(10)}, times).to_csv())
    assert table.index.equals(times.tz_convert("UTC"))
    with pytest.raises(ValueError, match=r"line 8 .*daylight saving"):
        read_text(pd.DataFrame({"a": range(10)}, times.tz_localize(None)).to_csv())


def test_ambiguous_dates_stay_text_if_row_order_is_certain(read_text):
    table = read_text("date,a\n02/03/2024,2\n01/03/2024,1\n")
    assert list(table["a"].items()) == [("01/03/2024", 1), ("02/03/2024", 2)]


def test_times_of_day_become_timedeltas(read_text):
    assert read_text("t,a\n9:30,1\n10:00,2\n").index.total_seconds().tolist() == [34200, 36000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1 .* no column names"),
        ("a,b\n", "at least 2 rows"),
        ("0.0,0.0\n1,2\n3,4\n", "line 1 .* header is missing"),
        ("1,5;2\n1;2\n3;4\n", "line 1 .* header is missing"),
        ("1.5,NA\n1,2\n3,4\n", "line 1 .* header is missing"),
        ("2024-01-01,1\n2024-01-02,2\n2024-01-03,3\n", "line 1 .* header is missing"),
        ("Station 4\na,b\n1,2\n3,4\n", "line 2 .* 2 field.*title"),
        ("Station 4;\na;b\n1;2\n3;4\n", "line 2 .* 2 field.*title"),
        ("a,b\nm,kg\n1,2\n3,4\n", "'m' in line 2 .*units"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3 .* header is repeated"),
        ("a,a\n1,2\n3,4\n", "2 columns are named 'a'"),
        ("a,,b\n1,2,3\n4,5,6\n7,,9\n", "line 4 .* is missing"),
        ("a,b\n\n1,2\n\n3,\n", "'b' in line 5 .* is missing"),
        ("a,b\n1,2\n,\n3,4\n", "'a' in line 3 .* is missing"),
        ("a,b\n1,2\n3,NaN\n", "'b' in line 3 .* is missing"),
        ("level\n1\n2\n\n4\n", "'level' in line 4 .* is missing"),
        ("level\n\n1\n2\n", "'level' in line 2 .* is missing"),
        ('level\n1\n2\n""\n', "'level' in line 4 .* is missing"),
        ("level\n12,5\n13,5\n", "line 2 .* 2 field.*decimal point"),
        ("a,b\n1,2\n3\n", "line 3 .* 1 field"),
        ("a;b\n1,250;2\n3,500;4\n", "'1,250' in line 2 .*thousands"),
        ("a;b\n1,5;2\n1.234,5;4\n", "'1.234,5' in line 3 .*thousands"),
        ("a;b\n1,5;1.234\n2,5;2.345\n", "'1.234' in line 2 .*thousands"),
        ("a;b\n987;2\n1.234;4\n", "'1.234' .* line 3 .*thousands"),
        ('a,b\n1,"2\n3,4\n', "not valid CSV"),
        (",a\n0,1\n1,2\nTotal,3\n", "line 4 .*'Total'.*footer"),
        (",a\n0.5,1\n0.1,2\n0.7,3\n", "not an index"),
        ("day,a\n2024-01-01,1\n2024-01-02,2\nTotal,3\n", "line 4 .*'Total'.*footer"),
        ("day,a\n2024-01-01,1\n,2\n", "timestamp in line 3 .* is missing"),
        ("day,a\n2024-01-01,1\n2024-01-01,2\n", "line 3 .* duplicates"),
        ("day,a\n01/02/2024,1\n02/01/2024,2\n", "day-first or month-first"),
    ],
)
def test_ambiguous_file_raises_with_cause_and_line(text, message, read_text):
    with pytest.raises(ValueError, match=message):
        read_text(text)


@pytest.mark.parametrize("row", ["1,2", "1,5,2,x", "1,5,2,5,x"])
def test_wrong_field_count_raises_even_outside_selected_columns(row, read_text):
    with pytest.raises(ValueError, match=r"line 8002 .* field"):
        read_text(f"{LONG_FILE}{row}\n1,2,x\n", "a,b")


@pytest.mark.filterwarnings("error")
def test_footer_after_several_parser_chunks_raises_with_line(read_text):
    with pytest.raises(ValueError, match=r"'Total' in line 300002 "):
        read_text("a,b\n" + "1,2\n" * 300_000 + "Total,2\n")


def test_other_encoding_raises(tmp_path):
    (tmp_path / "data.csv").write_bytes("°C\n1\n2\n".encode("cp1252"))
    with pytest.raises(ValueError, match=r"line 1 .* not UTF-8"):
        read_table(tmp_path / "data.csv")


def test_transposed_file_raises_with_shape(read_text):
    header = ",".join(f"t{step}" for step in range(5000))
    with pytest.raises(ValueError, match=r"shape \(3, 5000\)"):
        read_text("\n".join([header, *[",".join("1" * 5000)] * 3]))
