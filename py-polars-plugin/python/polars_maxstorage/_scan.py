"""Reading tables and the results of SQL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_maxstorage._connection import TransferOptions, connect
from polars_maxstorage._names import TableLike, resolve
from polars_maxstorage._options import ScanOptions, as_text, check_keywords
from polars_maxstorage._table_source import TableSource, scan_arguments

if TYPE_CHECKING:
    from typing_extensions import Unpack


def scan_maxstorage(source: TableLike, **options: Unpack[ScanOptions]) -> pl.LazyFrame:
    """Lazily read a MaxCompute table. Partition columns come last.

    This reads only metadata. Each `collect` opens one read session, for the columns, partitions
    and blocks that the query needs, and gives exactly what it would over the table in memory.

    Args:
        source: `table`, `project.table` or `project.schema.table`; a `Table`; or a PyODPS table.
        **options: See `ScanOptions` and `TransferOptions`.

    Example:
        >>> orders = ms.scan_maxstorage("orders")
        >>> orders.filter(ds="20270101").select(pl.col("amount").sum()).collect().item()
        30.0
    """
    return open_scan(source, options).lazy()


def open_scan(source: TableLike, options: Mapping[str, Any]) -> TableSource:
    """The source for a scan's keyword arguments."""
    arguments = check_keywords(options, ScanOptions)
    connection, table = resolve(source, arguments)
    encoded, overrides = scan_arguments(arguments)
    return TableSource(connection, table.scan(encoded), overrides)


def scan_maxstorage_query(
    sql: str, *, hints: Mapping[str, object] | None = None, **options: Unpack[ScanOptions]
) -> pl.LazyFrame:
    """Run a SQL statement once, now, and lazily read its whole result.

    This is the way to views and external tables. Ctrl-C cancels the statement. The projection and
    slice of the query limit the download; filters run locally, so put them in the SQL.

    Args:
        sql: One statement.
        hints: Its `odps.*` settings.
        **options: Those of `ScanOptions` that do not choose a table's rows.

    Example:
        >>> ms.scan_maxstorage_query("SELECT city FROM orders WHERE id = 1").collect().item()
        'Hangzhou'
    """
    arguments = check_keywords(options, ScanOptions)
    connection = connect(arguments)
    encoded, overrides = scan_arguments(arguments)
    result = connection.client.scan_query(sql, as_text(hints), encoded)
    return TableSource(connection, result, overrides).lazy()


def execute_sql(
    sql: str, *, hints: Mapping[str, object] | None = None, **options: Unpack[TransferOptions]
) -> None:
    """Run a statement that has no result, such as DDL, once, and wait for it.

    Example:
        >>> ms.execute_sql("CREATE TABLE notes (id BIGINT, note STRING)")
    """
    connect(check_keywords(options, TransferOptions)).client.execute(sql, as_text(hints))
