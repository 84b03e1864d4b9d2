"""Running a frame or a query into a writer, so that any failure aborts the write."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Protocol

import polars as pl

from polars_maxstorage._frames import chunks
from polars_maxstorage.errors import MaxStorageError

_SIGNAL_CHECK_SECONDS = 0.05
_UNCHANGED = "Nothing was committed: the table's rows are as they were"


class Writer(Protocol):
    def expect_rows(self, rows: int) -> None: ...
    def write(self, frame: pl.DataFrame) -> None: ...
    def abort(self) -> None: ...


@contextmanager
def aborting(abort: Callable[[], None], on: type[BaseException] = BaseException) -> Iterator[None]:
    """Aborts on an exception. If a commit was under way, what is known of it is raised instead."""
    try:
        yield
    except on as error:
        try:
            abort()
        except (MaxStorageError, ValueError) as outcome:
            # Our own errors have said it already.
            if not isinstance(error, MaxStorageError | ValueError):
                raise outcome from error
        else:
            if _UNCHANGED not in str(error) and hasattr(error, "add_note"):
                error.add_note(f"{_UNCHANGED}.")
        raise


def feed(writer: Writer, frame: pl.DataFrame | pl.LazyFrame) -> None:
    """Writes all rows of `frame`, which has been made `exportable`."""

    def write(part: pl.DataFrame) -> None:
        for chunk in chunks(part):
            writer.write(chunk)

    if isinstance(frame, pl.DataFrame):
        writer.expect_rows(frame.height)
        write(frame)
    else:
        # `collect_batches` can end quietly after a failure, which would commit a part.
        _run_interruptibly(lambda: frame.sink_batches(write, engine="streaming"))


def _run_interruptibly(query: Callable[[], object]) -> None:
    """Polars hears no Ctrl-C while our callback waits, so the main thread is kept free for it."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(query())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="maxstorage-query", daemon=True).start()
    while not outcome.done():
        wait([outcome], timeout=_SIGNAL_CHECK_SECONDS)
    outcome.result()
