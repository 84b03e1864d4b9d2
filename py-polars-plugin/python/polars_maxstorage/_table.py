"""A table, and what can be asked of it beyond a scan and a sink."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_maxstorage._connection import Connection, TransferOptions
from polars_maxstorage._frames import exportable, to_frame
from polars_maxstorage._names import TableLike, resolve
from polars_maxstorage._options import ScanOptions, SinkOptions, check_keywords, encode
from polars_maxstorage._plan import ScanPlan
from polars_maxstorage._scan import open_scan
from polars_maxstorage._stream_writer import StreamWriter
from polars_maxstorage._write_session import WriteSession

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class TableInfo:
    """A table's definition.

    Attributes:
        kind: `MANAGED_TABLE`, `VIRTUAL_VIEW`, `EXTERNAL_TABLE` and so on.
        columns: The MaxCompute type of each data column.
        partition_keys: The type of each partition column, outermost first.
        not_null: The columns that are `NOT NULL`.
        primary_key: The columns of the primary key.
        transactional: Whether this is a transactional (Delta) table.
        buckets: The number of buckets, if the table has them.
        size: The stored size in bytes, if it is known.
        comment: The table's comment.
        lifecycle: The days after which unchanged data is deleted.

    Example:
        >>> ms.Table("orders").info().columns
        {'id': 'bigint', 'city': 'string', 'amount': 'double'}
    """

    kind: str
    columns: dict[str, str]
    partition_keys: dict[str, str]
    not_null: list[str]
    primary_key: list[str]
    transactional: bool
    buckets: int | None
    size: int | None
    comment: str | None
    lifecycle: int | None


class Table:
    """A table by name. It caches nothing: each call sees the table as it is then.

    It can stand for the name in `scan_maxstorage` and `sink_maxstorage`, and brings its options.

    Args:
        name: `table`, `project.table` or `project.schema.table`, or a PyODPS table.
        **options: See `TransferOptions`.

    Example:
        >>> orders = ms.Table("orders")
        >>> orders.name, orders.count_rows()
        ('demo.orders', 4)
    """

    def __init__(self, name: TableLike, **options: Unpack[TransferOptions]) -> None:
        self._defaults = check_keywords(options, TransferOptions)
        self._connection: Connection
        self._connection, self._table = resolve(name, self._defaults)

    def __getstate__(self) -> tuple[Connection, str, dict[str, Any]]:
        return self._connection, self.name, self._defaults

    def __setstate__(self, state: tuple[Connection, str, dict[str, Any]]) -> None:
        self._connection, name, self._defaults = state
        self._table = self._connection.client.table(name)

    def __repr__(self) -> str:
        return f"Table({self.name!r})"

    @property
    def name(self) -> str:
        """The full name, in lower case."""
        return self._table.name

    @property
    def schema(self) -> pl.Schema:
        """The schema that a scan gives, with the partition columns last.

        Example:
            >>> ms.Table("orders").schema.names()
            ['id', 'city', 'amount', 'ds']
        """
        return open_scan(self, {}).schema

    @property
    def primary_key(self) -> list[str]:
        """The columns of the primary key; none if the table has no key."""
        return self.info().primary_key

    @property
    def partition_keys(self) -> list[str]:
        """The partition columns, outermost first."""
        return list(self.info().partition_keys)

    def info(self) -> TableInfo:
        """The table's definition, in MaxCompute's own types."""
        info = json.loads(self._table.info())
        info["not_null"] = [
            column["name"] for column in info["columns"] if not column["isNullable"]
        ]
        for group in ("columns", "partition_keys"):
            info[group] = {column["name"]: column["type"] for column in info[group]}
        return TableInfo(**info)

    def partitions(self) -> pl.DataFrame:
        """One row for each partition: its values, `_size` in bytes, `_rows` and `_last_modified`.

        Example:
            >>> ms.Table("orders").partitions().select("ds", "_rows").rows()
            [('20270101', 2), ('20270102', 2)]
        """
        return to_frame(self._table.partitions().with_statistics())

    def count_rows(self) -> int:
        """The exact number of rows, however many there are, without a download."""
        return self._table.count_rows()

    def latest_version(self) -> int:
        """The newest version of a Delta table: the watermark for reading its changes.

        Example:
            >>> new = {"create_if_not_exists": True, "primary_key": "id"}
            >>> _ = pl.DataFrame({"id": [1]}).maxstorage.sink("keys", mode="upsert", **new)
            >>> ms.Table("keys").latest_version()
            2
        """
        return self._table.latest_version()

    def preview(
        self,
        rows: int = 10,
        *,
        columns: Sequence[str] | None = None,
        **options: Unpack[ScanOptions],
    ) -> pl.DataFrame:
        """The first rows, through the service's preview call where that can give them exactly.

        Example:
            >>> ms.Table("orders").preview(2, columns=["id"]).shape
            (2, 1)
        """
        if not 0 <= rows < 2**31:
            raise ValueError(f"a preview has 0 to 2^31 - 1 rows, not {rows}")
        table = open_scan(self, options)
        names = [
            table.scan.column_name(name, "columns") for name in _listed(columns) or table.schema
        ]
        frames = (table.cast(to_frame(batch)) for batch in table.scan.preview(rows, names))
        return pl.concat([table.empty(names), *frames])

    def plan_scan(
        self,
        *,
        columns: Sequence[str] | None = None,
        filter: pl.Expr | None = None,
        **options: Unpack[ScanOptions],
    ) -> ScanPlan:
        """Open one read session, for workers to read in shards.

        Args:
            columns: The columns to read; all by default.
            filter: The rows to keep. It is pushed down, and applied again in each shard.
            **options: See `ScanOptions`.

        Example:
            >>> ms.Table("orders").plan_scan(filter=pl.col("ds") == "20270101").rows
            2
        """
        return ScanPlan(open_scan(self, options), _listed(columns), filter)

    def begin_write(
        self, *, schema: Mapping[str, Any] | None = None, **options: Unpack[SinkOptions]
    ) -> WriteSession:
        """Open one write session, for workers to fill and for one commit. See `WriteSession`.

        Upserts, deletes and dynamic overwrites are refused.

        Args:
            schema: The workers' schema, which only `create_if_not_exists` needs.
            **options: See `SinkOptions`.
        """
        arguments = check_keywords(options, SinkOptions)
        connection, table = resolve(self, arguments)
        empty = None if schema is None else exportable(pl.DataFrame(schema=schema))
        return WriteSession(connection, table.begin_write(empty, encode(arguments)))

    def resume_write(self, session_id: str, **options: Unpack[SinkOptions]) -> WriteSession:
        """The open write session with this id. Give the `partition` that it was opened for.

        Example:
            >>> orders = ms.Table("orders")
            >>> orders.resume_write(orders.begin_write().id).abort()
        """
        arguments = check_keywords(options, SinkOptions)
        connection, table = resolve(self, arguments)
        return WriteSession(connection, table.resume_write(session_id, encode(arguments)))

    def stream_writer(
        self,
        *,
        auto_flush: bool = True,
        flush_interval: float | timedelta | None = None,
        realtime: bool = False,
        **options: Unpack[SinkOptions],
    ) -> StreamWriter:
        """Open a writer whose rows appear without a commit. See `StreamWriter`.

        Args:
            auto_flush: Whether rows go out once `buffer_size` is reached, or wait for a flush.
            flush_interval: The seconds after which waiting rows are sent in the background.
            realtime: Whether to use `StreamingRealtime`, which Delta tables offer.
            **options: See `SinkOptions`. Nothing is overwritten, and no table is made.
        """
        arguments = check_keywords(options, SinkOptions)
        _, table = resolve(self, arguments)
        if isinstance(flush_interval, timedelta):
            flush_interval = flush_interval.total_seconds()
        writer = table.stream_writer(encode(arguments), auto_flush, flush_interval, realtime)
        return StreamWriter(writer)


def _listed(columns: Sequence[str] | None) -> Sequence[str] | None:
    if columns is None:
        return None
    if len(columns) == 0:
        raise ValueError("columns is empty; leave it out to read all columns")
    return [columns] if isinstance(columns, str) else list(columns)
