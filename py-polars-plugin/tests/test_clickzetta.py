"""`sink_clickzetta`: modes, columns, URLs, memory, and the examples."""

import doctest
import os
import re
import subprocess
import sys
import threading
from datetime import date, datetime, timezone
from pathlib import Path

import hudi_tables
import polars as pl
import pytest
from clickzetta_server import Server
from harness import eventually, run_child
from polars.testing import assert_frame_equal

import polars_maxstorage as ms
from polars_maxstorage import clickzetta
from polars_maxstorage.clickzetta import sink_clickzetta

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ORDERS = {"id": "bigint not null", "city": "string"}
TWO = pl.DataFrame({"id": [1, 2], "city": ["Oslo", "Rome"]})


@pytest.fixture
def server():
    with Server() as running:
        running.create("orders", ORDERS, primary_key=("id",))
        yield running


def sink(server, frame, target="orders", **options):
    return sink_clickzetta(frame, target, url=server.url, **options)


def stored(server, name="public.orders"):
    assert server.tables[name].volume == {}
    return pl.DataFrame(server.tables[name].rows).sort(pl.first())


def numbered(rows):
    return pl.select(id=pl.int_range(rows)).with_columns(city=pl.format("city {}", "id"))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("mode", ["append", "overwrite", "upsert"])
def test_many_files_make_one_commit(server, mode, lazy):
    sink(server, pl.DataFrame({"id": [-1, 7], "city": "old"}))
    server.requests.clear()
    frame = numbered(20_000)
    result = sink(server, frame.lazy() if lazy else frame, mode=mode, file_size=50_000)

    kept = {"append": [-1, 7], "overwrite": [], "upsert": [-1]}[mode]
    old = pl.DataFrame({"id": kept, "city": ["old"] * len(kept)}, schema=frame.schema)
    assert_frame_equal(stored(server), pl.concat([old, frame]), check_row_order=False)
    uploads, (commit,) = server.seen("upload"), server.seen("commit")
    assert result.files == len(uploads) > 5
    assert (result.rows, result.job_id) == (20_000, commit.job_id)
    assert result.bytes_sent == sum(len(upload.body) for upload in uploads)


def test_files_go_up_on_several_connections_and_no_more_than_allowed(server):
    release = threading.Event()
    server.inject("upload", *[lambda answer: release.wait(60) and answer()] * 3)
    options = {"file_size": 10_000, "max_connections": 3}
    loading = threading.Thread(target=sink, args=(server, numbered(5000)), kwargs=options)
    loading.start()
    eventually(lambda: len(server.seen("upload")) == 3)
    loading.join(0.3)
    assert len(server.seen("put")) == 3
    release.set()
    loading.join()
    assert stored(server).height == 5000


def test_rows_that_are_larger_than_the_sampled_ones_get_more_files(server):
    server.create("blobs", {"id": "bigint", "blob": "binary"})
    blobs = [os.urandom(1 << 20) if row % 10 == 1 else b"" for row in range(160)]
    sink(server, pl.DataFrame({"id": range(160), "blob": blobs}), "blobs", file_size=1 << 20)
    assert max(len(upload.body) for upload in server.seen("upload")) < 7 << 20
    assert stored(server, "public.blobs")["blob"].to_list() == blobs


@pytest.mark.parametrize(("mode", "left"), [("append", 2), ("upsert", 2), ("overwrite", 0)])
def test_no_rows_empty_the_table_only_in_an_overwrite(server, mode, left):
    sink(server, TWO)
    result = sink(server, TWO.lazy().filter(pl.col("id") > 5), mode=mode)
    assert (result.rows, result.files, result.job_id is None) == (0, 0, mode != "overwrite")
    assert stored(server).height == left


def test_a_partition_overwrite_is_refused_before_any_request(server):
    with pytest.raises(ms.UnsupportedError, match="may clear the whole table"):
        sink(server, TWO, mode="overwrite", partition={"city": "Oslo"})
    assert server.requests == []


