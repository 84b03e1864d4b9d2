"""Every type is read and written exactly, or is refused with its cause."""

import os
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import NESTINGS, SAMPLES, ZONE, column, nested
from scanning import IS_POLARS_1, map_of, raises_at_collect, sessions

import polars_maxstorage as ms

c = pl.col
UTC = ZoneInfo("UTC")


def stored(emulator, sql, values, dtype=None):
    emulator.execute(f"CREATE TABLE t (id BIGINT, v {sql})")
    frame = pl.DataFrame({"id": range(len(values)), "v": pl.Series(values, dtype=dtype)})
    emulator.insert("t", frame)
    return frame


def read(**options):
    return ms.scan_maxstorage("t", **options).collect()["v"]


@pytest.mark.parametrize("sql", SAMPLES)
def test_a_type_round_trips_alone_and_nested(emulator, sql):
    columns = {sql: column(sql)} | dict(nested(sql, column(sql), way) for way in NESTINGS)
    declared = ", ".join(f"c{at} {name}" for at, name in enumerate(columns))
    frame = pl.DataFrame(
        values.extend_constant(None, 20 - values.len()).alias(f"c{at}")
        for at, values in enumerate(columns.values())
    )
    emulator.execute(f"CREATE TABLE t ({declared})")
    ms.sink_maxstorage(frame, "t")
    # A slice leaves offsets and hidden values behind, in each direction.
    ms.sink_maxstorage(frame[1:3], "t")
    scan = ms.scan_maxstorage("t", batch_size=3)
    assert scan.collect_schema() == frame.schema
    assert_frame_equal(scan.collect(), pl.concat([frame, frame[1:3]]), check_exact=True)
    assert_frame_equal(scan.slice(1, 2).collect(), frame[1:3], check_exact=True)
    assert_frame_equal(scan.filter(pl.lit(False)).collect(), frame.clear())


def test_a_table_made_from_a_frame_holds_it(emulator):
    frame = pl.DataFrame(column(sql).head(2).alias(f"c{at}") for at, sql in enumerate(SAMPLES))
    ms.sink_maxstorage(frame, "t", create_if_not_exists=True)
    assert ms.scan_maxstorage("t").collect().rows() == frame.rows()


@pytest.mark.parametrize(
    "dtype", [pl.String, pl.Categorical, pl.Enum(["杭州", "", "a"])], ids=lambda t: str(t)[:4]
)
def test_null_stays_apart_from_empty_text(emulator, dtype):
    texts = ["a", None, "", "杭州"]
    emulator.execute("CREATE TABLE t (plain STRING, listed ARRAY<STRING>)")
    schema = {"plain": dtype, "listed": pl.List(dtype)}
    frame = pl.DataFrame({"plain": texts, "listed": [texts, None, [], [None]]}, schema)
    ms.sink_maxstorage(frame, "t")
    assert ms.scan_maxstorage("t").collect().rows() == frame.rows()
    assert_frame_equal(ms.scan_maxstorage("t", schema_overrides=schema).collect(), frame)


def test_char_loses_its_padding_and_varchar_keeps_its_spaces(emulator):
    emulator.execute("CREATE TABLE t (padded CHAR(4), plain VARCHAR(4))")
    ms.sink_maxstorage(pl.DataFrame({"padded": [" a "], "plain": [" a "]}), "t")
    assert emulator.rows("t").row(0) == (" a  ", " a ")
    assert ms.scan_maxstorage("t").collect().row(0) == (" a", " a ")


@pytest.mark.parametrize("wide", [False, True])
def test_a_legacy_decimal_is_read_in_either_width_or_refused(emulator, wide):
    emulator.configure(legacy_decimal_256=wide)
    values = [Decimal("1.5"), None, Decimal(10**20)]
    stored(emulator, "DECIMAL", values, pl.Decimal(38, 1))
    assert ms.scan_maxstorage("t").head(2).collect()["v"].to_list() == values[:2]
    with raises_at_collect(ms.InvalidValueError, 'column "v"'):
        read()


@pytest.mark.parametrize("unit", ["ns", "us"])
def test_a_timestamp_may_arrive_as_seconds_and_nanoseconds(emulator, unit):
    emulator.configure(timestamp_layout="struct")
    stored(emulator, "TIMESTAMP", [86_400 * 10**9 + 5, None, -1], pl.Datetime("ns"))
    expected = {"ns": [86_400 * 10**9 + 5, None, -1], "us": [86_400 * 10**6, None, -1]}
    assert read(time_unit=unit).to_physical().to_list() == expected[unit]


