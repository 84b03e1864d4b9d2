"""The ways to name a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from polars_maxstorage import _native, _pyodps
from polars_maxstorage._connection import Connection, connect

if TYPE_CHECKING:
    from polars_maxstorage._table import Table

TableLike: TypeAlias = "str | Table | Any"
"""`table`, `project.table` or `project.schema.table`; a `Table`; or a PyODPS table."""


def resolve(table: Any, arguments: dict[str, Any]) -> tuple[Connection, _native.Table]:
    """Takes the connection's arguments out of `arguments`. An object brings its own as defaults."""
    if isinstance(table, str):
        connection, name = connect(arguments), table
    elif isinstance(own := getattr(table, "_connection", None), Connection):
        connection, name = own.updated(arguments), table.name
        arguments.update({**table._defaults, **arguments})
    elif _pyodps.is_table(table):
        connection, name = connect(arguments, _pyodps.entry_of(table)), table.full_table_name
    else:
        raise TypeError(f"a table is a name, a Table or a PyODPS table, not {type(table).__name__}")
    return connection, connection.client.table(name)
