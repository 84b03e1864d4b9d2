"""Append, overwrite, upsert and delete."""

import random

import polars as pl
import pytest
from harness import QUICK, UNCHANGED, ids, make_ids, stored

import polars_maxstorage as ms

DAYS = [(1, "1"), (2, "2"), (3, "3")]


@pytest.fixture
def days(emulator):
    emulator.execute("CREATE TABLE days (id BIGINT) PARTITIONED BY (ds STRING)")
    for number, day in DAYS:
        emulator.insert("days", ids(1, number), {"ds": day})
    return "days"


def make_keys(emulator, rest=""):
    emulator.execute(f"CREATE TABLE keys (id BIGINT NOT NULL, v STRING, PRIMARY KEY(id)) {rest}")


@pytest.fixture
def keys(emulator):
    make_keys(emulator, "TBLPROPERTIES ('transactional'='true')")
    return "keys"


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("compression", [None, "zstd", "LZ4", "uncompressed"])
def test_append_adds_rows_in_one_commit(emulator, lazy, compression):
    make_ids(emulator, 3)
    frame = ids(5000, 3).lazy() if lazy else ids(5000, 3)
    result = frame.maxstorage.sink("ids", compression=compression, buffer_size=4000)
    assert stored(emulator) == list(range(5003))
    writes = emulator.requests("TableWrite")
    assert result == ms.WriteResult(5000, sum(write.bytes_in for write in writes), [])
    assert (result.bytes_sent > 40_000) == (compression == "uncompressed")
    [commit] = emulator.requests("TableCommitWriteSession")
    assert set(commit.body["StreamIds"]) == {write.query["StreamId"] for write in writes}


def test_a_slow_link_gets_several_streams_up_to_max_connections(emulator):
    make_ids(emulator)
    emulator.inject("stall", "TableWrite", ms=100, times=100)
    ms.sink_maxstorage(ids(8000), "ids", buffer_size=4000, max_connections=4)
    assert 2 <= len(emulator.requests("TableCreateWriteStream")) <= 4
    assert stored(emulator) == list(range(8000))


def test_columns_are_matched_by_name_as_people_spell_it(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT, name STRING)")
    ms.sink_maxstorage(pl.DataFrame({"\ufeffNAME ": ["a"], "Id": [1]}), " Demo.`T` ")
    assert stored(emulator, "t") == [(1, "a")]


def test_every_difference_is_listed_and_each_has_its_option(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT, name STRING)")
    frame = pl.DataFrame({"id": [1], "other": [2]})
    with pytest.raises(ms.SchemaMismatchError, match=r"(?s)missing_columns.*extra_columns"):
        frame.maxstorage.sink("t")
    assert not emulator.requests("TableCreateWriteSession")
    frame.maxstorage.sink("t", missing_columns="insert", extra_columns="ignore")
    assert stored(emulator, "t") == [(1, None)]


@pytest.mark.parametrize("lazy", [False, True])
def test_a_bad_value_at_the_end_commits_nothing(emulator, lazy):
    emulator.execute("CREATE TABLE small (id SMALLINT)")
    frame = ids(32_769)
    with pytest.raises(ms.InvalidValueError, match=f"row 32768.*{UNCHANGED}"):
        (frame.lazy() if lazy else frame).maxstorage.sink("small", buffer_size=8000)
    assert stored(emulator, "small") == []


@pytest.mark.slow
def test_hundreds_of_unsorted_partitions_fit_the_limit_of_a_stream(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT) PARTITIONED BY (a STRING, b INT)")
    numbers = random.Random(0).sample(range(30_000), 30_000)
    frame = pl.DataFrame({"id": numbers}).with_columns(
        b=pl.col("id") % 3, a=(pl.col("id") % 100).cast(pl.String)
    )
    options = {"max_buffer_bytes": 1 << 18}
    result = frame.lazy().maxstorage.sink("t", buffer_size=20_000, storage_options=options)
    assert len(result.partitions) == 300
    assert stored(emulator, "t") == frame.select("id", "a", "b").sort("id").rows()
    assert len(emulator.requests("TableCommitWriteSession")) == 1


