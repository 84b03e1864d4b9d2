"""A write converts what it can without loss, and names what it cannot."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import inf, nan
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import polars_maxstorage as ms

UTC = ZoneInfo("UTC")
NOON = datetime(2027, 1, 1, 12)


def write(emulator, sql, values, dtype=None, **options):
    emulator.execute(f"CREATE TABLE t (v {sql})")
    ms.sink_maxstorage(pl.Series("v", values, dtype).to_frame(), "t", **options)
    return ms.scan_maxstorage("t").collect()["v"].to_list()


@pytest.mark.parametrize(
    ("sql", "dtype", "values"),
    [
        ("bigint", pl.UInt64, [0, 2**63 - 1]),
        ("bigint", pl.Int128, [-5, 2**63 - 1]),
        ("tinyint", pl.Int64, [-128, 127]),
        ("smallint", pl.UInt8, [255]),
        ("int", pl.Float64, [-0.0, 3.0]),
        ("int", pl.Decimal(9, 2), [Decimal("3.00")]),
        ("double", pl.Int64, [2**53, -(2**60)]),
        ("double", pl.Float32, [0.5, inf]),
        ("double", pl.Float16, [0.5]),
        ("float", pl.Float64, [0.5, -inf]),
        ("decimal(20,0)", pl.UInt64, [2**64 - 1]),
        ("decimal(38,0)", pl.Int128, [10**38 - 1]),
        ("decimal(5,2)", pl.Int32, [999]),
        ("decimal(5,2)", pl.Float64, [1.25, -0.0]),
        ("decimal(5,1)", pl.Decimal(38, 10), [Decimal("1.5")]),
        ("decimal", pl.Decimal(9, 2), [Decimal("1.25")]),
        ("string", pl.Binary, []),
        ("varchar(2)", pl.Categorical, ["杭州"]),
        ("char(2)", pl.Enum(["a", "too long, but not in use"]), ["a"]),
        ("timestamp", pl.Datetime("ms", "UTC"), [NOON.replace(tzinfo=UTC)]),
        ("datetime", pl.Datetime("ns", "UTC"), [NOON.replace(tzinfo=UTC, microsecond=1000)]),
        ("timestamp_ntz", pl.Datetime("us"), [NOON]),
        ("interval_day_time", pl.Duration("ms"), [timedelta(milliseconds=-1)]),
        ("array<int>", pl.Array(pl.UInt8, 2), [[1, None]]),
        ("array<string>", pl.List(pl.Null), [[], [None]]),
        ("array<bigint>", pl.List(pl.Int128), [[1]]),
        ("vector(float,2)", pl.List(pl.Int64), [[1, 2]]),
        ("struct<a:int,b:string>", None, [{"b": "x", "a": 1}, {"b": None, "a": None}]),
        ("struct<a:int,b:string>", None, [{"a": 1, "b": None}]),
    ],
    ids=str,
)
def test_a_lossless_conversion_is_automatic(emulator, sql, dtype, values):
    assert write(emulator, sql, [*values, None], dtype) == [*values, None]


def test_a_float_becomes_the_decimal_that_it_prints_as(emulator):
    assert write(emulator, "decimal(9,2)", [1.1, 0.07]) == [Decimal("1.10"), Decimal("0.07")]


@pytest.mark.parametrize("sql", ["bigint", "date", "map<string,array<int>>", "vector(float,2)"])
def test_a_column_of_nulls_fits_any_type(emulator, sql):
    assert write(emulator, sql, [None, None]) == [None, None]


def test_names_match_in_any_case_and_order(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT, place STRUCT<city: STRING>)")
    ms.sink_maxstorage(pl.DataFrame({"Place": [{"CITY": "Oslo"}], "ID": [1]}), "T")
    assert ms.scan_maxstorage("t").collect().rows() == [(1, {"city": "Oslo"})]


def entry(key):
    return [{"key": key, "value": 1}]


@pytest.mark.parametrize(
    ("sql", "dtype", "values", "fault"),
    [
        ("tinyint", None, [1, 128], "is 128"),
        ("bigint", pl.UInt64, [1, 2**63], f"is {2**63}"),
        ("bigint", None, [1, -(2**63)], "BIGINT starts at"),
        ("bigint", None, [1.0, 1.5], "is 1.5"),
        ("bigint", None, [1.0, nan], "is NaN"),
        ("bigint", None, [1.0, 2.0**63], "does not fit"),
        ("double", None, [1, 2**53 + 1], f"is {2**53 + 1}"),
        ("double", None, [1, 2**63 - 1], "does not fit"),
        ("double", pl.Decimal(38, 0), [1, 2**53 + 1], "does not fit"),
        ("float", None, [0.5, 0.1], "is 0.1"),
        ("float", None, [0.5, 1e300], "does not fit"),
        ("decimal(5,2)", None, [1, 1000], "is 1000"),
        ("decimal(5,2)", None, [1.0, 1.255], "is 1.255"),
        ("decimal(5,2)", None, [1.0, inf], "is inf"),
        ("decimal(5,2)", None, [Decimal("1.250"), Decimal("1.255")], "is 1.255"),
        ("bigint", pl.Int128, [1, 2**100], "does not fit"),
        ("varchar(2)", None, ["杭州", "杭州市"], "3 characters, of at most 2"),
        ("char(2)", None, ["ab  ", "abc"], "too long"),
        ("string", None, [b"ok", b"\xff"], "not UTF-8"),
        ("date", pl.Date, [0, 3_000_000], "years 1 to 9999"),
        ("datetime", None, [NOON, NOON.replace(microsecond=1)], "below a millisecond"),
        ("datetime", pl.Datetime("ms", "UTC"), [0, 10**15], "years 1 to 9999"),
        ("timestamp_ntz", None, [NOON, datetime(9999, 12, 31)], "1677 to 2262"),
        ("timestamp", None, [NOON, datetime(1988, 4, 17, 2, 30)], "does not occur in Asia/Sh"),
        ("timestamp", None, [NOON, datetime(1988, 9, 11, 1, 30)], "occurs twice"),
        ("bigint NOT NULL", None, [1, None], "NOT NULL"),
        ("array<tinyint>", None, [[1, 2, 3], [4, 300]], "is 300"),
        ("struct<a:array<varchar(1)>>", None, [{"a": ["a", "b"]}, {"a": ["ab"]}], "too long"),
        ("map<string,int>", None, [entry("a"), entry(None)], "null key"),
        ("vector(float,2)", None, [[1.0, 2.0], [1.0]], "1 elements, not 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_lossy_value_is_refused_with_its_column_and_row(emulator, sql, dtype, values, fault):
    with pytest.raises(ms.InvalidValueError, match=f'column "v".*row 1: the value .*({fault})'):
        write(emulator, sql, values, dtype)
    assert (emulator.rows("t").height, emulator.open_write_sessions()) == (0, 0)


@pytest.mark.parametrize(("dtype", "value"), [(pl.Int128, 10**38), (pl.UInt128, 2**128 - 1)])
def test_an_integer_of_39_digits_is_refused_by_polars(emulator, dtype, value):
    with pytest.raises(pl.exceptions.InvalidOperationError, match=f"column 'v'.*{value}"):
        write(emulator, "decimal(38,0)", [1, value], dtype)


def test_a_type_without_a_wire_form_is_refused(emulator):
    with pytest.raises(ms.UnsupportedError, match=r'"v".*write this table with SQL'):
        write(emulator, "interval_year_month", [1])


@pytest.mark.parametrize("sql", ["string", "binary"])
def test_a_cell_has_at_most_8_mib(emulator, sql):
    with pytest.raises(ms.InvalidValueError, match="row 1: the value has 8388609 bytes"):
        write(emulator, sql, ["x" * (8 << 20), "x" * ((8 << 20) + 1)])


def test_the_row_is_counted_from_the_start_of_a_query(emulator):
    emulator.execute("CREATE TABLE t (v SMALLINT)")
    parts = [pl.LazyFrame({"v": range(start, start + 9000)}) for start in range(0, 36_000, 9000)]
    with pytest.raises(ms.InvalidValueError, match="row 32768: the value is 32768"):
        ms.sink_maxstorage(pl.concat(parts), "t", buffer_size=64 << 10)


def test_a_value_under_a_null_is_not_looked_at(emulator):
    emulator.execute("CREATE TABLE t (n TINYINT, listed ARRAY<TINYINT>, s STRUCT<a: VARCHAR(1)>)")
    frame = pl.DataFrame({"n": [1, 300], "listed": [[1], [300]], "s": [{"a": "a"}, {"a": "long"}]})
    ms.sink_maxstorage(frame.select(pl.when(pl.col("n") == 1).then(pl.all()).name.keep()), "t")
    assert ms.scan_maxstorage("t").collect().rows() == [frame.row(0), (None, None, None)]


@pytest.mark.parametrize(
    ("sql", "value", "remedy"),
    [
        ("bigint", "1", "cast it first"),
        ("string", 1, "cast it first"),
        ("boolean", 1, "cast it first"),
        ("bigint", True, "cast it first"),
        ("date", NOON, "cast it first"),
        ("datetime", date(2027, 1, 1), "cast it first"),
        ("string", time(12), "cast it first"),
        ("timestamp_ntz", NOON.replace(tzinfo=UTC), "replace_time_zone"),
        ("struct<a:int>", {"b": 1}, "members are"),
        ("array<int>", ["1"], "cast it first"),
        ("binary", object(), "Python objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_value_is_refused_before_any_upload(emulator, sql, value, remedy):
    with pytest.raises(ms.SchemaMismatchError, match=remedy):
        write(emulator, sql, [value])
    assert emulator.requests("TableWrite") == []


def test_rows_without_columns_are_refused(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT)")
    with pytest.raises(ms.SchemaMismatchError, match="no columns"):
        ms.sink_maxstorage(pl.DataFrame(height=3), "t", missing_columns="insert")


def test_all_differences_are_listed_at_once(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT, day DATE, note STRING, amount DOUBLE)")
    frame = pl.DataFrame({"id": ["1"], "day": [1], "extra": [1], "amount": [1.0], "AMOUNT": [2.0]})
    with pytest.raises(ms.SchemaMismatchError) as refusal:
        ms.sink_maxstorage(frame, "t")
    differences = str(refusal.value).split("\n- ")[1:]
    assert [line.split('"')[1] for line in differences] == ["amount", "id", "day", "note", "extra"]
