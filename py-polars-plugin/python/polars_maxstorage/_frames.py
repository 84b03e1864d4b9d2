"""Between Polars frames and the native module's Arrow batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from polars_maxstorage import _native
from polars_maxstorage.errors import SchemaMismatchError

# Smaller chunks are joined on export, since each export has a fixed cost.
_SMALLEST_EXPORT_ROWS = 8192


def to_frame(batch: _native.Batch) -> pl.DataFrame:
    rows, columns = batch.shape
    return pl.DataFrame(batch) if columns else pl.DataFrame(height=rows)


def replace_leaves(dtype: Any, replace: Callable[[Any], Any]) -> Any:
    """`dtype` with `replace` applied to each type in it that is not nested."""
    if isinstance(dtype, pl.List):
        return pl.List(replace_leaves(dtype.inner, replace))
    if isinstance(dtype, pl.Array):
        return pl.Array(replace_leaves(dtype.inner, replace), dtype.size)
    if isinstance(dtype, pl.Struct):
        return pl.Struct({f.name: replace_leaves(f.dtype, replace) for f in dtype.fields})
    if type(dtype).__name__ == "Map":
        return type(dtype)(replace_leaves(dtype.key, replace), replace_leaves(dtype.value, replace))
    return replace(dtype)


def exportable(frame: pl.DataFrame | pl.LazyFrame) -> Any:
    """`frame` without the types that Arrow lacks: 128-bit integers become decimals."""
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        raise TypeError(f"expected a Polars DataFrame or LazyFrame, not {type(frame).__name__}")

    def narrow(leaf: Any) -> Any:
        return pl.Decimal(38, 0) if leaf in (pl.Int128, pl.UInt128) else leaf

    casts = []
    for position, (name, dtype) in enumerate(frame.collect_schema().items()):
        if dtype == pl.Object:
            raise SchemaMismatchError(
                f"the column {name!r} holds Python objects; drop or convert it"
            )
        if (target := replace_leaves(dtype, narrow)) != dtype:
            casts.append(pl.nth(position).cast(target))
    return frame.with_columns(casts) if casts else frame


def empty_like(frame: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    return pl.DataFrame(schema=frame.collect_schema())


def chunks(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Slices along the frame's chunks. Exporting it whole would copy it into one chunk."""
    if frame.height == 0:
        return
    if frame.width == 0:
        raise SchemaMismatchError("the frame has rows but no columns; select at least one")
    counts = frame.n_chunks("all")
    start = end = 0
    for length in frame.to_series(counts.index(max(counts))).chunk_lengths():
        end += length
        if end - start >= _SMALLEST_EXPORT_ROWS or start < end == frame.height:
            yield frame.slice(start, end - start)
            start = end
