"""Bulk loads into ClickZetta Lakehouse.

Example:
    >>> from polars_maxstorage.clickzetta import sink_clickzetta
    >>> sink_clickzetta(pl.LazyFrame({"id": [1], "city": ["Oslo"]}), "orders", url=url).rows
    1
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import polars as pl

from polars_maxstorage import _native
from polars_maxstorage._connection import _as_text
from polars_maxstorage._feed import aborting, feed
from polars_maxstorage._frames import empty_like, exportable
from polars_maxstorage._options import PartitionSpec, check_keywords, encode

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["LoadOptions", "LoadResult", "sink_clickzetta"]


class LoadOptions(TypedDict, total=False):
    """The keyword arguments of `sink_clickzetta`.

    Attributes:
        mode: What happens to the rows that are there. `"append"` by default.
        partition: Values that every row gets in these partition columns. Not for an overwrite.
        record_keys: The columns by which an upsert matches rows, in place of the primary key.
        partial_update_columns: The only columns that an upsert changes in rows that are there.
        missing_columns: `"insert"` writes nulls for columns that the frame lacks.
        extra_columns: `"ignore"` leaves out columns that the table lacks or computes.
        time_zone: The zone in which naive times are read for a `timestamp_ltz` column.
        file_size: The bytes of rows in one file, before compression.
        max_connections: The most files in flight. 8 by default.
        prefer_internal_endpoint: Upload to addresses that work only inside the service's cloud.
        progress: Whether to show a bar with rows and rate on standard error.
        storage_options: `max_retries`, `retry_delay`, `connect_timeout`, `read_timeout`,
            `session_timeout` (the longest wait for a job) and `max_buffer_bytes`.

    Example:
        >>> options = LoadOptions(mode="upsert", record_keys="id")
        >>> moved = pl.DataFrame({"id": [1], "city": ["Rome"]})
        >>> sink_clickzetta(moved, "orders", url=url, **options).rows
        1
    """

    mode: Literal["append", "overwrite", "upsert"]
    partition: PartitionSpec | None
    record_keys: str | Sequence[str] | None
    partial_update_columns: str | Sequence[str] | None
    missing_columns: Literal["raise", "insert"]
    extra_columns: Literal["raise", "ignore"]
    time_zone: str | None
    file_size: int | None
    max_connections: int | None
    prefer_internal_endpoint: bool
    progress: bool
    storage_options: Mapping[str, Any] | None


@dataclass(frozen=True)
class LoadResult:
    """What a load has done.

    Attributes:
        rows: The rows that were loaded.
        bytes_sent: The size of their Parquet files.
        files: The number of those files.
        job_id: The job that committed them, or `None` if there was nothing to do.

    Example:
        >>> result = sink_clickzetta(pl.DataFrame({"id": 2, "city": "Oslo"}), "orders", url=url)
        >>> result.rows, result.files
        (1, 1)
    """

    rows: int
    bytes_sent: int
    files: int
    job_id: str | None


def sink_clickzetta(
    frame: pl.DataFrame | pl.LazyFrame, target: str, *, url: str, **options: Unpack[LoadOptions]
) -> LoadResult:
    """Load a frame into an existing ClickZetta table, as Parquet files and one commit.

    Columns are matched by name, in any order and letter case, and converted where no value
    changes. A LazyFrame is streamed in bounded memory. After any error the table is as it was,
    unless the error is a `CommitOutcomeUnknownError`, whose `request_id` is the commit's job.

    Args:
        frame: The rows.
        target: `table`, `schema.table` or `workspace.schema.table`.
        url: `clickzetta://user:password@instance.host/workspace?virtualcluster=name`, or the
            vendor's JDBC or Go form.
        **options: See `LoadOptions`.

    Example:
        >>> frame = pl.DataFrame({"id": [1, 2], "city": ["Oslo", "Hangzhou"]})
        >>> sink_clickzetta(frame, "public.orders", url=url, mode="overwrite").rows
        2
    """
    arguments = check_keywords(options, LoadOptions)
    for name, text in (("target", target), ("url", url)):
        if not isinstance(text, str):
            raise TypeError(f"{name} must be a string, not {type(text).__name__}")
    limits = arguments.get("storage_options")
    if not isinstance(limits, Mapping | None):
        raise TypeError("storage_options must be a dict")
    arguments["storage_options"] = _as_text(limits or {})

    frame = exportable(frame)
    loader = _native.ClickZettaLoader(url, target, empty_like(frame), encode(arguments))
    with aborting(loader.abort):
        feed(loader, frame)
        return LoadResult(**json.loads(loader.commit()))
