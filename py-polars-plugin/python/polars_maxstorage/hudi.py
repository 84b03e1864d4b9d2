"""Apache Hudi tables as lazy frames. Install `polars-maxstorage[hudi]`.

Example:
    >>> from polars_maxstorage.hudi import scan_hudi
    >>> scan_hudi("lake/trips").select(pl.len()).collect().item()
    8
"""

from __future__ import annotations

import os
from collections.abc import Mapping

import polars as pl

try:
    import hudi  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'scan_hudi needs hudi-rs: pip install "polars-maxstorage[hudi]"', name=error.name
    ) from error

from polars_maxstorage._hudi.query import Instant, Query
from polars_maxstorage._hudi.source import HudiSource
from polars_maxstorage._hudi.table import Snapshot

__all__ = ["scan_hudi"]


def scan_hudi(
    uri: str | os.PathLike[str],
    *,
    as_of: Instant | None = None,
    from_timestamp_exclusive: Instant | None = None,
    to_timestamp_inclusive: Instant | None = None,
    read_optimized: bool = False,
    meta_columns: bool = False,
    storage_options: Mapping[str, str | int | bool] | None = None,
    progress: bool = False,
) -> pl.LazyFrame:
    """Lazily read a copy-on-write or merge-on-read Hudi table of version 6, 8 or 9.

    This call fixes the snapshot: every query on the frame sees the same commits. A time is an
    instant of the timeline (`"20270101093000000"`), or a `datetime` or ISO text with a zone.

    Args:
        uri: The folder that holds `.hoodie`: a path, or an `s3://`, `gs://` or `az://` URL.
        as_of: Read the table as it was at this time.
        from_timestamp_exclusive: Read only the rows that were inserted or updated after this time.
        to_timestamp_inclusive: Where those changes end; by default at the latest commit.
        read_optimized: Read only base files, without the changes that are still in logs.
        meta_columns: Whether the five `_hoodie_*` columns come first.
        storage_options: Settings of the object store, such as `aws_region`, and of hudi-rs
            (`hoodie.*`). A pickled plan holds no credentials, and finds them where it runs.
        progress: Whether to show a bar with rows and rate on standard error.

    Example:
        >>> trips = scan_hudi("lake/trips")
        >>> trips.filter(city="chennai").select("rider").sort("rider").collect()["rider"].to_list()
        ['rider-I', 'rider-J']
    """
    query = Query.parse(as_of, from_timestamp_exclusive, to_timestamp_inclusive, read_optimized)
    return HudiSource(Snapshot(uri, query, storage_options), meta_columns, progress).lazy()
