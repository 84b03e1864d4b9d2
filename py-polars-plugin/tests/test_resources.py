"""Memory, threads and sockets do not grow with the job."""

import json
import sys

import polars as pl
import pytest
from harness import make_ids, run_child

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def test_200_calls_of_head_leave_nothing_behind(emulator):
    make_ids(emulator, 1000)
    output, _ = run_child("""
        import json, psutil
        process = psutil.Process()
        for calls in (40, 160):
            for _ in range(calls):
                assert ms.scan_maxstorage("ids").head(1).collect().item() == 0
            print(json.dumps([process.memory_info().rss, process.num_threads(), process.num_fds()]))
    """)
    early, late = map(json.loads, output.splitlines())
    memory, threads, sockets = (after - before for before, after in zip(early, late, strict=True))
    assert memory < 32 << 20
    assert threads < 16
    assert sockets < 16


@pytest.mark.parametrize("partitions", [1, 200])
def test_a_larger_file_to_a_slow_server_needs_no_more_memory(
    emulator, partitions, tmp_path, monkeypatch
):
    monkeypatch.setenv("POLARS_MAX_THREADS", "2")
    emulator.configure(latency_ms=20, benchmark=True)
    emulator.execute("CREATE TABLE t (id BIGINT, body STRING) PARTITIONED BY (ds BIGINT)")
    file = tmp_path / "16MB.parquet"
    number = pl.int_range(16_000)
    body = number.cast(pl.String).str.pad_end(1000, "x")
    pl.select(id=number, body=body, ds=number % partitions).write_parquet(file)

    def peak_megabytes(copies):
        output, _ = run_child(f"""
            query = pl.scan_parquet([{str(file)!r}] * {copies})
            result = query.maxstorage.sink("t", storage_options={{"max_buffer_bytes": 16 << 20}})
            assert result.rows == 16_000 * {copies}
            print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        """)
        return int(output) / 1000

    # The input grows by 768 MB.
    assert peak_megabytes(64) - peak_megabytes(16) < 200
