"""Keep one primary-key table in step with another, by replaying its changes.

The watermark is stored only after the changes are. A run that dies between the two is simply
repeated: applying the same window twice leaves the same rows.
"""

from __future__ import annotations

from typing import Any

import polars as pl

import polars_maxstorage as ms
from polars_maxstorage.testing import Emulator

WATERMARKS = "watermarks"


def last_copied(copy: str, **connection: Any) -> int | None:
    try:
        marks = ms.scan_maxstorage(WATERMARKS, **connection)
    except ms.NotFoundError:
        return None
    return marks.filter(copy=copy).select(pl.col("version").max()).collect().item()


def apply_changes(source: ms.Table, copy: ms.Table, after: int | None, until: int) -> int:
    changes = ms.scan_maxstorage(
        source, changes="cdc", from_version_exclusive=after or 1, to_version_inclusive=until
    )
    # The order of a scan is not the order of the changes, and the last row for a key wins.
    in_order = changes.filter(pl.col("_change_type") != "update_before").sort(
        "_change_time", pl.col("_change_type") != "delete", maintain_order=True
    )
    rows = in_order.with_columns(deleted=pl.col("_change_type") == "delete")
    options = ms.SinkOptions(mode="upsert", delete_column="deleted", extra_columns="ignore")
    return ms.sink_maxstorage(rows, copy, **options).rows


def keep_in_step(source: ms.Table, copy: ms.Table, **connection: Any) -> int:
    """Copies what has changed since the last run, and returns the number of changes."""
    after, until = last_copied(copy.name, **connection), source.latest_version()
    if after == until:
        return 0
    applied = apply_changes(source, copy, after, until)
    mark = pl.DataFrame({"copy": [copy.name], "version": [until]})
    ms.sink_maxstorage(mark, WATERMARKS, create_if_not_exists=True, **connection)
    return applied


def main() -> None:
    with Emulator() as emulator:
        connection = {"storage_options": emulator.storage_options}
        for name in ("stock", "stock_copy"):
            emulator.execute(
                f"CREATE TABLE {name} (item BIGINT NOT NULL, amount BIGINT, PRIMARY KEY(item)) "
                "TBLPROPERTIES ('transactional'='true', 'acid.cdc.mode.enable'='true')"
            )
        source, copy = ms.Table("stock", **connection), ms.Table("stock_copy", **connection)

        pl.DataFrame({"item": [1, 2, 3], "amount": [10, 20, 30]}).maxstorage.sink(
            source, mode="upsert"
        )
        print(f"first run: {keep_in_step(source, copy, **connection)} changes")

        pl.DataFrame({"item": [2], "amount": [21]}).maxstorage.sink(source, mode="upsert")
        pl.DataFrame({"item": [3]}).maxstorage.sink(source, mode="delete")
        apply_changes(source, copy, last_copied(copy.name, **connection), source.latest_version())
        print("second run: died before it stored its watermark")
        print(f"third run: {keep_in_step(source, copy, **connection)} changes, replayed")
        print(f"fourth run: {keep_in_step(source, copy, **connection)} changes")
        print(f"the copy holds {ms.scan_maxstorage(copy).sort('item').collect().rows()}")


if __name__ == "__main__":
    main()
