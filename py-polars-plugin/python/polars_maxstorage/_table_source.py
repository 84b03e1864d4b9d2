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
    kind = "maxstorage"

    def __init__(self, connection: Connection, scan: _native.Scan) -> None:
        self.connection, self.scan = connection, scan
        self.label = scan.label
        self.schema = to_frame(scan.empty()).schema

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_source, (self.connection, self.scan.definition())

    def count_rows(self) -> int:
        return self.scan.count_rows()

    def read(
        self, columns: Sequence[str], rows: Slice | None, filters: Sequence[_filters.Filter]
    ) -> Generator[pl.DataFrame, None, None]:
        # A slice comes before the filters, so they must not drop anything first.
        steps = self.pushdown(filters if rows is None else [])
        while (pushdown := next(steps)) is None:
            yield pl.DataFrame(schema={name: self.schema[name] for name in columns})
        with closing(self.scan.read(columns, rows, *pushdown)) as batches:
            yield from map(to_frame, batches)

    def pushdown(
        self, filters: Sequence[_filters.Filter]
    ) -> Generator[Pushdown | None, None, None]:
        """Yields `None` while it waits, and then the predicate and the partitions that are left."""
        predicate = json.dumps(_filters.predicate(filters)) if filters else None
        keys = self.scan.prunable_columns()
        tests = [test for part in filters if (test := part.restricted_to(keys)) is not None]
        partitions = None
        if predicate and tests:
            listing = self.scan.partitions(predicate)
            while (listed := listing.poll()) is None:
                yield None
            partitions = listed.keep(_filters.prune(to_frame(listed.values()), tests))
        yield predicate, partitions

    def casts(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """The overrides that are still to be applied, by the stored names of their columns."""
        named = {self.scan.column_name(n, "schema_overrides"): t for n, t in overrides.items()}
        return {name: dtype for name, dtype in named.items() if self.schema[name] != dtype}


def restore_source(connection: Connection, definition: str, changes: str = "{}") -> TableSource:
    return TableSource(connection, connection.client.restore_scan(definition, changes))


def scan_arguments(arguments: dict[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """The native options for a scan's keyword arguments, and its `schema_overrides`."""
    overrides = arguments.pop("schema_overrides", None) or {}
    if not isinstance(overrides, Mapping):
        raise TypeError("schema_overrides must be a dict of column names and Polars types")
    arguments["binary_columns"] = [name for name, t in overrides.items() if _holds_binary(t)]
    arguments["maps_as_lists"] = not hasattr(pl, "Map")
    return encode(arguments), overrides


def with_casts(frame: Any, casts: Mapping[str, Any]) -> Any:
    """Casts the columns of `frame` that `casts` names."""
    names = list(frame.collect_schema()) if casts else []
    exprs = [pl.nth(at).cast(casts[name]) for at, name in enumerate(names) if name in casts]
    return frame.with_columns(exprs) if exprs else frame


def _holds_binary(dtype: Any) -> bool:
    return bool(replace_leaves(dtype, lambda leaf: pl.Null if leaf == pl.Binary else leaf) != dtype)
