"""One read session, shared out in shards."""

import os
import pickle
import subprocess
import sys
import threading
import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scanning import raises_at_collect, rows_downloaded, sessions

import polars_maxstorage as ms

c = pl.col
FRAME = pl.select(id=pl.int_range(100)).with_columns(
    note=c("id").cast(pl.String), ds=(c("id") // 40).cast(pl.String)
)


@pytest.fixture
def table(emulator):
    emulator.configure(block_rows=10)
    emulator.execute("CREATE TABLE t (id BIGINT, note STRING) PARTITIONED BY (ds STRING)")
    for (ds,), part in FRAME.group_by("ds"):
        emulator.insert("t", part.drop("ds"), {"ds": ds})
    return ms.Table("t")


def shards(plan, count):
    copy = pickle.loads(pickle.dumps(plan))
    return [copy.shard(index, count).collect() for index in range(count)]


@pytest.mark.parametrize("count", [1, 3, 7, 101])
def test_shards_are_disjoint_complete_and_even(emulator, table, count):
    plan = table.plan_scan()
    emulator.insert("t", FRAME.drop("ds"), {"ds": "0"})
    parts = shards(plan, count)
    assert_frame_equal(pl.concat(parts), FRAME)
    assert {part.height for part in parts} <= {100 // count, 100 // count + 1}
    assert (plan.rows, plan.schema, len(sessions(emulator))) == (100, FRAME.schema, 1)
    assert plan.estimated_bytes > 800


@pytest.mark.parametrize(
    ("condition", "rows", "downloaded"),
    [
        (c("ds") != "1", 60, 60),
        (c("ds").cast(pl.Int32) > 1, 20, 20),
        (c("ds") == "absent", 0, 0),
        (c("id") < 15, None, 20),
        ((c("id") >= 75) & (c("ds") == "1"), None, 10),
        ((c("id") >= 5) & (c("ds").cast(pl.Int32) < 1), None, 40),
        (~((c("id") < 15) | (c("ds").cast(pl.Int32) > 5)), None, 90),
        (c("id") % 2 == 0, None, 100),
        (c("id").is_in([]), None, 0),
        (pl.any_horizontal(pl.selectors.integer() < 15), None, 20),
        (pl.lit(True), None, 100),
    ],
    ids=str,
)
def test_a_filter_is_pushed_and_applied(emulator, table, condition, rows, downloaded):
    plan = table.plan_scan(columns="NOTE", filter=condition)
    assert_frame_equal(pl.concat(shards(plan, 3)), FRAME.filter(condition).select("note"))
    assert (plan.rows, rows_downloaded(emulator)) == (rows, downloaded)


@pytest.mark.parametrize(
    "condition",
    [
        c("id") > c("id").mean(),
        pl.int_range(pl.len()) < 5,
        (c("id") > 5) & c("ds").is_first_distinct(),
    ],
    ids=str,
)
def test_a_filter_that_looks_at_other_rows_is_refused(emulator, table, condition):
    with pytest.raises(ValueError, match="each row by itself"):
        table.plan_scan(filter=condition)
    assert sessions(emulator) == []


def test_a_partition_that_is_added_while_planning_stays_out(emulator, table):
    def add_once_listed():
        while not any(request.status for request in emulator.requests("ListPartitions")):
            time.sleep(0.005)
        emulator.insert("t", FRAME.drop("ds"), {"ds": "9"})

    emulator.inject("stall", "TableCreateReadSession", ms=300)
    adding = threading.Thread(target=add_once_listed, daemon=True)
    adding.start()
    plan = table.plan_scan(filter=c("ds") < "9")
    adding.join()
    assert_frame_equal(plan.shard(0, 1).collect(), FRAME)


def test_a_plan_takes_the_options_of_a_scan(emulator, table):
    overrides = {"id": pl.String, "ds": pl.Int8, "note": pl.Binary}
    plan = table.plan_scan(columns=["id"], filter=c("ds") == 2, schema_overrides=overrides)
    assert pl.concat(shards(plan, 2))["id"].to_list() == FRAME["note"][80:].to_list()
    assert table.plan_scan(partitions="latest").rows == plan.rows == 20
    with pytest.raises(ms.ScanTooLargeError):
        table.plan_scan(max_scan_bytes=100)


@pytest.mark.parametrize("columns", [["ds"], ["ds", "id"], ["note", "id"]], ids=str)
def test_a_shard_is_an_ordinary_lazy_frame(table, columns):
    shard, rows = table.plan_scan(columns=columns).shard(1, 2), FRAME[50:].select(columns)
    for query in (
        lambda t: t,
        lambda t: t.tail(3),
        lambda t: t.select(pl.len()),
        lambda t: t.select(pl.nth(0)),
    ):
        assert_frame_equal(query(shard).collect(), query(rows))


def test_shards_are_complete_where_only_size_splits_are_offered(emulator, table):
    emulator.configure(split_modes=["size"])
    plan = table.plan_scan(cross_partition=False)
    assert (plan.rows, plan.split_count) == (None, 3)
    assert_frame_equal(pl.concat(shards(plan, 2)), FRAME)


def test_shards_of_a_partition_that_cannot_be_named(emulator, table):
    emulator.insert("t", FRAME.drop("ds").head(9), {"ds": "a/b"})
    plan = table.plan_scan(columns=["id"], filter=c("ds") == "a/b")
    assert pl.concat(shards(plan, 4))["id"].to_list() == list(range(9))


def test_a_split_sends_its_columns_and_rows_to_the_service(emulator, table):
    plan = table.plan_scan(columns=["id", "note"], split_rows=30)
    assert plan.split_count == 4
    assert plan.split(1).select("note").head(2).collect()["note"].to_list() == ["30", "31"]
    (read,) = emulator.requests("TableRead")
    assert (read.body["DataColumns"], read.rows) == (["note"], 2)


@pytest.mark.parametrize(
    "ask",
    [
        lambda plan: plan.shard(2, 2),
        lambda plan: plan.shard(-1, 2),
        lambda plan: plan.shard(0, 0),
        lambda plan: plan.split(-1),
        lambda plan: plan.split(plan.split_count),
    ],
)
def test_a_part_that_does_not_exist_is_refused(table, ask):
    with pytest.raises(ValueError, match="there is no"):
        ask(table.plan_scan())


def test_an_expired_plan_is_an_error(emulator, table):
    plan = table.plan_scan()
    emulator.expire_sessions()
    with raises_at_collect(ms.SessionExpiredError, "expired"):
        plan.shard(0, 1).collect()
    assert len(sessions(emulator)) == 1


WORKER = """
import pickle, sys
plan, keys = pickle.load(sys.stdin.buffer)
print(plan.shard(1, 4, storage_options=keys).collect()["id"].sum())
"""


@pytest.mark.slow
def test_a_plan_has_no_secrets_and_works_in_a_bare_process(emulator, table):
    options = emulator.storage_options
    plan = ms.Table("t", storage_options=options).plan_scan()
    assert options["access_key_secret"].encode() not in pickle.dumps(plan)
    keys = {name: options[name] for name in ("access_key_id", "access_key_secret")}
    bare = {n: v for n, v in os.environ.items() if not n.startswith("ODPS_") and "_KEY_" not in n}
    command = [sys.executable, "-c", WORKER]
    printed = subprocess.check_output(command, input=pickle.dumps((plan, keys)), env=bare)
    assert int(printed) == sum(range(25, 50))
