"""One timed run of one contender, in a process of its own. The order comes as JSON."""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
import tables
from queries import QUERIES

Job = Callable[[], pl.DataFrame | None]
# About our sink's pace. A consumer that takes no time would keep Polars' queues empty.
SINK_ROWS_PER_SECOND = 5e6


def ours(order: dict[str, Any]) -> Job:
    import polars_maxstorage as ms

    connection = order["storage_options"] | order["settings"].get("storage_options", {})
    options = {**order["settings"], "storage_options": connection}
    name, sources = order["job"], order["sources"]

    def scans() -> list[pl.LazyFrame]:
        return [ms.scan_maxstorage(source, **options) for source in sources]

    def sink(frame: pl.DataFrame | pl.LazyFrame) -> None:
        mode = {"dynamic": "append", "upsert": "upsert"}.get(name, "overwrite")
        ms.sink_maxstorage(frame, order["target"], mode=mode, **options)

    def files(form: str) -> list[Path]:
        return [tables.tpch("lineitem", form)] * order["repeats"]

    def to_parquet() -> pl.DataFrame:
        with tempfile.TemporaryDirectory(dir=tables.CACHE) as folder:
            scans()[0].sink_parquet(file := Path(folder) / "out.parquet", compression="lz4")
            return pl.scan_parquet(file).select(pl.len()).collect()

    def to_nowhere() -> pl.DataFrame:
        heights = []

        def drop(frame: pl.DataFrame) -> None:
            heights.append(frame.height)
            time.sleep(frame.height / SINK_ROWS_PER_SECOND)

        pl.scan_parquet(files("parquet")).sink_batches(drop, engine="streaming")
        return pl.select(len=pl.lit(sum(heights), pl.get_index_type()))

    if name in QUERIES:
        # Imports are timed for neither contender. PyODPS loads these when it is imported, and
        # Polars, where they are installed, in its first external scan.
        import pandas  # noqa: F401
        import pyarrow.compute  # noqa: F401

        return lambda: QUERIES[name].run(*scans()).collect()
    if name == "to_parquet":
        return to_parquet
    if name == "to_nowhere":
        return to_nowhere
    if name == "from_one_parquet":
        return lambda: sink(pl.scan_parquet(tables.one_large_file(order["repeats"])))
    if name in ("from_csv", "from_parquet"):
        paths = files(name.removeprefix("from_"))
        schema = pl.read_parquet_schema(tables.path("lineitem"))
        query = pl.scan_csv(paths, schema=schema) if name == "from_csv" else pl.scan_parquet(paths)
        return lambda: sink(query)
    frame = tables.load(sources[0])
    return lambda: sink(frame)


def pyodps(order: dict[str, Any]) -> Job:
    from pyodps_jobs import PyOdps

    def connect() -> PyOdps:
        return PyOdps(order["storage_options"], order["settings"])

    name, sources = order["job"], order["sources"]
    if name in QUERIES:
        return lambda: connect().query(name, sources, order["row_bytes"])
    frame = tables.load(sources[0])
    return lambda: connect().write(frame, order["target"], name)


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def main() -> None:
    order = json.loads(sys.argv[1])
    job = (ours if order["contender"] == "ours" else pyodps)(order)
    # Polars starts its threads once in a process, for whichever library calls it first.
    pl.LazyFrame({"a": [1]}).filter(pl.col("a") > 0).collect()

    input("ready\n")
    wall, cpu = time.perf_counter(), time.process_time()
    result = job()
    taken = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    print(json.dumps({**taken, "peak": peak_bytes()}))
    if result is not None and order["checked"]:
        print(json.dumps(tables.fingerprint(result)))


if __name__ == "__main__":
    main()
