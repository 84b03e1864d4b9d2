"""`scan_hudi` against Spark's answers, and against Polars in memory."""

import json
import pickle
import random
import shutil
import subprocess
import sys
import threading
import time
from datetime import date, datetime, timedelta, timezone

import hudi_tables
import polars as pl
import pytest
from hudi_writer import TableWriter
from manual import run_docstrings, run_page
from polars.testing import assert_frame_equal
from s3_server import serve_bucket

import polars_maxstorage as ms
import polars_maxstorage.hudi
from polars_maxstorage._hudi import merging, source
from polars_maxstorage.hudi import scan_hudi

pytestmark = pytest.mark.slow

TRIPS = "mor/v6_trips_8i1u"


def in_order(frame):
    rows = frame.rows()
    return frame[sorted(range(len(rows)), key=lambda at: repr(rows[at]))]


def assert_matches_spark(ours, spark, case):
    # Spark saved its answers with INT96 timestamps, which have no zone.
    spark = spark.with_columns(pl.selectors.datetime("ns").cast(pl.Datetime("us", "UTC")))
    try:
        assert_frame_equal(in_order(ours.select(spark.columns)), in_order(spark), check_exact=True)
    except AssertionError as error:
        raise AssertionError(f"{case}: {error}") from None


def rows(ids, **columns):
    return pl.DataFrame({"id": list(ids)}, schema={"id": pl.Int64}).with_columns(**columns)


def ids(frame):
    return sorted(frame.select("id").collect()["id"])


# The tables are looped over, not parametrized, so that collecting the tests downloads nothing.
def test_every_table_matches_spark():
    names = hudi_tables.names("gold_data")
    assert len(names) == 66
    for name in names:
        ours, spark = scan_hudi(hudi_tables.table(name)), hudi_tables.answer(name)
        assert set(ours.collect_schema()) - {"_hoodie_is_deleted"} == set(spark.columns), name
        assert_matches_spark(ours.collect(), spark, name)
        assert ours.select(pl.len()).collect().item() == spark.height, name


def test_projections_read_optimized_and_incremental_queries_match_spark():
    checked = 0
    for name in hudi_tables.names("gold_options"):
        manifest = hudi_tables.folder() / name / "gold_options/manifest.json"
        for case in json.loads(manifest.read_text())["cases"]:
            frame = scan_hudi(
                hudi_tables.table(name),
                read_optimized=case.get("read_optimized", False),
                from_timestamp_exclusive=case.get("start_timestamp"),
                to_timestamp_inclusive=case.get("end_timestamp"),
            ).select(case.get("projection", pl.all()))
            spark = hudi_tables.answer(name, f"gold_options/{case['name']}")
            assert_matches_spark(frame.collect(), spark, (name, case))
            checked += 1
    assert checked == 205


@pytest.mark.parametrize(
    ("name", "window", "start", "end"),
    [
        ("v8_mor_boundary_windows", "between_commits", 20260808010722500, 20260808010724000),
        ("v8_mor_boundary_windows", "start_on_requested", 20260808010723246, 20260808010724000),
        ("v9_mor_compacted_incremental", "only_b", 20260807223528666, 20260807223529143),
        (
            "v9_mor_compacted_incremental",
            "through_compaction",
            20260807223524868,
            20260807223529586,
        ),
    ],
)
def test_narrow_ranges_of_changes_match_spark(name, window, start, end):
    path = hudi_tables.table(f"mor/{name}")
    changes = scan_hudi(path, from_timestamp_exclusive=start, to_timestamp_inclusive=end)
    spark = hudi_tables.answer(f"mor/{name}", f"{name}/gold_incremental/{window}")
    assert_matches_spark(changes.collect(), spark, window)


def random_filter(frame, chance, depth=2):
    if depth and chance.random() < 0.5:
        left, right = (random_filter(frame, chance, depth - 1) for _ in range(2))
        return chance.choice([left & right, left | right, ~left])
    # Partition columns come last in most of the tables.
    names = [name for name, dtype in frame.schema.items() if not dtype.is_nested()]
    name = chance.choice(names + names[-2:] * 4)
    column, values = pl.col(name), frame[name].sample(2, with_replacement=True, seed=depth)
    value = pl.lit(chance.choice(frame[name].to_list()), dtype=frame.schema[name])
    tests = [column == value, column != value, column < value, column <= value, column > value]
    return chance.choice(
        [*tests, column >= value, column.is_null(), column.is_in(values.implode())]
    )


