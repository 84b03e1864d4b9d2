"""One write session for many workers, and one commit for all their receipts."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from itertools import chain
from types import TracebackType
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_maxstorage import _native
from polars_maxstorage._connection import Connection, TransferOptions
from polars_maxstorage._feed import aborting, feed
from polars_maxstorage._frames import empty_like, exportable
from polars_maxstorage._options import check_keywords, encode
from polars_maxstorage._sink import WriteResult
from polars_maxstorage.errors import MaxStorageError

if TYPE_CHECKING:
    from typing_extensions import Unpack

Frame = pl.DataFrame | pl.LazyFrame


@dataclass(frozen=True)
class Receipt:
    """A worker's proof of what it has uploaded, for `WriteSession.commit`. It can be pickled.

    Attributes:
        rows: The rows that were uploaded.
        bytes_sent: Their bytes on the wire.
        streams: The version of each stream that holds them, by its id.

    Example:
        >>> with ms.Table("orders").begin_write() as session:
        ...     session.write(ms.scan_maxstorage("orders"), task=0).rows
        4
    """

    rows: int
    bytes_sent: int
    streams: dict[str, int]
    _encoded: str = field(repr=False)


class WriteSession:
    """Made by `Table.begin_write`. It can be pickled, without secrets, and sent to workers.

    Leaving a `with` block without a commit aborts the session.

    Example:
        >>> frame = pl.DataFrame({"id": [5, 6], "city": ["Oslo", "Bergen"], "amount": [1.0, 2.0]})
        >>> with ms.Table("orders").begin_write(partition="ds=20270103") as session:
        ...     receipts = [session.write(frame[task], task=task) for task in range(2)]
        ...     session.commit(receipts).rows
        2
    """

    def __init__(self, connection: Connection, session: _native.WriteSession) -> None:
        self._connection, self._session = connection, session
        # Shared with the copies that `connect` makes: only the last to commit knows the outcome.
        self._committers = [session]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._connection, self._session.handle())

    def __repr__(self) -> str:
        return f"WriteSession({self.id!r})"

    @property
    def id(self) -> str:
        """The session's id, which `Table.resume_write` takes."""
        return self._session.id

    def connect(self, **options: Unpack[TransferOptions]) -> WriteSession:
        """The same session with these credentials, or these settings for the transfer."""
        arguments = check_keywords(options, TransferOptions)
        connection = self._connection.updated(arguments)
        copy = _restore(connection, self._session.handle(), encode(arguments))
        copy._committers = self._committers
        return copy

    def write(
        self,
        frames: Frame | Iterable[Frame],
        *,
        task: str | int,
        version: int | None = None,
        **options: Unpack[TransferOptions],
    ) -> Receipt:
        """Upload one task's rows, which stay invisible until the commit.

        Args:
            frames: A frame, or any number of frames with the same columns.
            task: A name that is the same for each attempt of this task, and for no other task.
                A later attempt replaces the rows of an earlier one.
            version: The version of the task's streams. By default it rises with each attempt.
            **options: See `TransferOptions`.
        """
        if not (isinstance(task, str) or hasattr(task, "__index__")):
            raise TypeError(f"task must be a string or an integer, not {task!r}")
        session = self.connect(**options)._session if options else self._session
        rest = map(exportable, [frames] if isinstance(frames, Frame) else frames)
        first = next(rest, None)
        if first is None:
            return Receipt(0, 0, {}, session.empty_receipt(str(task), version))
        writer = session.writer(empty_like(first), str(task), version)
        with aborting(writer.abort):
            for frame in chain([first], rest):
                feed(writer, frame)
            encoded = writer.close()
        receipt = json.loads(encoded)
        streams = {stream["id"]: stream["version"] for stream in receipt["streams"]}
        return Receipt(receipt["result"]["rows"], receipt["result"]["bytes_sent"], streams, encoded)

    def closed_streams(self) -> dict[str, int]:
        """The streams that the service would commit now: the version of each, by its id."""
        return dict(self._session.closed_streams())

    def commit(self, receipts: Iterable[Receipt]) -> WriteResult:
        """Commit the rows of `receipts`, and no others. Of one task's receipts the latest counts.

        If the service holds rows of a task without a receipt, this raises `ValueError`, and the
        session stays open.
        """
        encoded = list(map(_encoded, receipts))
        with self._committing():
            return WriteResult(**json.loads(self._session.commit(encoded)))

    def commit_closed_streams(self) -> None:
        """Commit every closed stream, whoever wrote it, without receipts to hold them against."""
        with self._committing():
            self._session.commit_closed_streams()

    def abort(self) -> None:
        """Discard the session. This raises if a commit had been sent, or if the service refuses."""
        self._committers[-1].abort()

    def _committing(self) -> AbstractContextManager[None]:
        self._committers.append(self._session)
        return aborting(self._session.abandon, on=KeyboardInterrupt)

    def __enter__(self) -> WriteSession:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # These only say that a commit was sent, which `commit` has reported.
        with suppress(MaxStorageError, ValueError):
            self._committers[-1].abandon()


def _encoded(receipt: object) -> str:
    if not isinstance(receipt, Receipt):
        raise TypeError(f"a commit takes the receipts that `write` returns, not {receipt!r:.100}")
    return receipt._encoded


def _restore(connection: Connection, handle: str, changes: str = "{}") -> WriteSession:
    return WriteSession(connection, connection.client.restore_write(handle, changes))
