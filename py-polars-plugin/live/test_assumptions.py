"""What this package assumes of the protocol where the vendor's sources are silent or disagree."""

import time
from datetime import date, datetime, timezone
from decimal import Decimal
from email.utils import formatdate

import polars as pl
import pyarrow as pa
import pytest
from wire import settings

import polars_maxstorage as ms

assumption = pytest.mark.assumption

KEYED = "(id BIGINT NOT NULL, v STRING, PRIMARY KEY(id)) TBLPROPERTIES ('transactional'='true'{})"
DAYS = "(id BIGINT) PARTITIONED BY (ds STRING, hh STRING)"


def ids(count):
    return pl.select(id=pl.int_range(count))


def rows(table, **options):
    return sorted(ms.scan_maxstorage(table, **options).collect().rows())


def table_of(stream):
    return pa.ipc.open_stream(stream).read_all()


@assumption("A request is judged by its own date, so each try is signed afresh")
def test_clock(wire):
    old = {"Date": formatdate(time.time() - 7200, usegmt=True)}
    assert wire.send("TablePreview", headers=old).status_code in (400, 401, 403)
    assert wire.send("TablePreview").ok


@assumption("Storage calls take V4 signatures")
def test_v4(new_table):
    options = {"signature_version": 4, "region": settings().get("region", "cn")}
    assert ms.Table(new_table(), storage_options=options).count_rows() == 0


@assumption("A query value is signed as it is, with its spaces and plus signs")
def test_signing_odd_values(new_table):
    table = new_table(DAYS)
    ids(1).maxstorage.sink(table, partition={"ds": "1+2 3", "hh": "0"})
    assert rows(table, partitions={"ds": "1+2 3"}) == [(0, "1+2 3", "0")]


@assumption("Discovery takes the quota under both its names, and storage calls as quotaName")
def test_quota(new_table):
    if "quota_name" not in settings():
        pytest.skip("QUOTA_NAME is not set")
    assert new_table().count_rows() == 0


@assumption("A Target may always name a schema, `default` if the project has none")
def test_target(wire):
    assert wire.send("TablePreview").ok


@pytest.mark.parametrize(
    "version",
    [pytest.param(n, marks=assumption(f"Version {n} of the API reads and writes")) for n in (2, 3)],
)
def test_version(new_table, version):
    table = ms.Table(new_table(), storage_options={"api_version": version})
    ids(2).maxstorage.sink(table)
    assert rows(table) == [(0,), (1,)]


@assumption("A version that is not served gives 404 or 501")
def test_unknown_version(wire):
    assert wire.send("TablePreview", version=99).status_code in (404, 501)


@assumption("Empty column lists mean every column, so none cannot be asked for")
def test_empty_column_lists(wire):
    session = wire.read_session(RequiredDataColumns=[], RequiredPartitionColumns=[])
    assert [column["Name"] for column in session["DataSchema"]["DataColumns"]] == ["id"]


@assumption("Columns can be matched by name, in any order and letter case, in both directions")
def test_column_matching(new_table):
    table = new_table("(Beta STRING, alpha BIGINT, gamma DOUBLE)")
    pl.DataFrame({"GAMMA": [0.5], "alpha": [1], "beta": ["b"]}).maxstorage.sink(table)
    assert ms.scan_maxstorage(table).select(pl.nth(2, 0)).collect().rows() == [(0.5, "b")]


@assumption("Unless extended IPC is asked for, a reply is one Arrow stream with its end marker")
def test_plain_ipc(wire):
    ids(10).maxstorage.sink(wire.table)
    reply = wire.read(wire.read_session(), 0, 10)
    assert reply.startswith(b"\xff" * 4)
    assert reply.endswith(b"\xff" * 4 + bytes(4))
    assert table_of(reply).num_rows == 10


@assumption("A range that is read again gives the same rows, and ranges fit together")
def test_repeated_read(wire):
    ids(50_000).maxstorage.sink(wire.table, buffer_size=80_000)
    session = wire.read_session()
    ranges = [(0, 50_000), (0, 12_345), (12_345, 37_655)]
    whole, *parts = (table_of(wire.read(session, *piece)) for piece in ranges)
    assert whole.equals(pa.concat_tables(parts))


