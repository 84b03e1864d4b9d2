"""The vendor's client, unmodified, reads what we wrote, and we read what it wrote."""

from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pyarrow as pa
import pytest
from odps import ODPS
from odps.config import option_context
from odps.maxstorage import IncrementalReadOptions, MaxStorageClient, SplitMode, SplitOptions
from odps.tunnel.io.types import odps_type_to_arrow_type
from odps.types import validate_data_type
from polars.testing import assert_frame_equal
from samples import SAMPLES, ZONE, column

import polars_maxstorage as ms

pytestmark = pytest.mark.slow

FRAME = pl.select(id=pl.int_range(10_000)).with_columns(note=pl.format("杭州 {}", "id"))
ROWS = pa.table(FRAME.to_dict(as_series=False))
# PyODPS takes a scale of 0 for 18, and builds a legacy decimal wider than the other clients do.
ARROW_TYPES = {"decimal(38,0)": pa.decimal128(38, 0), "decimal": pa.decimal128(38, 18)}


@pytest.fixture
def entry(emulator):
    options = emulator.storage_options
    keys = options["access_key_id"], options["access_key_secret"]
    return ODPS(*keys, project=options["project"], endpoint=options["endpoint"])


@pytest.fixture
def client(entry):
    return MaxStorageClient(entry, api_version="3")


def their_read(client, table, codec=None, **options):
    session = client.create_table_read_session(table, **options)
    batches = []
    for split in session.splits:
        with session.open_arrow_reader(split, compress_algo=codec) as reader:
            batches.extend(reader)
    return pa.Table.from_batches(batches)


def their_write(client, table, rows, codec=None, **options):
    session = client.create_table_write_session(table, **options)
    with session.open_arrow_writer("stream-0", compress_algo=codec) as writer:
        writer.write_batch(rows)
    session.commit()


def assert_compressed(requests, codec, direction):
    size = sum(getattr(request, direction) for request in requests)
    assert (size < ROWS.nbytes * 0.7) == (codec is not None), size


@pytest.mark.parametrize("version", ["2", "3"])
@pytest.mark.parametrize("codec", [None, "zstd", "lz4"])
class TestEachVersionAndCodec:
    def ours(self, version, codec):
        return {"storage_options": {"api_version": version}, "compression": codec or "uncompressed"}

    def test_it_reads_what_we_wrote(self, emulator, entry, version, codec):
        emulator.configure(api_versions=[int(version)], read_compression="whole_body")
        table = entry.create_table("t", ("id bigint, note string", "ds string"))
        ms.sink_maxstorage(FRAME, "t", partition="ds=a", **self.ours(version, codec))
        client = MaxStorageClient(entry, api_version=version)
        rows = their_read(client, table, codec, partitions=["ds=a"])
        assert_frame_equal(pl.DataFrame(rows).sort("id"), FRAME.with_columns(ds=pl.lit("a")))
        assert_compressed(emulator.requests("TableWrite"), codec, "bytes_in")

    @pytest.mark.parametrize("packing", ["buffers", "whole_body"])
    def test_we_read_what_it_wrote(self, emulator, entry, version, codec, packing):
        emulator.configure(api_versions=[int(version)], read_compression=packing)
        table = entry.create_table("t", "id bigint, note string")
        their_write(MaxStorageClient(entry, api_version=version), table, ROWS, codec)
        assert_frame_equal(ms.scan_maxstorage("t", **self.ours(version, codec)).collect(), FRAME)
        assert_compressed(emulator.requests("TableRead"), codec, "bytes_out")


def wire_values(sql, padded):
    """A sample as plain Python values of its Arrow type."""
    values = column(sql)
    if sql == "interval_day_time":
        pairs = [None if n is None else divmod(n, 10**9) for n in values.to_physical()]
        return [pair and {"sec": pair[0], "nano": pair[1]} for pair in pairs]
    if sql == "char(3)" and padded:
        values = values.str.pad_end(3)
    return (values.to_physical() if values.dtype.is_temporal() else values).to_list()


