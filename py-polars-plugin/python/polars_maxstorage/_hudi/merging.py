"""Reading several of hudi-rs's streams at once, in order and in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any

_MOST_THREADS = 8
_STEP_BYTES = 128 << 20
_PATIENCE_SECONDS = 0.1


class ReadAhead:
    """Each thread reads one step of a stream and then ends its task, so none ever waits for the
    consumer. The streams must not call Polars, whose threads may all be waiting for them."""

    def __init__(self, streams: Iterable[Iterator[Any]], threads: int) -> None:
        self._streams, self._threads = iter(streams), min(threads, _MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads, "maxstorage-hudi")
        self._steps: deque[tuple[Iterator[Any], Future[tuple[list[Any], bool]]]] = deque()
        self._is_closed = False
        self._fill()

    def __iter__(self) -> Iterator[tuple[int, list[Any]]]:
        """A stream's position and some of its Arrow batches; none while it waits."""
        position = 0
        while self._steps:
            stream, step = self._steps.popleft()
            while not wait([step], _PATIENCE_SECONDS).done:
                yield position, []
            batches, has_more = step.result()
            if has_more:
                self._steps.appendleft((stream, self._pool.submit(self._step, stream)))
            self._fill()
            yield position, batches
            position += not has_more

    def close(self) -> None:
        self._is_closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _fill(self) -> None:
        # One more than the threads, so that none is idle while the first stream is being finished.
        for stream in islice(self._streams, self._threads + 1 - len(self._steps)):
            self._steps.append((stream, self._pool.submit(self._step, stream)))

    def _step(self, stream: Iterator[Any]) -> tuple[list[Any], bool]:
        batches, size = [], 0
        for batch in stream:
            batches.append(batch)
            size += batch.get_total_buffer_size()
            if size >= _STEP_BYTES or self._is_closed:
                return batches, True
        return batches, False
