"""What a `Table` tells without a scan."""

import pickle
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_maxstorage as ms

FRAME = pl.DataFrame(
    {"id": [1, 2, 3], "note": ["a", None, "c"], "ds": ["x", "x", "y"], "hh": [7, 7, 8]}
)


@pytest.fixture
def table(emulator):
    emulator.execute(
        "CREATE TABLE t (id BIGINT NOT NULL, note VARCHAR(5), PRIMARY KEY (id)) COMMENT '订单'"
        " PARTITIONED BY (ds STRING, hh BIGINT)"
        " TBLPROPERTIES ('transactional' = 'true', 'write.bucket.num' = '1') LIFECYCLE 30"
    )
    ms.sink_maxstorage(FRAME, "t", mode="upsert")
    emulator.clear_requests()
    return ms.Table("t")


def test_the_definition(emulator, table):
    info = table.info()
    assert table.schema == FRAME.schema
    assert (table.primary_key, table.partition_keys) == (["id"], ["ds", "hh"])
    assert info.columns == {"id": "bigint", "note": "varchar(5)"}
    assert info.partition_keys == {"ds": "string", "hh": "bigint"}
    assert (info.kind, info.not_null, info.transactional) == ("MANAGED_TABLE", ["id"], True)
    assert (info.buckets, info.comment, info.lifecycle) == (1, "订单", 30)
    assert info.size > 0
    assert emulator.requests("TableCreateReadSession") == []


def test_partitions_come_with_their_sizes(emulator, table):
    emulator.configure(partition_page_size=1)
    emulator.execute("ALTER TABLE t ADD PARTITION (ds='z', hh=0)")
    listed = table.partitions()
    assert listed.select("ds", "hh", "_rows").rows() == [("x", 7, 2), ("y", 8, 1), ("z", 0, 0)]
    assert (listed["_size"] > 0).to_list() == [True, True, False]
    age = datetime.now(ZoneInfo("UTC")) - listed["_last_modified"].min()
    assert timedelta(0) <= age < timedelta(hours=1)


def test_a_table_without_partitions_lists_none(emulator):
    emulator.execute("CREATE TABLE plain (id BIGINT)")
    plain = ms.Table("plain")
    assert plain.partitions().is_empty()
    assert (plain.partition_keys, plain.primary_key, plain.count_rows()) == ([], [], 0)
    assert plain.preview().schema == {"id": pl.Int64}


def test_a_count_downloads_nothing(emulator, table):
    assert table.count_rows() == 3
    assert emulator.requests("TableRead") == []


def test_a_count_has_64_bits(emulator):
    emulator.configure(block_rows=10**8)
    emulator.execute("CREATE TABLE huge (flag BOOLEAN)")
    flags = pl.select(flag=pl.repeat(True, 10**8))
    for _ in range(50):  # The emulator shares the frame's memory.
        emulator.insert("huge", flags)
    assert ms.Table("huge").count_rows() == 5 * 10**9


@pytest.mark.parametrize("columns", [None, "NOTE", ["note", "id"], ["hh", "id"], ["ds"]], ids=str)
def test_a_preview_opens_no_session(emulator, table, columns):
    expected = (
        FRAME.head(2)
        .rename(str.lower)
        .select(FRAME.columns if columns is None else ["note"] if columns == "NOTE" else columns)
    )
    assert_frame_equal(table.preview(2, columns=columns), expected)
    assert emulator.requests("TableCreateReadSession") == []


def test_a_preview_takes_the_options_of_a_scan(table):
    assert_frame_equal(table.preview(0), FRAME.clear())
    assert_frame_equal(table.preview(partitions="latest"), FRAME.tail(1))
    assert table.preview(schema_overrides={"id": pl.String})["id"].to_list() == ["1", "2", "3"]
    with pytest.raises(ms.NotFoundError, match="latest"):
        table.preview(partitions="ds=absent")
    with pytest.raises(ValueError, match="absent"):
        table.preview(columns="absent")
    with pytest.raises(ValueError, match="rows"):
        table.preview(-1)


@pytest.mark.parametrize("name", ["T", " t\n", "`t`", "{project}.t", "{project}.default.t"])
def test_a_name_is_taken_as_people_write_it(emulator, table, name):
    typed = name.format(project=emulator.storage_options["project"].upper())
    assert ms.scan_maxstorage(typed).collect().height == ms.Table(typed).count_rows() == 3


def test_a_missing_table_is_named(emulator):
    with pytest.raises(ms.NotFoundError, match="absent") as failure:
        ms.scan_maxstorage("absent")
    assert failure.value.request_id
    with pytest.raises(TypeError, match="a table is a name"):
        ms.scan_maxstorage(7)


def test_a_table_brings_its_options_and_is_pickled_without_secrets(emulator, table, monkeypatch):
    options = emulator.storage_options
    monkeypatch.delenv("ODPS_ENDPOINT")
    own = ms.Table("t", storage_options=options, max_connections=1)
    assert ms.scan_maxstorage(own, split_rows=1).collect().height == 3
    assert emulator.peak_concurrency() <= 2  # Discovery overlaps with the look-up of the table.
    saved = pickle.dumps(own)
    assert options["access_key_secret"].encode() not in saved
    assert pickle.loads(saved).count_rows() == 3
