"""The benchmark's queries, with the columns and filter that a PyODPS user passes by hand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import polars as pl
from polars import col


@dataclass(frozen=True)
class Input:
    columns: list[str] | None = None
    filter: str | None = None


@dataclass(frozen=True)
class Query:
    run: Callable[..., pl.LazyFrame]
    # One for each table that the query takes.
    inputs: tuple[Input, ...] = (Input(),)


def _q1(lineitem: pl.LazyFrame) -> pl.LazyFrame:
    discounted = col("l_extendedprice") * (1 - col("l_discount"))
    return (
        lineitem.filter(col("l_shipdate") <= date(1998, 9, 2))
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            sum_qty=col("l_quantity").sum(),
            sum_base_price=col("l_extendedprice").sum(),
            sum_disc_price=discounted.sum(),
            sum_charge=(discounted * (1 + col("l_tax"))).sum(),
            avg_qty=col("l_quantity").mean().round(4),
            avg_price=col("l_extendedprice").mean().round(4),
            avg_disc=col("l_discount").mean().round(4),
            count_order=pl.len(),
        )
        .sort("l_returnflag", "l_linestatus")
    )


def _q6(lineitem: pl.LazyFrame) -> pl.LazyFrame:
    return lineitem.filter(
        col("l_shipdate").is_between(date(1994, 1, 1), date(1995, 1, 1), closed="left"),
        col("l_discount").is_between(Decimal("0.05"), Decimal("0.07")),
        col("l_quantity") < 24,
    ).select(revenue=(col("l_extendedprice") * col("l_discount")).sum())


def _join(lineitem: pl.LazyFrame, orders: pl.LazyFrame) -> pl.LazyFrame:
    joined = lineitem.join(orders, left_on="l_orderkey", right_on="o_orderkey")
    return joined.group_by("o_orderpriority").agg(col("l_extendedprice").sum())


_AMOUNTS = ["l_quantity", "l_extendedprice", "l_discount"]

QUERIES = {
    "all": Query(lambda table: table),
    "head": Query(lambda table: table.head(10)),
    "len": Query(lambda table: table.select(pl.len())),
    "q1": Query(
        _q1,
        (
            Input(
                [*_AMOUNTS, "l_tax", "l_returnflag", "l_linestatus", "l_shipdate"],
                "`l_shipdate` <= DATE'1998-09-02'",
            ),
        ),
    ),
    "q6": Query(
        _q6,
        (
            Input(
                [*_AMOUNTS, "l_shipdate"],
                "`l_shipdate` >= DATE'1994-01-01' and `l_shipdate` < DATE'1995-01-01' and "
                "`l_discount` >= 0.05 and `l_discount` <= 0.07 and `l_quantity` < 24",
            ),
        ),
    ),
    "range": Query(
        lambda table: table.filter(col("l_orderkey").is_between(3_000_000, 3_600_000)),
        (Input(None, "`l_orderkey` >= 3000000 and `l_orderkey` <= 3600000"),),
    ),
    "join": Query(
        _join,
        (Input(["l_orderkey", "l_extendedprice"]), Input(["o_orderkey", "o_orderpriority"])),
    ),
    # It needs every column, so that nothing is saved by the projection.
    "aggregate": Query(lambda table: table.group_by("l_shipmode").agg(pl.all().max())),
}
