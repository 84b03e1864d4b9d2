"""The rows of the benchmark."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from queries import QUERIES

METERED = {"bytes_per_second": 10_000_000, "latency_ms": 20}
UNMETERED = {"bytes_per_second": None, "latency_ms": 0}
UNCOMPRESSED = {"compression": "uncompressed"}
# Ten copies of lineitem.
HUGE = "lineitem_x10"


@dataclass(frozen=True)
class Workload:
    name: str
    # A query, a write mode, or a streaming job.
    job: str
    sources: tuple[str, ...] = ("lineitem",)
    link: dict[str, Any] = field(default_factory=lambda: METERED)
    # Ours. Empty unless the row's name says otherwise.
    settings: dict[str, Any] = field(default_factory=dict)
    # Whether PyODPS as documented, and our Rust API, run too.
    headline: bool = False
    # PyODPS's settings, where it has one shortest way and nothing to tune.
    shortest: dict[str, Any] | None = None
    fault: dict[str, Any] | None = None
    whole_body: bool = False

    @property
    def direction(self) -> str:
        return "read" if self.job in QUERIES else "write"


def _both(name: str, source: str) -> list[Workload]:
    return [
        Workload(f"{name}, read", "all", (source,)),
        Workload(f"{name}, write", "overwrite", (source,)),
    ]


_ONE_WRITER = {"threads": 1, "buffer_mb": 64, "batch_rows": 20_000, "codec": "lz4"}
_LARGE_BUFFER = {"storage_options": {"max_buffer_bytes": 768 << 20}}
_STRAGGLER = {"kind": "slow", "action": "TableRead", "skip": 8, "bytes_per_second": 500_000}

RACES = [
    Workload("lineitem, read", "all", headline=True),
    Workload("lineitem, write", "overwrite", headline=True),
    Workload(
        "lineitem, read, unmetered", "all", link=UNMETERED, settings=UNCOMPRESSED, headline=True
    ),
    Workload(
        "lineitem, write, unmetered",
        "overwrite",
        link=UNMETERED,
        settings=UNCOMPRESSED,
        headline=True,
    ),
    Workload("lineitem, read, whole-body replies", "all", whole_body=True),
    Workload("TPC-H Q1", "q1"),
    Workload("TPC-H Q1, buffer of 768 MiB", "q1", settings=_LARGE_BUFFER),
    Workload("TPC-H Q6", "q6"),
    Workload("1,000 rows, read", "all", ("tiny",), shortest={"preview": True}),
    Workload("1,000 rows, write", "overwrite", ("tiny",), shortest=_ONE_WRITER),
    Workload("head(10)", "head", (HUGE,), shortest={}),
    Workload("len()", "len", (HUGE,), shortest={}),
    *_both("500 columns", "wide"),
    *_both("Long strings", "long_strings"),
    *_both("Random floats", "floats"),
    *_both("Embeddings", "embeddings"),
    *_both("Nested types", "nested"),
    *_both("50 MB table", "small"),
    Workload("5,000 partitions, read", "all", ("many_partitions",)),
    Workload("Skewed splits", "all", ("skewed",)),
    Workload("One straggling connection", "all", fault=_STRAGGLER),
    Workload("Filtered scan", "range"),
    Workload("200 dynamic partitions", "dynamic", ("dynamic",)),
    Workload("Upsert", "upsert", ("keyed",)),
    Workload("Two scans joined", "join", ("lineitem", "orders")),
]

# Name, contender, job. Each runs over lineitem and over ten times as much.
STREAMING = [
    ("Python: aggregate over a scan", "ours", "aggregate"),
    ("Python: scan to Parquet", "ours", "to_parquet"),
    ("Python: CSV to sink", "ours", "from_csv"),
    ("Python: Parquet to sink", "ours", "from_one_parquet"),
    ("Python: Parquet to sink, one file and ten", "ours", "from_parquet"),
    ("Polars alone: the same files to a consumer that drops the rows", "ours", "to_nowhere"),
    ("Rust: batch iterator", "rust", "iterate"),
    ("Rust: LazyFrame to sink", "rust", "stream"),
]
