"""One session for many workers: receipts, retried tasks, and reuse by id."""

import pickle

import polars as pl
import pytest
from harness import QUICK, UNCHANGED, eventually, ids, make_ids, run_child, stored

import polars_maxstorage as ms


@pytest.fixture
def table(emulator):
    make_ids(emulator)
    return ms.Table("ids", storage_options={**QUICK, "max_retries": 1})


def copy_of(value):
    return pickle.loads(pickle.dumps(value))


def test_workers_fill_one_commit(emulator, table):
    session = table.begin_write()
    frames = {0: ids(2), "день 1/a": ids(2, 2).lazy(), 2: iter([ids(1, 4), ids(1, 5).lazy()])}
    receipts = [copy_of(copy_of(session).write(rows, task=task)) for task, rows in frames.items()]
    assert stored(emulator) == []
    assert session.closed_streams() == {k: v for r in receipts for k, v in r.streams.items()}
    result = session.commit(receipts)
    assert result == ms.WriteResult(6, sum(receipt.bytes_sent for receipt in receipts), [])
    assert stored(emulator) == list(range(6))
    assert session.commit(receipts) == result
    assert len(emulator.requests("TableCommitWriteSession")) == 1


@pytest.mark.slow
def test_a_worker_in_another_process(emulator, table):
    with table.begin_write() as session:
        output, _ = run_child(f"""
            import pickle
            session = pickle.loads({pickle.dumps(session)!r})
            print(pickle.dumps(session.write(pl.DataFrame({{"id": [1]}}), task=0)).hex())
        """)
        session.commit([pickle.loads(bytes.fromhex(output))])
    assert stored(emulator) == [1]


def test_workers_without_rows(emulator, table):
    emulator.insert("ids", ids(3))
    with table.begin_write(mode="overwrite") as session:
        receipts = [session.write([], task=0), session.write(ids(0), task=1)]
        assert session.commit(receipts).rows == 0
    assert stored(emulator) == []


@pytest.mark.parametrize("exactly_once", [True, False])
@pytest.mark.parametrize("second", [[], ids(0), ids(1)], ids=["nothing", "no rows", "one row"])
def test_a_retry_replaces_a_closed_attempt_that_had_more_streams(
    emulator, table, exactly_once, second
):
    emulator.configure(exactly_once=exactly_once)
    with table.begin_write(buffer_size=800) as session:
        emulator.inject("stall", "TableWrite", ms=200)
        assert len(session.write(ids(1000), task=0).streams) > 1
        assert session.commit([session.write(second, task=0)]).rows == len(second)
    assert stored(emulator) == [0][: len(second)]


def test_of_two_receipts_of_a_task_the_later_counts(emulator, table):
    with table.begin_write() as session:
        attempts = [[], ids(1), ids(1, 1)]
        receipts = [session.write(attempts[n], task=0, version=max(n, 1)) for n in range(3)]
        session.commit(reversed(receipts))
    with table.begin_write() as session:
        session.commit([session.write(rows, task=0, version=1) for rows in ([], ids(1, 2))])
    assert stored(emulator) == [1, 2]


@pytest.mark.parametrize("exactly_once", [True, False])
def test_a_retry_never_adds_to_an_open_stream(emulator, table, exactly_once):
    emulator.configure(exactly_once=exactly_once)
    with table.begin_write() as session:
        emulator.inject("status", "TableCloseWriteStream", status=400, code="X", message="no")
        with pytest.raises(ms.ServiceError):
            session.write(ids(2), task=0, version=1)
        session.commit([session.write(ids(2), task=0, version=1)])
    assert stored(emulator) == [0, 1]


def test_a_closed_stream_without_a_receipt_refuses_the_commit(emulator, table):
    with table.begin_write() as session:
        kept = session.write(ids(1), task="a")
        session.write(ids(1, 1), task="a-0")
        with pytest.raises(ValueError, match=r"no receipt.*still open"):
            session.commit([kept])
        session.commit([kept, session.write(ids(1, 1), task="a-0")])
    assert stored(emulator) == [0, 1]


