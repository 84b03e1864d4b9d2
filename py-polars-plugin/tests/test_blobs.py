"""BLOB columns: references in a scan, and bytes on request."""

import random

import polars as pl
import pytest
from scanning import ENGINES

import polars_maxstorage as ms

c = pl.col
SIZES = [0, 1, 4095, 4096, 4097, 100_000]
BLOBS = [None, *(random.Random(size).randbytes(size) for size in SIZES)]


def create(emulator, columns):
    emulator.execute(f"CREATE TABLE t ({columns}) TBLPROPERTIES ('table.format.version' = '2')")


def references_fetched(emulator):
    return sum(len(request.body["BlobReferences"]) for request in emulator.requests("BlobRead"))


@pytest.fixture
def photos(emulator):
    create(emulator, "id BIGINT, image BLOB")
    frame = pl.DataFrame({"id": range(200), "image": [b"photo %d" % n for n in range(200)]})
    ms.sink_maxstorage(frame, "t")
    return ms.scan_maxstorage("t")


@pytest.mark.parametrize("connections", [1, 8])
def test_blobs_of_every_size_round_trip(emulator, connections):
    create(emulator, "image BLOB")
    ms.sink_maxstorage(pl.DataFrame({"image": BLOBS}), "t")
    fetched = ms.scan_maxstorage("t").select(ms.fetch_blobs("image", max_connections=connections))
    assert fetched.collect()["image"].to_list() == BLOBS


@pytest.mark.slow
def test_a_blob_may_be_larger_than_a_cell(emulator):
    create(emulator, "image BLOB")
    large = bytes(range(256)) * (9 << 12)
    ms.sink_maxstorage(pl.DataFrame({"image": [large]}), "t")
    assert ms.scan_maxstorage("t").select(ms.fetch_blobs("image")).collect().item() == large


def test_blobs_go_up_in_batches_and_a_scan_fetches_none(emulator, photos):
    assert len(emulator.requests("TableWriteBlob")) < 200 / 2
    assert photos.collect()["image"].n_unique() == 200
    assert emulator.requests("BlobRead") == []


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "query",
    [
        lambda t: t.filter(c("id") % 100 == 7).with_columns(ms.fetch_blobs("image")),
        lambda t: t.with_columns(ms.fetch_blobs("image")).filter(c("id") % 100 == 7),
        lambda t: t.filter(c("id") % 100 == 7).head(2).select(ms.fetch_blobs(c("image"))),
    ],
)
def test_only_the_rows_that_survive_are_fetched(emulator, photos, query, engine):
    assert query(photos).collect(engine=engine)["image"].to_list() == [b"photo 7", b"photo 107"]
    assert references_fetched(emulator) == 2


def test_blobs_are_fetched_in_parallel_and_in_order(emulator, photos):
    references = photos.collect()
    emulator.configure(latency_ms=50)
    emulator.clear_requests()
    fetched = references.with_columns(ms.fetch_blobs("image"))
    assert fetched.rows() == [(n, b"photo %d" % n) for n in range(200)]
    assert emulator.peak_concurrency() > 4


def test_a_repeated_reference_is_fetched_once(emulator, photos):
    repeated = photos.collect()[[3, 3, 4]]
    fetched = repeated.select(ms.fetch_blobs("image"))["image"]
    assert fetched.to_list() == [b"photo 3", b"photo 3", b"photo 4"]
    assert references_fetched(emulator) == 2


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(
    ("kind", "details"), [("corrupt", {}), ("empty_body", {}), ("cut_body", {"fraction": 0.5})]
)
def test_a_damaged_reply_is_fetched_again(emulator, photos, kind, details, rows):
    emulator.inject(kind, "BlobRead", **details)
    fetched = photos.head(rows).select(ms.fetch_blobs("image", max_connections=1)).collect()
    assert fetched["image"].to_list() == [b"photo %d" % n for n in range(rows)]
    assert [request.fault is None for request in emulator.requests("BlobRead")] == [False, True]


def test_a_checksum_that_never_matches_is_an_error(emulator, photos):
    emulator.inject("corrupt", "BlobRead", times=100)
    fetch = ms.fetch_blobs("image", storage_options={"max_retries": 1})
    with pytest.raises(ms.ProtocolError, match="checksum"):
        photos.head(1).select(fetch).collect()


def test_blobs_inside_lists_and_structs(emulator):
    create(emulator, "frames ARRAY<BLOB>, cover STRUCT<title: STRING, image: BLOB>")
    frame = pl.DataFrame(
        {"frames": [[b"a", None, b"b"], None], "cover": [{"title": "x", "image": b"c"}, None]}
    )
    ms.sink_maxstorage(frame, "t")
    fetched = ms.scan_maxstorage("t").select(
        c("frames").list.eval(ms.fetch_blobs(pl.element())),
        ms.fetch_blobs(c("cover").struct["image"]),
    )
    assert fetched.collect().rows() == [([b"a", None, b"b"], b"c"), (None, None)]


def test_no_rows_or_only_nulls_fetch_nothing(emulator, photos):
    assert photos.filter(c("id") < 0).select(ms.fetch_blobs("image")).collect().is_empty()
    assert pl.DataFrame({"image": [None]}).select(ms.fetch_blobs("image")).item() is None
    assert emulator.requests("BlobRead") == []


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1, ValueError, "not BLOB references"),
        (b"\xff", ValueError, "not BLOB references"),
        (b"made up", ms.MaxStorageError, "fetching blobs"),
    ],
)
def test_other_values_are_refused(emulator, value, error, text):
    with pytest.raises(error, match=text):
        pl.DataFrame({"image": [value]}).select(ms.fetch_blobs("image"))
