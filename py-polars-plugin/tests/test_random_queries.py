"""A query over a scan gives what it gives over the same table in memory."""

import operator
import random
from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from math import inf, nan
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scanning import ENGINES, rows_downloaded, sessions

import polars_maxstorage as ms

ZONE = "Asia/Shanghai"
EXAMPLES = 100
OTHER_FILTERINGS = ["blocks", "ignore", "refuse"]


class Kind(NamedTuple):
    """A type, the values that tables hold, and further literals and views of it for filters."""

    sql: str
    dtype: pl.DataType
    values: list
    literals: tuple = ()
    views: tuple = ()


def casts(*dtypes):
    return tuple(partial(pl.Expr.cast, dtype=dtype, strict=False) for dtype in dtypes)


def decimals(text):
    return [Decimal(number) for number in text.split()]


def integers(sql, dtype, greatest):
    literals = (1.5, -0.5, 2.0, 300, 2**40, float(greatest), nan, inf, Decimal("1.5"))
    views = casts(pl.Int8, pl.Int16, pl.Int64, pl.UInt32, pl.Float32, pl.Float64, pl.Decimal(20, 2))
    return Kind(sql, dtype, [0, 1, 2, -1, 100, greatest, greatest - 1, -greatest], literals, views)


def times(sql, dtype, *extremes):
    zone = dtype.time_zone and ZoneInfo(dtype.time_zone)
    steps = [timedelta(0), timedelta(milliseconds=1), timedelta(hours=9), timedelta(days=5)]
    values = [datetime(2027, 1, 10) + sign * step for step in steps for sign in (1, -1)]
    values = [value.replace(tzinfo=zone) for value in [*values, datetime(1969, 1, 1), *extremes]]
    views = (lambda column: column.dt.date(), *casts(pl.Date, pl.Datetime("ms", dtype.time_zone)))
    return Kind(sql, dtype, values, (date(2027, 1, 10), date(2027, 1, 15)), views)


FLOATS = [0.0, -0.0, 0.1, 1.5, -2.5, 2.0, 1e20, 1e-40, nan, inf, -inf]
TEXTS = ["a", "", "ab", "b", "A", "a ", "it's", "a\\", "a\n", "杭州", "\uffff", "😀", "%", "`"]
NUMBER_VIEWS = casts(pl.Float64, pl.Float32, pl.Int64, pl.Decimal(12, 1), pl.Decimal(38, 4))
DAYS = [date(2027, 1, day) for day in (10, 9, 11, 20)] + [date.min, date.max]
KINDS = [
    integers("bigint", pl.Int64, 2**63 - 1),
    integers("int", pl.Int32, 2**31 - 1),
    integers("tinyint", pl.Int8, 127),
    Kind("double", pl.Float64, [*FLOATS, 5e-324], (1, 2, Decimal("0.1")), NUMBER_VIEWS),
    Kind("float", pl.Float32, FLOATS, (1, 2, pl.lit(0.1, pl.Float64)), NUMBER_VIEWS),
    Kind("boolean", pl.Boolean, [True, False], (1, 0), casts(pl.Int32)),
    Kind(
        "decimal(9,2)",
        pl.Decimal(9, 2),
        decimals("0 1.25 1.26 -1.25 -0.01 2 9999999.99"),
        (2, 1.25, 0.1, 10**9, *decimals("1.255 -1.255 1.3")),
        NUMBER_VIEWS,
    ),
    Kind(
        "decimal(38,0)",
        pl.Decimal(38, 0),
        decimals(f"0 1 -2 {10**30} {10**30 + 1}"),
        (1, 1e30, Decimal("0.5")),
        NUMBER_VIEWS,
    ),
    Kind("string", pl.String, [*TEXTS, "1"], (), casts(pl.Binary, pl.Categorical)),
    Kind("varchar(5)", pl.String, TEXTS),
    Kind("char(4)", pl.String, ["a", "", "ab", "b", "abcd"], ("a   ", "a ")),
    Kind("date", pl.Date, DAYS, (datetime(2027, 1, 10, 1),), casts(pl.Datetime("us"), pl.Int32)),
    times("datetime", pl.Datetime("ms", ZONE), datetime(9999, 12, 31)),
    times("timestamp", pl.Datetime("ns", ZONE)),
    times("timestamp_ntz", pl.Datetime("ns")),
]
KEYS = {
    "ds": Kind("string", pl.String, ["01", "02", "x"] * 20 + ["a/b"], ("1", "03"), casts(pl.Int32)),
    "hh": Kind("int", pl.Int32, [1, 2, 3], (0, 1.5), casts(pl.String, pl.Float64)),
}
COMPARISONS = [
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
    *(pl.Expr.eq_missing, pl.Expr.ne_missing),
]