@pytest.mark.parametrize(
    "partition", [{"A": "x", "b": 1}, {"b": "1", "a": "x"}, "a=x/b=1", " A='x', b=\"01\" "]
)
def test_a_partition_can_be_named_in_any_usual_way(emulator, partition):
    emulator.execute("CREATE TABLE t (id BIGINT) PARTITIONED BY (a STRING, b INT)")
    assert ids(1).maxstorage.sink("t", partition=partition).partitions == ["a=x/b=1"]
    assert stored(emulator, "t") == [(0, "x", 1)]


def test_leading_levels_are_named_and_the_rest_come_from_the_frame(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT) PARTITIONED BY (a STRING, b INT)")
    frame = pl.DataFrame({"id": [1, 2], "b": [7, 8]})
    assert frame.maxstorage.sink("t", partition="a=x").partitions == ["a=x/b=7", "a=x/b=8"]
    with pytest.raises(ValueError, match="skips the level"):
        frame.maxstorage.sink("t", partition="b=7")


@pytest.mark.parametrize("value", [None, "", " 4", "a/b", "a=b", "a,b", "it's", "a\n"])
def test_a_partition_value_that_cannot_be_named_is_refused(emulator, days, value):
    with pytest.raises(ms.InvalidValueError, match=r'"ds".*row 1'):
        pl.DataFrame({"id": [8, 9], "ds": ["4", value]}).maxstorage.sink(days)
    with pytest.raises((ValueError, TypeError)):
        ids(1).maxstorage.sink(days, partition={"ds": value}, mode="overwrite")
    assert stored(emulator, days) == DAYS


def test_a_frame_must_agree_with_its_named_partition(emulator, days):
    frame = pl.DataFrame({"id": [8, 9], "ds": ["3", "2"]})
    with pytest.raises(ms.InvalidValueError, match='partition= says "3"'):
        frame.maxstorage.sink(days, partition="ds=3", mode="overwrite")
    assert stored(emulator, days) == DAYS


@pytest.mark.parametrize("rows", [0, 2])
def test_overwrite_replaces_a_table(emulator, rows):
    make_ids(emulator, 3)
    ids(rows, 10).lazy().maxstorage.sink("ids", mode=" Overwrite")
    assert stored(emulator) == [10, 11][:rows]


def test_a_table_can_be_overwritten_from_its_own_scan(emulator):
    make_ids(emulator, 10)
    ms.scan_maxstorage("ids").filter(pl.col("id") > 7).maxstorage.sink("ids", mode="overwrite")
    assert stored(emulator) == [8, 9]


@pytest.mark.parametrize("rows", [0, 1])
def test_overwrite_of_a_partition_leaves_the_others(emulator, days, rows):
    result = ids(rows, 30).maxstorage.sink(days, mode="overwrite", partition={"ds": 3})
    assert result.partitions == ["ds=3"]
    assert stored(emulator, days) == DAYS[:2] + [(30, "3")] * rows


def test_a_query_that_fails_half_way_leaves_the_partition(emulator, days, tmp_path):
    (tmp_path / "in.csv").write_text("id\n" + "1234567\n" * 600_000 + "oops\n")
    query = pl.scan_csv(tmp_path / "in.csv")
    with pytest.raises(pl.exceptions.ComputeError, match="oops"):
        query.maxstorage.sink(days, mode="overwrite", partition="ds=3")
    assert stored(emulator, days) == DAYS
    assert not emulator.requests("TableCommitWriteSession")


@pytest.mark.parametrize("scope", [{}, {"partition": {}}, {"partition": ""}, {"partition": None}])
def test_overwrite_without_a_scope_is_refused(emulator, days, scope):
    with pytest.raises(ValueError, match="partition"):
        pl.DataFrame({"id": [9], "ds": ["3"]}).maxstorage.sink(days, mode="overwrite", **scope)
    assert not emulator.requests("TableCreateWriteSession")


