"""File slices as frames: through Polars' Parquet reader where it can, and otherwise hudi-rs."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import polars as pl
from hudi import HudiFileSlice

from polars_maxstorage import _filters, _native
from polars_maxstorage._hudi.merging import ReadAhead
from polars_maxstorage._hudi.ordering import ORDER_COLUMNS, in_stable_order
from polars_maxstorage._hudi.partitions import Partitioning
from polars_maxstorage._hudi.table import Snapshot, has_parquet_base
from polars_maxstorage._source import Slice, Source
from polars_maxstorage.errors import UnsupportedError

_META_COLUMNS = 5
_PARQUET_BYTES_PER_THREAD = 16 << 20
# Hudi's files are mostly one row group of up to 120 MB, which a reader decodes whole.
_LARGEST_WHOLE_FILE = 160 << 20
# A smaller slice is merged whole, which is faster than hudi-rs's stream of 1,024 rows at a time.
_LARGEST_MERGE = 32 << 20


class HudiSource(Source):
    kind = "hudi"

    def __init__(self, snapshot: Snapshot, meta_columns: bool, progress: bool) -> None:
        if meta_columns and not snapshot.has_meta_columns:
            raise UnsupportedError(
                f"{snapshot.location} has no meta columns (hoodie.populate.meta.fields is false)"
            )
        self._snapshot, self._shows_progress = snapshot, progress
        self.label = snapshot.location
        columns = list(snapshot.schema.items())
        self.schema = pl.Schema(columns if meta_columns else columns[_META_COLUMNS:])

    def count_rows(self) -> int:
        return sum(frame.height for frame in self._frames([], None, []))

    def read(
        self, columns: Sequence[str], rows: Slice | None, filters: Sequence[_filters.Filter]
    ) -> Generator[pl.DataFrame, None, None]:
        progress = _native.Progress(self.label) if self._shows_progress else None
        try:
            with closing(self._frames(columns, rows, filters)) as frames:
                for frame in frames:
                    if progress:
                        progress.add(frame.height, int(frame.estimated_size()))
                        progress.draw(finished=False)
                    yield frame
        finally:
            if progress:
                progress.draw(finished=True)

    def _frames(
        self, columns: Sequence[str], rows: Slice | None, filters: Sequence[_filters.Filter]
    ) -> Generator[pl.DataFrame, None, None]:
        if rows is None:
            yield from _Reading(self._snapshot, columns, filters, None).frames()
            return
        # A slice comes before the filters, so they must not drop anything first.
        start, length = rows
        if start < 0:
            start += self.count_rows()
        end = None if length is None else max(start + length, 0)
        seen = 0
        with closing(_Reading(self._snapshot, columns, [], end).frames()) as frames:
            for frame in frames:
                first = min(max(start - seen, 0), frame.height)
                last = frame.height if end is None else min(end - seen, frame.height)
                yield frame[first:last] if columns else pl.DataFrame(height=last - first)
                seen += frame.height
                if end is not None and seen >= end:
                    return


class _Reading:
    """One pass, which gives at least the rows that pass `filters`, or the first `limit`."""

    def __init__(
        self,
        snapshot: Snapshot,
        columns: Sequence[str],
        filters: Sequence[_filters.Filter],
        limit: int | None,
    ) -> None:
        self._snapshot, self._filters, self._limit = snapshot, filters, limit
        self._schema = pl.Schema({name: snapshot.schema[name] for name in columns})
        self._tests = [part.expr for part in filters if _is_known(_filters.predicate([part]))]

    def frames(self) -> Generator[pl.DataFrame, None, None]:
        plain: list[HudiFileSlice] = []
        merged: list[HudiFileSlice] = []
        for each in Partitioning(self._snapshot).slices(self._filters):
            is_plain = has_parquet_base(each) and not each.has_log_files()
            (plain if is_plain and self._snapshot.start is None else merged).append(each)
        for group in _groups(plain, _PARQUET_BYTES_PER_THREAD * pl.thread_pool_size()):
            yield from self._through_polars(group)
        yield from self._through_hudi(merged)

    def _through_polars(self, slices: Sequence[HudiFileSlice]) -> Iterator[pl.DataFrame]:
        files = self._snapshot.scan_base_files(
            slices,
            schema=self._snapshot.schema,
            missing_columns="insert",
            cast_options=pl.ScanCastOptions(integer_cast="upcast"),
        )
        parts = _parts(files, slices[0].base_file_size)
        try:
            first = self._collect(next(parts))
        except pl.exceptions.SchemaError:
            # Other changes of schema follow Hudi's own rules: a float widens through its text.
            yield from self._through_hudi(slices)
        else:
            yield first
            yield from map(self._collect, parts)

    def _collect(self, files: pl.LazyFrame) -> pl.DataFrame:
        # Not `collect_batches`, which can end quietly after a failure.
        if not self._schema:
            return pl.DataFrame(height=files.select(pl.len()).collect().item())
        files = files.filter(self._tests) if self._tests else files
        files = files if self._limit is None else files.head(self._limit)
        return files.select(pl.selectors.by_name(list(self._schema))).collect()

    def _through_hudi(self, slices: Sequence[HudiFileSlice]) -> Iterator[pl.DataFrame]:
        if not slices:
            return
        reader = self._snapshot.reader()
        # Rows are counted on a column of the data, since meta columns may be absent.
        projection = list(self._schema) or [self._snapshot.schema.names()[_META_COLUMNS]]
        can_order = self._snapshot.has_meta_columns and any(s.has_log_files() for s in slices)
        asked = list(dict.fromkeys(projection + ORDER_COLUMNS * can_order))
        options = self._snapshot.options.with_projection(asked)

        def stream(file_slice: HudiFileSlice) -> Iterator[Any]:
            # By paths, since the calls that take a slice refuse one without a base file.
            base = file_slice.base_file_name and file_slice.base_file_relative_path()
            logs = file_slice.log_files_relative_paths()
            with self._snapshot.errors():
                batches: Iterable[Any]
                if logs and self._limit is None and file_slice.total_size_bytes() < _LARGEST_MERGE:
                    batches = [reader.read_file_slice_from_paths(base, logs, options)]
                else:
                    batches = reader.read_file_slice_from_paths_stream(base, logs, options)
                if logs and can_order:
                    batches = in_stable_order(batches, base and file_slice.creation_instant_time)
                yield from (batch.select(projection) for batch in batches)

        checked = None
        # Two threads for each core, since one often waits for a file or for the GIL.
        with closing(ReadAhead(map(stream, slices), 2 * pl.thread_pool_size())) as steps:
            for index, batches in steps:
                if not batches:
                    yield pl.DataFrame(schema=self._schema)
                for batch in batches:
                    if checked != index and any(column.null_count for column in batch.columns):
                        self._refuse_renamed_columns(slices[checked := index])
                    yield pl.DataFrame(batch) if self._schema else pl.DataFrame(height=len(batch))

    def _refuse_renamed_columns(self, file_slice: HudiFileSlice) -> None:
        """hudi-rs matches columns by name, so it gives nulls for a renamed one."""
        if not has_parquet_base(file_slice):
            return
        stored = set(self._snapshot.scan_base_files([file_slice]).collect_schema())
        missing = set(self._schema) - stored
        if missing and (dropped := stored - set(self._snapshot.schema)):
            raise UnsupportedError(
                f"{self._snapshot.location}/{file_slice.base_file_relative_path()} has the "
                f"columns {sorted(dropped)} in place of {sorted(missing)}. Renamed columns "
                "cannot be read: leave them out, or rewrite the old files"
            )


def _is_known(predicate: Any) -> bool:
    """Whether a filter is made of plain comparisons, which are safe to evaluate twice."""
    match predicate:
        case {"And": operands} | {"Or": operands}:
            return all(map(_is_known, operands))
        case {"Not": operand}:
            return _is_known(operand)
    return bool(predicate != "Unknown")


def _groups(slices: Iterable[HudiFileSlice], most_bytes: int) -> Iterator[list[HudiFileSlice]]:
    group: list[HudiFileSlice] = []
    size = 0
    for each in slices:
        if group and size + each.base_file_size > most_bytes:
            yield group
            group, size = [], 0
        group.append(each)
        size += each.base_file_size
    if group:
        yield group


def _parts(files: pl.LazyFrame, first_file_bytes: int) -> Iterator[pl.LazyFrame]:
    """`files` whole, or in ranges of rows if it starts with an unusually large file."""
    count = -(-first_file_bytes // _LARGEST_WHOLE_FILE)
    if count <= 1:
        yield files
        return
    step = files.select(pl.len()).collect().item() // count + 1
    yield from (files.slice(index * step, step) for index in range(count))
