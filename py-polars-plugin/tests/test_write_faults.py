"""A failing service never loses or doubles a written row, and the error says what is known."""

import pickle
import re

import polars as pl
import pytest
from harness import QUICK, UNCHANGED, eventually, ids, make_ids, stored, struck

import polars_maxstorage as ms

pytestmark = pytest.mark.slow

COMMIT = "TableCommitWriteSession"
BEFORE_COMMIT = [
    "GetTable",
    "TableCreateWriteSession",
    "TableCreateWriteStream",
    "TableWrite",
    "TableCloseWriteStream",
]
TRANSIENT = {
    "reset": {},
    "cut_body": {"fraction": 0.5},
    "corrupt": {},
    "deep_nesting": {},
    "empty_body": {},
    "gateway_html": {"status": 200},
    "status": {"status": 503, "code": "ServiceUnavailable", "message": "later"},
}


def sink(rows=600, **settings):
    options = {**QUICK, **settings}
    return ms.sink_maxstorage(ids(rows), "ids", buffer_size=800, storage_options=options)


@pytest.mark.parametrize("exactly_once", [True, False])
@pytest.mark.parametrize("after_effect", [False, True])
@pytest.mark.parametrize("kind", TRANSIENT)
def test_a_transient_fault_at_every_call(emulator, kind, after_effect, exactly_once):
    make_ids(emulator)
    emulator.configure(exactly_once=exactly_once)
    for action in [*BEFORE_COMMIT, COMMIT]:
        emulator.inject(kind, action, after_effect=after_effect, times=2, **TRANSIENT[kind])
    assert sink().rows == 600
    assert stored(emulator) == list(range(600))
    assert {request.action for request in struck(emulator)} == {*BEFORE_COMMIT, COMMIT}


@pytest.mark.parametrize("exactly_once", [True, False])
def test_three_writers_of_150_requests_with_one_lost_reply(emulator, exactly_once):
    make_ids(emulator)
    emulator.configure(exactly_once=exactly_once, latency_ms=1)
    emulator.inject("reset", "TableWrite", skip=200, after_effect=True)
    ids(45_000).maxstorage.sink("ids", buffer_size=800, max_connections=3, storage_options=QUICK)
    assert stored(emulator) == list(range(45_000))
    [lost] = struck(emulator)
    [commit] = emulator.requests(COMMIT)
    versions = dict(zip(commit.body["StreamIds"], commit.body["StreamVersions"], strict=True))
    assert versions[lost.query["StreamId"]] == (1 if exactly_once else 2)


@pytest.mark.parametrize("exactly_once", [True, False])
def test_a_request_that_arrives_after_its_repeat(emulator, exactly_once):
    make_ids(emulator)
    emulator.configure(exactly_once=exactly_once)
    emulator.inject("stall", "TableWrite", ms=700)
    # The session stays open until the stalled request has had its effect.
    with ms.Table("ids").begin_write() as session:
        receipt = session.write(ids(9), task=0, storage_options={**QUICK, "read_timeout": 0.3})
        eventually(lambda: struck(emulator)[0].status)
        session.commit([receipt])
    assert stored(emulator) == list(range(9))


@pytest.mark.parametrize("action", BEFORE_COMMIT[2:])
def test_giving_up_aborts_and_says_so(emulator, action):
    make_ids(emulator, 1)
    emulator.inject("reset", action, times=1000)
    with pytest.raises(ms.TransportError, match=f"gave up after 3 tries.*{UNCHANGED}") as failure:
        sink(max_retries=2)
    assert failure.value.table == "demo.ids"
    eventually(lambda: emulator.open_write_sessions() == 0)
    assert stored(emulator) == [0]


@pytest.mark.parametrize("action", ["TableWrite", "TableCloseWriteStream", COMMIT])
@pytest.mark.parametrize(
    ("kind", "error"),
    [("expire_session", ms.SessionExpiredError), ("table_modified", ms.TableChangedError)],
)
def test_a_refusal_is_typed_and_commits_nothing(emulator, action, kind, error):
    make_ids(emulator)
    emulator.inject(kind, action)
    with pytest.raises(error, match=UNCHANGED) as failure:
        sink()
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (type(copy), str(copy), copy.code) == (error, str(failure.value), failure.value.code)
    assert copy.request_id in str(copy)
    assert stored(emulator) == []


@pytest.mark.parametrize("arrived", [False, True])
@pytest.mark.parametrize("kind", ["reset", "gateway_html", "status"])
def test_an_unanswered_commit_is_unknown_and_never_aborted(emulator, kind, arrived):
    make_ids(emulator)
    emulator.inject(kind, COMMIT, times=1000, after_effect=arrived, **TRANSIENT[kind])
    with pytest.raises(ms.CommitOutcomeUnknownError, match="all of the write or none") as failure:
        sink(max_retries=2)
    assert UNCHANGED not in str(failure.value) + str(getattr(failure.value, "__notes__", ""))
    assert len(stored(emulator)) == 600 * arrived
    assert not emulator.requests("TableAbortWriteSession")


def test_a_refusal_after_a_lost_reply_does_not_settle_the_commit(emulator):
    make_ids(emulator)
    emulator.inject("reset", COMMIT, after_effect=True)
    emulator.inject("expire_session", COMMIT, skip=1)
    with pytest.raises(ms.CommitOutcomeUnknownError):
        sink()
    assert len(stored(emulator)) == 600


def test_throttling_lowers_concurrency(emulator, monkeypatch, capfd):
    make_ids(emulator)
    monkeypatch.setenv("POLARS_VERBOSE", "1")
    emulator.configure(max_concurrent_requests=4, latency_ms=5)
    sink(30_000, retry_delay=0.01)
    assert stored(emulator) == list(range(30_000))
    assert re.search("down to [1-8] connections", capfd.readouterr().err)


def test_endless_throttling_has_its_own_error(emulator):
    make_ids(emulator)
    emulator.inject("status", "TableWrite", times=999, status=429, code="SlotExceeded", message="")
    with pytest.raises(ms.ThrottledError, match=f"max_connections.*{UNCHANGED}"):
        sink(max_retries=1)


def test_uploads_that_time_out_lower_concurrency(emulator, monkeypatch, capfd):
    make_ids(emulator)
    monkeypatch.setenv("POLARS_VERBOSE", "1")
    emulator.inject("slow", "TableWrite", bytes_per_second=10_000)
    options = {**QUICK, "read_timeout": 0.5}
    ids(20_000).maxstorage.sink("ids", compression="uncompressed", storage_options=options)
    assert "down to 1 connections" in capfd.readouterr().err
    assert stored(emulator) == list(range(20_000))


def test_a_table_that_is_replaced_during_a_write_gets_no_rows(emulator):
    make_ids(emulator)

    def replace(batch):
        emulator.execute("DROP TABLE ids")
        make_ids(emulator)
        return batch

    query = ids(5).lazy().map_batches(replace, schema={"id": pl.Int64})
    with pytest.raises(ms.TableChangedError, match=UNCHANGED):
        query.maxstorage.sink("ids")
    assert stored(emulator) == []
