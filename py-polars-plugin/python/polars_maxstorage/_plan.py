"""One read session, shared out among readers."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_maxstorage import _native
from polars_maxstorage._connection import Connection, TransferOptions
from polars_maxstorage._filters import Filter
from polars_maxstorage._options import check_keywords, encode
from polars_maxstorage._source import Slice, Source
from polars_maxstorage._table_source import TableSource, restore_source, with_casts

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ScanPlan:
    """Made by `Table.plan_scan`: one snapshot of a table. It can be pickled, without secrets.

    Attributes:
        schema: The columns of every shard.

    Example:
        >>> plan = ms.Table("orders").plan_scan(columns=["id"])
        >>> [plan.shard(index, 3).collect().height for index in range(3)]
        [1, 1, 2]
    """

    schema: pl.Schema

    def __init__(
        self,
        table: TableSource,
        casts: Mapping[str, Any],
        columns: Sequence[str] | None,
        filter: pl.Expr | None,
    ) -> None:
        names = [table.scan.column_name(name, "columns") for name in columns or table.schema]
        self._connection, self._casts, self._columns = table.connection, casts, names
        self._filter = filter

        # Polars coerces and splits the filter, as for any query, over a source that reads nothing.
        listener = _Listener(table.schema)
        self.schema = self._finish(listener.lazy()).collect().schema
        pushdown = next(step for step in table.pushdown(listener.filters) if step is not None)
        tested = [] if filter is None else filter.meta.root_names()
        if tested and not listener.filters and not set(tested) & set(casts):
            raise ValueError("the filter of a plan must decide on each row by itself")
        self._plan = table.scan.plan(list(dict.fromkeys(names + tested)), *pushdown)
        self._drops_rows = filter is not None and not _is_settled_by_pruning(
            table, filter, pushdown
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_plan": self._plan.to_json()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _plan=_native.Client.restore_plan(state["_plan"]))

    def __repr__(self) -> str:
        return f"ScanPlan(session_id={self.session_id!r}, rows={self.rows})"

    @property
    def session_id(self) -> str | None:
        """The read session's id; `None` if it was clear without one that no row matches."""
        return self._plan.session_id

    @property
    def rows(self) -> int | None:
        """The exact number of rows; `None` if there is a filter on more than partition columns."""
        return None if self._drops_rows else self._plan.rows

    @property
    def estimated_bytes(self) -> int | None:
        """The service's estimate of the size."""
        return self._plan.estimated_bytes

    @property
    def split_count(self) -> int:
        """The number of splits: the service's own, or ranges of `split_rows` or `split_size`."""
        return self._plan.split_count

    def shard(self, index: int, count: int, **options: Unpack[TransferOptions]) -> pl.LazyFrame:
        """Part `index` of `count`. The parts are disjoint and complete, and where `rows` is known
        they differ by at most one row. Without credentials in `options`, a copy in another process
        finds them where it runs."""
        if not 0 <= index < count:
            raise ValueError(f"there is no shard {index} of {count}; they count from 0")
        return self._read(self._plan.shard(index, count), options)

    def split(self, index: int, **options: Unpack[TransferOptions]) -> pl.LazyFrame:
        """Split `index` of `split_count`. Its `select` and `slice` go to the service."""
        if index < 0:
            raise ValueError(f"there is no split {index}; they count from 0")
        return self._read(self._plan.split(index), options)

    def _read(self, definition: str, options: Mapping[str, Any]) -> pl.LazyFrame:
        arguments = check_keywords(options, TransferOptions)
        connection: Connection = self._connection.updated(arguments)
        part = restore_source(connection, definition, encode(arguments)).lazy()
        return self._finish(part, filters=self._drops_rows)

    def _finish(self, frame: pl.LazyFrame, *, filters: bool = True) -> pl.LazyFrame:
        cast: pl.LazyFrame = with_casts(frame, self._casts)
        if filters and self._filter is not None:
            cast = cast.filter(self._filter)
        return cast.select(pl.selectors.by_name(self._columns))


def _is_settled_by_pruning(table: TableSource, filter: pl.Expr, pushdown: Any) -> bool:
    """Whether every row of the partitions that are left passes `filter`."""
    partitions = pushdown[1]
    if partitions is None or not set(filter.meta.root_names()) <= set(
        table.scan.prunable_columns()
    ):
        return False
    values = pl.DataFrame(partitions.values())
    try:
        return values.filter(filter).height == values.height
    except pl.exceptions.PolarsError:
        return False


class _Listener(Source):
    """A source without rows that notes the filters which Polars hands it."""

    kind = label = "plan"

    def __init__(self, schema: pl.Schema) -> None:
        self.schema = schema
        self.filters: Sequence[Filter] = ()

    def count_rows(self) -> int:
        return 0

    def read(
        self, columns: Sequence[str], rows: Slice | None, filters: Sequence[Filter]
    ) -> Generator[pl.DataFrame, None, None]:
        self.filters = filters
        yield pl.DataFrame(schema={name: self.schema[name] for name in columns})
