"""Incremental and CDC reads of Delta tables."""

import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from scanning import raises_at_collect, rows_downloaded, sessions

import polars_maxstorage as ms

c = pl.col
CREATE = """CREATE TABLE t (id BIGINT NOT NULL, note STRING, PRIMARY KEY (id))
    PARTITIONED BY (ds STRING)
    TBLPROPERTIES ('transactional' = 'true', 'acid.cdc.mode.enable' = 'true')"""


def upsert(ids, note, ds="a"):
    frame = pl.DataFrame({"id": ids}).with_columns(note=pl.lit(note))
    ms.sink_maxstorage(frame, "t", mode="upsert", partition={"ds": ds})


@pytest.fixture
def moments(emulator):
    """Versions 2 to 5: an insert, an update with an insert, a delete, and another partition.
    Gives a time after each."""
    emulator.execute(CREATE)
    steps = [
        lambda: upsert([1, 2], "old"),
        lambda: upsert([2, 3], "new"),
        lambda: ms.sink_maxstorage(pl.select(id=1), "t", mode="delete", partition="ds=a"),
        lambda: upsert([9], "other", ds="b"),
    ]
    after = {}
    for version, step in enumerate(steps, start=2):
        step()
        time.sleep(0.003)
        after[version] = datetime.now(ZoneInfo("UTC"))
        time.sleep(0.003)
    return after


def changes(mode, **window):
    scan = ms.scan_maxstorage("t", changes=mode, **window)
    return sorted(scan.select("id", "_change_type", "note").collect().rows())


SECOND_STEP = [(2, "update_after", "new"), (2, "update_before", "old"), (3, "insert", "new")]


def test_a_plain_scan_gives_the_snapshot(moments):
    rows = [(2, "new", "a"), (3, "new", "a"), (9, "other", "b")]
    assert ms.scan_maxstorage("t").sort("id").collect().rows() == rows
    assert ms.scan_maxstorage("t").select("ds").collect()["ds"].to_list() == ["a", "a", "b"]
    assert ms.Table("t").count_rows() == 3


def test_the_window_leaves_out_its_start_and_includes_its_end(moments):
    assert ms.Table("t").latest_version() == 5
    assert changes("cdc", from_version_exclusive=2, to_version_inclusive=3) == SECOND_STEP
    assert changes("cdc", to_version_inclusive=2) == [(1, "insert", "old"), (2, "insert", "old")]
    assert changes("cdc", from_version_exclusive=3) == [
        (1, "delete", "old"),
        (9, "insert", "other"),
    ]
    assert changes("cdc", from_version_exclusive=5) == []


def test_append_leaves_out_deletions(moments):
    written = [(2, "update", "new"), (3, "insert", "new"), (9, "insert", "other")]
    assert changes("append", from_version_exclusive=2) == written


@pytest.mark.parametrize(
    "spell",
    [
        lambda moment: moment,
        lambda moment: moment.isoformat(),
        lambda moment: moment.astimezone(ZoneInfo("America/Denver")).replace(tzinfo=None),
        lambda moment: f" '{moment.astimezone(ZoneInfo('America/Denver')):%Y-%m-%d %H:%M:%S.%f}' ",
    ],
)
@pytest.mark.parametrize("time_zone", [None, "Europe/Oslo"])
def test_a_time_is_in_the_zone_of_the_project_unless_it_has_one(
    emulator, moments, spell, time_zone
):
    emulator.configure(time_zone="America/Denver")
    start, end = spell(moments[2]), spell(moments[3])
    window = {"from_timestamp_exclusive": start, "to_timestamp_inclusive": end}
    assert changes("cdc", time_zone=time_zone, **window) == SECOND_STEP


def test_a_date_stands_for_its_midnight(moments):
    today = datetime.now(ZoneInfo("Asia/Shanghai")).date()
    assert changes("cdc", from_timestamp_exclusive=today - timedelta(days=1)) == changes("cdc")
    assert changes("cdc", from_timestamp_exclusive=today + timedelta(days=1)) == []


def test_the_time_of_a_change_is_a_column(moments):
    frame = ms.scan_maxstorage("t", changes="cdc", from_version_exclusive=4).collect()
    assert frame.columns == ["id", "note", "_change_type", "_change_time", "ds"]
    assert moments[4] < frame["_change_time"].item() < moments[5]


def test_queries_over_changes_agree_with_memory(emulator, moments):
    emulator.configure(filtering="exact")
    scan = ms.scan_maxstorage("t", changes="cdc")
    everything = scan.collect()
    for query in (
        lambda t: t.filter(c("note") == "old"),
        lambda t: t.filter(c("_change_type") == "delete").select("id"),
        lambda t: t.select("_change_time"),
        lambda t: t.select("ds"),
        lambda t: t.select(pl.len()),
        lambda t: t.tail(2),
    ):
        assert query(scan).collect().equals(query(everything))
    assert not any(body["FilterPredicate"] for body in sessions(emulator))


def test_changes_are_pruned_by_partition(emulator, moments):
    assert ms.scan_maxstorage("t", changes="cdc").filter(ds="b").collect()["id"].to_list() == [9]
    assert rows_downloaded(emulator) == 1


def test_changes_are_read_by_bucket_where_nothing_else_is_offered(emulator, moments):
    emulator.configure(split_modes=["bucket"])
    assert changes("cdc", from_version_exclusive=2, to_version_inclusive=3) == SECOND_STEP
    assert ms.Table("t").latest_version() == 5


def test_changes_can_be_sharded(moments):
    plan = ms.Table("t").plan_scan(columns=["id", "_change_type"], changes="cdc")
    shards = pl.concat(plan.shard(index, 3) for index in range(3)).collect()
    assert sorted(shards.rows()) == [row[:2] for row in changes("cdc")]


def test_a_window_beyond_the_latest_version_is_an_error(moments):
    with raises_at_collect(ms.MaxStorageError, "beyond the latest version"):
        changes("cdc", to_version_inclusive=6)


def test_an_ordinary_table_has_no_changes(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT, note STRING)")
    with raises_at_collect(ms.UnsupportedError, "Delta tables only"):
        changes("append")
    with pytest.raises(ms.UnsupportedError, match="Delta tables only"):
        ms.Table("t").latest_version()


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"from_version_exclusive": 1}, "needs changes="),
        ({"changes": "all"}, "append.*cdc"),
        ({"changes": "cdc", "from_version_exclusive": 3, "to_version_inclusive": 2}, "lies after"),
        ({"changes": "cdc", "from_version_exclusive": -1}, "from_version_exclusive"),
        (
            {"changes": "cdc", "to_version_inclusive": 2, "from_timestamp_exclusive": "x"},
            "not both",
        ),
        ({"changes": "cdc", "from_timestamp_exclusive": "yesterday"}, "2027-01-31 08:00:00"),
    ],
)
def test_a_malformed_window_is_refused_at_the_call(emulator, options, text):
    emulator.execute(CREATE)
    with pytest.raises((ValueError, TypeError), match=text):
        ms.scan_maxstorage("t", **options)


def test_a_table_with_a_column_of_the_same_name_is_refused(emulator):
    emulator.execute(CREATE.replace("note", "_Change_Type"))
    with pytest.raises(ms.UnsupportedError, match="Rename it"):
        ms.scan_maxstorage("t", changes="cdc")
