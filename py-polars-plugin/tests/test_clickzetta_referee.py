"""The same rows through the vendor's own client and ours: equivalent requests, equal tables."""

import copy
import io
import json
import re
import struct
from datetime import date, datetime, timezone
from decimal import Decimal

import clickzetta_vendor
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clickzetta_server import Server
from clickzetta_sql import normalized

from polars_maxstorage.clickzetta import sink_clickzetta

pytestmark = pytest.mark.slow

MOMENT = datetime(2027, 1, 2, 3, 4, 5, 678901)
INSTANT = pa.timestamp("us", "UTC")
TYPES = {
    "boolean": pa.array([True, False]),
    "tinyint": pa.array([-128, 127], pa.int8()),
    "smallint": pa.array([-32768, 32767], pa.int16()),
    "int": pa.array([-(2**31), 2**31 - 1], pa.int32()),
    "bigint": pa.array([-(2**63), 2**63 - 1]),
    "float": pa.array([1.5, float("inf")], pa.float32()),
    "double": pa.array([0.1, -1e300]),
    **{
        f"decimal({digits},0)": pa.array([10**digits - 1, 1 - 10**digits], pa.decimal128(digits))
        for digits in range(1, 39)
    },
    "array<decimal(3,1)>": pa.array([[Decimal("-1.5")], []], pa.list_(pa.decimal128(3, 1))),
    "decimal(9,2)": pa.array([Decimal("-1234567.89"), Decimal("0.01")], pa.decimal128(9, 2)),
    "decimal(38,10)": pa.array([Decimal("9" * 28 + ".5"), Decimal(0)], pa.decimal128(38, 10)),
    "string": pa.array(["", "杭州 'quoted'\n" * 9]),
    "varchar(3)": pa.array(["杭州市", "a"]),
    "char(2)": pa.array(["NO", "C"]),
    "json": pa.array(['{"a": [1]}', "null"]),
    "binary": pa.array([b"\x00\xff", b""]),
    "date": pa.array([date(1, 1, 1), date(9999, 12, 31)]),
    "timestamp": pa.array([MOMENT.replace(tzinfo=timezone.utc), 0], INSTANT),
    "timestamp_ltz": pa.array([-1, 2**52], INSTANT).cast(pa.timestamp("us", "Asia/Shanghai")),
    "timestamp_ntz": pa.array([MOMENT, datetime(9999, 12, 31)]),
    "array<smallint>": pa.array([[1, None], []], pa.list_(pa.int16())),
    "array<timestamp_ltz>": pa.array([[1], [None]], pa.list_(INSTANT)),
    "map<string,bigint>": pa.array([{"a": 1, "b": None}, {}], pa.map_(pa.string(), pa.int64())),
    "struct<a:bigint,b:array<string>>": pa.array([{"a": 1, "b": ["x"]}, {"a": None, "b": None}]),
}
EVERY_TYPE = pa.table(
    {
        f"c{number}": pa.concat_arrays([values, pa.nulls(1, values.type)])
        for number, values in enumerate(TYPES.values())
    }
)
# The set {7} as a 64-bit Roaring bitmap.
ROARING = bytes.fromhex("0100000000000000 00000000 3a300000 01000000 00000000 10000000 0700")

ORDERS = {"id": "bigint not null", "city": "string", "qty": "int"}
OLD = pa.table({"id": [1, 2], "city": ["Oslo", "Rome"], "qty": [10, 20]})
NEW = pa.table({"qty": [21, None], "id": [2, 3], "city": ["Pisa", "Bonn"]})
KEYED = {"columns": ORDERS, "primary_key": ("id",)}
UPSERT = {"operation": "upsert", "record_keys": ["id"]}


def case(table, rows, ours=None, theirs=None, old=None, their_rows=None):
    return {
        "table": table,
        "old": old,
        "rows": rows,
        "their_rows": rows if their_rows is None else their_rows,
        "ours": ours or {},
        "theirs": theirs or {},
    }