@st.composite
def tables(draw, keys):
    """The kinds of a table's columns, and its rows in stored order."""
    chosen = draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=3))
    kinds = {f"c{position}": kind for position, kind in enumerate(chosen)}
    kinds |= {key: KEYS[key] for key in keys}
    height = draw(st.sampled_from([30] * 9 + [5, 1, 0]))
    pick = draw(st.randoms(use_true_random=True)).choices
    columns = [
        pl.Series(name, pick(kind.values + [None] * (name not in keys), k=height), kind.dtype)
        for name, kind in kinds.items()
    ]
    return kinds, pl.DataFrame(columns).sort(keys or "c0")


@st.composite
def conditions(draw, kinds):
    name = draw(st.sampled_from(list(kinds)))
    kind, column = kinds[name], pl.col(name)
    if kind.views and draw(st.integers(0, 3)) == 3:
        column = draw(st.sampled_from(kind.views))(column)
    literals = st.sampled_from([*kind.values, *kind.literals, None])
    match draw(st.sampled_from(["compare", "compare", "mirror", "in", "between", "null", "other"])):
        case "compare":
            return draw(st.sampled_from(COMPARISONS))(column, _literal(draw(literals)))
        case "mirror":
            return draw(st.sampled_from(COMPARISONS))(_literal(draw(literals)), column)
        case "in":
            values = draw(st.lists(st.sampled_from([*kind.values, None]), max_size=3))
            listed = pl.Series(values, dtype=kind.dtype).implode()
            return column.is_in(listed, nulls_equal=draw(st.booleans()))
        case "between":
            closed = draw(st.sampled_from(["both", "left", "right", "none"]))
            return column.is_between(_literal(draw(literals)), _literal(draw(literals)), closed)
        case "null":
            return column.is_null() if draw(st.booleans()) else column.is_not_null()
    if kind.dtype == pl.String:
        return column.str.starts_with(draw(st.sampled_from(kind.values)))
    return column if kind.dtype == pl.Boolean else column.cast(pl.String).str.ends_with("0")


def _literal(value):
    return value if isinstance(value, pl.Expr) else pl.lit(value)


def filters(kinds):
    def combine(inner):
        joins = st.sampled_from([operator.and_, operator.or_, operator.xor, pl.any_horizontal])
        return inner.map(operator.inv) | st.builds(lambda f, a, b: f(a, b), joins, inner, inner)

    return st.recursive(conditions(kinds), combine, max_leaves=4)


@st.composite
def queries(draw, kinds):
    """Calls of LazyFrame methods."""
    a_filter = filters(kinds).map(partial(operator.methodcaller, "filter"))
    counts, offsets = st.integers(0, 35), st.integers(-35, 35)
    a_slice = st.builds(operator.methodcaller, st.just("slice"), offsets, counts | st.none())
    an_end = st.builds(operator.methodcaller, st.sampled_from(["head", "tail"]), counts)
    an_index = st.just(operator.methodcaller("with_row_index"))
    shapes = [[a_filter]] * 5 + [[a_filter, a_filter], [a_filter, a_slice | an_end]]
    shapes += [[a_slice | an_end, a_filter], [a_slice, an_end], [an_index, an_end | a_filter], []]
    steps = [draw(step) for step in draw(st.sampled_from(shapes))]
    if KEYS.keys() <= kinds.keys() and draw(st.booleans()):
        pruning = operator.methodcaller("filter", draw(conditions(KEYS)))
        steps.insert(draw(st.integers(0, len(steps))), pruning)
    names = st.lists(st.sampled_from(list(kinds)), min_size=1, unique=True)
    return [
        *steps,
        operator.methodcaller("select", draw(st.sampled_from([pl.all(), pl.len()]) | names)),
    ]


