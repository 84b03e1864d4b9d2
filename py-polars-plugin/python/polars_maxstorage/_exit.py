"""Keeping the interpreter alive while one of Polars' threads is still in a source of ours.

A query that has enough rows returns without waiting for the thread that reads. If Python shuts
down under that thread, the process aborts.
"""

from __future__ import annotations

import atexit
import math
import time
from collections.abc import Generator
from contextlib import closing

import polars as pl

# Polars asks for the next frame at once or not at all.
_QUIET_SECONDS = 0.05
_PATIENCE_SECONDS = 2.0

Frames = Generator[pl.DataFrame, None, None]

# When each open read gave its latest frame, or infinity while it works.
_active_until: dict[int, float] = {}


def awaited_at_exit(frames: Frames) -> Frames:
    key = id(frames)
    _active_until[key] = math.inf
    try:
        with closing(frames):
            for frame in frames:
                _active_until[key] = time.monotonic()
                try:
                    yield frame
                finally:
                    _active_until[key] = math.inf
    finally:
        del _active_until[key]


@atexit.register
def _wait_for_reads() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (now := time.monotonic()) < deadline:
        if all(until + _QUIET_SECONDS < now for until in list(_active_until.values())):
            return
        time.sleep(_QUIET_SECONDS / 10)