CASES = {
    "append": case({"columns": ORDERS}, NEW, old=OLD),
    "overwrite": case(
        {"columns": ORDERS}, NEW, {"mode": "overwrite"}, {"operation": "overwrite"}, OLD
    ),
    "upsert": case(KEYED, NEW, {"mode": "upsert"}, UPSERT, OLD),
    # The vendor's client keeps one file schema for all tables whose columns look the same.
    "record_keys": case(
        {"columns": ORDERS | {"qty": "bigint"}},
        NEW,
        {"mode": "upsert", "record_keys": ["id", "city"]},
        UPSERT | {"record_keys": ["id", "city"]},
        OLD,
    ),
    "partial_update": case(
        KEYED,
        NEW.drop_columns("city"),
        {"mode": "upsert", "partial_update_columns": "qty"},
        UPSERT | {"partial_update_columns": ["qty"]},
        OLD,
    ),
    "partition": case(
        {"columns": ORDERS | {"dt": "date", "region": "string"}, "partition_by": ("dt", "region")},
        NEW,
        {"partition": "dt=2026-03-01,region=eu", "prefer_internal_endpoint": True},
        {"partition_specs": "dt=2026-03-01,region=eu", "prefer_internal_endpoint": True},
    ),
    "computed": case(
        {
            "columns": {"serial": "bigint", **ORDERS, "twice": "int"},
            "clauses": {"serial": "IDENTITY(1)", "twice": "GENERATED ALWAYS AS (qty * 2)"},
            "computed": ("serial", "twice"),
        },
        NEW,
    ),
    "types": case({"columns": dict(zip(EVERY_TYPE.column_names, TYPES, strict=True))}, EVERY_TYPE),
    # The vendor's client takes a vector ready packed.
    "packed": case(
        {"columns": {"members": "bitmap", "point": "vector(float,2)"}},
        pa.table({"members": [None, ROARING], "point": [None, [1.5, -2.0]]}),
        their_rows=pa.table(
            {"members": [None, ROARING], "point": [None, struct.pack("<2f", 1.5, -2.0)]}
        ),
    ),
}


def create(server, name):
    table = server.create(name, **CASES[name]["table"])
    if CASES[name]["old"] is not None:
        table.rows = CASES[name]["old"].cast(table.schema)
    return table


@pytest.fixture(scope="module")
def refereed(tmp_path_factory):
    """A server into which the vendor's client has loaded every case."""
    folder, orders = tmp_path_factory.mktemp("rows"), []
    with Server() as server:
        for name, given in CASES.items():
            create(server, name)
            with pa.ipc.new_file(folder / name, given["their_rows"].schema) as file:
                file.write(given["their_rows"])
            orders.append({"table": name, "rows": str(folder / name), "options": given["theirs"]})
        clickzetta_vendor.load(server.login, orders)
        yield server


def jobs_on(server, name):
    """The requests for one table, without the names and ids that a client makes up."""
    jobs = []
    for request in server.requests:
        if request.call in ("login", "poll", "upload") or f"`{name}`" not in request.sql:
            continue
        job = copy.deepcopy(request.body["jobDesc"])
        job["sqlJob"]["query"] = re.sub(r"'[^']*'", "'path'", normalized(request.sql))
        del job["jobId"]["id"]
        context = job["clientContext"]
        context["configStatements"] = set(context["configStatements"])
        context["contextJson"] = json.loads(context["contextJson"])
        # The vendor's client bounds the two look-ups by a timeout, and we by `session_timeout`.
        if job.pop("jobTimeoutMs", None):
            assert request.call in ("show", "describe")
        context["configStatements"] = {
            text for text in context["configStatements"] if "sdk.job.timeout" not in text
        }
        for hints in (job["sqlJob"]["sqlConfig"]["hint"], context["contextJson"]["configs"]):
            hints.pop("sdk.job.timeout", None)
        jobs.append((request.call, job))
    return jobs


def leaves(upload):
    """What a Parquet reader sees of each column."""
    file = pq.ParquetFile(io.BytesIO(upload.body))
    return {
        column.path: (
            column.physical_type,
            column.length if column.physical_type == "FIXED_LEN_BYTE_ARRAY" else None,
            str(column.logical_type),
            column.max_definition_level,
            column.max_repetition_level,
            file.metadata.row_group(0).column(number).compression,
        )
        for number, column in enumerate(file.schema)
    }


@pytest.mark.parametrize("name", CASES)
def test_both_clients_send_the_same(refereed, name):
    their_table, their_jobs = refereed.tables[f"public.{name}"], jobs_on(refereed, name)
    their_file = refereed.seen("upload")[list(CASES).index(name)]
    table, start = create(refereed, name), len(refereed.requests)
    rows = pl.DataFrame(CASES[name]["rows"])
    assert sink_clickzetta(rows, name, url=refereed.url, **CASES[name]["ours"]).rows == rows.height

    assert their_table.rows.num_rows >= rows.height
    assert table.rows.to_pylist() == their_table.rows.to_pylist()
    assert table.volume == their_table.volume == {}
    calls = [request.call for request in refereed.requests[start:]]
    assert calls == ["login", "show", "describe", "put", "upload", "commit", "remove"]
    assert refereed.requests[start].body == refereed.requests[0].body
    assert jobs_on(refereed, name)[len(their_jobs) :] == their_jobs

    ours, theirs = leaves(refereed.seen("upload")[-1]), leaves(their_file)
    # The vendor's file has nulls for an identity column, which its statement does not read.
    theirs.pop("serial", None)
    assert list(ours.items()) == list(theirs.items())
    assert not refereed.violations