def wire_rows(sql, padded=False):
    """The sample alone, and in an array, a map and a struct."""
    leaf = ARROW_TYPES.get(sql) or odps_type_to_arrow_type(validate_data_type(sql))
    values = wire_values(sql, padded)
    return pa.table(
        {
            "v": pa.array(values, leaf),
            "a": pa.array([[value] for value in values], pa.list_(leaf)),
            "m": pa.array([[("k", value)] for value in values], pa.map_(pa.string(), leaf)),
            "s": pa.array([{"v": value} for value in values], pa.struct({"v": leaf})),
        }
    )


@pytest.mark.parametrize("sql", SAMPLES)
def test_each_type_crosses_in_both_directions(entry, client, sql):
    declared = f"v {sql}, a array<{sql}>, m map<string,{sql}>, s struct<v:{sql}>"
    theirs = entry.create_table("theirs", declared)
    their_write(client, theirs, wire_rows(sql))
    frame = ms.scan_maxstorage("theirs").collect()
    entries = pl.List(pl.Struct({"key": pl.String, "value": SAMPLES[sql][0]}))
    leaves = [
        frame["v"],
        frame["a"].list.first(),
        frame["m"].cast(entries).list.first().struct["value"],
        frame["s"].struct["v"],
    ]
    for leaf in leaves:
        assert_frame_equal(leaf.to_frame("v"), column(sql).to_frame(), check_exact=True)

    ours = entry.create_table("ours", declared)
    ms.sink_maxstorage(frame, "ours")
    expected = wire_rows(sql, padded=True)
    if sql == "interval_day_time":  # Alone, PyODPS takes its layout for a timestamp.
        expected = expected.set_column(
            0, "v", pa.array(column(sql).to_physical().to_list(), pa.timestamp("ns"))
        )
    # As text, where NaN equals NaN.
    assert repr(their_read(client, ours).to_pylist()) == repr(expected.to_pylist())


def test_a_table_that_we_create_is_what_it_sees(entry):
    frame = pl.DataFrame(column(sql).head(2).alias(f"c{at}") for at, sql in enumerate(SAMPLES))
    new = {"create_if_not_exists": True, "partition_by": "ds", "table_options": {"lifecycle": 7}}
    ms.sink_maxstorage(frame.with_columns(ds=pl.lit("a")), "t", **new)
    table, info = entry.get_table("t"), ms.Table("t").info()
    seen = {each.name: each.type for each in table.table_schema.simple_columns}
    assert seen == {name: validate_data_type(sql) for name, sql in info.columns.items()}
    assert ([each.name for each in table.partitions], table.lifecycle) == (["ds='a'"], 7)


def test_its_records_mean_the_same_instants(entry, client):
    table = entry.create_table("t", "coarse datetime, fine timestamp")
    noon = datetime(2027, 7, 1, 12, tzinfo=ZoneInfo(ZONE))
    with option_context({"local_timezone": ZONE}):
        writing = client.create_table_write_session(table)
        with writing.open_arrow_writer("stream-0") as writer:
            records = writer.get_as_record_writer()
            records.write(table.new_record([noon, noon]))
            records.close()
        writing.commit()
        assert ms.scan_maxstorage("t").collect().rows() == [(noon, noon)]

        clock = noon.replace(tzinfo=None)
        ms.sink_maxstorage(pl.select(coarse=clock, fine=clock), "t", mode="overwrite")
        reading = client.create_table_read_session(table)
        with reading.open_arrow_reader(reading.splits[0]) as reader:
            (record,) = reader.get_as_record_reader()
    # Its record reader takes a DATETIME for a wall-clock time, unlike its writer.
    assert record["fine"] == noon


def test_it_reads_our_filter_as_we_meant_it(emulator, entry, client):
    emulator.configure(filtering="exact")
    table = entry.create_table("t", "id bigint, note string")
    their_write(client, table, ROWS)
    ours = ms.scan_maxstorage("t").filter(pl.col("id") < 50, pl.col("note") > "杭州 4").collect()
    sent = emulator.requests("TableCreateReadSession")[-1].body["FilterPredicate"]
    assert_frame_equal(pl.DataFrame(their_read(client, table, filter_predicate=sent)), ours)


