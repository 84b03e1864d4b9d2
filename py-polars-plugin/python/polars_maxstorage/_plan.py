"""One read session, shared out among readers."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_maxstorage import _native
from polars_maxstorage._connection import Connection, TransferOptions
from polars_maxstorage._filters import Filter, conjuncts
from polars_maxstorage._frames import to_frame
from polars_maxstorage._options import check_keywords, encode
from polars_maxstorage._source import Slice, Source
from polars_maxstorage._table_source import TableSource, restore_source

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
        self, table: TableSource, columns: Sequence[str] | None, filter: pl.Expr | None
    ) -> None:
        if not isinstance(filter, pl.Expr | None):
            raise TypeError("filter must be a Polars expression; text goes in raw_filter")
        names = [table.scan.column_name(name, "columns") for name in columns or table.schema]
        self._connection, self._columns, self._filter = table.connection, names, filter

        self.schema = self._finish(table.empty(table.schema).lazy()).collect_schema()
        parts = [] if filter is None else _coerced_parts(filter, table.schema)
        pushdown = next(step for step in table.pushdown(parts) if step is not None)
        needed = names
        if filter is not None and _is_settled_by_pruning(table, filter, pushdown[1]):
            self._filter = None
        elif filter is not None:
            tested = [name for part in [Filter(filter), *parts] for name in part.columns]
            needed = list(dict.fromkeys(names + tested))
        self._casts = {name: dtype for name, dtype in table.casts.items() if name in needed}
        self._plan = table.scan.plan(needed, *pushdown)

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
        return self._plan.rows if self._filter is None else None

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
        part = restore_source(connection, definition, self._casts, encode(arguments))
        return self._finish(part.lazy())

    def _finish(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        kept = frame if self._filter is None else frame.filter(self._filter)
        return kept.select(pl.selectors.by_name(self._columns))


def _is_settled_by_pruning(
    table: TableSource, filter: pl.Expr, partitions: _native.PartitionList | None
) -> bool:
    """Whether every row of the partitions that are left passes `filter`."""
    if partitions is None or filter.meta.has_multiple_outputs():
        return False
    values = to_frame(partitions.values())
    try:
        return table.cast(values).filter(filter).height == values.height
    except pl.exceptions.PolarsError:  # It needs a data column, for one.
        return False


def _coerced_parts(filter: pl.Expr, schema: pl.Schema) -> list[Filter]:
    """The parts of `filter` as Polars hands them to a source."""
    listener = _Listener(schema)
    # Polars moves a slice below an expression only if that takes each row by itself.
    listener.lazy().with_columns(pl.all_horizontal(filter)).head(1).collect()
    if not listener.is_sliced:
        raise ValueError("the filter of a plan must decide on each row by itself")
    # One by one, since it holds back a part that can fail if there are others.
    for part in conjuncts([filter]):
        listener.lazy().filter(part.expr).collect()
    return listener.filters


class _Listener(Source):
    """A source without rows that notes what Polars asks of it."""

    kind = label = "plan"

    def __init__(self, schema: pl.Schema) -> None:
        self.schema = schema
        self.filters: list[Filter] = []
        self.is_sliced = False

    def count_rows(self) -> int:
        return 0

    def read(
        self, columns: Sequence[str], rows: Slice | None, filters: Sequence[Filter]
    ) -> Generator[pl.DataFrame, None, None]:
        self.is_sliced |= rows is not None
        self.filters += filters
        yield self.empty(columns)
