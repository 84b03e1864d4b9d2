"""`create_if_not_exists`."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from harness import QUICK, ids, stored

import polars_maxstorage as ms

FRAME = pl.DataFrame({"ds": ["1", "2"], "id": [1, 2], "code": ["NO", "CN"]})


def create(frame=FRAME, target="t", **options):
    return frame.maxstorage.sink(target, create_if_not_exists=True, **options)


def test_a_missing_table_names_the_option(emulator):
    with pytest.raises(ms.NotFoundError, match="create_if_not_exists") as failure:
        FRAME.maxstorage.sink("t")
    assert (failure.value.code, failure.value.table) == ("NoSuchTable", "demo.t")


def test_partitions_key_comment_and_lifecycle(emulator):
    comment = "it's \\ \"杭州\"\n'); DROP TABLE t; -- ]]> <&"
    options = {
        "comment": comment,
        "lifecycle": 30,
        "column_types": {"CODE": "VarChar( 2 )"},
        "properties": {"write.bucket.num": 4},
    }
    create(FRAME.lazy(), mode="upsert", partition_by="DS", primary_key="id", table_options=options)
    info = ms.Table("t").info()
    assert info.columns == {"id": "bigint", "code": "varchar(2)"}
    assert (info.partition_keys, info.primary_key) == ({"ds": "string"}, ["id"])
    assert (info.comment, info.lifecycle, info.buckets) == (comment, 30, 4)
    assert stored(emulator, "t") == [(1, "NO", "1"), (2, "CN", "2")]


def test_a_named_partition_becomes_the_partition_column(emulator):
    create(ids(1), partition={"ds": "1"}, mode="overwrite")
    assert ms.Table("t").partition_keys == ["ds"]
    assert stored(emulator, "t") == [(0, "1")]


def test_the_delete_column_is_no_column_of_the_table(emulator):
    frame = pl.DataFrame({"id": [1, 2], "gone": [False, True]})
    create(frame, mode="upsert", primary_key=["id"], delete_column="gone")
    assert stored(emulator, "t") == [1]


def test_a_table_in_a_schema(emulator):
    create(ids(2), "demo.sales.t")
    assert stored(emulator, "demo.sales.t") == [0, 1]
    assert ms.Table("t", storage_options={"schema": "Sales"}).count_rows() == 2


def test_column_names_stay_text(emulator):
    frame = pl.DataFrame({"select": [1], "unit price": [2], "城市": [3], "a` int, `b": [4]})
    create(frame)
    assert ms.scan_maxstorage("t").collect().equals(frame)


def test_a_frame_without_rows_makes_an_empty_table(emulator):
    assert create(FRAME.clear(), partition_by="ds").rows == 0
    assert ms.Table("t").schema.names() == ["id", "code", "ds"]


def test_an_existing_table_is_used_as_it_is(emulator):
    create(ids(1))
    create(ids(1, 1), table_options={"lifecycle": 1})
    assert len(emulator.requests("SubmitSql")) == 1
    assert stored(emulator, "t") == [0, 1]


def test_writers_that_race_to_create_all_land(emulator):
    emulator.configure(latency_ms=20)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: create(ids(1, n)), range(4)))
    assert stored(emulator, "t") == [0, 1, 2, 3]


def test_a_lost_reply_to_the_ddl_is_harmless(emulator):
    emulator.inject("reset", "SubmitSql", after_effect=True)
    assert create(storage_options=QUICK).rows == 2
    assert len(emulator.requests("SubmitSql")) == 2


@pytest.mark.parametrize(
    ("frame", "options", "words"),
    [
        (FRAME, {"partition_by": "day"}, "partition_by"),
        (FRAME, {"partition_by": ["ds", "DS"]}, "twice"),
        (FRAME, {"primary_key": ["id", "id"], "mode": "upsert"}, "twice"),
        (FRAME, {"primary_key": "id"}, 'mode="upsert"'),
        (FRAME, {"mode": "upsert"}, "primary_key"),
        (FRAME, {"partition_by": "ds", "mode": "overwrite"}, "needs a scope"),
        (FRAME, {"partition_by": "ds", "primary_key": "ds"}, "primary key cannot hold"),
        (FRAME, {"table_options": {"lifecycle": 0}}, "lifecycle"),
        (FRAME, {"table_options": {"life_cycle": 1}}, "life_cycle"),
        (FRAME, {"table_options": {"column_types": {"id": "int); DROP TABLE x"}}}, "type"),
        (FRAME.with_columns(x=1.5), {"partition_by": "x"}, "text or an integer"),
        (FRAME.with_columns(ID=1), {}, "one name"),
        (pl.DataFrame(), {}, "needs a column"),
    ],
)
def test_a_write_that_would_be_refused_makes_no_table(emulator, frame, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        create(frame, **options)
    assert not emulator.requests("SubmitSql")
