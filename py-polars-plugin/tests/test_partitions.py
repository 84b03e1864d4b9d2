"""Choosing partitions, by a filter or by name."""

from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scanning import ENGINES, raises_at_collect, rows_downloaded, sessions

import polars_maxstorage as ms

c = pl.col
PARTITIONS = [(ds, hh) for ds in ("20270101", "20270102", "20270201") for hh in (10, 9)]


@pytest.fixture
def table(emulator):
    """Two rows in each partition of `t`, and a last partition without any."""
    emulator.configure(partition_page_size=2)
    emulator.execute("CREATE TABLE t (id BIGINT) PARTITIONED BY (ds STRING, hh INT)")
    rows = [(2 * at + step, *values) for at, values in enumerate(PARTITIONS) for step in (0, 1)]
    frame = pl.DataFrame(rows, {"id": pl.Int64, "ds": pl.String, "hh": pl.Int32}, orient="row")
    for (ds, hh), part in frame.group_by("ds", "hh"):
        emulator.insert("t", part.select("id"), {"ds": ds, "hh": hh})
    emulator.execute("ALTER TABLE t ADD PARTITION (ds='20270301', hh=0)")
    return frame


def assert_same_rows(scan, expected):
    assert_frame_equal(scan.collect(), expected, check_row_order=False)


@pytest.mark.parametrize(
    "condition",
    [
        c("ds") == "20270102",
        (c("ds") == "20270102") & (c("hh") == 9),
        c("hh") > 9,
        c("hh").cast(pl.String) == "9",
        c("ds").cast(pl.Int64) % 2 == 0,
        c("ds").is_in(["20270101", "20270201", "absent"]),
        c("ds").str.to_date("%Y%m%d") >= date(2027, 1, 2),
        c("ds").str.to_date("%Y%m%d").dt.month() == 2,
        c("ds").str.contains("02$") | (c("hh") == 9),
        pl.format("{}-{}", "ds", "hh") == "20270101-10",
        ~c("ds").str.starts_with("202701"),
    ],
    ids=str,
)
def test_any_test_of_partition_columns_prunes(emulator, table, condition):
    expected = table.filter(condition)
    assert_same_rows(ms.scan_maxstorage("t").filter(condition), expected)
    assert 0 < rows_downloaded(emulator) == expected.height < table.height
    (session,) = sessions(emulator)
    assert session["FilterPredicate"] == ""


@pytest.mark.parametrize(
    ("condition", "partitions"),
    [
        ((c("ds") == "20270101") & (c("id") % 2 == 1), 2),
        (((c("ds") == "20270101") & (c("id") == 1)) | ((c("hh") == 9) & (c("id") == 11)), 4),
        (~((c("ds") != "20270101") | (c("id") % 2 == 1)), 2),
        ((c("ds") == "20270101") | (c("id") == 11), 0),
    ],
    ids=str,
)
def test_a_mixed_filter_prunes_by_what_it_implies(emulator, table, condition, partitions):
    assert_same_rows(ms.scan_maxstorage("t").filter(condition), table.filter(condition))
    assert len(sessions(emulator)[0]["RequiredPartitions"]) == partitions


def test_pruning_goes_on_without_pushdown(emulator, table):
    ms.scan_maxstorage("t", pushdown=False).filter(c("id") == 1, ds="20270101").collect()
    assert rows_downloaded(emulator) == 4


def test_an_override_of_a_partition_column_still_prunes(emulator, table):
    scan = ms.scan_maxstorage("t", schema_overrides={"ds": pl.Int64})
    assert sorted(scan.filter(ds=20270201).collect()["id"]) == [8, 9, 10, 11]
    assert rows_downloaded(emulator) == 4


def test_an_equality_narrows_the_listing(emulator, table):
    ms.scan_maxstorage("t").filter(ds="20270102").collect()
    (listing,) = emulator.requests("ListPartitions")
    assert listing.query["partition"] == "ds='20270102'"


@pytest.mark.parametrize("condition", [c("ds") == "1999", c("hh") > 24, c("ds").is_null()], ids=str)
def test_no_match_reads_nothing(emulator, table, condition):
    assert_same_rows(ms.scan_maxstorage("t").filter(condition), table.clear())
    assert sessions(emulator) == []


