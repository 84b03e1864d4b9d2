"""What the tests of scans share: looking at the traffic, and the two lines of Polars."""

import polars as pl
import pytest

IS_POLARS_1 = pl.__version__.startswith("1.")
ENGINES = ["streaming", "in-memory"]

needs_polars_2 = pytest.mark.skipif(IS_POLARS_1, reason="Polars 1.x does not hand this to a source")


def raises_at_collect(error, match):
    """Polars 1.x turns a source's exception into a ComputeError with its text."""
    return pytest.raises((error, pl.exceptions.ComputeError) if IS_POLARS_1 else error, match=match)


def sessions(emulator):
    """The bodies of the requests for read sessions."""
    return [request.body for request in emulator.requests("TableCreateReadSession")]


def rows_downloaded(emulator, action="TableRead"):
    return sum(request.rows for request in emulator.requests(action))


def map_of(key, value):
    return pl.List(pl.Struct({"key": key, "value": value})) if IS_POLARS_1 else pl.Map(key, value)
