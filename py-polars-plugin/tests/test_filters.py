"""What of a filter reaches the service, and that the rest is still applied."""

import pickle
import sys
from datetime import date, datetime
from decimal import Decimal
from math import inf, nan
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scanning import ENGINES, needs_polars_2, rows_downloaded, sessions

import polars_maxstorage as ms

c = pl.col
SHANGHAI = ZoneInfo("Asia/Shanghai")
DAYS = [1, 10, 20]


@pytest.fixture
def table(emulator):
    """The table `t`, on a service that keeps only the rows that match."""
    emulator.configure(filtering="exact")
    emulator.execute(
        "CREATE TABLE t (k BIGINT, i INT, price DECIMAL(9,2), x DOUBLE, f FLOAT, flag BOOLEAN,"
        " s STRING, code CHAR(3), day DATE, at DATETIME)"
    )
    frame = pl.DataFrame(
        {
            "k": [1, 2, 3, None],
            "i": pl.Series([1, 2, 3, None], dtype=pl.Int32),
            "price": pl.Series(["1.25", "1.26", "7.00", None]).cast(pl.Decimal(9, 2)),
            "x": [0.5, 2.5, nan, None],
            "f": pl.Series([0.1, 2.5, nan, None], dtype=pl.Float32),
            "flag": [True, False, True, None],
            "s": ["it's", "a\\", "杭州", None],
            "code": ["a", "ab", "abc", None],
            "day": [*(date(2027, 1, day) for day in DAYS), None],
            "at": [*(datetime(2027, 1, day, tzinfo=SHANGHAI) for day in DAYS), None],
        }
    ).with_columns(c("at").dt.cast_time_unit("ms"))
    emulator.insert("t", frame)
    return frame


