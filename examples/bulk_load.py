"""Load a CSV file of any size into a new table, in bounded memory and in one commit.

With a file and a table as arguments, it loads into the project that the environment names. Without
them, it shows on the emulator that a bad last line commits nothing.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

import polars_maxstorage as ms
from polars_maxstorage.testing import Emulator

MEMORY_BUDGET = 16 << 20


def load(file: Path, table: str, storage_options: dict[str, Any] | None = None) -> int:
    options = {"max_buffer_bytes": MEMORY_BUDGET, **(storage_options or {})}
    rows = pl.scan_csv(file, glob=False, try_parse_dates=True)
    return ms.sink_maxstorage(rows, table, create_if_not_exists=True, storage_options=options).rows


def demonstrate(file: Path) -> None:
    number = pl.int_range(2_000_000)
    pl.select(id=number, sensor=pl.format("sensor-{}", number % 977), value=number / 8).write_csv(
        file
    )
    print(f"the file has {file.stat().st_size >> 20} MiB, the budget is {MEMORY_BUDGET >> 20} MiB")
    with Emulator() as emulator:
        options = emulator.storage_options
        print(f"loaded {load(file, 'readings', options):,} rows")

        with file.open("a") as appended:
            appended.write("not a number,sensor-1,0.5\n")
        try:
            load(file, "readings_again", options)
        except pl.exceptions.ComputeError as error:
            print(f"with a bad last line: {str(error).splitlines()[0]}")
        left = ms.Table("readings_again", storage_options=options).count_rows()
        print(f"that table has {left} rows")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(f"loaded {load(Path(sys.argv[1]), sys.argv[2]):,} rows")
    elif len(sys.argv) == 1:
        with tempfile.TemporaryDirectory() as folder:
            demonstrate(Path(folder) / "readings.csv")
    else:
        sys.exit("usage: bulk_load.py [FILE TABLE]")
