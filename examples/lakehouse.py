"""From a Hudi table of trips, through MaxCompute, to totals in ClickZetta, all in Polars.

The argument is the Hudi table, which needs the columns `city` and `fare`. The environment names
the MaxCompute project, and `CLICKZETTA_URL` a workspace that has this table:

    CREATE TABLE city_fares (city STRING PRIMARY KEY, trips BIGINT, fares DECIMAL(18, 2))

Each run replaces the MaxCompute table `trips` and upserts the totals, so it can be repeated.
"""

from __future__ import annotations

import os
import sys

import polars as pl

import polars_maxstorage as ms
from polars_maxstorage.clickzetta import sink_clickzetta
from polars_maxstorage.hudi import scan_hudi


def main(hudi_table: str, clickzetta_url: str) -> None:
    trips = scan_hudi(hudi_table)
    copied = ms.sink_maxstorage(trips, "trips", mode="overwrite", create_if_not_exists=True)
    print(f"Hudi to MaxCompute: {copied.rows:,} trips")

    fare = pl.col("fare").cast(pl.Decimal(18, 2))
    totals = ms.scan_maxstorage("trips").group_by("city").agg(trips=pl.len(), fares=fare.sum())
    loaded = sink_clickzetta(totals, "city_fares", url=clickzetta_url, mode="upsert")
    print(f"MaxCompute to ClickZetta: {loaded.rows:,} cities, by job {loaded.job_id}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or "CLICKZETTA_URL" not in os.environ:
        sys.exit("usage: CLICKZETTA_URL=clickzetta://... lakehouse.py HUDI_TABLE")
    main(sys.argv[1], os.environ["CLICKZETTA_URL"])
