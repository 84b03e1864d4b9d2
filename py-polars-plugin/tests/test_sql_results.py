"""The results of statements, which are also the way to views and external tables."""

import signal
import subprocess
import sys
import time
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import SAMPLES, column
from scanning import needs_polars_2, raises_at_collect, rows_downloaded

import polars_maxstorage as ms

FRAME = pl.select(id=pl.int_range(25_000)).with_columns(note=pl.col("id").cast(pl.String))


@pytest.fixture
def table(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT, note STRING)")
    emulator.insert("t", FRAME)


def test_a_statement_runs_once_and_is_read_whole_in_parallel(emulator, table):
    emulator.configure(latency_ms=20)
    result = ms.scan_maxstorage_query("SELECT * FROM t", split_rows=2000)
    assert emulator.requests("InstanceRead") == []
    emulator.execute("TRUNCATE TABLE t")
    assert_frame_equal(result.collect(), FRAME)
    assert emulator.peak_concurrency() > 4
    assert result.filter(pl.col("id") % 10_000 == 1).collect()["id"].to_list() == [
        1,
        10_001,
        20_001,
    ]
    assert len(emulator.requests("SubmitSql")) == 1


def test_columns_and_a_head_limit_the_download(emulator, table):
    result = ms.scan_maxstorage_query("SELECT * FROM t")
    assert_frame_equal(result.select("note").head(3).collect(), FRAME.select("note").head(3))
    (read,) = emulator.requests("InstanceRead")
    assert (read.body["Columns"], read.rows) == (["note"], 3)


@needs_polars_2
def test_a_tail_and_a_count_limit_the_download(emulator, table):
    result = ms.scan_maxstorage_query("SELECT * FROM t")
    assert_frame_equal(result.tail(3).collect(), FRAME.tail(3))
    assert result.select(pl.len()).collect().item() == FRAME.height
    assert rows_downloaded(emulator, "InstanceRead") == 3


def test_an_empty_result_has_its_schema(emulator, table):
    result = ms.scan_maxstorage_query("SELECT * FROM t WHERE id < 0")
    assert_frame_equal(result.collect(), FRAME.clear())
    assert emulator.requests("InstanceRead") == []


def test_every_type_is_read_as_from_a_table(emulator):
    frame = pl.DataFrame(column(sql).head(2).alias(f"c{at}") for at, sql in enumerate(SAMPLES))
    declared = ", ".join(f"c{at} {sql}" for at, sql in enumerate(SAMPLES))
    emulator.execute(f"CREATE TABLE t ({declared})")
    ms.sink_maxstorage(frame, "t")
    assert_frame_equal(ms.scan_maxstorage_query("SELECT * FROM t").collect(), frame)
    coarse = ms.scan_maxstorage_query("SELECT * FROM t", time_unit="us").collect()
    assert_frame_equal(coarse, ms.scan_maxstorage("t", time_unit="us").collect())


@pytest.mark.parametrize("unit", ["ns", "us"])
@pytest.mark.parametrize(
    "far",
    [
        datetime.max,
        datetime.min,
        datetime(9999, 1, 1),
        datetime(2300, 5, 6, 7, 8, 9, 123_000),
        datetime(2300, 5, 6, 7, 8, 9, 123_456),
        datetime(1000, 1, 1),
        datetime(2, 1, 1, microsecond=1),
    ],
    ids=str,
)
def test_a_year_beyond_nanoseconds_is_recognised(emulator, unit, far):
    emulator.execute("CREATE TABLE t (at TIMESTAMP)")
    emulator.insert("t", pl.DataFrame({"at": [datetime(2027, 1, 1, microsecond=1), far]}))
    with raises_at_collect(ms.InvalidValueError, "Cast the column to DATETIME"):
        ms.scan_maxstorage_query("SELECT at FROM t", time_unit=unit).collect()


