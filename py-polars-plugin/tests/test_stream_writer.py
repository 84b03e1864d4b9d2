"""Streaming writes, which have no commit."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest
from harness import QUICK, eventually, ids, make_ids, run_child, stored

import polars_maxstorage as ms


@pytest.fixture
def table(emulator):
    make_ids(emulator)
    return ms.Table("ids", storage_options=QUICK)


def test_flush_returns_once_the_rows_are_visible(emulator, table):
    emulator.configure(streaming_delay_ms=150)
    with table.stream_writer() as writer:
        writer.write(ids(2))
        assert stored(emulator) == []
        result = writer.flush()
        assert stored(emulator) == [0, 1]
        assert result.bytes_sent == emulator.requests("TableWrite")[0].bytes_in
        writer.write(ids(1, 2).lazy().cast(pl.Int8))
    assert stored(emulator) == [0, 1, 2]
    assert (writer.rows, writer.bytes_sent > result.bytes_sent) == (3, True)
    with pytest.raises(ValueError, match="closed"):
        writer.write(ids(1))


def test_version_2_flushes_without_asking_what_it_cannot_tell(emulator, table):
    emulator.configure(api_versions=[2])
    with table.stream_writer() as writer:
        writer.write(ids(2))
    assert stored(emulator) == [0, 1]
    assert not emulator.requests("TableGetWriteSession")


def test_rows_that_stay_invisible_are_not_to_be_written_again(emulator, table):
    emulator.configure(streaming_delay_ms=60_000)
    writer = table.stream_writer(storage_options={"session_timeout": 0.05})
    writer.write(ids(1))
    with pytest.raises(ms.ServiceError, match="do not write them again"):
        writer.close()


def test_a_full_buffer_goes_out_by_itself(emulator, table):
    with table.stream_writer(buffer_size=8000) as writer:
        writer.write(ids(5000))
        eventually(lambda: stored(emulator))
    assert stored(emulator) == list(range(5000))


def test_manual_flush_holds_everything_back(emulator, table):
    with table.stream_writer(buffer_size=8000, auto_flush=False) as writer:
        writer.write(ids(5000))
        assert table.count_rows() == 0
        assert not emulator.requests("TableWrite")
    assert stored(emulator) == list(range(5000))
    assert max(write.bytes_in for write in emulator.requests("TableWrite")) < 20_000


def test_background_flushes(emulator, table):
    with table.stream_writer(flush_interval=timedelta(milliseconds=20)) as writer:
        writer.write(ids(1))
        eventually(lambda: stored(emulator) == [0])
    with table.stream_writer() as writer:
        writer.write(ids(1, 1))
        writer.flush_in_background()
        eventually(lambda: stored(emulator) == [0, 1])


def test_an_exception_in_the_block_sends_nothing_more(emulator, table):
    def fail():
        with table.stream_writer() as writer:
            writer.write(ids(1))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert not emulator.requests("TableWrite")


@pytest.mark.slow
def test_a_writer_that_is_never_closed_loses_no_rows(emulator, table):
    table.stream_writer().write(ids(1))
    run_child("writer = ms.Table('ids').stream_writer(); writer.write(pl.DataFrame({'id': [1]}))")
    assert stored(emulator) == [0, 1]


def test_named_and_dynamic_partitions(emulator):
    emulator.execute("CREATE TABLE t (id BIGINT) PARTITIONED BY (a STRING, b INT)")
    frame = ids(40).with_columns(b=pl.col("id"))
    with ms.Table("t").stream_writer(partition={"a": "x"}) as writer:
        writer.write(frame)
        assert len(writer.flush().partitions) == 40
    with ms.Table("t").stream_writer(partition="a=y/b=1") as writer:
        writer.write(ids(1, 40))
    assert stored(emulator, "t") == [(n, "x", n) for n in range(40)] + [(40, "y", 1)]


@pytest.mark.parametrize("realtime", [False, True])
def test_upserts_keep_their_order(emulator, realtime):
    emulator.execute(
        "CREATE TABLE t (id BIGINT NOT NULL, v BIGINT, PRIMARY KEY(id)) "
        "TBLPROPERTIES ('transactional'='true')"
    )
    emulator.inject("stall", "TableWrite", ms=50)
    with ms.Table("t").stream_writer(mode="upsert", realtime=realtime) as writer:
        for value in range(5):
            writer.write(pl.DataFrame({"id": [7], "v": [value]}))
            writer.flush_in_background()
    assert stored(emulator, "t") == [(7, 4)]
    mode = emulator.requests("TableWrite")[0].query["WriteMode"]
    assert mode == ("StreamingRealtime" if realtime else "Streaming")


def test_threads_can_share_a_writer(emulator, table):
    with table.stream_writer(buffer_size=2000) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writer.write(ids(100, n * 100)), range(20)))
    assert stored(emulator) == list(range(2000))


def test_a_refused_frame_gives_no_row_and_the_writer_goes_on(emulator, table):
    with table.stream_writer(buffer_size=800) as writer:
        with pytest.raises(ms.InvalidValueError, match="row 1000"):
            writer.write(pl.DataFrame({"id": [*range(1000), -(2**63)]}))
        with pytest.raises(ms.SchemaMismatchError):
            writer.write(pl.DataFrame({"other": [1]}))
        writer.write(ids(1))
    assert stored(emulator) == [0]


def test_a_throttled_request_is_repeated(emulator, table):
    emulator.inject("status", "TableWrite", times=3, status=429, code="QPSExceeded", message="")
    with table.stream_writer() as writer:
        writer.write(ids(2))
    assert stored(emulator) == [0, 1]


@pytest.mark.parametrize("arrived", [False, True])
@pytest.mark.parametrize(("kind", "details"), [("reset", {}), ("gateway_html", {"status": 504})])
def test_an_unanswered_request_is_never_repeated(emulator, table, arrived, kind, details):
    emulator.inject(kind, "TableWrite", skip=1, after_effect=arrived, **details)
    writer = table.stream_writer()
    writer.write(ids(2))
    writer.flush()
    writer.write(ids(1, 2))
    with pytest.raises(ms.CommitOutcomeUnknownError, match="2 rows were accepted before"):
        writer.flush()
    with pytest.raises(ms.CommitOutcomeUnknownError):
        writer.write(ids(1, 3))
    with pytest.raises(ms.CommitOutcomeUnknownError):
        writer.close()
    assert stored(emulator) == [0, 1, 2][: 2 + arrived]


def test_a_failure_in_the_background_is_raised_on_leaving(emulator, table):
    writer = table.stream_writer(flush_interval=0.01)
    emulator.execute("ALTER TABLE ids ADD COLUMNS (note STRING)")
    writer.write(ids(1))
    eventually(lambda: emulator.requests("TableWrite"))
    with pytest.raises(ms.TableChangedError):
        writer.close()


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "overwrite"},
        {"create_if_not_exists": True},
        {"flush_interval": 0},
        {"flush_interval": float("nan")},
    ],
)
def test_what_a_stream_cannot_do_is_refused(table, options):
    with pytest.raises(ValueError, match=r"neither overwrite nor create|must be positive"):
        table.stream_writer(**options)
