"""Ray Data's throughput on the metered link as workers are added. Prints a Markdown table.

Usage: python benches/ray_scaling.py
"""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import psutil

sys.path.append(str(Path(__file__).parents[1] / "py-polars-plugin/tests"))
from ray_cluster import local_cluster

from polars_maxstorage.ray import read_maxstorage, write_maxstorage
from polars_maxstorage.testing import Emulator

ROWS = 24_000_000
# Workers, and the connections of each.
SHAPES = [(1, 8), (2, 8), (4, 8), (8, 8), (8, 16), (8, 32)]
TASKS = 8
# A shorter run is noisy, and is made twice.
LONG_SECONDS = 5


def make_frame() -> pl.DataFrame:
    random = np.random.default_rng(0)
    columns = {"id": np.arange(ROWS), "user": random.integers(0, 10**7, ROWS)}
    frame = pl.DataFrame(columns | {name: random.random(ROWS) for name in "xyz"})
    return frame.with_columns(page=pl.format("/shop/item/{}", pl.col("user") % 50_000))


def measure(emulator: Emulator, action: str, job: Callable[[], int]) -> str:
    """The cells for the best run: seconds, MB/s on the wire, and the machine's CPU use."""
    runs = []
    for _ in range(2):
        emulator.execute("TRUNCATE TABLE target")
        emulator.clear_requests()
        psutil.cpu_percent()
        started = time.perf_counter()
        rows = job()
        runs.append((time.perf_counter() - started, psutil.cpu_percent()))
        assert rows == ROWS
        if runs[0][0] > LONG_SECONDS:
            break
    seconds, cpu = min(runs)
    wire = sum(request.bytes_in + request.bytes_out for request in emulator.requests(action))
    return f"{seconds:.1f} | {wire / 1e6 / seconds:.0f} | {cpu:.0f}%"


def race(emulator: Emulator, workers: int, each: int) -> str:
    keys = {"storage_options": emulator.storage_options}
    shape = {"concurrency": workers, "max_connections": workers * each, **keys}
    held = read_maxstorage("source", override_num_blocks=TASKS, **keys).materialize()

    def read() -> int:
        return read_maxstorage("source", override_num_blocks=TASKS, **shape).materialize().count()

    def write() -> int:
        return write_maxstorage(held, "target", **shape).rows

    return f"{measure(emulator, 'TableRead', read)} | {measure(emulator, 'TableWrite', write)}"


def main() -> None:
    metered = Emulator(benchmark=True, bytes_per_second=10_000_000, latency_ms=20)
    # More slots than cores, since a worker with few connections mostly waits.
    with metered as emulator, local_cluster(cpus=TASKS, store_bytes=6 << 30):
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        for name in ("source", "target"):
            columns = "id BIGINT, user BIGINT, x DOUBLE, y DOUBLE, z DOUBLE, page STRING"
            emulator.execute(f"CREATE TABLE {name} ({columns})")
        emulator.insert("source", make_frame())
        race(emulator, *SHAPES[-1])  # Starts the workers.
        print("| Workers | Connections | Read, s | MB/s | CPU | Write, s | MB/s | CPU |")
        print("|---" * 8 + "|")
        for workers, each in SHAPES:
            print(f"| {workers} | {workers * each} | {race(emulator, workers, each)} |", flush=True)


if __name__ == "__main__":
    main()