def filter_sent(emulator, table, condition, **options):
    """Checks the answer, and gives the text that the service got."""
    scanned = ms.scan_maxstorage("t", **options).filter(condition).collect()
    assert_frame_equal(scanned, table.filter(condition))
    return sessions(emulator)[0]["FilterPredicate"]


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (c("k") > 1, "`k` > 1"),
        (pl.lit(2) >= c("k"), "`k` <= 2"),
        (c("k") != 2, "`k` != 2"),
        (c("i").is_in([1, 2]), "`i` in (1, 2)"),
        (~c("i").is_in([1, 2]), "`i` not in (1, 2)"),
        (c("k").is_between(1, 3, closed="right"), "(`k` > 1) and (`k` <= 3)"),
        (c("k").is_in(pl.Series([1, 2]).implode()), "`k` in (1, 2)"),
        (c("day") > pl.date(2027, 2, 1).dt.offset_by("-22d"), "`day` >= DATE'2027-01-09'"),
        (c("k").is_null(), "`k` is null"),
        (c("k").is_not_null(), "`k` is not null"),
        (c("k").eq_missing(None), "`k` is null"),
        ((c("k") == 1) | (c("i") == 3), "(`k` = 1) or (`i` = 3)"),
        ((c("k") > 1) & (c("i") % 2 == 0), "`k` > 1"),
        (~((c("k") > 1) | (c("i") % 2 == 0)), "`k` <= 1"),
        (c("i").cast(pl.Int64) < 2, "`i` < 2"),
        (c("price") == Decimal("1.25"), "`price` = 1.25"),
        (c("price") > 2, "`price` > 2.00"),
        (c("price") > Decimal("1.265"), "`price` >= 1.26"),
        (
            c("price").is_in(pl.Series([Decimal("1.25")], dtype=pl.Decimal(9, 2)).implode()),
            "`price` in (1.25)",
        ),
        (c("x") < 1.5, "`x` < 1.5"),
        (c("x") < 1, "`x` < 1.0"),
        (c("x").is_between(1.5, 3.0), "(`x` >= 1.5) and (`x` <= 3.0)"),
        (c("flag"), "`flag` = true"),
        (~c("flag"), "`flag` != true"),
        (c("s") == "it's", r"`s` = 'it\'s'"),
        (c("s").is_in(["杭州", "x"]), "`s` in ('杭州', 'x')"),
        (c("s").str.starts_with("it"), "(`s` >= 'it') and (`s` < 'iu')"),
        (c("day") >= date(2027, 1, 10), "`day` >= DATE'2027-01-09'"),
        (c("at") < datetime(2027, 1, 10, tzinfo=SHANGHAI), "`at` <= DATETIME'2027-01-10 16:00:00'"),
        (c("at").dt.date() >= date(2027, 1, 10), "`at` >= DATETIME'2027-01-07 00:00:00'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_filter_is_sent_and_saves_rows(emulator, table, condition, text):
    assert filter_sent(emulator, table, condition) == text
    assert rows_downloaded(emulator) < table.height


@pytest.mark.parametrize(
    "condition",
    [
        c("i") < 1.5,
        c("price") < 1.3,
        c("f") == 0.1,
        c("f") < 1,
        c("day") < datetime(2027, 1, 5, 12),
        c("day").is_in([date(2027, 1, 1), date(2027, 1, 10)]),
        c("at").is_between(
            datetime(2027, 1, 9, tzinfo=SHANGHAI), datetime(2027, 1, 11, tzinfo=SHANGHAI)
        ),
        c("at") > pl.datetime(2027, 1, 15, time_zone="Asia/Shanghai"),
        pl.lit("2027-01-15").str.to_date() < c("day"),
        pl.all_horizontal(c("k") > 1, c("i") < 3),
        pl.any_horizontal(c("k") == 1, c("i") == 2),
    ],
    ids=str,
)
def test_a_filter_that_polars_rewrites_still_saves_rows(emulator, table, condition):
    assert filter_sent(emulator, table, condition)
    assert rows_downloaded(emulator) < 3


@pytest.mark.parametrize(
    "condition",
    [
        c("x") > 1.5,
        c("x") != 0.5,
        c("x") == nan,
        c("x") < inf,
        c("s") == "a\\",
        c("code") == "a",
        c("k").cast(pl.Int8) == 1,
        c("k") == c("i"),
        c("k") == pl.lit(1).map_batches(lambda one: one, pl.Int32, is_elementwise=True),
        (c("k") == 1) | (c("i") % 2 == 0),
        ~((c("k") > 1) & (c("i") % 2 == 0)),
    ],
    ids=str,
)
def test_a_doubtful_filter_stays_local(emulator, table, condition):
    assert filter_sent(emulator, table, condition) == ""


@pytest.mark.parametrize("pushdown", [True, False])
def test_is_in_and_its_negation_leave_out_null(emulator, table, pushdown):
    scan = ms.scan_maxstorage("t", pushdown=pushdown).select("k")
    assert scan.filter(c("k").is_in([1, 2])).collect()["k"].to_list() == [1, 2]
    assert scan.filter(~c("k").is_in([1, 2])).collect()["k"].to_list() == [3]
    assert [bool(body["FilterPredicate"]) for body in sessions(emulator)] == [pushdown] * 2


def test_ors_inside_an_and_keep_their_brackets(emulator):
    emulator.configure(filtering="exact")
    emulator.execute("CREATE TABLE t (a BIGINT, b BIGINT)")
    emulator.insert("t", pl.DataFrame({"a": [1, 1, None], "b": [0, 5, 5]}))
    condition = ((c("a") == 1) | c("a").is_null()) & ((c("b") == 5) | c("b").is_null())
    assert ms.scan_maxstorage("t").filter(condition).collect().rows() == [(1, 5), (None, 5)]
    assert rows_downloaded(emulator) == 2


def test_a_filter_in_microseconds_finds_a_value_with_more_digits(emulator):
    emulator.configure(filtering="exact", time_zone="UTC")
    emulator.execute("CREATE TABLE t (at TIMESTAMP)")
    stored = pl.Series("at", ["2027-01-01 08:00:00.000001500", "2027-06-01 00:00:00.0"])
    emulator.insert("t", stored.str.to_datetime(time_unit="ns").to_frame())
    wanted = datetime(2027, 1, 1, 8, 0, 0, 1, ZoneInfo("UTC"))
    found = ms.scan_maxstorage("t", time_unit="us").filter(c("at") == wanted).collect()
    assert found["at"].to_list() == [wanted]
    assert rows_downloaded(emulator) == 1


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("can_pickle", [True, pytest.param(False, marks=needs_polars_2)])
def test_a_function_of_the_user_is_still_applied(table, engine, can_pickle, monkeypatch):
    if not can_pickle:
        monkeypatch.setitem(sys.modules, "cloudpickle", None)
    odd = c("k").map_elements(lambda k: bin(k).endswith("1"), return_dtype=pl.Boolean)
    found = ms.scan_maxstorage("t").filter(c("i") > 1, odd).collect(engine=engine)
    assert found["k"].to_list() == [3]


def test_a_filter_without_a_translation_is_still_applied(emulator):
    emulator.execute("CREATE TABLE t (doc STRING)")
    emulator.insert("t", pl.DataFrame({"doc": ['{"a": "x"}', '{"a": "y"}']}))
    found = ms.scan_maxstorage("t").filter(c("doc").str.json_path_match("$.a") == "y")
    assert found.collect().item() == '{"a": "y"}'


def test_a_huge_list_becomes_a_range(emulator, table):
    condition = c("k").is_in(range(2, 200_000))
    assert filter_sent(emulator, table, condition) == "(`k` >= 2) and (`k` <= 199999)"


def test_a_list_of_long_texts_becomes_a_range(emulator, table):
    texts = [f"{number:0100}" for number in range(900)]
    sent = filter_sent(emulator, table, c("s").is_in([*texts, "it's"]))
    assert sent == f"(`s` >= '{texts[0]}') and (`s` <= 'it\\'s')"


def test_a_long_chain_of_ors_is_answered(emulator, table):
    chain = pl.lit(False)
    for number in range(2, 150):
        chain = chain | ((c("k") == number) & (c("i") <= number))
    assert filter_sent(emulator, table, chain).count(" or ") == 147


def test_a_contradiction_opens_no_session(emulator, table):
    assert ms.scan_maxstorage("t").filter(c("k").is_in([])).collect().is_empty()
    assert sessions(emulator) == []


def test_a_refused_filter_costs_only_speed(emulator, table):
    emulator.configure(filtering="refuse")
    assert filter_sent(emulator, table, c("k") > 1) == "`k` > 1"
    assert [body["FilterPredicate"] for body in sessions(emulator)] == ["`k` > 1", ""]


def test_names_and_values_stay_text(emulator):
    emulator.configure(filtering="exact")
    emulator.execute("CREATE TABLE t (`a`` or 1=1` STRING, `select` BIGINT, `^a.*$` BIGINT)")
    frame = pl.DataFrame({"a` or 1=1": ["x' or '1'='1", "y"], "select": [1, 2], "^a.*$": [3, 4]})
    emulator.insert("t", frame)
    condition = (c("a` or 1=1") == "x' or '1'='1") & (c("select") < 5)
    assert ms.scan_maxstorage("t").filter(condition).collect().rows() == [frame.row(0)]
    assert rows_downloaded(emulator) == 1


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "query",
    [
        lambda t: t.sort("k", nulls_last=True).head(2),
        lambda t: t.filter(c("i") > 1).top_k(1, by="k"),
        lambda t: t.filter(c("k") > c("k").mean()),
        lambda t: t.filter(c("k") == c("k").max().over("flag")),
        lambda t: t.with_columns(k=-c("k")).filter(c("k") < -1),
        lambda t: t.rename({"k": "i", "i": "k"}).filter(c("k") == 2).select("i"),
        lambda t: t.join(t.filter(c("k") > 1).select("k"), on="k").sort("k"),
        lambda t: pl.concat([t.filter(c("k") == 1), t.filter(c("k") == 3), t.head(1)]),
        lambda t: t.filter(c("k") > 1).select(pl.len()),
        lambda t: t.filter(c("k") > 1).select(one=1),
        lambda t: t.with_columns(one=1).select("one"),
        lambda t: t.with_row_index().select("index").tail(2),
    ],
)
def test_other_shapes_of_query_agree_with_memory(table, query, engine):
    scanned = query(ms.scan_maxstorage("t")).collect(engine=engine)
    assert_frame_equal(scanned, query(table.lazy()).collect(engine=engine))


def test_an_override_is_filtered_in_its_new_type(table):
    scan = ms.scan_maxstorage("t", schema_overrides={"K": pl.String, "x": pl.Float32})
    found = scan.filter(c("k") < "10").select("k", "x").collect()
    assert_frame_equal(found, pl.DataFrame({"k": ["1"], "x": pl.Series([0.5], dtype=pl.Float32)}))


def test_a_query_can_be_pickled_without_its_secret(emulator, table):
    options = emulator.storage_options
    saved = pickle.dumps(ms.scan_maxstorage("t", storage_options=options).filter(c("k") > 1))
    assert options["access_key_secret"].encode() not in saved
    assert pickle.loads(saved).collect()["k"].to_list() == [2, 3]