def test_partition_values_are_stamped_and_checked(server):
    columns = {"id": "bigint", "day": "date", "hour": "tinyint", "region": "string"}
    server.create("t", columns, partition_by=("day", "hour", "region"))
    frame = pl.DataFrame({"id": [1], "day": [date(2027, 1, 2)]})
    sink(server, frame, "t", partition={"REGION": "e'u", "hour": "07", "day": "2027-01-02"})
    for partition, message in [
        ("day=2027-01-03,hour=1,region=a", 'is "2027-01-02", and partition= says'),
        ("day=2027-02-30", "is no exact date"),
        ("hour=300", "is no exact tinyint"),
        ("id=1", "not among"),
    ]:
        with pytest.raises(ValueError, match=message):
            sink(server, frame, "t", partition=partition)
    assert stored(server, "public.t").rows() == [(1, date(2027, 1, 2), 7, "e'u")]


def test_a_partial_update_inserts_all_that_the_frame_has(server):
    server.create("t", ORDERS | {"qty": "int", "note": "string"}, primary_key=("id",))
    sink(server, TWO.with_columns(qty=1, note=pl.lit("old")), "t")
    changes = pl.DataFrame({"id": [2, 3], "city": ["Pisa", "Bonn"], "qty": [5, 6]})
    sink(server, changes, "t", mode="upsert", partial_update_columns=["QTY"])
    expected = [(1, "Oslo", 1, "old"), (2, "Rome", 5, "old"), (3, "Bonn", 6, None)]
    assert stored(server, "public.t").rows() == expected


@pytest.mark.parametrize("file_size", [200_000, None])
def test_a_repeated_key_is_refused_with_its_rows(server, file_size):
    frame = numbered(150_000)
    frame = pl.concat([frame, frame[140_000], frame[3]])
    with pytest.raises(ms.InvalidValueError, match="rows 140000 and 150000 have the same key"):
        sink(server, frame, mode="upsert", record_keys=["city", "id"], file_size=file_size)
    assert (stored(server).height, server.seen("commit")) == (0, [])


def test_an_upsert_needs_a_key_that_it_can_send(server):
    server.create("plain", {"id": "bigint", "city": "string"})
    with pytest.raises(ValueError, match=r"no primary key.*record_keys"):
        sink(server, TWO, "plain", mode="upsert")
    with pytest.raises(ms.InvalidValueError, match="row 1: the value is null"):
        sink(
            server,
            TWO.with_columns(id=pl.Series([1, None])),
            "plain",
            mode="upsert",
            record_keys="id",
        )
    server.create("serial", ORDERS, primary_key=("id",), clauses={"id": "IDENTITY(1)"})
    with pytest.raises(ValueError, match="computes a column of its primary key"):
        sink(server, TWO.drop("id"), "serial", mode="upsert")


def test_columns_are_matched_by_name_and_converted_exactly(server):
    frame = pl.DataFrame({" CITY": ["Oslo"], "Id": [7]}).cast(
        {" CITY": pl.Categorical, "Id": pl.UInt8}
    )
    sink(server, frame)
    other = pl.DataFrame({"id": [8], "other": [0]})
    with pytest.raises(ms.SchemaMismatchError, match=r'(?s)lacks the column "city".*"other"'):
        sink(server, other)
    sink(server, other, missing_columns="insert", extra_columns="ignore")
    assert stored(server).rows() == [(7, "Oslo"), (8, None)]


def test_only_a_keyword_makes_a_column_computed(server):
    columns = {"serial": "bigint", "user_identity": "string", "a`b; c": "string"}
    clauses = {"serial": "identity(1)", "a`b; c": "COMMENT 'IDENTITY, generated always as'"}
    server.create("t", columns, clauses=clauses, computed=("serial",))
    frame = pl.DataFrame({"serial": [9], "user_identity": ["ann"], "a`b; c": ["x"]})
    with pytest.raises(ms.SchemaMismatchError, match='computes the column "serial"'):
        sink(server, frame, "t")
    sink(server, frame, "t", extra_columns="ignore")
    assert stored(server, "public.t").rows() == [(0, "ann", "x")]