def assert_filters_agree(table, count, seed):
    chance, whole = random.Random(seed), table.collect()
    for _ in range(count if whole.height else 0):
        test, columns = random_filter(whole, chance), chance.sample(whole.columns, 2)
        ours, expected = table.filter(test).select(columns), whole.filter(test).select(columns)
        assert ours.collect().equals(expected), (seed, str(test))


def test_random_filters_agree_with_polars_in_memory():
    for name in hudi_tables.names():
        assert_filters_agree(scan_hudi(hudi_tables.table(name)), 8, name)


def test_time_travel_agrees_with_hudi_rs_at_every_commit():
    from hudi import HudiReadOptions, HudiTable

    checked = 0
    for name in [name for name in hudi_tables.names() if "overwrite" in name or "trips" in name]:
        table = HudiTable(str(hudi_tables.table(name)))
        timeline = table.get_timeline()
        commits = timeline.get_completed_commits() + timeline.get_completed_deltacommits()
        for commit in commits + timeline.get_completed_replacecommits():
            options = HudiReadOptions(projection=table.get_schema().names)
            batches = table.read(options.with_as_of_timestamp(commit.timestamp))
            ours = scan_hudi(hudi_tables.table(name), as_of=commit.timestamp).collect()
            assert_frame_equal(in_order(ours), in_order(pl.concat(map(pl.DataFrame, batches))))
            checked += 1
    assert checked > 20


@pytest.mark.parametrize("hive_style", [True, False])
def test_awkward_partition_values_lose_no_rows(tmp_path, hive_style):
    cities = {
        "Oslo": ["Oslo"],
        "a,b": ["a,b"],
        " x": [" x"],
        "no/way": ["no/way"],
        "5%25": ["5%25"],
    }
    cities |= {"杭州": ["杭州"], "[a]*": ["[a]*"], "__HIVE_DEFAULT_PARTITION__": [None, ""]}
    style = {"hoodie.datasource.write.hive_style_partitioning": str(hive_style).lower()}
    writer = TableWriter(tmp_path / "a table", partition_by=["city"], **style)
    writer.commit(
        {
            ("city=" * hive_style + path, f"f{at}"): rows(range(len(held)), city=pl.Series(held))
            for at, (path, held) in enumerate(cities.items())
        }
    )
    table, city = scan_hudi(writer.path), pl.col("city")
    whole = table.collect()
    assert whole.height == 9
    for value in whole["city"].drop_nulls():
        for test in (city == value, city < value, city >= value, city.is_in([value, "Oslo"])):
            assert_frame_equal(table.filter(test).collect(), whole.filter(test))
    assert table.filter(city.is_null()).collect().height == 1


@pytest.mark.parametrize(
    ("test", "days"),
    [
        (pl.col("day") == date(2027, 1, 2), [2]),
        (pl.col("day").dt.day() > 1, [2, 3]),
        ((pl.col("shop") == 1) | (pl.col("shop") == 3) & (pl.col("id") > 0), [1, 3]),
        (pl.col("shop").is_in([2, 9]), [2]),
        (pl.col("shop") > 3, []),
    ],
    ids=str,
)
def test_files_of_pruned_partitions_are_not_opened(tmp_path, test, days):
    writer = TableWriter(tmp_path, partition_by=["day", "shop"])
    writer.commit(
        {
            (f"day=2027-01-0{n}/shop={n}", f"f{n}"): rows([n], day=date(2027, 1, n), shop=n)
            for n in (1, 2, 3)
        }
    )
    for n in {1, 2, 3} - set(days):
        next(tmp_path.rglob(f"f{n}_*.parquet")).write_bytes(b"not Parquet")
    assert ids(scan_hudi(tmp_path).filter(test)) == days


@pytest.fixture
def mixed(tmp_path):
    """Ids 0 to 8,999 in three files; logs have set `value` to -1 for every tenth id from 3,000."""
    writer = TableWriter(tmp_path, merge_on_read=True)
    files = {("", f"f{n}"): rows(range(n * 3000, n * 3000 + 3000), value="id") for n in range(3)}
    writer.commit(files)
    del files["", "f0"]
    changed = pl.lit(-1, pl.Int64)
    logs = {file: f.gather_every(10).with_columns(value=changed) for file, f in files.items()}
    writer.commit(logs, as_logs=True)
    return tmp_path


