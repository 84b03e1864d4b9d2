"""Small questions cause little traffic, and a user can see what was asked for."""

import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scanning import ENGINES, IS_POLARS_1, needs_polars_2, rows_downloaded, sessions

import polars_maxstorage as ms

c = pl.col
HEIGHT = 100_000


@pytest.fixture
def table(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT, note STRING) PARTITIONED BY (ds STRING)")
    frame = pl.select(id=pl.int_range(HEIGHT)).with_columns(note=c("id").cast(pl.String))
    for ds, half in zip("ab", frame.iter_slices(HEIGHT // 2), strict=True):
        emulator.insert("t", half, {"ds": ds})
    return frame.with_columns(
        ds=pl.when(c("id") < HEIGHT // 2).then(pl.lit("a")).otherwise(pl.lit("b"))
    )


def test_the_schema_and_the_plan_open_no_session(emulator, table):
    query = ms.scan_maxstorage("t").filter(c("id") > 1, ds="a")
    assert query.collect_schema() == table.schema
    assert query.explain()
    assert query.head(0).collect().is_empty()
    assert {request.action for request in emulator.requests()} <= {"GetTable", "GetTunnel"}


def test_only_the_columns_in_use_are_asked_for(emulator, table):
    ms.scan_maxstorage("t").select(c("id").sum()).collect()
    (session,) = sessions(emulator)
    assert (session["RequiredDataColumns"], session["RequiredPartitionColumns"]) == (["id"], [])


@needs_polars_2
@pytest.mark.parametrize("engine", ENGINES)
def test_a_count_downloads_nothing(emulator, table, engine):
    scan = ms.scan_maxstorage("t")
    assert scan.select(pl.len()).collect(engine=engine).item() == HEIGHT
    assert scan.filter(ds="b").select(pl.len()).collect(engine=engine).item() == HEIGHT // 2
    assert emulator.requests("TableRead") == []


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "cut",
    [
        lambda t: t.head(5),
        lambda t: t.head(50).filter(c("id") >= 45),
        pytest.param(lambda t: t.slice(49_998, 5), marks=needs_polars_2),
        pytest.param(lambda t: t.tail(5), marks=needs_polars_2),
        pytest.param(lambda t: t.tail(50).filter(c("id") % 10 == 0), marks=needs_polars_2),
        pytest.param(lambda t: t.with_row_index().tail(5), marks=needs_polars_2),
    ],
)
def test_a_slice_fetches_its_rows(emulator, table, cut, engine):
    assert_frame_equal(cut(ms.scan_maxstorage("t")).collect(engine=engine), cut(table))
    assert rows_downloaded(emulator) <= 50
    assert not any(body["FilterPredicate"] for body in sessions(emulator))


def test_the_head_of_a_partition_fetches_few_rows(emulator, table):
    scan = ms.scan_maxstorage("t", split_rows=100)
    assert_frame_equal(
        scan.filter(ds="b").head(5).collect(engine="streaming"), table[50_000:50_005]
    )
    assert rows_downloaded(emulator) < HEIGHT / 10


def test_slices_and_counts_are_right_without_row_ranges(emulator, table):
    emulator.configure(split_modes=["size"])
    for cut in (lambda t: t.slice(70_000, 3), lambda t: t.tail(3), lambda t: t.select(pl.len())):
        assert_frame_equal(cut(ms.scan_maxstorage("t")).collect(), cut(table))


@pytest.mark.parametrize("engine", ["streaming", pytest.param("in-memory", marks=needs_polars_2)])
def test_a_filter_with_a_head_stops_its_downloads(emulator, table, engine):
    emulator.configure(latency_ms=5)
    scan = ms.scan_maxstorage("t", split_rows=100)
    assert scan.filter(c("id") % 7 == 0).head(3).collect(engine=engine)["id"].to_list() == [
        0,
        7,
        14,
    ]
    time.sleep(0.3)
    assert len(emulator.requests("TableRead")) < 200  # of 1,000


@pytest.mark.parametrize("engine", ENGINES)
def test_more_scans_than_threads_do_not_hang(table, engine):
    count = 2 * pl.thread_pool_size() + 3
    queries = [
        ms.scan_maxstorage("t").filter(c("id") < n, ds="a").select("ds") for n in range(count)
    ]
    assert [frame.height for frame in pl.collect_all(queries, engine=engine)] == list(range(count))


def test_explain_names_the_table_and_what_was_pushed(emulator, table):
    plan = ms.scan_maxstorage("t").filter(c("id") > 5).select("id").explain()
    assert IS_POLARS_1 or f"{emulator.storage_options['project']}.t" in plan
    assert "1/3 COLUMNS" in plan
    assert 'col("id")' in plan.partition("SELECTION")[2]


def test_verbose_shows_partitions_filter_and_retries(emulator, table, capfd):
    emulator.inject("reset", "TableRead")
    query = ms.scan_maxstorage("t").filter(c("id") < 5, ds="a")
    with pl.Config(verbose=True):
        assert query.collect().height == 5
    ours = [line for line in capfd.readouterr().err.splitlines() if line.startswith("[maxstorage]")]
    for fact in ("partitions kept: 1", "filter sent: `id` < 5", "retry"):
        assert any(fact in line for line in ours), ours
    query.collect()
    assert "[maxstorage]" not in capfd.readouterr().err
