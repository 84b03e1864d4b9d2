"""Hooking a source of frames into Polars, on either line of its releases."""

from __future__ import annotations

import abc
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from polars_maxstorage._exit import Frames, awaited_at_exit
from polars_maxstorage._filters import Filter, conjuncts

Slice = tuple[int, int | None]


class Source(abc.ABC):
    """What a LazyFrame reads from. It is pickled with the plan, so it must hold no secrets."""

    kind: str
    label: str
    schema: pl.Schema

    @abc.abstractmethod
    def read(
        self, columns: Sequence[str], rows: Slice | None, filters: Sequence[Filter]
    ) -> Generator[pl.DataFrame, None, None]:
        """The frames for a query: exactly `rows`, if given, and otherwise at least those that pass
        `filters`. While it waits it yields empty frames, so that Polars can notice Ctrl-C."""

    @abc.abstractmethod
    def count_rows(self) -> int: ...

    def empty(self, columns: Iterable[str]) -> pl.DataFrame:
        return pl.DataFrame(schema={name: self.schema[name] for name in columns})

    def lazy(self) -> pl.LazyFrame:
        if _external is None:
            return register_io_source(_IoSource(self), schema=self.schema, is_pure=True)
        builder = _ReaderBuilder(self)
        return _external.scan_external_reader(builder, sources=[self.label], schema=self.schema)


class _IoSource:
    """The hook of Polars 1.x, which leaves it to us to apply limit, filter and columns."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __call__(
        self,
        columns: list[str] | None,
        predicate: pl.Expr | None,
        limit: int | None,
        batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        return awaited_at_exit(self._read(columns, predicate, limit))

    def _read(
        self, columns: list[str] | None, predicate: pl.Expr | None, limit: int | None
    ) -> Frames:
        wanted = list(self._source.schema) if columns is None else columns
        filters = conjuncts([] if predicate is None else [predicate])
        tested = [name for part in filters for name in part.columns]
        needed = list(dict.fromkeys(wanted + tested))
        for frame in self._source.read(needed, None if limit is None else (0, limit), filters):
            kept = frame.filter(part.expr for part in filters) if filters else frame
            yield kept if needed == wanted else kept[:, wanted]


try:
    from polars.io import external_reader as _external
except ImportError:
    _external = None  # type: ignore[assignment]
else:

    class _ReaderBuilder(_external.FileReaderBuilder):
        def __init__(self, source: Source) -> None:
            self._source = source

        def reader_capabilities(self) -> _external.ReaderCapabilities:
            return _external.ReaderCapabilities(
                pre_slice=True, negative_pre_slice=True, supported_filter="partial"
            )

        def build_file_reader(
            self, source: str | bytes, multi_scan_context: dict[Any, Any]
        ) -> _external.FileReader:
            return _Reader(self._source)

        def explain_properties(self) -> dict[str, str]:
            return {self._source.kind: self._source.label}

    class _Reader(_external.FileReader):
        def __init__(self, source: Source) -> None:
            self._source = source
            self._frames: Frames | None = None

        def schema(self) -> pl.Schema:
            return self._source.schema

        def n_rows_in_file(self, limit: int | None = None) -> int:
            return self._source.count_rows()

        def collect_batches(
            self,
            *,
            columns: Sequence[str],
            row_index: tuple[str, int] | None,
            pre_slice: Slice | None,
            filters: Sequence[_external.FilterExpr],
            num_pipelines: int,
        ) -> Iterator[pl.DataFrame]:
            parts = conjuncts(part.expr for part in filters)
            self._frames = awaited_at_exit(self._source.read(list(columns), pre_slice, parts))
            return self._frames

        def on_drop(self) -> None:
            # Polars may leave the generator open. If it is running, its next yield ends it.
            frames, self._frames = self._frames, None
            if frames is not None and not frames.gi_running:  # type: ignore[attr-defined]
                frames.close()
