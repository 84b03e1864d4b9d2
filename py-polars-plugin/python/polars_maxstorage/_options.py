"""The keyword arguments of scans and writes. Their defaults and checks are in the Rust core."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any, Literal, TypeAlias, TypedDict

import polars as pl

from polars_maxstorage._connection import TransferOptions

PartitionSpec: TypeAlias = str | Mapping[str, str | int]


class ScanOptions(TransferOptions, total=False):
    """The keyword arguments of a scan, beside those of `TransferOptions`.

    Attributes:
        partitions: A dict, `"ds=1/hh=2"`, a list of those, or `"latest"`. Levels may be left out.
        pushdown: Whether the query's filter is sent to the service. True by default.
        time_unit: For TIMESTAMP and intervals. `"ns"`, the default, ends in the year 2262.
        time_zone: The zone that instants carry, in place of the project's.
        schema_overrides: Types to read columns as. Text read as `pl.Binary` need not be UTF-8.
        max_scan_bytes: Refuse, before any download, a scan that is estimated to be larger.
        buckets: The buckets of a clustered or Delta table to read.
        split_mode: How the session is cut. By default rows, or size when a filter is sent.
        split_size: The bytes in one piece, before compression.
        split_rows: The rows in one piece, for splits by rows.
        cross_partition: Whether a split by size may span partitions; by default, if many are read.
        max_files_per_split: The most files in a split by size.
        batch_size: The most rows in a batch, up to 20,000.
        batch_bytes: The most bytes in a batch, from 1 MiB to 256 MiB.
        skip_rows: Rows to leave out at the start.
        raw_filter: Filter text that is sent as it is. It skips blocks, so other rows come too.
        filter_fallback: If false, a `raw_filter` that the service cannot use is an error.
        session_id: An open read session to read, in place of a new one for each collect.
        changes: Read a Delta table's changes, with the columns `_change_type` and `_change_time`.
        from_version_exclusive: Changes after this version.
        to_version_inclusive: Changes up to this version.
        from_timestamp_exclusive: Changes after this time; if naive, in the project's zone.
        to_timestamp_inclusive: Changes up to this time.

    Example:
        >>> ms.scan_maxstorage("orders", partitions="latest").collect()["ds"].unique().item()
        '20270102'
    """

    partitions: PartitionSpec | Sequence[PartitionSpec] | None
    pushdown: bool
    time_unit: Literal["ns", "us", "ms"]
    time_zone: str | None
    schema_overrides: Mapping[str, pl.DataType | type[pl.DataType]] | None
    max_scan_bytes: int | None
    buckets: Iterable[int] | None
    split_mode: Literal["rows", "size", "bucket"] | None
    split_size: int | None
    split_rows: int | None
    cross_partition: bool
    max_files_per_split: int | None
    batch_size: int | None
    batch_bytes: int | None
    skip_rows: int
    raw_filter: str | None
    filter_fallback: bool
    session_id: str | None
    changes: Literal["append", "cdc"] | None
    from_version_exclusive: int | None
    to_version_inclusive: int | None
    from_timestamp_exclusive: datetime | date | str | None
    to_timestamp_inclusive: datetime | date | str | None


class TableOptions(TypedDict, total=False):
    """What a new table has besides its columns.

    Attributes:
        comment: The table's comment.
        lifecycle: The days after which unchanged data is deleted.
        column_types: MaxCompute types, such as `"varchar(20)"`, in place of the inferred ones.
        properties: `TBLPROPERTIES`.

    Example:
        >>> options = ms.TableOptions(lifecycle=30, column_types={"code": "char(2)"})
        >>> frame = pl.DataFrame({"code": ["NO"]})
        >>> _ = ms.sink_maxstorage(frame, "codes", create_if_not_exists=True, table_options=options)
    """

    comment: str
    lifecycle: int
    column_types: Mapping[str, str]
    properties: Mapping[str, str | int | bool]


class SinkOptions(TransferOptions, total=False):
    """The keyword arguments of a write, beside those of `TransferOptions`.

    Attributes:
        mode: What happens to the rows that are there. `"append"` by default.
        partition: The partition, or its leading levels. Other levels come from the frame.
        partition_overwrite: `"dynamic"` replaces the partitions that the frame has rows for.
        delete_column: For an upsert: a boolean column that is true where the key is deleted.
        create_if_not_exists: Whether to make the table from the frame's schema if there is none.
        partition_by: The partition columns of a new table.
        primary_key: The primary key of a new table.
        table_options: The comment, lifecycle, types and properties of a new table.
        missing_columns: `"insert"` writes nulls for columns that the frame lacks.
        extra_columns: `"ignore"` leaves out columns that the table lacks.
        time_zone: The zone in which naive times are read, in place of the project's.
        buffer_size: The bytes in one request, before compression.

    Example:
        >>> frame = pl.DataFrame({"id": [9], "city": ["Oslo"], "amount": [1.5]})
        >>> frame.maxstorage.sink("orders", mode="overwrite", partition="ds=20270103").partitions
        ['ds=20270103']
    """

    mode: Literal["append", "overwrite", "upsert", "delete"]
    partition: PartitionSpec | None
    partition_overwrite: Literal["dynamic"] | None
    delete_column: str | None
    create_if_not_exists: bool
    partition_by: str | Sequence[str] | None
    primary_key: str | Sequence[str] | None
    table_options: TableOptions | None
    missing_columns: Literal["raise", "insert"]
    extra_columns: Literal["raise", "ignore"]
    time_zone: str | None
    buffer_size: int | None


def check_keywords(arguments: Mapping[str, Any], known: type) -> dict[str, Any]:
    """A copy of `arguments`, if `known`, a TypedDict, has them all."""
    for name in arguments:
        if name not in known.__annotations__:
            choices = ", ".join(sorted(known.__annotations__))
            raise TypeError(f"unexpected keyword argument {name!r}; the choices are {choices}")
    return dict(arguments)


def encode(arguments: Mapping[str, Any]) -> str:
    """The JSON that the native module reads. `None` stands for the default."""
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, normalize in _NORMALIZERS.items():
        if name in given:
            given[name] = normalize(given[name])
    return json.dumps(given, default=_plain)


def as_text(settings: Mapping[str, object] | None) -> dict[str, str]:
    """SQL settings or table properties, in which the service wants `true` for `True`."""
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in (settings or {}).items()
    }


def partition_pairs(spec: Mapping[str, object]) -> list[tuple[str, str]]:
    for name, value in spec.items():
        if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__index__")):
            raise TypeError(
                f"the partition value for {name!r} must be a string or an integer, not {value!r}; "
                "format a date as the table spells it"
            )
    return [(name, str(value)) for name, value in spec.items()]


def _partition(spec: object) -> object:
    if isinstance(spec, str):
        return spec
    if not hasattr(spec, "items"):
        raise TypeError(f'a partition is a dict or a string such as "ds=20270101", not {spec!r}')
    return partition_pairs(dict(spec.items()))


def _partitions(specs: Any) -> list[object]:
    is_one = isinstance(specs, str) or hasattr(specs, "items") or not isinstance(specs, Iterable)
    return [_partition(spec) for spec in ([specs] if is_one else specs)]


def _table_options(options: Any) -> object:
    if isinstance(options, Mapping) and "properties" in options:
        return {**options, "properties": as_text(options["properties"])}
    return options


def _names(names: Any) -> object:
    return [names] if isinstance(names, str) else names


def _buckets(buckets: Any) -> list[object]:
    listed = list(buckets) if isinstance(buckets, Iterable) else [buckets]
    if not listed:
        raise ValueError("buckets is empty; leave it out to read all buckets")
    return listed


def _size(number: Any) -> object:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _plain(value: Any) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__index__"):
        return operator.index(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"an argument cannot be a {type(value).__name__}")


_NORMALIZERS = {
    "partition": _partition,
    "partitions": _partitions,
    "partition_by": _names,
    "primary_key": _names,
    "record_keys": _names,
    "partial_update_columns": _names,
    "table_options": _table_options,
    "buckets": _buckets,
    "time_zone": str,
    "max_scan_bytes": _size,
    "split_size": _size,
    "buffer_size": _size,
    "file_size": _size,
}