@pytest.mark.parametrize(
    ("declared", "values", "message"),
    [
        ("tinyint", [1, 128], "is 128, which does not fit"),
        ("bigint not null", [1, None], "is null"),
        ("varchar(2)", ["ab", "abc"], "is too long"),
        ("decimal(3,1)", [1.5, 1.25], "is 1.25"),
        (
            "timestamp_ntz",
            pl.Series([1000, 1001]).cast(pl.Datetime("ns")),
            "has digits below a micro",
        ),
        ("vector(float,2)", [[1.0, 2.0], [1.0]], "has 1 elements"),
        ("vector(float,2)", [[1.0, 2.0], [1.0, None]], "has a null element"),
    ],
)
def test_a_value_that_would_change_is_refused(server, declared, values, message):
    server.create("t", {"x": declared})
    with pytest.raises(ms.InvalidValueError, match=f"row 1: the value {message}"):
        sink(server, pl.DataFrame({"x": values}), "t", file_size=1)
    assert stored(server, "public.t").height == 0


@pytest.mark.parametrize("declared", ["vector(int,2)", "interval_day_time", "array<bitmap>"])
def test_a_type_without_an_agreed_form_is_refused(server, declared):
    server.create("t", {"x": declared})
    with pytest.raises(ms.UnsupportedError, match=re.escape(declared)):
        sink(server, pl.DataFrame({"x": [[1, 2]]}), "t")


def test_a_naive_time_needs_a_zone_to_become_an_instant(server):
    server.create("t", {"at": "timestamp_ltz"})
    frame = pl.DataFrame({"at": [datetime(2027, 1, 1, 8)]})
    with pytest.raises(ms.SchemaMismatchError, match="time_zone="):
        sink(server, frame, "t")
    sink(server, frame, "t", time_zone="Asia/Shanghai")
    assert stored(server, "public.t").item() == datetime(2027, 1, 1, tzinfo=timezone.utc)


@pytest.mark.parametrize(
    "form",
    [
        "clickzetta://ann:p%40ss%2F%23%3F+%26@acme.{}/sales?virtualcluster=etl&schema=dw&protocol=http",
        ' "ClickZetta://ann:p@ss/#?+&@acme.{}/sales/?vcluster=etl&Schema=DW&protocol=HTTP"\r\n',
        "clickzetta://ann:p@ss/#?+&@acme.{}/api/sales?virtualCluster=etl&schema=dw&protocol=http",
        "jdbc:clickzetta://acme.{}/sales?schema=dw&username=ann&password=p@ss/%23?%2B%26"
        "&virtualcluster=etl&use_http=true",
        "ann:p@ss/#?+&@http({})/dw?virtualCluster=etl&workspace=sales&instance=acme",
        "ann:p@ss/#?+&@http({}/api)/dw?vc=etl&workspace=sales&instance=acme",
    ],
)
def test_every_form_of_url_logs_in(server, form):
    server.password, server.prefix = "p@ss/#?+&", "/api" if "/api" in form else ""
    server.create("dw.orders", ORDERS)
    sink_clickzetta(TWO, "orders", url=form.format(server.host))
    assert (stored(server, "dw.orders").height, stored(server).height) == (2, 0)


def test_a_ready_token_replaces_the_login(server):
    url = re.sub(r"//.*@", "//", server.url) + f"&magic_token={server.issue_token()}"
    sink_clickzetta(TWO, "orders", url=url)
    assert (stored(server).height, server.seen("login")) == (2, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("virtualcluster=etl&", "", "gives no virtualcluster"),
        (":s3cret-pass", "", "gives no password"),
        ("/sales", "/", "gives no workspace"),
        ("/sales", "/sales/dw", "has a path"),
        ("=http", "=ftp", "protocol other than"),
        ("=http", "=http&shema=dw", "unknown parameter, number 3"),
        ("=http", "=http&vcluster=other", "two values for the virtualcluster"),
        ("=http", "=http&token_expire_time_ms=soon", "no number"),
        ("=http", "=http&magic_token=s3cret%0A-x", "control character"),
        ("clickzetta://", "http://", "not of the form"),
        pytest.param("s3cret", "s3cret" + "@" * 20_000, "longer than", id="long"),
    ],
)
def test_a_wrong_url_is_explained_and_not_repeated(server, old, new, message):
    with pytest.raises(ValueError, match=message) as raised:
        sink_clickzetta(TWO, "orders", url=server.url.replace(old, new))
    assert "s3cret" not in str(raised.value)
    assert server.requests == []