def test_a_filter_sees_the_merged_value(mixed):
    assert ids(scan_hudi(mixed).filter(value=-1)) == list(range(3000, 9000, 10))
    assert ids(scan_hudi(mixed).filter(value=3000)) == []
    assert ids(scan_hudi(mixed, read_optimized=True).filter(value=3000)) == [3000]


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("in_small_steps", [False, True])
def test_slices_counts_and_functions(mixed, engine, in_small_steps, monkeypatch):
    whole = scan_hudi(mixed).collect()
    if in_small_steps:
        monkeypatch.setattr(merging, "_STEP_BYTES", 1)
        monkeypatch.setattr(source, "_LARGEST_MERGE", 0)
        monkeypatch.setattr(source, "_LARGEST_WHOLE_FILE", 10_000)
    odd = pl.col("id").map_batches(lambda ids: ids % 2 == 1, pl.Boolean, is_elementwise=True)
    for query in [
        lambda f: f,
        lambda f: f.head(5),
        lambda f: f.slice(2990, 3020),
        lambda f: f.slice(8990, 50),
        lambda f: f.tail(3001),
        lambda f: f.slice(-9005, 10),
        lambda f: f.head(3500).filter(value=-1),
        lambda f: f.filter(value=-1).head(3),
        lambda f: f.slice(2990, 20).select(pl.len()),
        lambda f: f.filter(pl.col("id") > 10).select(pl.len()),
        lambda f: f.with_row_index().tail(2),
        lambda f: f.sort("id", descending=True).head(2),
        lambda f: f.join(f, on="id").sort("id"),
        *([lambda f: f.filter(odd)] if hasattr(pl, "scan_external_reader") else []),
    ]:
        assert_frame_equal(query(scan_hudi(mixed)).collect(engine=engine), query(whole))


def test_rows_that_only_logs_have_keep_their_order(tmp_path):
    writer = TableWriter(tmp_path, merge_on_read=True)
    writer.commit({("", "a"): rows(range(3000))})
    writer.commit({("", "a"): rows(range(1500, 9000, 2))}, as_logs=True)
    table = scan_hudi(tmp_path)
    pages = [table.slice(start, 2000).collect() for start in range(0, 6000, 2000)]
    assert_frame_equal(pl.concat(pages), table.collect())
    assert ids(table) == [*range(3000), *range(3000, 9000, 2)]


def test_more_scans_than_threads_finish(mixed):
    scans = [scan_hudi(mixed).filter(pl.col("id") >= n) for n in range(pl.thread_pool_size() + 3)]
    for engine in ("streaming", "in-memory"):
        heights = [frame.height for frame in pl.collect_all(scans, engine=engine)]
        assert heights == [9000 - n for n in range(len(scans))]


def test_reading_ahead_is_parallel_bounded_and_ends_with_its_consumer(monkeypatch):
    monkeypatch.setattr(merging, "_STEP_BYTES", 8)
    batch, made = rows([1]).to_arrow().to_batches()[0], []
    together = threading.Barrier(2, timeout=60)

    def stream(position):
        if position < 2:
            together.wait()
        for _ in range(1000):
            made.append(position)
            yield batch

    ahead = merging.ReadAhead(map(stream, range(100)), 2)
    next(step for step in ahead if step[1])
    ahead.close()
    while any(thread.name.startswith("maxstorage-hudi") for thread in threading.enumerate()):
        time.sleep(0.01)
    assert len(made) <= 4


def test_a_frame_and_its_pickle_keep_their_snapshot(tmp_path):
    writer = TableWriter(tmp_path)
    writer.commit({("", "a"): rows([1])})
    table = scan_hudi(tmp_path, storage_options={"aws_secret_access_key": "hush-hush"})
    writer.commit({("", "a"): rows([1, 2]), ("", "b"): rows([3])})
    assert ids(table) == [1]
    assert ids(scan_hudi(tmp_path)) == [1, 2, 3]
    if hasattr(pl, "scan_external_reader"):
        assert b"hush-hush" not in pickle.dumps(table)
        assert ids(pickle.loads(pickle.dumps(table))) == [1]