def test_real_nanoseconds_are_not_taken_for_such_a_year(emulator):
    emulator.execute("CREATE TABLE t (at TIMESTAMP_NTZ)")
    like_a_wrapped_second = 1_800_000_000 * 10**9 + -(2**64) % 10**9
    frame = pl.Series("at", [like_a_wrapped_second, 123], pl.Datetime("ns")).to_frame()
    emulator.insert("t", frame)
    assert_frame_equal(ms.scan_maxstorage_query("SELECT at FROM t").collect(), frame)


@pytest.mark.parametrize(
    "create", ["CREATE VIEW v AS SELECT id FROM t", "CREATE EXTERNAL TABLE v (id BIGINT)"]
)
def test_a_scan_of_a_view_or_an_external_table_points_to_sql(emulator, table, create):
    emulator.execute(create)
    with pytest.raises(ms.UnsupportedError, match="scan_maxstorage_query"):
        ms.scan_maxstorage("v")
    assert ms.scan_maxstorage_query("SELECT id FROM v").collect().columns == ["id"]


def test_a_materialized_view_is_scanned(emulator, table):
    emulator.execute("CREATE MATERIALIZED VIEW v AS SELECT id FROM t WHERE id < 2")
    assert ms.scan_maxstorage("v").collect()["id"].to_list() == [0, 1]


@pytest.mark.parametrize(
    "sql", ["\ufeffselect id\r\nfrom T limit 1;\r\n", "SELECT id FROM t LIMIT 1 -- the first"]
)
def test_a_statement_may_come_from_a_file(table, sql):
    assert ms.scan_maxstorage_query(sql).collect().item() == 0


def test_the_text_of_a_statement_stays_text(emulator):
    sql = "SELECT upper(']]></Query><&杭州') AS shout"
    emulator.register_query(sql, pl.DataFrame({"shout": ["x"]}))
    assert (
        ms.scan_maxstorage_query(sql, hints={"odps.x": "<&>", "odps.y": True}).collect().item()
        == "x"
    )


def test_a_failed_statement_gives_the_reason(emulator):
    with pytest.raises(ms.SqlError, match="absent") as failure:
        ms.scan_maxstorage_query("SELECT * FROM absent")
    assert failure.value.code.startswith("ODPS-")


def test_a_statement_whose_reply_is_lost_is_not_sent_again(emulator, table):
    emulator.inject("reset", "SubmitSql", after_effect=True)
    with pytest.raises(ms.MaxStorageError):
        ms.scan_maxstorage_query("SELECT * FROM t")
    assert len(emulator.requests("SubmitSql")) == 1


@pytest.mark.parametrize(
    ("sql", "options", "text"),
    [
        (" \n", {}, "1 to"),
        ("SELECT '\x00'", {}, "control character"),
        ("SELECT * FROM t", {"partitions": "latest"}, "apply to tables"),
        ("SELECT * FROM t", {"time_zone": "Mars"}, "not a time zone"),
        ("SELECT * FROM t", {"batch_size": 0}, "batch_size"),
    ],
)
def test_a_wrong_argument_is_refused_before_the_statement_runs(emulator, sql, options, text):
    with pytest.raises(ValueError, match=text):
        ms.scan_maxstorage_query(sql, **options)
    assert emulator.requests("SubmitSql") == []


def test_a_slow_statement_is_waited_for_until_the_timeout(emulator, table):
    emulator.configure(sql_duration_ms=300)
    assert ms.scan_maxstorage_query("SELECT id FROM t LIMIT 1").collect().item() == 0
    emulator.configure(sql_duration_ms=60_000)
    with pytest.raises(ms.MaxStorageError, match="session_timeout"):
        ms.scan_maxstorage_query("SELECT id FROM t", storage_options={"session_timeout": 0.2})
    assert len(emulator.requests("CancelInstance")) == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_cancels_the_statement(emulator, table):
    emulator.configure(sql_duration_ms=600_000)
    script = (
        "import signal, polars_maxstorage as ms;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "ms.scan_maxstorage_query('SELECT * FROM t')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stderr=subprocess.PIPE, text=True
    ) as child:
        while not emulator.requests("GetInstance") and child.poll() is None:
            time.sleep(0.02)
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
    assert [request.status for request in emulator.requests("CancelInstance")] == [200]
