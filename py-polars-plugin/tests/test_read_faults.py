"""A failing service gives a scan all its rows once, or a typed error."""

import polars as pl
import pytest
from harness import QUICK, UNCHANGED, eventually, ids, make_ids, stored, struck
from scanning import raises_at_collect

import polars_maxstorage as ms

SPOILT_REPLIES = {
    "reset": {},
    "cut_body": {"fraction": 0.3},
    "empty_body": {},
    "corrupt": {},
    "gateway_html": {"status": 200},
    "status": {"status": 500, "code": "InternalServerError", "message": "oops"},
}
SPOILT_ROWS = {
    **SPOILT_REPLIES,
    "cut_at_message": {"batches": 4},
    "short_stream": {"batches": 4},
    "absurd_length": {},
}


@pytest.fixture(autouse=True)
def table(emulator):
    make_ids(emulator, 1000)


def scan(settings=(), **options):
    settings = {**QUICK, **dict(settings)}
    return ms.scan_maxstorage("ids", batch_size=100, storage_options=settings, **options)


@pytest.mark.slow
@pytest.mark.parametrize("split_mode", ["rows", "size"])
@pytest.mark.parametrize("layout", ["buffers", "whole_body"])
@pytest.mark.parametrize("kind", SPOILT_ROWS)
def test_a_spoilt_piece_is_fetched_again(emulator, kind, layout, split_mode):
    emulator.configure(read_compression=layout)
    emulator.inject(kind, "TableRead", times=2, **SPOILT_ROWS[kind])
    assert scan(split_mode=split_mode).collect().equals(ids(1000))
    applies = (kind, split_mode) != ("short_stream", "size")
    assert len(struck(emulator)) == 2 * applies


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*SPOILT_REPLIES, "deep_nesting"])
def test_a_spoilt_reply_to_any_other_call_is_asked_for_again(emulator, kind):
    emulator.configure(session_polls=1)
    emulator.execute("CREATE TABLE days (id BIGINT, at TIMESTAMP) PARTITIONED BY (ds STRING)")
    rows = ids(3).with_columns(at=pl.lit(None, pl.Datetime("ns")))
    emulator.insert("days", rows, {"ds": "1"})
    actions = {"GetTunnel", "GetProject", "GetTable", "ListPartitions"}
    actions |= {"TableCreateReadSession", "TableGetReadSession"}
    for action in actions:
        emulator.inject(kind, action, **SPOILT_REPLIES.get(kind, {}))
    # Discoveries are remembered by quota, and an earlier emulator may have had this port.
    options = {**QUICK, "quota_name": kind}
    days = ms.scan_maxstorage("days", storage_options=options).filter(pl.col("ds") >= "1")
    assert days.collect()["id"].to_list() == [0, 1, 2]
    assert {request.action for request in struck(emulator)} == actions


@pytest.mark.parametrize("kind", SPOILT_ROWS)
def test_giving_up_names_table_session_and_offset(emulator, kind):
    emulator.inject(kind, "TableRead", times=1000, **SPOILT_ROWS[kind])
    errors = {"reset": ms.TransportError, "cut_body": ms.TransportError, "status": ms.ServiceError}
    with raises_at_collect(errors.get(kind, ms.ProtocolError), "gave up after 2 tries") as failure:
        scan({"max_retries": 1}).collect()
    session = emulator.requests("TableRead")[0].query["SessionId"]
    for fact in ("demo.ids", session, "offset 0"):
        assert fact in str(failure.value)


def test_seven_splits_on_three_connections_with_one_delayed(emulator):
    emulator.inject("stall", "TableRead", ms=150, skip=1)
    assert scan(split_rows=143, max_connections=3).collect().equals(ids(1000))
    assert len({read.query["Offset"] for read in emulator.requests("TableRead")}) == 7


@pytest.mark.slow
def test_a_silent_connection_is_given_up(emulator):
    emulator.inject("stall", "TableRead", ms=600_000, times=1000)
    frame = scan({"read_timeout": 1, "max_retries": 1})
    with raises_at_collect(ms.TransportError, "read_timeout"):
        frame.collect()


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_table_that_changes_mid_read(emulator, engine):
    emulator.inject("table_modified", "TableRead", skip=3)
    with raises_at_collect(ms.TableChangedError, "Run the job again") as failure:
        scan(split_rows=100).select(pl.sum("id")).collect(engine=engine)
    if isinstance(failure.value, ms.MaxStorageError):
        assert (failure.value.code, failure.value.table) == ("TableModified", "demo.ids")
        assert failure.value.request_id


def test_a_session_that_expires_under_a_slow_consumer_is_not_replaced(emulator):
    frame = scan(split_rows=1, max_connections=1)
    with raises_at_collect(ms.SessionExpiredError, "Run the job again"):
        frame.sink_batches(lambda _: emulator.expire_sessions(), chunk_size=1, engine="streaming")
    assert len(emulator.requests("TableCreateReadSession")) == 1


def test_a_scan_that_fails_inside_a_sink_commits_nothing(emulator):
    emulator.inject("expire_session", "TableRead", skip=5)
    with raises_at_collect(ms.SessionExpiredError, "Run the job again") as failure:
        scan(split_rows=100).maxstorage.sink("ids", mode="overwrite")
    if hasattr(failure.value, "add_note"):
        assert UNCHANGED in failure.value.__notes__[-1]
    eventually(lambda: emulator.open_write_sessions() == 0)
    assert stored(emulator) == list(range(1000))


def test_a_throttled_scan_finishes(emulator):
    emulator.configure(max_concurrent_requests=3, latency_ms=5)
    assert scan({"retry_delay": 0.01}, split_rows=10).collect().equals(ids(1000))
    assert any(request.status == 429 for request in emulator.requests())


def test_a_fault_that_could_never_strike_is_refused(emulator):
    with pytest.raises(ValueError, match=r"one of .*TableRead"):
        emulator.inject("reset", "tableread")
