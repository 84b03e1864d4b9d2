"""`sink_clickzetta` against the vendor's Python client, both into the loopback test server.

Each run is a new process, timed from the login to the end of the commit with its rows already in
memory. The server's own work is no client's, so it reads the files only afterwards. Its table is
then compared with the rows.
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1] / "py-polars-plugin" / "tests"))

import clickzetta_vendor
from clickzetta_server import Server

from polars_maxstorage.clickzetta import sink_clickzetta

COLUMNS = {
    "id": "bigint not null",
    **dict.fromkeys(["customer", "city", "status", "reference"], "string"),
    **dict.fromkeys(["price", "weight"], "double"),
}
Cost = dict[str, float]


def orders(rows: int) -> pl.DataFrame:
    def noise(seed: int) -> pl.Expr:
        return pl.col("id").hash(seed)

    return pl.select(id=pl.int_range(rows)).with_columns(
        customer=pl.format("customer-{}", noise(1) % 100_000),
        city=pl.format("city-{}", noise(2) % 500),
        status=pl.format("status-{}", noise(3) % 4),
        reference=noise(4).cast(pl.String),
        price=noise(5) % 1_000_000 / 100,
        weight=noise(6) / 2**64,
    )


def timed_sink(url: str, file: Path, mode: str) -> Cost:
    frame = pl.read_ipc(file.read_bytes())
    wall, cpu = time.perf_counter(), time.process_time()
    sink_clickzetta(frame, "orders", url=url, mode=mode)
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def postpone(queue: list[Callable[[], None]], statement: Callable[..., None], **parts: str) -> None:
    queue.append(partial(statement, **parts))


def run(contender: str, mode: str, frame: pl.DataFrame, file: Path) -> Cost:
    with Server() as server:
        table = server.create("orders", COLUMNS, primary_key=("id",))
        postponed: list[Callable[[], None]] = []
        for name in ("copy", "merge", "remove"):
            setattr(table, name, partial(postpone, postponed, getattr(table, name)))
        if contender == "ours":
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                cost = process.submit(timed_sink, server.url, file, mode).result()
        else:
            options = {"operation": mode, "record_keys": ["id"] if mode == "upsert" else None}
            order = {"table": "orders", "rows": str(file), "options": options}
            (cost,) = clickzetta_vendor.load(server.login, [order])
    for statement in postponed:
        statement()
    if not pl.DataFrame(table.rows).sort("id").equals(frame):
        sys.exit(f"the {mode} by {contender} left other rows than it was given")
    return {**cost, "bytes": sum(len(upload.body) for upload in server.seen("upload"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=3, help="of which the median counts")
    arguments = parser.parse_args()
    frame = orders(arguments.rows)

    print(f"| {frame.height:,} rows | `sink_clickzetta` | Vendor's client | Ratio |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        frame.write_ipc(file := Path(folder, "rows.arrow"), compat_level=pl.CompatLevel.oldest())
        for mode in ("append", "upsert"):
            runs = [
                [run(contender, mode, frame, file) for contender in ("ours", "vendor")]
                for _ in range(arguments.runs)
            ]
            ours, vendor = (
                sorted(costs, key=lambda cost: cost["wall"])[len(costs) // 2]
                for costs in zip(*runs, strict=True)
            )
            cells = [
                f"{cost['wall']:.2f} / {cost['cpu']:.2f} / {cost['bytes'] / 1e6:.0f}"
                for cost in (ours, vendor)
            ]
            ratio = vendor["wall"] / ours["wall"]
            print(f"| {mode} | {' | '.join(cells)} | **{ratio:.1f}x** |", flush=True)


if __name__ == "__main__":
    main()