def test_a_stale_or_foreign_receipt_is_refused(emulator, table):
    with table.begin_write() as session, table.begin_write() as other:
        stale = session.write(ids(1), task=0, version=3)
        with pytest.raises(ValueError, match="must be 4 or more"):
            session.write(ids(1), task=0, version=3)
        assert list(session.write(ids(1), task=0, version=4).streams.values()) == [4]
        with pytest.raises(ValueError, match="run again since"):
            session.commit([stale])
        with pytest.raises(ValueError, match="another session"):
            other.commit([stale])
        with pytest.raises(TypeError, match="not None"):
            session.commit([None])
    assert stored(emulator) == []


def test_a_task_needs_a_name(table):
    with table.begin_write() as session, pytest.raises(TypeError, match="task"):
        session.write(ids(1), task=None)


def test_a_failed_worker_leaves_the_session_to_the_others(emulator, table):
    with table.begin_write() as session:
        with pytest.raises(ValueError, match="other columns"):
            session.write([ids(1, 9), pl.DataFrame({"other": [1]})], task=0)
        session.commit([session.write(ids(1), task=1)])
    assert stored(emulator) == [0]


def test_leaving_the_block_without_a_commit_aborts(emulator, table):
    with table.begin_write() as session:
        receipt = session.write(ids(1), task=0)
    eventually(lambda: emulator.open_write_sessions() == 0)
    with pytest.raises(ms.MaxStorageError, match="aborted"):
        session.commit([receipt])
    assert stored(emulator) == []


def test_a_session_is_resumed_by_its_id(emulator):
    table = ms.Table("t")
    new = {"create_if_not_exists": True, "schema": {"id": pl.Int64}}
    session_id = table.begin_write(partition="ds=1", **new).id
    table.resume_write(session_id, partition="ds=1").write(ids(2), task=0)
    table.resume_write(f" {session_id}\n").commit_closed_streams()
    assert stored(emulator, "t") == [(0, "1"), (1, "1")]
    with pytest.raises(ms.SessionExpiredError):
        table.resume_write("unknown").commit([])


def test_abort_does_not_pass_for_done_after_a_commit(table):
    session = table.begin_write()
    elsewhere = copy_of(session)
    session.commit([session.write(ids(1), task=0)])
    with pytest.raises(ValueError, match="had been committed"):
        session.abort()
    with pytest.raises(ms.ServiceError, match="has been committed"):
        elsewhere.abort()


def test_a_copy_does_not_claim_that_nothing_was_committed(emulator, table):
    session = table.begin_write()
    receipts = [session.write(ids(1), task=0)]
    session.commit(receipts)
    emulator.inject("expire_session", "TableCommitWriteSession")
    for _ in ("at the commit", "before it"):
        with pytest.raises(ms.SessionExpiredError) as failure:
            table.resume_write(session.id).commit(receipts)
        assert UNCHANGED not in str(failure.value)


def test_a_spoilt_list_of_streams_is_not_taken_for_an_empty_one(emulator, table):
    with table.begin_write() as session:
        receipt = session.write(ids(1), task=0)
        emulator.inject("deep_nesting", "TableGetWriteSession")
        assert session.closed_streams() == receipt.streams


def test_an_unanswered_commit_is_not_aborted_and_can_be_repeated(emulator, table):
    emulator.inject("reset", "TableCommitWriteSession", times=2)
    with table.begin_write() as session:
        receipts = [session.write(ids(1), task=0)]
        with pytest.raises(ms.CommitOutcomeUnknownError):
            session.connect(max_connections=2).commit(receipts)
    assert not emulator.requests("TableAbortWriteSession")
    assert session.commit(receipts).rows == 1
    assert stored(emulator) == [0]


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "upsert"},
        {"mode": "delete"},
        {"mode": "overwrite", "partition_overwrite": "dynamic"},
    ],
)
def test_what_needs_an_order_or_several_commits_is_refused(emulator, table, options):
    with pytest.raises(ValueError, match="several workers"):
        table.begin_write(**options)
    assert emulator.open_write_sessions() == 0
