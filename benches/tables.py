"""The benchmark's data: TPC-H lineitem, and tables of other shapes from a seeded generator."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

CACHE = (
    Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "polars-maxstorage" / "data"
)
CHUNK_ROWS = 120_000


def tpch(table: str, form: str) -> Path:
    path = CACHE / f"{table}.{form}"
    if not path.exists():
        generator = Path(sys.executable).with_name("tpchgen-cli")
        command = [generator, form, "-s", "1", f"--tables={table}", f"--output-dir={CACHE}"]
        subprocess.run(command, check=True, capture_output=True)
    return path


def _lineitem() -> pl.DataFrame:
    return pl.read_parquet(tpch("lineitem", "parquet"))


def _wide() -> pl.DataFrame:
    random, rows = np.random.default_rng(1), 50_000
    kinds = [
        lambda: pl.Series(random.integers(0, 10_000, rows)),
        lambda: pl.Series(random.normal(size=rows)).round(2),
        lambda: "code-" + pl.Series(random.integers(0, 500, rows)).cast(pl.String),
    ]
    return pl.DataFrame({f"c{index}": kinds[index % 3]() for index in range(500)})


def _long_strings() -> pl.DataFrame:
    comments = _lineitem().select("l_comment").with_row_index("id")
    return comments.group_by(id=pl.col("id").cast(pl.Int64) // 400).agg(
        body=pl.col("l_comment").str.join(" ")
    )


def _floats() -> pl.DataFrame:
    random = np.random.default_rng(2)
    return pl.DataFrame({f"x{index}": random.random(3_000_000) for index in range(8)})


def _embeddings() -> pl.DataFrame:
    vectors = np.random.default_rng(3).normal(size=(60_000, 768)).astype(np.float32)
    return pl.select(id=pl.int_range(60_000), vector=pl.Series(vectors).arr.to_list())


def _nested() -> pl.DataFrame:
    item = pl.struct("l_partkey", "l_quantity", "l_shipdate", "l_shipmode")
    orders = _lineitem().head(2_500_000).group_by("l_orderkey", maintain_order=True)
    return orders.agg(items=item, comments="l_comment")


def _in_partitions(rows: int, partitions: int) -> pl.DataFrame:
    ds = (pl.col("l_partkey") % partitions).cast(pl.String).str.zfill(4)
    return _lineitem().head(rows).with_columns(ds=ds)


def _skewed() -> pl.DataFrame:
    """A hundredth of the rows, all next to each other, hold two thirds of the bytes."""
    frame = _lineitem().head(1_000_000).select("l_orderkey", "l_partkey", "l_comment")
    long = _long_strings().sort("id")["body"].head(10_000)
    return pl.concat(
        [frame[:600_000], frame[:10_000].with_columns(l_comment=long), frame[600_000:]]
    )


def _keyed() -> pl.DataFrame:
    return _lineitem().head(1_500_000).with_row_index("id").cast({"id": pl.Int64})


MAKERS: dict[str, Callable[[], pl.DataFrame]] = {
    "lineitem": _lineitem,
    "orders": lambda: pl.read_parquet(tpch("orders", "parquet")),
    "tiny": lambda: _lineitem().head(1000),
    "small": lambda: _lineitem().head(300_000),
    "wide": _wide,
    "long_strings": _long_strings,
    "floats": _floats,
    "embeddings": _embeddings,
    "nested": _nested,
    "skewed": _skewed,
    "many_partitions": lambda: _in_partitions(500_000, 5000),
    "dynamic": lambda: _in_partitions(1_500_000, 200),
    "keyed": _keyed,
}


def path(name: str) -> Path:
    file = CACHE / f"{name}.bench.parquet"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        MAKERS[name]().write_parquet(file, compression="lz4", row_group_size=CHUNK_ROWS)
    return file


def one_large_file(copies: int) -> Path:
    file = CACHE / f"lineitem_x{copies}.bench.parquet"
    if not file.exists():
        rows = pl.scan_parquet([tpch("lineitem", "parquet")] * copies)
        rows.sink_parquet(unfinished := file.with_suffix(".part"), row_group_size=CHUNK_ROWS)
        unfinished.rename(file)
    return file


def load(name: str) -> pl.DataFrame:
    return pl.read_parquet(path(name))


def fingerprint(frame: pl.DataFrame | pl.LazyFrame) -> list[int]:
    """The same for frames with the same rows, in any order."""
    hashes = pl.struct(pl.all()).hash() % 2**32
    return list(frame.lazy().select(rows=pl.len(), hashes=hashes.sum()).collect().row(0))