def overwrite_days(values, **options):
    frame = pl.DataFrame({"ds": values}, schema={"ds": pl.String}).with_columns(id=pl.lit(9))
    options = {"mode": "overwrite", "partition_overwrite": "dynamic", **options}
    return frame.maxstorage.sink("days", storage_options={**QUICK, "max_retries": 1}, **options)


def test_dynamic_overwrite_uploads_everything_before_its_first_commit(emulator, days):
    assert overwrite_days(["4", "2", "4"]).partitions == ["ds=2", "ds=4"]
    assert stored(emulator, days) == [(1, "1"), (3, "3"), (9, "2"), (9, "4"), (9, "4")]
    actions = [request.action for request in emulator.requests()]
    assert set(actions[actions.index("TableCommitWriteSession") :]) == {"TableCommitWriteSession"}


@pytest.mark.parametrize("named", [None, "ds=3"])
def test_dynamic_overwrite_with_no_rows_touches_nothing(emulator, days, named):
    assert overwrite_days([], partition=named) == ms.WriteResult(0, 0, [])
    assert stored(emulator, days) == DAYS


def test_a_failed_upload_to_one_partition_commits_none(emulator, days):
    emulator.inject("status", "TableWrite", skip=2, status=403, code="NoPermission", message="no")
    with pytest.raises(ms.PermissionDeniedError, match=UNCHANGED):
        overwrite_days(["1", "2", "3"])
    assert stored(emulator, days) == DAYS


def test_a_refused_commit_lists_the_partitions_by_outcome(emulator, days):
    emulator.inject("table_modified", "TableCommitWriteSession", skip=1)
    values = [str(day) for day in range(1, 31)]
    with pytest.raises(ms.PartialCommitError) as failure:
        overwrite_days(values)
    error = failure.value
    assert error.not_committed
    assert error.unknown == []
    assert sorted(error.committed + error.not_committed) == sorted(f"ds={v}" for v in values)
    kept = [row for row in DAYS if f"ds={row[1]}" in error.not_committed]
    assert stored(emulator, days) == sorted(kept + [(9, spec[3:]) for spec in error.committed])


def test_an_unanswered_commit_of_a_partition_is_listed_as_unknown(emulator, days):
    emulator.inject("reset", "TableCommitWriteSession", skip=1, times=9, after_effect=True)
    with pytest.raises(ms.PartialCommitError) as failure:
        overwrite_days(["1", "2"])
    assert (len(failure.value.committed), len(failure.value.unknown)) == (1, 1)
    assert not emulator.requests("TableAbortWriteSession")


@pytest.mark.parametrize("mode", ["upsert", "delete"])
def test_a_table_without_a_key_refuses_before_any_upload(emulator, mode):
    make_ids(emulator)
    with pytest.raises(ValueError, match="no primary key"):
        ids(1).maxstorage.sink("ids", mode=mode)
    assert not emulator.requests("TableCreateWriteSession")


def test_append_to_a_table_with_a_key_names_upsert(keys):
    with pytest.raises(ValueError, match='mode="upsert"'):
        pl.DataFrame({"id": [1], "v": ["a"]}).maxstorage.sink(keys)


def test_upsert_delete_and_overwrite_by_key(emulator, keys):
    pl.DataFrame({"id": [1, 2, 3], "v": list("abc")}).maxstorage.sink(keys, mode="upsert")
    changes = pl.DataFrame({"id": [1, 2, 4], "v": [None, "B", "d"], "gone": [True, None, False]})
    changes.maxstorage.sink(keys, mode="upsert", delete_column="GONE")
    pl.DataFrame({"id": [3, 99]}).maxstorage.sink(keys, mode="delete")
    assert stored(emulator, keys) == [(2, "B"), (4, "d")]
    pl.DataFrame({"id": [5, 5], "v": ["x", "y"]}).maxstorage.sink(keys, mode="overwrite")
    assert stored(emulator, keys) == [(5, "y")]


def test_a_null_key_is_refused(keys):
    with pytest.raises(ms.InvalidValueError, match=r"row 1.*NOT NULL"):
        pl.DataFrame({"id": [1, None]}).maxstorage.sink(keys, mode="delete")


