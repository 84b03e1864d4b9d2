"""Writing a frame in one commit."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from polars_maxstorage._feed import aborting, feed
from polars_maxstorage._frames import empty_like, exportable
from polars_maxstorage._names import TableLike, resolve
from polars_maxstorage._options import SinkOptions, check_keywords, encode

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class WriteResult:
    """What a write has done.

    Attributes:
        rows: The rows that were written.
        bytes_sent: Their bytes on the wire, after compression.
        partitions: The partitions that were written, as `a=1/b=2`, in sorted order.

    Example:
        >>> result = ms.sink_maxstorage(ms.scan_maxstorage("orders"), "orders")
        >>> result.rows, result.partitions
        (4, ['ds=20270101', 'ds=20270102'])
    """

    rows: int
    bytes_sent: int
    partitions: list[str]


def sink_maxstorage(
    frame: pl.DataFrame | pl.LazyFrame, target: TableLike, **options: Unpack[SinkOptions]
) -> WriteResult:
    """Write a frame to a MaxCompute table, through many streams and one commit.

    Columns are matched by name, in any order and letter case, and converted where no value
    changes. A LazyFrame is streamed in bounded memory. After any error the table is as it was,
    unless the error is a `CommitOutcomeUnknownError` or a `PartialCommitError`.

    Args:
        frame: The rows.
        target: `table`, `project.table` or `project.schema.table`; a `Table`; or a PyODPS table.
        **options: See `SinkOptions` and `TransferOptions`.

    Example:
        >>> frame = pl.DataFrame({"id": [5], "city": ["Oslo"], "amount": [2.5]})
        >>> ms.sink_maxstorage(frame, "orders", partition={"ds": "20270103"}).rows
        1
    """
    arguments = check_keywords(options, SinkOptions)
    frame = exportable(frame)
    _, table = resolve(target, arguments)
    writer = table.writer(empty_like(frame), encode(arguments))
    with aborting(writer.abort):
        feed(writer, frame)
        return WriteResult(**json.loads(writer.commit()))


@pl.api.register_dataframe_namespace("maxstorage")
@pl.api.register_lazyframe_namespace("maxstorage")
class MaxStorageNamespace:
    """`frame.maxstorage`, on every DataFrame and LazyFrame once this package is imported.

    Example:
        >>> pl.DataFrame({"id": [1, 2]}).maxstorage.sink("ids", create_if_not_exists=True).rows
        2
    """

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._frame = frame

    def sink(self, target: TableLike, **options: Unpack[SinkOptions]) -> WriteResult:
        """The same as `sink_maxstorage(frame, target, ...)`."""
        return sink_maxstorage(self._frame, target, **options)
