"""Times the less common calls on a small and a large input. Prints a Markdown table."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
import tables
from workloads import METERED

import polars_maxstorage as ms
from polars_maxstorage.testing import Emulator

SIZES = (1_000, 1_000_000)
BLOB_BYTES = 100_000
ROWS_PER_BLOB = 1_000

# A name, a job, and the count that the job must return.
Step = tuple[str, Callable[[], int], int]


def steps(rows: int, options: dict[str, Any]) -> Iterator[Step]:
    """In order: each step may use the tables of those before it."""
    frame = tables.load("keyed").head(rows)
    blobs = pl.DataFrame({"data": [os.urandom(BLOB_BYTES) for _ in range(rows // ROWS_PER_BLOB)]})

    def create(name: str, like: pl.DataFrame, **shape: Any) -> ms.Table:
        ms.sink_maxstorage(like.clear(), name, create_if_not_exists=True, **shape, **options)
        return ms.Table(name, **options)

    def height(table: str, **controls: Any) -> int:
        return ms.scan_maxstorage(table, **controls, **options).collect().height

    plain = create("plain", frame)
    cdc = {"properties": {"acid.cdc.mode.enable": True}}
    delta = create("delta", frame, mode="upsert", primary_key="id", table_options=cdc)
    create("photos", blobs, table_options={"column_types": {"data": "blob"}})
    ms.sink_maxstorage(frame, "delta", mode="upsert", **options)

    def shared() -> int:
        session = plain.begin_write()
        return session.commit([session.write(frame, task="only")]).rows

    def stream() -> int:
        with plain.stream_writer() as writer:
            writer.write(frame)
            return writer.flush().rows

    def fetch() -> int:
        photos = ms.scan_maxstorage("photos", **options)
        return photos.select(ms.fetch_blobs("data", **options).bin.size().sum()).collect().item()

    def query() -> int:
        return ms.scan_maxstorage_query("SELECT * FROM plain", **options).collect().height

    yield "`begin_write`, one task, commit", shared, rows
    yield "`scan_maxstorage_query`", query, rows
    yield (
        "`plan_scan`, and a scan by `session_id`",
        lambda: height("plain", session_id=plain.plan_scan().session_id),
        rows,
    )
    yield '`split_mode="size"`', lambda: height("plain", split_mode="size"), rows
    yield "`count_rows`", plain.count_rows, rows
    yield "`preview(1000)`", lambda: plain.preview(1000).height, 1000
    yield "`stream_writer`, write and flush", stream, rows
    yield '`changes="cdc"`', lambda: height("delta", changes="cdc"), rows
    yield '`split_mode="bucket"`', lambda: height("delta", split_mode="bucket"), rows
    yield "`latest_version`", delta.latest_version, 3
    yield "Sink of blobs", lambda: ms.sink_maxstorage(blobs, "photos", **options).rows, blobs.height
    yield "`fetch_blobs`", fetch, blobs.height * BLOB_BYTES


def main() -> None:
    seconds: dict[str, list[str]] = {}
    for rows in SIZES:
        with Emulator(**METERED) as emulator:
            for name, job, expected in steps(rows, {"storage_options": emulator.storage_options}):
                started = time.perf_counter()
                if (count := job()) != expected:
                    raise SystemExit(f"{name} gave {count}, not {expected}")
                seconds.setdefault(name, []).append(f"{time.perf_counter() - started:.2f}")
    print("| Call | " + " | ".join(f"{rows:,} rows" for rows in SIZES) + " |\n|---|---|---|")
    for name, times in seconds.items():
        print(f"| {name} | {' | '.join(times)} |")


if __name__ == "__main__":
    main()
