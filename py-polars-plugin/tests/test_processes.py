"""Ctrl-C, an exit, a killed process, and a fork."""

import os
import signal

import pytest
from harness import UNCHANGED, child, eventually, make_ids, run_child, stored, struck

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs signals")]

FRAME = "pl.select(id=pl.int_range(400_000))"
SMALL = "buffer_size=80_000, storage_options={'max_buffer_bytes': 1 << 18}"


def interrupt(emulator, action, statement, tidied=lambda: True):
    """What `statement` raises when Ctrl-C comes while the service is silent about `action`."""
    emulator.inject("stall", action, ms=600_000, times=10_000)
    # The child outlives its error, so that on a loaded machine its clean-up still goes out.
    with child(f"import atexit, sys; atexit.register(sys.stdin.read)\n{statement}") as process:
        eventually(lambda: struck(emulator), seconds=60)
        process.send_signal(signal.SIGINT)
        eventually(tidied)
        # The margin is for a loaded machine. The service's silence lasts far longer.
        return process.communicate(timeout=15)[1].rpartition("Traceback")[2]


@pytest.mark.parametrize(
    ("frame", "action"),
    [
        (FRAME, "TableCreateWriteStream"),
        (FRAME, "TableWrite"),
        (FRAME, "TableCloseWriteStream"),
        (f"{FRAME}.lazy()", "TableWrite"),
        ("ms.scan_maxstorage('ids')", "TableRead"),
    ],
)
def test_ctrl_c_aborts_a_sink(emulator, frame, action):
    make_ids(emulator, 3)
    statement = f"{frame}.maxstorage.sink('ids', {SMALL})"
    raised = interrupt(emulator, action, statement, lambda: emulator.open_write_sessions() == 0)
    assert "KeyboardInterrupt" in raised
    assert stored(emulator) == [0, 1, 2]


@pytest.mark.parametrize(
    "statement",
    [
        f"{FRAME}.maxstorage.sink('ids')",
        "with ms.Table('ids').begin_write() as session: session.commit([])",
    ],
)
def test_ctrl_c_during_the_commit_is_an_unknown_outcome(emulator, statement):
    make_ids(emulator)
    raised = interrupt(emulator, "TableCommitWriteSession", statement)
    assert "CommitOutcomeUnknownError" in raised
    assert UNCHANGED not in raised
    assert not emulator.requests("TableAbortWriteSession")


@pytest.mark.parametrize("action", ["GetTable", "TableCreateReadSession", "TableRead"])
def test_ctrl_c_stops_a_scan(emulator, action):
    make_ids(emulator, 3)
    assert "KeyboardInterrupt" in interrupt(emulator, action, "ms.scan_maxstorage('ids').collect()")


def test_ctrl_c_cancels_a_statement(emulator):
    make_ids(emulator)
    emulator.configure(sql_duration_ms=600_000)
    statement = "ms.scan_maxstorage_query('SELECT id FROM ids')"
    raised = interrupt(
        emulator, "GetInstance", statement, lambda: emulator.requests("CancelInstance")
    )
    assert "KeyboardInterrupt" in raised


def test_ctrl_c_stops_a_flush(emulator):
    make_ids(emulator)
    statement = f"with ms.Table('ids').stream_writer() as writer: writer.write({FRAME})"
    assert "KeyboardInterrupt" in interrupt(emulator, "TableWrite", statement)


def test_a_process_may_end_as_soon_as_its_query_has_enough_rows(emulator):
    make_ids(emulator, 1000)
    output, errors = run_child("""
        import sys, time
        from polars_maxstorage._table_source import TableSource

        # The pauses make sure that Polars is still in the source when the shutdown begins.
        def slowly(*arguments, read=TableSource.read, sleep=time.sleep):
            try:
                for frame in read(*arguments):
                    sleep(0.2)
                    yield frame
            finally:
                sleep(0.2)

        class SlowShutdown:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)

        TableSource.read, sys.last_to_go = slowly, SlowShutdown()
        scan = ms.scan_maxstorage("ids", split_rows=10)
        print(scan.filter(pl.col("id") % 2 == 1).head(1).collect(engine="streaming").item())
    """)
    assert (output, errors) == ("1\n", "")


def test_a_killed_process_leaves_the_table_as_it_was(emulator):
    make_ids(emulator, 3)
    emulator.inject("stall", "TableCloseWriteStream", ms=600_000)
    with child(f"{FRAME}.maxstorage.sink('ids', mode='overwrite', {SMALL})") as process:
        eventually(lambda: struck(emulator), seconds=60)
        process.kill()
        process.wait()
    assert sum(write.rows for write in emulator.requests("TableWrite")) == 400_000
    assert stored(emulator) == [0, 1, 2]


def test_a_forked_child_fails_at_once_with_advice_and_harms_nothing(emulator):
    make_ids(emulator, 3)
    output, errors = run_child("""
        import os, signal
        table = ms.Table("ids")
        ms.scan_maxstorage(table).collect()
        session, stream = table.begin_write(), table.stream_writer()
        receipt = session.write(pl.DataFrame({"id": [3]}), task=0)
        stream.write(pl.DataFrame({"id": [4]}))
        if os.fork() == 0:
            signal.alarm(30)
            for call in (table.count_rows, lambda: ms.scan_maxstorage("ids"), stream.flush):
                try:
                    call()
                except ms.UnsupportedError as error:
                    print(error)
            del session, stream, call
            os._exit(0)
        assert os.wait()[1] == 0
        session.commit([receipt])
        stream.close()
    """)
    assert output.count('"spawn"') == 3
    assert "Traceback" not in errors
    assert stored(emulator) == [0, 1, 2, 3, 4]


def test_a_fork_before_first_use_works(emulator):
    make_ids(emulator, 3)
    output, _ = run_child("""
        import os, signal
        if os.fork() == 0:
            signal.alarm(30)
            print(ms.Table("ids").count_rows())
        else:
            os.wait()
    """)
    assert output == "3\n"