@assumption("Text is utf8 unless EnableLargeString is set")
def test_large_strings(wire, new_table):
    wire.table = new_table("(id STRING)")
    pl.DataFrame({"id": ["a"]}).maxstorage.sink(wire.table)
    assert table_of(wire.read(wire.read_session(), 0, 1)).schema.types == [pa.string()]


@assumption("Compression is in the buffers or over the whole body, with zstd and lz4")
def test_compression(new_table):
    table = new_table()
    for compression in ("zstd", "lz4"):
        ids(1000).maxstorage.sink(table, mode="overwrite", compression=compression)
        assert rows(table, compression=compression) == ids(1000).rows()


NOON = datetime(2027, 1, 1, 12, tzinfo=timezone.utc)
FILTERS = {
    "BIGINT": ([1, 2, None], 2),
    "DOUBLE": ([0.1, float("nan"), float("inf")], 0.1),
    "FLOAT": ([0.5, 1.5], 0.5),
    "STRING": (["it's", "a\\b", "杭州"], "it's"),
    "CHAR(4)": (["a", "b"], "a"),
    "DATE": ([date(2027, 1, 1), date(2027, 1, 2)], date(2027, 1, 2)),
    "TIMESTAMP": ([NOON, NOON.replace(hour=13)], NOON),
}


@pytest.mark.parametrize(
    ("column_type", "values", "compared"),
    [
        pytest.param(name, *case, id=name, marks=assumption(f"No filter on a {name} loses a row"))
        for name, case in FILTERS.items()
    ],
)
def test_filter_keeps(new_table, column_type, values, compared):
    table = new_table(f"(v {column_type})")
    # A commit for each row, so that the service has blocks to skip.
    for row in pl.DataFrame({"v": values}).iter_slices(1):
        row.maxstorage.sink(table)
    everything, column = ms.scan_maxstorage(table).collect(), pl.col("v")
    if isinstance(compared, datetime):
        compared = pl.lit(compared).dt.convert_time_zone(everything["v"].dtype.time_zone)
    for test in (column == compared, column != compared, column >= compared, column < compared):
        found = ms.scan_maxstorage(table).filter(test).collect()
        assert found.sort("v").equals(everything.filter(test).sort("v")), test


@assumption("With the fallback, a filter that the service cannot use reads everything")
def test_filter_fallback(new_table):
    table = new_table()
    ids(3).maxstorage.sink(table)
    assert (2,) in rows(table, raw_filter="abs(`id`) = 2")


@assumption("A Delta table can be read by size or by rows, whichever is not refused")
def test_delta_splits(new_table):
    table = new_table(KEYED.format(""))
    pl.DataFrame({"id": [1, 2], "v": ["a", "b"]}).maxstorage.sink(table, mode="upsert")
    assert rows(table) == [(1, "a"), (2, "b")]
    assert ms.scan_maxstorage(table).filter(id=2).collect().rows() == [(2, "b")]


@assumption("An upsert replaces the whole row: there is no partial update")
def test_upsert_is_whole(new_table):
    table = new_table(KEYED.format(""))
    for row in pl.DataFrame({"id": [1, 1], "v": ["a", None]}).iter_slices(1):
        row.maxstorage.sink(table, mode="upsert")
    assert rows(table) == [(1, None)]


@assumption("Changes are asked for by Mode, StartVersion (exclusive) and EndVersion (inclusive)")
def test_incremental_options(new_table):
    table, versions = new_table(KEYED.format(", 'acid.cdc.mode.enable'='true'")), []
    for key in (1, 2):
        pl.DataFrame({"id": [key], "v": ["a"]}).maxstorage.sink(table, mode="upsert")
        versions.append(table.latest_version())
    window = {"from_version_exclusive": versions[0], "to_version_inclusive": versions[1]}
    for mode in ("append", "cdc"):
        assert [row[0] for row in rows(table, changes=mode, **window)] == [2]