def test_files_of_an_unfinished_commit_are_not_read(tmp_path):
    writer = TableWriter(tmp_path)
    writer.commit({("", "a"): rows([1])})
    instant = writer.commit({("", "a"): rows([2]), ("", "b"): rows([3])})
    (tmp_path / f".hoodie/{instant}.commit").rename(tmp_path / f".hoodie/{instant}.inflight")
    assert ids(scan_hudi(tmp_path)) == [1]


@pytest.fixture
def history(tmp_path):
    """Commits at 00:00:01, :02 and :03 on 2026-01-01. The last rewrites the file of the first."""
    writer = TableWriter(tmp_path)
    for file, id in [("a", 1), ("b", 2), ("a", 3)]:
        writer.commit({("", file): rows([id])})
    return tmp_path


@pytest.mark.parametrize(
    "time",
    [
        "20260101000002000",
        " 20260101000002\n",
        20260101000002000,
        "2026-01-01T00:00:02Z",
        "2026-01-01 08:00:02.500+08:00",
        datetime(2025, 12, 31, 17, 0, 2, tzinfo=timezone(timedelta(hours=-7))),
    ],
    ids=repr,
)
def test_the_ways_to_write_a_time(history, time):
    assert ids(scan_hudi(history, as_of=time)) == [1, 2]
    assert ids(scan_hudi(history, from_timestamp_exclusive=time)) == [3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"as_of": "2026-01-01"}, "a time with a zone"),
        ({"as_of": datetime(2026, 1, 1)}, "a time with a zone"),
        ({"as_of": "20261301000000000"}, "an instant of the timeline"),
        ({"as_of": 20260101}, "an instant of the timeline"),
        ({"as_of": "0", "from_timestamp_exclusive": "0"}, "not both"),
        ({"to_timestamp_inclusive": "20260101000002"}, "use as_of"),
        (
            {"from_timestamp_exclusive": "20270101000000", "to_timestamp_inclusive": "0"},
            "after its",
        ),
    ],
)
def test_wrong_times_are_refused(history, arguments, message):
    with pytest.raises(ValueError, match=message):
        scan_hudi(history, **arguments)


def test_a_state_that_is_gone_is_an_error_not_a_part(history):
    with pytest.raises(ms.NotFoundError, match="timeline starts at 20260101000001000"):
        scan_hudi(history, as_of="20250101000000")
    next(history.glob("a_*01000.parquet")).unlink()
    with pytest.raises(ms.NotFoundError, match="cleaned away"):
        scan_hudi(history, as_of="20260101000002")
    assert ids(scan_hudi(history, as_of="20260101000003")) == [2, 3]


@pytest.mark.parametrize("rewritten", [False, True])
def test_archived_changes_are_an_error_not_a_part(tmp_path, rewritten):
    writer = TableWriter(tmp_path)
    first = writer.commit({("", "a"): rows([1])})
    second = writer.commit({("", "a" if rewritten else "b"): rows([1])})
    if rewritten:  # As when a file is rewritten with a row that has not changed.
        shutil.copy(*sorted(tmp_path.glob("a_*.parquet")))
    assert ids(scan_hudi(tmp_path, from_timestamp_exclusive=0)) == ([1] if rewritten else [1, 1])
    (tmp_path / f".hoodie/{first}.commit").unlink()
    with pytest.raises(ms.NotFoundError, match=f"before {second} have been archived"):
        scan_hudi(tmp_path, from_timestamp_exclusive=0)


def test_progress(mixed, capsys):
    scan_hudi(mixed).collect()
    assert capsys.readouterr().err == ""
    scan_hudi(mixed, progress=True).collect()
    assert "] 9000 rows" in capsys.readouterr().err