def test_an_empty_partition_that_a_test_fails_on_does_not_stop_pruning(emulator, table):
    emulator.execute("ALTER TABLE t ADD PARTITION (ds='tmp', hh=0)")
    condition = c("ds").str.to_date("%Y%m%d") >= date(2027, 2, 1)
    assert_same_rows(ms.scan_maxstorage("t").filter(condition), table.filter(condition))
    assert rows_downloaded(emulator) == 4


def test_a_test_that_fails_in_memory_fails_in_a_scan(emulator, table):
    emulator.insert("t", pl.DataFrame({"id": [99]}), {"ds": "tmp", "hh": 0})
    with pytest.raises(pl.exceptions.PolarsError, match="tmp"):
        ms.scan_maxstorage("t").filter(c("ds").cast(pl.Int64) > 20270102).collect()


def test_a_slice_comes_before_pruning(table):
    everything = ms.scan_maxstorage("t").collect()
    assert_same_rows(ms.scan_maxstorage("t").head(5).filter(hh=9), everything.head(5).filter(hh=9))


ODD_VALUES = ["2027/01", "a=b", "a,b", "it's", 'say "x"', " padded ", "杭州 1+1%&<", "a\\b"]


@pytest.mark.parametrize("value", ODD_VALUES)
def test_a_value_may_hold_any_character(emulator, value):
    emulator.execute("CREATE TABLE t (id BIGINT) PARTITIONED BY (p STRING)")
    for number, other in enumerate(["plain", *ODD_VALUES]):
        emulator.insert("t", pl.DataFrame({"id": [number] * 2}), {"p": other})
    rows = [(ODD_VALUES.index(value) + 1, value)] * 2
    named = ms.scan_maxstorage("t", partitions={"p": value})
    assert ms.scan_maxstorage("t").filter(p=value).collect().rows() == rows
    assert named.collect().rows() == rows
    assert named.select("id").tail(1).collect().item() == rows[0][0]
    assert named.select("p").collect()["p"].to_list() == [value] * 2
    assert named.select(pl.len()).collect().item() == 2


@pytest.mark.slow
def test_sixty_thousand_partitions(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT) PARTITIONED BY (n BIGINT)")
    specs = " ".join(f"PARTITION (n={number})" for number in range(60_000))
    emulator.execute(f"ALTER TABLE t ADD {specs}")
    for number in (7, 9_999, 59_998):
        emulator.insert("t", pl.DataFrame({"id": [number]}), {"n": number})
    assert ms.scan_maxstorage("t").filter(c("n") % 2 == 0).collect().rows() == [(59_998, 59_998)]
    assert len(emulator.requests("ListPartitions")) == 60
    assert [len(body["RequiredPartitions"]) for body in sessions(emulator)] == [30_000]


@pytest.mark.parametrize(
    ("partitions", "ids"),
    [
        ({"ds": "20270102", "hh": 9}, [6, 7]),
        ({"HH": "09", "Ds": 20270102}, [6, 7]),
        ("ds=20270102/hh=9", [6, 7]),
        (" DS = '20270102', hh = \"9\"\n", [6, 7]),
        ("ds=20270101", [0, 1, 2, 3]),
        ({"hh": 10}, [0, 1, 4, 5, 8, 9]),
        (["ds=20270101/hh=9", {"ds": "20270201"}, "ds=20270201/hh=9"], [2, 3, 8, 9, 10, 11]),
        (("ds=20270101/hh=9",), [2, 3]),
        ("latest", [8, 9, 10, 11]),
        ("LATEST", [8, 9, 10, 11]),
        ("ds=20270301", []),
        ([], []),
    ],
    ids=str,
)
def test_partitions_are_named_in_every_form(emulator, table, partitions, ids):
    scan = ms.scan_maxstorage("t", partitions=partitions)
    assert_same_rows(scan, table.filter(c("id").is_in(ids)))
    assert rows_downloaded(emulator) == len(ids)


def test_a_filter_prunes_within_the_named_partitions(emulator, table):
    latest = ms.scan_maxstorage("t", partitions="latest")
    assert latest.filter(hh=9).collect()["id"].to_list() == [10, 11]
    assert latest.filter(ds="20270101").collect().is_empty()
    assert rows_downloaded(emulator) == 2


