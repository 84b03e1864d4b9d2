"""Streaming writes: rows appear as they are flushed, with no commit."""

from __future__ import annotations

import json
import os
import weakref
from types import TracebackType

import polars as pl

from polars_maxstorage import _native
from polars_maxstorage._frames import chunks, exportable
from polars_maxstorage._sink import WriteResult


class StreamWriter:
    """Made by `Table.stream_writer`. Leaving the `with` block flushes, unless by an exception.

    A request that gets no answer is never repeated, since the service could not tell. It raises
    `CommitOutcomeUnknownError`, and the writer takes no more rows.

    Example:
        >>> with ms.Table("orders").stream_writer(partition="ds=20270103") as writer:
        ...     writer.write(pl.DataFrame({"id": [5], "city": ["Oslo"], "amount": [2.5]}))
        ...     writer.flush().rows
        1
    """

    def __init__(self, writer: _native.StreamWriter) -> None:
        self._writer: _native.StreamWriter | None = writer
        self._final_totals = (0, 0)
        # Like a file, a writer that is never closed still gives up its rows.
        self._last_flush = weakref.finalize(self, _flush_at_end, writer, os.getpid())

    @property
    def rows(self) -> int:
        """The rows that the service has accepted."""
        return self._totals()[0]

    @property
    def bytes_sent(self) -> int:
        """Their bytes on the wire."""
        return self._totals()[1]

    def write(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        """Add rows. If a column or value is refused, none is taken, and the writer can go on."""
        frame = exportable(frame)
        rows = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
        self._open().write(list(chunks(rows)))

    def flush(self) -> WriteResult:
        """Send all waiting rows, wait until they are visible, and return the totals so far."""
        return WriteResult(**json.loads(self._open().flush(False)))

    def flush_in_background(self) -> None:
        """Start to send all waiting rows. A failure is raised by a later call."""
        self._open().flush_in_background()

    def close(self) -> None:
        """Flush, and end the writer."""
        self._end(flush=True)

    def __enter__(self) -> StreamWriter:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._end(flush=error is None)

    def _end(self, *, flush: bool) -> None:
        try:
            if flush:
                self._last_flush()
        finally:
            self._last_flush.detach()
            self._final_totals, self._writer = self._totals(), None

    def _totals(self) -> tuple[int, int]:
        return self._final_totals if self._writer is None else self._writer.totals()

    def _open(self) -> _native.StreamWriter:
        if self._writer is None:
            raise ValueError("the stream writer is closed")
        return self._writer


def _flush_at_end(writer: _native.StreamWriter, owner: int) -> None:
    # In a forked child the waiting rows are still the parent's.
    if os.getpid() == owner:
        writer.flush(True)
