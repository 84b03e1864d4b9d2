"""The jobs that users run, as far as they need no injected fault."""

from datetime import date, datetime, timezone
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_maxstorage as ms

NEW = {"create_if_not_exists": True, "table_options": {"lifecycle": 1}}


def test_every_common_type_comes_back(new_name):
    columns = {
        "flag": pl.Series([True, None]),
        "small": pl.Series([-128, None], dtype=pl.Int8),
        "ratio": pl.Series([0.1, None]),
        "price": pl.Series([Decimal("1.50"), None], dtype=pl.Decimal(12, 2)),
        "name": pl.Series(["杭州", None]),
        "raw": pl.Series([b"\xff\x00", None]),
        "day": pl.Series([date(2027, 1, 1), None]),
        "wall": pl.Series([datetime(2027, 1, 1, 8), None], dtype=pl.Datetime("ns")),
        "instant": pl.Series([datetime(2027, 1, 1, tzinfo=timezone.utc), None]).dt.cast_time_unit(
            "ns"
        ),
        "tags": pl.Series([["a", None], None]),
        "point": pl.Series([{"x": 1, "y": "a"}, None]),
    }
    name, frame = new_name(), pl.DataFrame(columns)
    frame.maxstorage.sink(name, **NEW)
    found = ms.scan_maxstorage(name, time_zone="UTC").collect()
    assert_frame_equal(found.sort("flag", nulls_last=True), frame)


def test_many_streams_in_and_many_splits_out(new_name):
    name, frame = new_name(), pl.select(id=pl.int_range(200_000))
    assert frame.lazy().maxstorage.sink(name, buffer_size=200_000, **NEW).rows == 200_000
    assert ms.Table(name).count_rows() == 200_000
    assert ms.Table(name).preview(5).height == 5
    assert_frame_equal(ms.scan_maxstorage(name, split_rows=30_000).collect().sort("id"), frame)
    plan = ms.Table(name).plan_scan()
    shards = pl.concat(plan.shard(index, 3) for index in range(3))
    assert_frame_equal(shards.collect().sort("id"), frame)
    result = ms.scan_maxstorage_query(f"SELECT id FROM {name} WHERE id >= 150000")
    assert_frame_equal(result.collect().sort("id"), frame[150_000:])


def test_dynamic_overwrite_and_a_failed_one(new_name):
    name, dynamic = new_name(), {"mode": "overwrite", "partition_overwrite": "dynamic"}
    days = pl.DataFrame({"id": [1, 2], "ds": ["1", "2"]})
    days.maxstorage.sink(name, partition_by="ds", **NEW)
    pl.DataFrame({"id": [20], "ds": ["2"]}).maxstorage.sink(name, **dynamic)
    with pytest.raises(ms.InvalidValueError):
        pl.DataFrame({"id": [9, 9], "ds": ["1", None]}).maxstorage.sink(name, **dynamic)
    assert ms.scan_maxstorage(name).collect().sort("id").rows() == [(1, "1"), (20, "2")]
    assert ms.Table(name).partitions()["ds"].to_list() == ["1", "2"]


def test_the_last_row_for_a_key_wins(new_name):
    name = new_name()
    changes = pl.DataFrame({"id": [1, 2, 1, 2], "v": list("abcd"), "gone": [False] * 3 + [True]})
    changes.maxstorage.sink(name, mode="upsert", delete_column="gone", primary_key="id", **NEW)
    assert ms.scan_maxstorage(name).collect().rows() == [(1, "c")]


def test_a_retried_task_counts_once(new_table):
    table = new_table()
    with table.begin_write() as session:
        attempts = [(0, [1, 2]), (1, [3]), (0, [1, 2])]
        session.commit([session.write(pl.DataFrame({"id": v}), task=task) for task, v in attempts])
    assert ms.scan_maxstorage(table).collect()["id"].sort().to_list() == [1, 2, 3]


def test_blobs(new_name):
    name, content = new_name(), bytes(range(256)) * 100
    options = {"lifecycle": 1, "column_types": {"body": "blob"}}
    frame = pl.DataFrame({"id": [1], "body": [content]})
    frame.maxstorage.sink(name, create_if_not_exists=True, table_options=options)
    assert ms.scan_maxstorage(name).select(ms.fetch_blobs("body")).collect().item() == content