def test_the_latest_integer_is_the_greatest_number(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT) PARTITIONED BY (n INT)")
    for number in (9, 10, -20):
        emulator.insert("t", pl.DataFrame({"id": [1]}), {"n": number})
    assert ms.scan_maxstorage("t", partitions="latest").collect()["n"].to_list() == [10]


def test_a_char_key_has_no_padding(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT) PARTITIONED BY (code CHAR(4))")
    for number, code in enumerate(["a", "ab"]):
        emulator.insert("t", pl.DataFrame({"id": [number]}), {"code": code})
    assert ms.scan_maxstorage("t").filter(code="ab").collect().rows() == [(1, "ab")]
    assert ms.scan_maxstorage("t", partitions="code=a").collect().rows() == [(0, "a")]
    assert rows_downloaded(emulator) == 2


@pytest.mark.parametrize("partitions", ["ds=20270103", ["ds=20270101", "ds=20270103"]])
def test_a_missing_partition_is_an_error_that_names_the_latest(table, partitions):
    with raises_at_collect(ms.NotFoundError, "no partition ds=20270103.*latest.*ds=20270201"):
        ms.scan_maxstorage("t", partitions=partitions).collect()


@pytest.mark.parametrize(
    ("partitions", "error", "text"),
    [
        ("20270101", ValueError, "is not a partition"),
        ("day=1", ValueError, "day"),
        ("ds=1/DS=2", ValueError, "twice"),
        ({}, ValueError, "at least one"),
        ({"ds": date(2027, 1, 1)}, TypeError, "format a date"),
        (20270101, TypeError, "a dict or a string"),
    ],
)
def test_a_malformed_partition_is_refused_at_the_call(table, partitions, error, text):
    with pytest.raises(error, match=text):
        ms.scan_maxstorage("t", partitions=partitions)


@pytest.mark.parametrize("partitions", ["latest", "ds=1"])
def test_a_table_without_partitions_says_so(emulator, partitions):
    emulator.execute("CREATE TABLE t (id BIGINT)")
    with pytest.raises(ValueError, match="has no partitions"):
        ms.scan_maxstorage("t", partitions=partitions)


def test_max_scan_bytes_refuses_before_any_download(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT, at TIMESTAMP) PARTITIONED BY (ds STRING)")
    for ds, height in [("small", 10), ("large", 10_000)]:
        rows = pl.select(id=pl.int_range(height), at=pl.datetime(2027, 1, 1))
        emulator.insert("t", rows, {"ds": ds})
    scan = ms.scan_maxstorage("t", max_scan_bytes=10_000)
    for too_large in (scan, scan.filter(c("id") > 5), scan.head(9_000)):
        with raises_at_collect(ms.ScanTooLargeError, "max_scan_bytes is 10000"):
            too_large.collect()
    assert emulator.requests("TableRead") == []
    assert scan.filter(ds="small").collect().height == scan.head(10).collect().height == 10


@pytest.mark.parametrize("engine", ENGINES)
def test_partition_columns_alone_download_nothing(emulator, table, engine):
    counts = ms.scan_maxstorage("t").filter(hh=9).group_by("ds").len().collect(engine=engine)
    assert_frame_equal(counts, table.filter(hh=9).group_by("ds").len(), check_row_order=False)
    keys = ms.scan_maxstorage("t").select("hh", "ds").collect(engine=engine)
    assert emulator.requests("TableRead") == []
    assert_frame_equal(keys, ms.scan_maxstorage("t").collect().select("hh", "ds"))


def test_partition_columns_alone_keep_the_order_of_a_scan(emulator, table):
    scan = ms.scan_maxstorage("t")
    ids, hours = scan.select("id").collect(), scan.select("hh").collect()
    assert_frame_equal(ids.hstack(hours), table.drop("ds"), check_row_order=False)


def test_partition_columns_alone_are_right_without_counts(emulator, table):
    emulator.configure(split_modes=["size"])
    assert_same_rows(ms.scan_maxstorage("t").select("ds"), table.select("ds"))