def test_read_sessions_are_shared_by_id(entry, client):
    table = entry.create_table("t", "id bigint, note string")
    their_write(client, table, ROWS)
    for mode in (SplitMode.SIZE, SplitMode.ROW_OFFSET):
        theirs = client.create_table_read_session(table, split_options=SplitOptions(mode))
        assert_frame_equal(ms.scan_maxstorage("t", session_id=theirs.id).collect(), FRAME)
    ours = ms.Table("t").plan_scan(split_mode="size").session_id
    assert_frame_equal(pl.DataFrame(their_read(client, table, session_id=ours)), FRAME)


def test_we_see_the_same_changes(entry, client):
    cdc = {"transactional": True, "table_properties": {"acid.cdc.mode.enable": "true"}}
    table = entry.create_table("t", "id bigint not null, note string", primary_key="id", **cdc)
    ms.sink_maxstorage(FRAME.head(3), "t", mode="upsert")
    watermark = ms.Table("t").latest_version()
    session = client.create_table_write_session(table)
    with session.open_arrow_writer("stream-0") as writer:
        records = writer.get_as_record_writer()
        records.write(table.new_record([0, "changed"]))
        records.delete(table.new_record([1, None]))
        records.close()
    session.commit()

    assert ms.scan_maxstorage("t").sort("id").collect().rows() == [(0, "changed"), FRAME.row(2)]
    window = IncrementalReadOptions("cdc", watermark, ms.Table("t").latest_version())
    theirs = their_read(
        client, table, incremental_read_enabled=True, incremental_read_options=window
    )
    ours = ms.scan_maxstorage("t", changes="cdc", from_version_exclusive=watermark).collect()
    assert ours.select("id", "note").rows() == pl.DataFrame(theirs).select("id", "note").rows()
    kinds = zip(ours["_change_type"], theirs["__meta_op_type"].to_pylist(), strict=True)
    assert sorted(kinds) == [("delete", 4), ("update_after", 32), ("update_before", 16)]


@pytest.mark.filterwarnings("ignore:.*default task name")
def test_we_get_the_same_result_of_sql(entry, client):
    their_write(client, entry.create_table("t", "id bigint, note string"), ROWS)
    sql = "SELECT note, id FROM t WHERE id >= 5"
    session = client.create_instance_read_session(entry.execute_sql(sql))
    with session.open_arrow_reader() as reader:
        theirs = pl.DataFrame(pa.Table.from_batches(list(reader)))
    assert theirs.height == 9_995
    assert_frame_equal(ms.scan_maxstorage_query(sql).collect(), theirs)


def test_we_get_the_same_preview(entry, client):
    their_write(client, entry.create_table("t", "id bigint, note string"), ROWS)
    theirs = pa.Table.from_batches(list(client.preview_table("t", limit=7)))
    assert_frame_equal(ms.Table("t").preview(7), pl.DataFrame(theirs))


BLOBS = [b"short", bytes(range(256)) * 100, b"\x00"]


@pytest.fixture
def blob_table(entry):
    return entry.create_table(
        "t", "id bigint, image blob", table_properties={"table.format.version": "2"}
    )


def test_it_fetches_our_blobs(client, blob_table):
    ms.sink_maxstorage(pl.DataFrame({"id": range(3), "image": BLOBS}), "t")
    references = their_read(client, blob_table)["image"].to_pylist()
    fetched = client.open_blob_manager(blob_table).read_blobs(references)
    assert [blob.data for blob in fetched] == BLOBS


@pytest.mark.parametrize("codec", [None, "zstd", "lz4"])
def test_we_fetch_its_blobs(client, blob_table, codec):
    session = client.create_table_write_session(blob_table)
    with session.open_arrow_writer("s", auto_upload_blobs=True, compress_algo=codec) as writer:
        writer.write_batch(pa.table({"id": range(3), "image": BLOBS}))
    session.commit()
    fetched = ms.scan_maxstorage("t").select(ms.fetch_blobs("image")).collect()
    assert fetched["image"].to_list() == BLOBS
