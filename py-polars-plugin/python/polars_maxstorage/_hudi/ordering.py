"""Giving a merged slice the same order each time, so that slices of a query fit together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

TIME, KEY = ORDER_COLUMNS = ["_hoodie_commit_time", "_hoodie_record_key"]


def in_stable_order(
    batches: Iterable[pa.RecordBatch], base_instant: str
) -> Iterator[pa.RecordBatch]:
    """hudi-rs ends with the keys that only logs have, in the order of a hash map. So the rows after
    the last one from the base file are sorted."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        end = len(batch)
        if (batch[TIME][-1].as_py() or "") > base_instant:
            from_base = pc.indices_nonzero(pc.less_equal(batch[TIME], base_instant))
            end = from_base[-1].as_py() + 1 if len(from_base) else 0
        if end:
            yield from [*held, batch[:end]]
            held = []
        if end < len(batch):
            held.append(batch[end:])
    if held:
        yield from pa.Table.from_batches(held).sort_by(KEY).to_batches()