def test_an_unknown_layout_is_an_error(emulator):
    emulator.configure(timestamp_layout="unknown")
    stored(emulator, "TIMESTAMP", [1], pl.Datetime("ns"))
    with raises_at_collect(ms.UnsupportedError, '"v".*layout that is not known'):
        read()


@pytest.mark.parametrize("filtering", ["blocks", "refuse"])
@pytest.mark.parametrize("far", [datetime(9999, 12, 31), datetime(1, 1, 2), datetime(2262, 4, 12)])
@pytest.mark.parametrize(
    ("sql", "wrap"),
    [("TIMESTAMP", lambda time: time), ("ARRAY<STRUCT<at: TIMESTAMP_NTZ>>", lambda t: [{"at": t}])],
    ids=["plain", "nested"],
)
def test_a_year_beyond_nanoseconds_is_never_a_wrong_date(emulator, filtering, far, sql, wrap):
    emulator.configure(filtering=filtering, time_zone="UTC")
    frame = stored(emulator, sql, [wrap(datetime(2027, 1, 1)), wrap(far)])
    scan = ms.scan_maxstorage("t")
    for query in (scan, scan.head(2), scan.tail(1), scan.filter(id=1)):
        with raises_at_collect(ms.InvalidValueError, '"v".*time_unit="us"'):
            query.collect()
    for ask in (ms.Table("t").plan_scan, ms.Table("t").preview):
        with pytest.raises(ms.InvalidValueError, match='time_unit="us"'):
            ask()
    assert scan.head(1).collect().height == 1
    assert scan.select("id").collect().height == 2
    assert read(time_unit="us").to_physical().equals(frame["v"].to_physical())


def test_the_last_nanoseconds_are_read(emulator):
    ends = [-(2**63) + 1, 2**63 - 1]
    stored(emulator, "TIMESTAMP", ends, pl.Datetime("ns"))
    assert read().to_physical().to_list() == ends


def test_the_check_of_years_downloads_no_block_that_is_in_range(emulator):
    stored(emulator, "TIMESTAMP", range(1000), pl.Datetime("ns"))
    assert read().len() == sum(request.rows for request in emulator.requests("TableRead"))
    assert len(sessions(emulator)) == 2


@pytest.mark.parametrize(
    ("project", "option", "zone"),
    [
        (None, None, ZONE),
        ("America/Denver", None, "America/Denver"),
        ("GMT+8", None, "Etc/GMT-8"),
        ("America/Denver", "utc", "UTC"),
        (None, ZoneInfo("Europe/Oslo"), "Europe/Oslo"),
    ],
)
def test_instants_carry_the_zone_of_the_project_or_the_option(emulator, project, option, zone):
    emulator.configure(time_zone=project)
    emulator.execute("CREATE TABLE t (v DATETIME, fine TIMESTAMP, clock TIMESTAMP_NTZ)")
    noon = datetime(2027, 7, 1, 12)
    ms.sink_maxstorage(pl.select(v=noon, fine=noon, clock=noon), "t", time_zone=option)
    instant = noon.replace(tzinfo=ZoneInfo(zone))
    in_utc = instant.astimezone(UTC).replace(tzinfo=None)
    assert emulator.rows("t").row(0) == (in_utc, in_utc, noon)
    scanned = ms.scan_maxstorage("t", time_zone=option).collect()
    assert scanned.dtypes == [pl.Datetime("ms", zone), pl.Datetime("ns", zone), pl.Datetime("ns")]
    assert scanned.row(0) == (instant, instant, noon)


def test_a_zone_that_cannot_be_read_is_asked_for(emulator):
    emulator.configure(project_readable=False)
    stored(emulator, "DATETIME", [0], pl.Datetime("ms"))
    with pytest.raises(ms.MaxStorageError, match="time_zone"):
        read()
    assert read(time_zone="UTC").item() == datetime(1970, 1, 1, tzinfo=UTC)
    assert ms.Table("t").count_rows() == 1


IN_ANOTHER_ZONE = """
import datetime, polars as pl, polars_maxstorage as ms
noon = datetime.datetime(2027, 7, 1, 12)
ms.sink_maxstorage(pl.select(day=noon.date(), clock=noon, at=noon), "t")
print(*ms.scan_maxstorage("t").collect().row(0), sep=",")
"""


@pytest.mark.slow
def test_the_zone_of_the_machine_plays_no_part(emulator):
    emulator.execute("CREATE TABLE t (day DATE, clock TIMESTAMP_NTZ, at DATETIME)")
    for zone in ("UTC", "America/Denver"):
        command = [sys.executable, "-c", IN_ANOTHER_ZONE]
        printed = subprocess.check_output(command, env={**os.environ, "TZ": zone}, text=True)
        assert printed.strip() == "2027-07-01,2027-07-01 12:00:00,2027-07-01 12:00:00+08:00"
    assert emulator.rows("t").n_unique() == 1


