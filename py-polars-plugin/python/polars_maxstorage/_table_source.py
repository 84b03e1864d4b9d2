"""A native scan as a source of frames."""

from __future__ import annotations

import json
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

import polars as pl

from polars_maxstorage import _filters, _native
from polars_maxstorage._connection import Connection
from polars_maxstorage._frames import replace_leaves, to_frame
from polars_maxstorage._options import encode
from polars_maxstorage._source import Slice, Source

Pushdown = tuple[str | None, _native.PartitionList | None]


class TableSource(Source):
    """It applies `schema_overrides` itself: a cast on top of it would hold back the filters."""

    kind = "maxstorage"

    def __init__(
        self, connection: Connection, scan: _native.Scan, overrides: Mapping[str, Any]
    ) -> None:
        self.connection, self.scan = connection, scan
        self.label = scan.label
        empty = to_frame(scan.empty())
        stored = empty.schema
        named = {scan.column_name(n, "schema_overrides"): dtype for n, dtype in overrides.items()}
        self.casts = {name: dtype for name, dtype in named.items() if stored[name] != dtype}
        self.schema = self.cast(empty).schema

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_source, (self.connection, self.scan.definition(), self.casts)

    def count_rows(self) -> int:
        return self.scan.count_rows()

    def read(
        self, columns: Sequence[str], rows: Slice | None, filters: Sequence[_filters.Filter]
    ) -> Generator[pl.DataFrame, None, None]:
        # A slice comes before the filters, so they must not drop anything first.
        steps = self.pushdown(filters if rows is None else [])
        while (pushdown := next(steps)) is None:
            yield self.empty(columns)
        with closing(self.scan.read(columns, rows, *pushdown)) as batches:
            for batch in batches:
                yield self.cast(to_frame(batch))

    def pushdown(
        self, filters: Sequence[_filters.Filter]
    ) -> Generator[Pushdown | None, None, None]:
        """Yields `None` while it waits, and then the predicate and the partitions that are left."""
        as_stored = [part for part in filters if self.casts.keys().isdisjoint(part.columns)]
        predicate = json.dumps(_filters.predicate(as_stored)) if filters else None
        keys = self.scan.prunable_columns()
        tests = [test for part in filters if (test := part.restricted_to(keys)) is not None]
        partitions = None
        if predicate and tests:
            listing = self.scan.partitions(predicate)
            while (listed := listing.poll()) is None:
                yield None
            partitions = listed.keep(_filters.prune(to_frame(listed.values()), tests, self.cast))
        yield predicate, partitions

    def cast(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Applies the overrides to some of the columns as they are stored."""
        casts = [frame[name].cast(dtype) for name, dtype in self.casts.items() if name in frame]
        return frame.with_columns(casts) if casts else frame


def restore_source(
    connection: Connection, definition: str, casts: Mapping[str, Any], changes: str = "{}"
) -> TableSource:
    return TableSource(connection, connection.client.restore_scan(definition, changes), casts)


def scan_arguments(arguments: dict[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """The native options for a scan's keyword arguments, and its `schema_overrides`."""
    overrides = arguments.pop("schema_overrides", None) or {}
    try:
        dtypes = {name: pl.Series(dtype=dtype).dtype for name, dtype in overrides.items()}
    except (AttributeError, TypeError) as error:
        raise TypeError("schema_overrides must be a dict of names and Polars types") from error
    arguments["binary_columns"] = [name for name, dtype in dtypes.items() if _holds_binary(dtype)]
    arguments["maps_as_lists"] = not hasattr(pl, "Map")
    return encode(arguments), overrides


def _holds_binary(dtype: Any) -> bool:
    return bool(replace_leaves(dtype, lambda leaf: pl.Null if leaf == pl.Binary else leaf) != dtype)