def store(emulator, kinds, frame):
    def declared(names):
        return ", ".join(f"{name} {kinds[name].sql}" for name in names)

    keys = [name for name in kinds if name in KEYS]
    partitioning = f"PARTITIONED BY ({declared(keys)})" if keys else ""
    emulator.execute("DROP TABLE IF EXISTS t")
    emulator.execute(f"CREATE TABLE t ({declared(frame.drop(keys).columns)}) {partitioning}")
    parts = frame.partition_by(keys, as_dict=True) if keys else {(): frame}
    for values, part in parts.items():
        emulator.insert("t", part.drop(keys), dict(zip(keys, values, strict=True)))
    emulator.clear_requests()


def run(steps, frame, **options):
    for step in steps:
        frame = step(frame)
    return frame.collect(**options)


@pytest.mark.parametrize(
    "filtering",
    ["exact", *(pytest.param(way, marks=pytest.mark.slow) for way in OTHER_FILTERINGS)],
)
@pytest.mark.parametrize("keys", [[], ["ds", "hh"]], ids=["plain", "partitioned"])
def test_a_scan_agrees_with_memory(emulator, filtering, keys):
    emulator.configure(filtering=filtering, block_rows=3, partition_page_size=5)
    seen = Counter()

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data(), tables(keys), st.sampled_from(ENGINES), st.sampled_from([None, 7]))
    def check(data, table, engine, split_rows):
        kinds, frame = table
        steps = data.draw(queries(kinds))
        try:
            expected = run(steps, frame.lazy(), engine=engine)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            assume(False)
        store(emulator, kinds, frame)
        scanned = run(steps, ms.scan_maxstorage("t", split_rows=split_rows), engine=engine)
        assert_frame_equal(scanned, expected, check_exact=True)

        filtered = any(body["FilterPredicate"] for body in sessions(emulator))
        seen["filtered"] += filtered
        seen["saved"] += filtered and rows_downloaded(emulator) < frame.height
        seen["pruned"] += any(body["RequiredPartitions"] for body in sessions(emulator))
        seen["refused"] += any(request.status == 405 for request in emulator.requests())

    check()
    assert seen["filtered"] > EXAMPLES / 20, seen
    assert seen["pruned"] > EXAMPLES / 20 or not keys, seen
    if filtering == "refuse":
        assert seen["refused"] == seen["filtered"], seen
    else:
        assert seen["saved"] > seen["filtered"] / 4 or filtering == "ignore", seen
        assert seen["refused"] == 0


@pytest.mark.parametrize("filtering", ["exact", "ignore"])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.sql)
def test_single_comparisons_of_each_type_agree_with_memory(emulator, kind, filtering):
    """Many tests over one table, evenly spread, which reaches more literals than the above."""
    emulator.configure(filtering=filtering)
    # Where the service drops nothing, we do, once fewer than half of the rows match.
    frame = pl.Series("c0", [*kind.values, *[None] * 20], kind.dtype).to_frame()
    store(emulator, {"c0": kind}, frame)
    scan, pick = ms.scan_maxstorage("t"), random.Random(kind.sql).choice
    views = [*kind.views, *[lambda column: column] * (len(kind.views) + 1)]
    for _ in range(60):
        literal = _literal(pick([*kind.values, *kind.literals]))
        condition = pick(COMPARISONS)(pick(views)(pl.col("c0")), literal)
        condition = pick([condition, ~condition])
        try:
            expected = frame.lazy().filter(condition).collect()
        except pl.exceptions.PolarsError:
            continue
        assert_frame_equal(scan.filter(condition).collect(), expected, check_exact=True)
    filtered = sum(bool(body["FilterPredicate"]) for body in sessions(emulator))
    assert filtered == 0 if kind.sql == "char(4)" else filtered >= 5
