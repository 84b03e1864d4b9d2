"""`scan_hudi` against hudi-rs's own reader into Polars. Prints a Markdown table.

Usage: python benches/hudi_scan.py
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from hudi import HudiReadOptions, HudiTable
from polars.testing import assert_frame_equal

from polars_maxstorage.hudi import scan_hudi

sys.path.append(str(Path(__file__).parents[1] / "py-polars-plugin/tests"))
from hudi_writer import TableWriter

COLUMNS = ["id", "rider", "note", "fare", "day"]
# Rows, and files: one in each partition.
SHAPES = [(1_000, 2), (100_000, 8), (4_000_000, 8), (1_000_000, 500)]
LEAST_RUNS, LEAST_SECONDS = 3, 2.0
Reader = Callable[[], pl.DataFrame]


def make_table(path: Path, rows: int, files: int, merge_on_read: bool) -> str:
    """With `merge_on_read`, an Avro log updates every 20th row of each file."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"id": np.arange(rows), "fare": random.random(rows).round(2)}).select(
        "id",
        rider=pl.format("rider-{}", pl.col("id").hash(1) % 5000),
        note=pl.format("trip {} of the day", pl.col("id").hash(2) % 10**9),
        fare="fare",
        day=pl.col("id") * files // rows,
    )
    groups = frame.partition_by("day", as_dict=True)
    parts = {(f"day={day}", f"file{day}-0"): part for (day,), part in groups.items()}
    writer = TableWriter(path, partition_by=["day"], merge_on_read=merge_on_read)
    writer.commit(parts)
    if merge_on_read:
        updates = {k: p.gather_every(20).with_columns(fare=-1.0) for k, p in parts.items()}
        writer.commit(updates, as_logs=True)
    return str(path)


def readers(path: str, ids_below: int | None) -> list[Reader]:
    """Ours, then hudi-rs's two ways. All open the table, and push the columns and the filter."""
    filters = [] if ids_below is None else [("id", "<", str(ids_below))]
    options = HudiReadOptions(filters=filters, projection=COLUMNS).with_batch_size(65_536)

    def ours() -> pl.DataFrame:
        table = scan_hudi(path)
        return (table if ids_below is None else table.filter(pl.col("id") < ids_below)).collect()

    return [
        ours,
        lambda: pl.concat(map(pl.DataFrame, HudiTable(path).read(options))),
        lambda: pl.concat(map(pl.DataFrame, HudiTable(path).read_stream(options))),
    ]


def race(contenders: list[Reader]) -> list[float]:
    """The best time of each, from runs in turns."""
    ours, *others = (read().sort("id") for read in contenders)
    for theirs in others:
        assert_frame_equal(ours, theirs)
    rounds, started = [], time.perf_counter()
    while len(rounds) < LEAST_RUNS or time.perf_counter() - started < LEAST_SECONDS:
        rounds.append([seconds(read) for read in contenders])
    return [min(times) for times in zip(*rounds, strict=True)]


def seconds(read: Reader) -> float:
    started = time.perf_counter()
    read()
    return time.perf_counter() - started


def main() -> None:
    print("| Table | Rows | Files | Query | `scan_hudi` | `read` | `read_stream` | Ratio |")
    print("|---" * 8 + "|")
    for kind in ("copy-on-write", "merge-on-read"):
        for rows, files in SHAPES:
            with tempfile.TemporaryDirectory() as folder:
                path = make_table(Path(folder, "table"), rows, files, kind == "merge-on-read")
                queries = {"all": None} | ({"`id < 1000`": 1000} if rows > 10**6 else {})
                for query, ids_below in queries.items():
                    ours, *theirs = race(readers(path, ids_below))
                    times = " | ".join(f"{each * 1000:,.1f}" for each in (ours, *theirs))
                    cells = f"{kind} | {rows:,} | {files} | {query} | {times}"
                    print(f"| {cells} | **{min(theirs) / ours:.1f}x** |", flush=True)


if __name__ == "__main__":
    main()