@pytest.mark.parametrize("buckets", [None, 4, 64])
def test_the_last_row_for_a_key_wins_across_batches_and_writers(emulator, buckets):
    layout = "PARTITIONED BY (ds INT) " if buckets else ""
    properties = f"'transactional'='true', 'write.bucket.num'='{buckets or 16}'"
    make_keys(emulator, f"{layout}TBLPROPERTIES ({properties})")
    chance = random.Random(1)
    rows = [(chance.randrange(200), str(n), chance.random() < 0.3) for n in range(4000)]
    rows = [(7, "A", False), *rows[:2000], (7, None, True), *rows[2000:], (7, "B", False)]
    frame = pl.DataFrame(rows, ["id", "v", "gone"], orient="row")
    if buckets:
        frame = frame.with_columns(ds=pl.col("id") % 6)
    emulator.inject("stall", "TableWrite", ms=20, times=20, probability=0.3)
    query = pl.concat(part.lazy() for part in frame.iter_slices(500))
    query.maxstorage.sink("keys", mode="upsert", delete_column="gone", buffer_size=4000)
    expected = frame.unique("id", keep="last").filter(~pl.col("gone")).drop("gone").sort("id")
    assert stored(emulator, "keys") == expected.rows()
    assert expected.filter(id=7)["v"].item() == "B"
    assert len(emulator.requests("TableCreateWriteStream")) > 1


@pytest.mark.slow
def test_requests_are_cut_by_bytes(emulator):
    emulator.configure(max_request_bytes=8_000_000)
    emulator.execute("CREATE TABLE t (id BIGINT, body STRING)")
    # Small rows first, so that an estimate from the start would be far too low.
    bodies = ["x"] * 5000 + [f"{n:05}" * 20_000 for n in range(300)]
    frame = ids(5300).with_columns(body=pl.Series(bodies))
    frame.maxstorage.sink("t", compression="uncompressed")
    assert emulator.rows("t").sort("id").equals(frame)


def test_buffer_size_sets_the_size_of_requests(emulator):
    make_ids(emulator)
    ids(100_000).maxstorage.sink("ids", buffer_size=80_000, compression="uncompressed")
    sizes = [write.bytes_in for write in emulator.requests("TableWrite")]
    assert 60_000 < max(sizes) < 120_000


def test_the_last_requests_of_a_large_frame_are_small(emulator):
    make_ids(emulator)
    ids(16_000_000).maxstorage.sink("ids", compression="uncompressed", max_connections=16)
    sizes = [write.bytes_in for write in emulator.requests("TableWrite")]
    assert max(sizes) > 4_000_000
    assert sorted(sizes[-20:])[6] < 600_000


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"mode": "replace"}, ValueError, "mode must be one of"),
        ({"if_table_exists": "append"}, TypeError, "the choices are"),
        ({"buffer_size": 0}, ValueError, "buffer_size"),
        ({"buffer_size": -1}, ValueError, "buffer_size"),
        ({"buffer_size": "1MB"}, TypeError, "buffer_size"),
        ({"max_connections": 0}, ValueError, "max_connections"),
        ({"compression": "gzip"}, ValueError, "compression must be one of"),
        ({"partition": "ds=1"}, ValueError, "partition"),
        ({"partition": ["ds=1"]}, TypeError, "a partition is a dict"),
        ({"partition_overwrite": "dynamic"}, ValueError, 'needs mode="overwrite"'),
        ({"delete_column": "id"}, ValueError, 'needs mode="upsert"'),
        ({"primary_key": "id"}, ValueError, "need create_if_not_exists"),
        ({"time_zone": "Mars/Olympus"}, ValueError, "Mars/Olympus"),
    ],
)
def test_a_wrong_argument_is_named(emulator, options, kind, words):
    make_ids(emulator)
    with pytest.raises(kind, match=words):
        ids(1).maxstorage.sink("ids", **options)
    assert not emulator.requests("TableCreateWriteSession")


def test_swapped_arguments_are_refused(emulator):
    with pytest.raises(TypeError, match="DataFrame or LazyFrame, not str"):
        ms.sink_maxstorage("ids", ids(1))