@pytest.mark.parametrize(
    "name", [" Orders ", "`public`.`orders`", '"PUBLIC.orders"', "Sales.public.orders"]
)
def test_a_table_is_named_as_people_write_it(server, name):
    sink(server, TWO, name)
    assert stored(server).height == 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"target": "orders`; drop table x"}, ValueError, "letters, digits"),
        ({"target": "other.public.orders"}, ValueError, "with the workspace of url"),
        ({"target": None}, TypeError, "target must be a string"),
        ({"mode": "delete"}, ValueError, "mode must be one of"),
        ({"record_keys": "id"}, ValueError, 'needs mode="upsert"'),
        ({"mode": "upsert", "partial_update_columns": []}, ValueError, "is empty"),
        ({"max_connections": 0}, ValueError, "between 1 and"),
        ({"file_size": 6e9}, ValueError, "between 1 and"),
        ({"partition_spec": "a=1"}, TypeError, "unexpected keyword"),
        ({"storage_options": {"project": "dw"}}, ValueError, "does not apply to ClickZetta"),
        ({"storage_options": {"max_buffer_bytes": 1}}, ValueError, "between"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_request(server, arguments, error, message):
    with pytest.raises(error, match=message):
        sink(server, TWO, **arguments)
    assert server.requests == []


def test_progress_is_shown_on_request(server, capsys):
    sink(server, TWO)
    assert capsys.readouterr().err == ""
    sink(server, TWO, progress=True)
    assert re.search(r"public\.orders \[#+\] 2 rows", capsys.readouterr().err)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_load():
    """Each megabyte is made when it is asked for, does not compress, and meets a slower server."""
    program = """
        import os, pathlib
        from polars.io.plugins import register_io_source
        from polars_maxstorage.clickzetta import sink_clickzetta

        def load(megabytes):
            def source(*query):
                for _ in range(megabytes):
                    yield pl.DataFrame({{"blob": [os.urandom(1 << 14) for _ in range(64)]}})

            frame = register_io_source(source, schema={{"blob": pl.Binary}})
            options = {{"file_size": 4e6, "storage_options": {{"max_buffer_bytes": 8 << 20}}}}
            result = sink_clickzetta(frame, "t", url={url!r}, **options)
            assert result.bytes_sent > megabytes << 20
            print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

        load(48)
        load(384)
    """
    with Server(keep_uploads=False) as server:
        server.create("t", {"blob": "binary"}).copy = lambda **statement: None
        server.inject("upload", *[lambda answer: threading.Event().wait(0.05) or (200, b"")] * 500)
        small, large = map(int, run_child(program.format(url=server.url))[0].split())
    assert large - small < 100 << 10


def test_the_main_package_does_not_import_the_module():
    code = "import sys; print([name for name in sys.modules if 'clickzetta' in name])"
    assert run_child(code)[0].strip() == "[]"


@pytest.mark.parametrize(
    "item", [clickzetta, *(getattr(clickzetta, n) for n in clickzetta.__all__)]
)
def test_the_example_in_a_docstring_runs(server, item):
    names = {"pl": pl, "url": server.url, **vars(clickzetta)}
    example = doctest.DocTestParser().get_doctest(item.__doc__, names, item.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert (failed, attempted > 0) == (0, True)


def test_the_code_of_the_page_runs(server, monkeypatch):
    monkeypatch.setenv("CLICKZETTA_URL", server.url)
    page = (ROOT / "docs/clickzetta.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), {})
    assert stored(server).rows() == [(1, "Oslo"), (2, "Shanghai"), (3, "Rome")]


def test_the_example_goes_from_hudi_through_maxcompute_to_clickzetta(server, emulator):
    columns = {"city": "string", "trips": "bigint", "fares": "decimal(18,2)"}
    server.create("city_fares", columns, primary_key=("city",))
    name = "mor/v6_trips_8i1u"
    command = [sys.executable, ROOT / "examples/lakehouse.py", hudi_tables.table(name)]
    for _ in range(2):
        subprocess.run(command, env=os.environ | {"CLICKZETTA_URL": server.url}, check=True)

    trips = hudi_tables.answer(name)
    assert_frame_equal(
        emulator.rows("trips"), trips, check_row_order=False, check_column_order=False
    )
    expected = trips.group_by("city").agg(trips=pl.len(), fares=pl.sum("fare")).sort("city")
    totals = stored(server, "public.city_fares").cast({"fares": pl.Float64})
    assert_frame_equal(totals, expected, check_dtypes=False)
