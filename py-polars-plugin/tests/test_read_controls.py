"""Each option of a scan reaches the service, and changes no answer that it should not."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scanning import raises_at_collect, rows_downloaded, sessions

import polars_maxstorage as ms

c = pl.col
FRAME = pl.select(id=pl.int_range(1000)).with_columns(
    note=c("id").cast(pl.String), ds=(c("id") // 500).cast(pl.String)
)


@pytest.fixture(autouse=True)
def table(emulator):
    emulator.configure(block_rows=100)
    emulator.execute("CREATE TABLE t (id BIGINT, note STRING) PARTITIONED BY (ds STRING)")
    for (ds,), part in FRAME.group_by("ds"):
        emulator.insert("t", part.drop("ds"), {"ds": ds})


def read_all(**options):
    assert_frame_equal(ms.scan_maxstorage("t", **options).collect(), FRAME)


def test_splits_by_rows(emulator):
    read_all(split_rows=300)
    assert sorted(request.rows for request in emulator.requests("TableRead")) == [
        100,
        300,
        300,
        300,
    ]


def test_a_small_split_size_makes_small_ranges(emulator):
    read_all(split_size=4000)
    assert len(emulator.requests("TableRead")) > 4


@pytest.mark.parametrize(("cross_partition", "splits"), [(True, 1), (False, 2)])
def test_splits_by_size(emulator, cross_partition, splits):
    size = 64 << 20
    read_all(
        split_mode="size", split_size=size, cross_partition=cross_partition, max_files_per_split=9
    )
    (session,) = sessions(emulator)
    assert (session["SplitOptions"]["SplitNumber"], session["SplitMaxFileNum"]) == (size, 9)
    assert len(emulator.requests("TableRead")) == splits


@pytest.mark.parametrize("offered", ["size", "row_offset"])
def test_a_refused_split_mode_is_replaced_unless_it_was_chosen(emulator, offered):
    emulator.configure(split_modes=[offered])
    read_all()
    assert_frame_equal(ms.scan_maxstorage("t").filter(c("id") < 5).collect(), FRAME.head(5))
    with raises_at_collect(ms.MaxStorageError, "(?i)split"):
        read_all(split_mode="rows" if offered == "size" else "size")


def test_the_size_of_batches(emulator):
    read_all(batch_size=64, batch_bytes=2 << 20)
    asked = {
        (r.body["MaxBatchRows"], r.body["MaxBatchRawSize"]) for r in emulator.requests("TableRead")
    }
    assert asked == {(64, 2 << 20)}


@pytest.mark.parametrize("split_mode", ["rows", "size"])
@pytest.mark.parametrize("skipped", [490, 5000])
def test_skipped_rows_come_before_the_query(split_mode, skipped):
    scan = ms.scan_maxstorage("t", skip_rows=skipped, split_mode=split_mode)
    for query in (
        lambda t: t,
        lambda t: t.head(3),
        lambda t: t.tail(600),
        lambda t: t.filter(c("id") > 495, ds="0"),
        lambda t: t.select("ds"),
        lambda t: t.select(pl.len()),
    ):
        assert_frame_equal(query(scan).collect(), query(FRAME.slice(skipped)))


def test_buckets_divide_a_clustered_table(emulator):
    emulator.execute("CREATE TABLE b (id BIGINT) CLUSTERED BY (id) INTO 4 BUCKETS")
    emulator.insert("b", FRAME.select("id"))
    parts = [ms.scan_maxstorage("b", buckets=some).collect() for some in (0, range(1, 3), {3})]
    assert all(part.height for part in parts)
    assert_frame_equal(pl.concat(parts).sort("id"), FRAME.select("id"))
    assert ms.scan_maxstorage("b", buckets=[0]).select(pl.len()).collect().item() == parts[0].height
    assert ms.Table("b").plan_scan(split_mode="bucket").split_count == 4
    with raises_at_collect(ms.MaxStorageError, "(?i)bucket"):
        ms.scan_maxstorage("b", buckets=[4]).collect()


def test_a_raw_filter_skips_blocks_and_joins_ours(emulator):
    scan = ms.scan_maxstorage("t", raw_filter="id = 5 or id = 705")
    assert_frame_equal(scan.collect(), pl.concat([FRAME[:100], FRAME[700:800]]))
    assert scan.select(pl.len()).collect().item() == scan.select("ds").collect().height == 200
    assert_frame_equal(scan.filter(c("id") > 700).collect(), FRAME[701:800])
    assert sessions(emulator)[-1]["FilterPredicate"] == "(id = 5 or id = 705) and (`id` > 700)"


def test_a_raw_filter_that_is_of_no_use_falls_back_or_fails(emulator):
    read_all(raw_filter="soundex(note) = 'x'")
    with raises_at_collect(ms.MaxStorageError, "(?i)soundex|predicate"):
        read_all(raw_filter="soundex(note) = 'x'", filter_fallback=False)
    emulator.configure(filtering="refuse")
    derived = ms.scan_maxstorage("t", filter_fallback=False).filter(c("id") < 5)
    assert_frame_equal(derived.collect(), FRAME.head(5))


def test_a_session_that_is_not_ready_is_waited_for_until_the_timeout(emulator):
    emulator.configure(session_polls=2)
    read_all()
    assert len(emulator.requests("TableGetReadSession")) == 2
    emulator.configure(session_polls=10_000)
    with raises_at_collect(ms.MaxStorageError, "session_timeout"):
        read_all(storage_options={"session_timeout": 0.2})


def test_a_session_is_reused_by_its_id(emulator):
    session_id = ms.Table("t").plan_scan(columns=["id", "ds"], partitions="ds=1").session_id
    emulator.insert("t", FRAME.drop("ds"), {"ds": "1"})
    scan = ms.scan_maxstorage("t", session_id=session_id)
    assert_frame_equal(scan.collect(), FRAME[500:].drop("note"))
    assert scan.filter(c("id") == 600, ds="1").select("ds").collect().item() == "1"
    assert len(sessions(emulator)) == 1
    emulator.expire_sessions()
    with raises_at_collect(ms.SessionExpiredError, "expired"):
        scan.collect()
    with pytest.raises(ms.SessionExpiredError):
        ms.scan_maxstorage("t", session_id=session_id)


def test_max_connections_bounds_the_requests_in_flight(emulator):
    emulator.configure(latency_ms=10)
    read_all(split_rows=50, max_connections=3)
    assert emulator.peak_concurrency() == 3
    assert rows_downloaded(emulator) == FRAME.height


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"batch_size": 20_001}, "batch_size"),
        ({"batch_bytes": 1000}, "batch_bytes"),
        ({"split_rows": 0}, "split_rows"),
        ({"split_size": "10MB"}, "split_size"),
        ({"split_mode": "parallelism"}, "rows.*size.*bucket"),
        ({"skip_rows": -1}, "skip_rows"),
        ({"buckets": []}, "buckets is empty"),
        ({"buckets": [-1]}, "buckets"),
        ({"time_unit": "s"}, "time_unit"),
        ({"compression": "gzip"}, "zstd"),
        ({"max_connections": 0}, "max_connections"),
        ({"pushdown": "no"}, "pushdown"),
        ({"raw_filter": "id = 1", "split_mode": "rows"}, "cannot be combined"),
        ({"session_id": "x", "partitions": "latest"}, "cannot be combined"),
        ({"schema_overrides": [pl.Int8]}, "must be a dict"),
        ({"schema_overrides": {"id": "int8"}}, "schema_overrides"),
        ({"columns": ["id"]}, "unexpected keyword argument 'columns'"),
    ],
    ids=str,
)
def test_a_wrong_option_is_refused_at_the_call(options, text):
    with pytest.raises((ValueError, TypeError), match=text):
        ms.scan_maxstorage("t", **options)


def test_words_are_taken_in_any_case():
    read_all(split_mode=" Size ", compression="LZ4", time_unit="US")


def test_small_batches_are_joined_unless_their_size_is_stated(emulator):
    emulator.execute("CREATE TABLE small (id BIGINT) PARTITIONED BY (ds BIGINT)")
    for day in range(50):
        emulator.insert("small", pl.DataFrame({"id": [day]}), {"ds": str(day)})
    joined = ms.scan_maxstorage("small").collect()
    apart = ms.scan_maxstorage("small", batch_size=1).collect()
    assert joined.sort("id").rows() == [(day, day) for day in range(50)]
    assert joined.equals(apart)
    assert joined.n_chunks() < apart.n_chunks()


def test_the_first_pieces_of_a_large_table_are_staggered(emulator):
    emulator.execute("CREATE TABLE large (id BIGINT)")
    frame = pl.select(id=pl.int_range(4_000_000))
    emulator.insert("large", frame)
    assert ms.scan_maxstorage("large", max_connections=4).collect().equals(frame)
    reads = sorted(emulator.requests("TableRead"), key=lambda read: int(read.query["Offset"]))
    assert reads[0].rows < reads[1].rows < reads[2].rows < reads[3].rows == reads[4].rows