@assumption("A legacy DECIMAL is written as decimal128(38,18), and read back exactly")
def test_legacy_decimal(new_table):
    table = new_table("(v DECIMAL)", hints={"odps.sql.decimal.odps2": False})
    pl.DataFrame({"v": [Decimal("-12345.678")]}).maxstorage.sink(table)
    assert rows(table) == [(Decimal("-12345.678"),)]


@assumption("The lowest BIGINT that can be relied on is -2^63+1")
def test_lowest_bigint(new_table):
    table = new_table()
    pl.DataFrame({"id": [1 - 2**63]}).maxstorage.sink(table)
    assert rows(table) == [(1 - 2**63,)]


@assumption("Sessions separate partition levels with /, and an overwrite keeps to its partition")
def test_partition_separator(new_table):
    table = new_table(DAYS)
    for partition in ("ds=1/hh=1", "ds=1/hh=2", "ds=1/hh=2"):
        ids(1).maxstorage.sink(table, mode="overwrite", partition=partition)
    assert rows(table) == [(0, "1", "1"), (0, "1", "2")]
    assert rows(table, partitions="ds=1/hh=2") == [(0, "1", "2")]


@assumption("Dynamic partitions travel as trailing columns, 16 to a stream")
def test_dynamic_partitions(new_table):
    table, frame = new_table(DAYS), ids(40).with_columns(hh=pl.col("id").cast(pl.String))
    frame.maxstorage.sink(table, partition="ds=1")
    assert rows(table) == [(n, "1", str(n)) for n in range(40)]


@assumption("Streamed rows carry their partition, and are visible once their staging id has passed")
def test_streaming(new_table):
    table = new_table(DAYS)
    with table.stream_writer(partition="ds=1/hh=2", storage_options={"api_version": 3}) as writer:
        writer.write(ids(1))
    assert rows(table) == [(0, "1", "2")]


@assumption("A session that is left unused does no harm, so its creation can be repeated")
def test_unused_session(new_table):
    table = new_table()
    with table.begin_write(mode="overwrite"):
        ids(1).maxstorage.sink(table)
    assert rows(table) == [(0,)]


@assumption("CREATE TABLE IF NOT EXISTS can be submitted twice")
def test_repeated_ddl(new_table):
    table = new_table()
    ids(1).maxstorage.sink(table)
    ms.execute_sql(f"CREATE TABLE IF NOT EXISTS {table.name.split('.')[-1]} (id BIGINT)")
    assert rows(table) == [(0,)]


@assumption("An exactly-once write that is repeated at its offset counts once")
def test_exactly_once(wire):
    stream = wire.stream(wire.write_session())
    assert stream.write([1, 2], offset=0).ok
    stream.write([1, 2], offset=0)
    assert stream.describe().get("RowOffset") == 2, "the stream's RowOffset is not 2"
    wire.commit(stream.close())
    assert rows(wire.table) == [(1,), (2,)]


@assumption("A plain stream tells its rows, and a higher version replaces it, even if empty")
def test_stream_versions(wire):
    session = wire.write_session()
    for name in ("s-0", "s-1"):
        first = wire.stream(session, name, exactly_once=False)
        assert first.write([1]).ok
        assert first.describe()["recordCount"] == 1
        first.close()
    again = wire.stream(session, "s-0", version=1000, exactly_once=False)
    assert again.write([2]).ok
    wire.stream(session, "s-1", version=2).close()
    wire.commit(again.close())
    assert rows(wire.table) == [(2,)]


@assumption("A session lists just its closed streams, and a commit leaves out the open ones")
def test_unclosed_streams(wire):
    session = wire.write_session()
    closed, left_open = wire.stream(session, "s-0"), wire.stream(session, "s-1")
    assert closed.write([1], offset=0).ok
    assert left_open.write([2], offset=0).ok
    closed.close()
    assert wire.table.resume_write(session).closed_streams() == {"s-0": 1}
    wire.commit(closed)
    assert rows(wire.table) == [(1,)]


@assumption("The same commit can be repeated: it succeeds, and changes nothing")
def test_repeated_commit(wire):
    stream = wire.stream(wire.write_session())
    assert stream.write([1], offset=0).ok
    wire.commit(stream.close())
    wire.commit(stream)
    assert rows(wire.table) == [(1,)]