def test_meta_columns():
    with_meta = scan_hudi(hudi_tables.table(TRIPS), meta_columns=True).collect()
    assert with_meta["_hoodie_record_key"].equals(with_meta["uuid"])
    without = hudi_tables.table("cow/v6_simplekeygen_hivestyle_no_metafields")
    for arguments in ({"meta_columns": True}, {"from_timestamp_exclusive": 0}):
        with pytest.raises(ms.UnsupportedError, match=r"populate\.meta\.fields"):
            scan_hudi(without, **arguments)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {"v": pl.lit("x")}, None),
        ({"v": pl.lit(7, pl.Int32)}, {"v": pl.lit(2**40)}, 7),
        ({"v": pl.lit(0.1, pl.Float32)}, {"v": pl.lit(0.5, pl.Float64)}, 0.1),
        ({"v": pl.lit(7)}, {"v": pl.lit("x")}, "7"),
        ({"v": pl.lit(7), "dropped": pl.lit(1)}, {"v": pl.lit(8)}, 7),
        ({"v": pl.struct(a=1)}, {"v": pl.struct(a=1, b=2)}, {"a": 1, "b": None}),
    ],
)
def test_old_files_take_the_latest_schema(tmp_path, old, new, expected):
    writer = TableWriter(tmp_path)
    writer.commit({("", "b"): rows([1], **old)})
    writer.commit({("", "a"): rows([2], **new)})
    table = scan_hudi(tmp_path)
    assert table.collect()["v"].to_list() == [rows([2], **new)["v"][0], expected]
    if not isinstance(expected, dict):
        assert ids(table.filter(pl.col("v").eq_missing(expected))) == [1]


@pytest.mark.parametrize("before", ["before", "AFTER"])
def test_a_renamed_column_is_refused_not_read_as_null(tmp_path, before):
    writer = TableWriter(tmp_path)
    writer.commit({("", "a"): rows([1], **{before: 7})})
    writer.commit({("", "b"): rows([2], after=8)})
    for query in (scan_hudi(tmp_path), scan_hudi(tmp_path).filter(after=7)):
        with pytest.raises(Exception, match=rf"\['{before}'\] in place of \['after'\]"):
            query.collect()
    assert ids(scan_hudi(tmp_path)) == [1, 2]


def test_the_ways_to_name_a_folder(tmp_path, monkeypatch):
    path = hudi_tables.copy(TRIPS, tmp_path / "my 表 [1]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for uri in (path, f"{path}/", path.name, f"~/{path.name}", path.as_uri()):
        assert scan_hudi(uri).collect().height == 8


def test_what_is_no_readable_table_says_so(tmp_path):
    partition = hudi_tables.table(TRIPS) / "city=chennai"
    for path in (tmp_path, tmp_path / "missing", partition, next(partition.glob("*.parquet"))):
        with pytest.raises(ms.NotFoundError, match="is no Hudi table") as caught:
            scan_hudi(path)
        assert caught.value.table == str(path)
    TableWriter(tmp_path / "old", **{"hoodie.table.version": 5})
    with pytest.raises(ms.UnsupportedError, match="version 5, and only 6, 8 and 9"):
        scan_hudi(tmp_path / "old")
    TableWriter(tmp_path / "bare", **{"hoodie.datasource.write.drop.partition.columns": "true"})
    with pytest.raises(ms.UnsupportedError, match=r"drop\.partition\.columns"):
        scan_hudi(tmp_path / "bare")


@pytest.mark.parametrize("file", ["f0_*.parquet", "f2_*.parquet"])
def test_a_broken_file_is_an_error(mixed, file):
    next(mixed.glob(file)).write_bytes(b"not Parquet, though long enough")
    with pytest.raises((ms.MaxStorageError, pl.exceptions.ComputeError), match=r"(?i)parquet"):
        scan_hudi(mixed).collect()


def test_a_table_in_s3(tmp_path):
    hudi_tables.copy(TRIPS, tmp_path / "trips")
    encoded = {"hoodie.datasource.write.partitionpath.urlencode": "true"}
    writer = TableWriter(tmp_path / "odd", partition_by=["city"], **encoded)
    writer.commit({("city=a%2Fb c", "f"): rows([1], city=pl.lit("a/b c"))})
    with serve_bucket(tmp_path) as (options, requests):
        trips = scan_hudi("s3://lake/trips/", storage_options=options)
        assert_matches_spark(trips.collect(), hudi_tables.answer(TRIPS), "s3")
        requests.clear()
        assert trips.filter(city="chennai").collect().height == 2
        assert not [path for path in requests if "sao_paulo" in path and ".parquet" in path]
        assert ids(scan_hudi("s3://lake/odd", storage_options=options).filter(city="a/b c")) == [1]


def test_the_main_package_imports_no_optional_one():
    code = "import sys, polars_maxstorage; print({'hudi', 'ray', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_examples_run(tmp_path, emulator, monkeypatch):
    hudi_tables.copy(TRIPS, tmp_path / "lake/trips")
    monkeypatch.chdir(tmp_path)
    run_docstrings(polars_maxstorage.hudi)
    run_page("hudi.md", "hudi")