def test_an_interval_beyond_nanoseconds_needs_a_coarser_unit(emulator):
    emulator.execute("CREATE TABLE t (v INTERVAL_DAY_TIME)")
    long = timedelta(days=-200_000, microseconds=1)
    ms.sink_maxstorage(pl.DataFrame({"v": [long]}), "t")
    with raises_at_collect(ms.InvalidValueError, 'time_unit="us"'):
        read()
    assert read(time_unit="us").item() == long


@pytest.mark.parametrize("sql", ["JSON", "INTERVAL_YEAR_MONTH", "ARRAY<INTERVAL_YEAR_MONTH>"])
def test_an_unreadable_column_does_not_block_the_others(emulator, sql):
    emulator.execute(f"CREATE TABLE t (v {sql}, id BIGINT)")
    emulator.insert("t", pl.DataFrame({"v": [None, None], "id": [1, 2]}))
    scan = ms.scan_maxstorage("t")
    assert scan.drop("v").filter(c("id") > 1).collect().rows() == [(2,)]
    assert ms.Table("t").count_rows() == 2
    assert IS_POLARS_1 or scan.select(pl.len()).collect().item() == 2
    with raises_at_collect(ms.UnsupportedError, '"v".*scan_maxstorage_query'):
        scan.collect()


def test_json_is_written_as_text_and_read_through_sql(emulator):
    emulator.execute("CREATE TABLE t (v JSON)")
    ms.sink_maxstorage(pl.DataFrame({"v": ['{"a":1}', None]}), "t")
    assert ms.scan_maxstorage_query("SELECT v FROM t").collect().rows() == [('{"a":1}',), (None,)]


@pytest.mark.parametrize(
    ("sql", "values", "override"),
    [
        ("STRING", [b"ok", b"\xff\xfe", None], pl.Binary),
        ("ARRAY<STRING>", [[b"ok", b"\xff"], None], pl.List(pl.Binary)),
    ],
)
def test_text_that_is_not_utf8_is_read_as_bytes(emulator, sql, values, override):
    stored(emulator, sql, values)
    with raises_at_collect(ms.InvalidValueError, '"v".*not UTF-8.*schema_overrides'):
        read()
    assert read(schema_overrides={"V": override}).to_list() == values


def test_an_override_must_name_a_column_and_fit_its_values(emulator):
    stored(emulator, "BIGINT", [1, 300])
    with pytest.raises(ValueError, match=r"schema_overrides.*absent|absent.*schema_overrides"):
        read(schema_overrides={"absent": pl.Int8})
    with raises_at_collect(pl.exceptions.InvalidOperationError, "300"):
        read(schema_overrides={"v": pl.Int8})
    assert read(schema_overrides={"v": pl.UInt16}).dtype == pl.UInt16


def test_a_map_may_be_written_as_a_list_of_entries(emulator):
    emulator.execute("CREATE TABLE t (v MAP<STRING, INT>)")
    entries = pl.Series("v", [[{"key": "b", "value": 1}, {"key": "a", "value": None}], None])
    ms.sink_maxstorage(entries.to_frame(), "t")
    assert read().dtype == map_of(pl.String, pl.Int32)
    assert read().cast(entries.dtype).equals(entries)


def test_an_added_column_is_null_in_old_rows(emulator):
    ms.sink_maxstorage(pl.DataFrame({"id": [1, 2]}), "t", create_if_not_exists=True)
    table, earlier = ms.Table("t"), ms.scan_maxstorage("t")
    assert table.schema.names() == earlier.collect().columns == ["id"]
    emulator.execute("ALTER TABLE t ADD COLUMNS (note STRING)")
    ms.sink_maxstorage(pl.DataFrame({"id": [3], "note": ["x"]}), table)
    assert ms.scan_maxstorage(table).collect()["note"].to_list() == [None, None, "x"]
    assert earlier.collect().rows() == [(1,), (2,), (3,)]


def test_a_column_that_changed_its_type_is_not_misread(emulator):
    stored(emulator, "DATE", [date(2027, 1, 1)])
    earlier = ms.scan_maxstorage("t")
    emulator.execute("DROP TABLE t")
    stored(emulator, "INT", [5])
    with raises_at_collect(ms.TableChangedError, '"v" was date and is now int'):
        earlier.collect()
