"""Writes Hudi tables of version 6, for shapes and sizes that Spark's tables do not have."""

import json
import struct
import zlib
from pathlib import Path

import polars as pl

AVRO_TYPES = {
    pl.Int32: "int",
    pl.Int64: "long",
    pl.Float32: "float",
    pl.Float64: "double",
    pl.String: "string",
    pl.Date: {"type": "int", "logicalType": "date"},
}


class TableWriter:
    """The record key is the column `id`. Commits are one second apart."""

    def __init__(self, path, *, partition_by=(), merge_on_read=False, **properties):
        self.path, self._merge_on_read = Path(path), merge_on_read
        self._commits, self._bases = 0, {}
        generator = ["Nonpartitioned", "Simple", "Complex"][min(len(partition_by), 2)]
        settings = {
            "table.name": "made",
            "table.type": "MERGE_ON_READ" if merge_on_read else "COPY_ON_WRITE",
            "table.version": 6,
            "table.checksum": zlib.crc32(b".made"),
            "table.recordkey.fields": "id",
            "table.precombine.field": "id",
            "table.partition.fields": ",".join(partition_by),
            "table.keygenerator.class": f"org.apache.hudi.keygen.{generator}KeyGenerator",
            "table.timeline.timezone": "UTC",
            "timeline.layout.version": 1,
            "populate.meta.fields": "true",
            "datasource.write.hive_style_partitioning": "true",
            "datasource.write.partitionpath.urlencode": "false",
            "datasource.write.drop.partition.columns": "false",
        }
        lines = {f"hoodie.{key}": value for key, value in settings.items()} | properties
        (self.path / ".hoodie").mkdir(parents=True)
        text = "".join(f"{key}={value}\n" for key, value in lines.items())
        (self.path / ".hoodie/hoodie.properties").write_text(text)

    def commit(self, files, *, as_logs=False):
        """Writes a frame for each (partition path, file id), and returns the instant."""
        self._commits += 1
        instant = f"2026010100{self._commits // 60:02}{self._commits % 60:02}000"
        stats = {}
        for (partition, file_id), frame in files.items():
            folder = self.path / partition
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".hoodie_partition_metadata").write_text(f"commitTime={instant}\n")
            base = self._bases.get((partition, file_id), "null")
            rows = _with_meta_columns(frame, instant, partition, file_id)
            if as_logs:
                name = f".{file_id}_{base}.log.{self._commits}_0-0-0"
                (folder / name).write_bytes(_log_block(rows, instant))
            else:
                name = f"{file_id}_0-0-0_{instant}.parquet"
                rows.write_parquet(folder / name, compression="snappy")
                self._bases[partition, file_id] = instant
            path = Path(partition, name).as_posix()
            stat = {"fileId": file_id, "path": path, "partitionPath": partition, "prevCommit": base}
            stats.setdefault(partition, []).append(stat | {"numWrites": frame.height})
        metadata = {
            "partitionToWriteStats": stats,
            "extraMetadata": {"schema": _avro(frame.schema)},
        }
        action = "deltacommit" if self._merge_on_read else "commit"
        (self.path / f".hoodie/{instant}.{action}").write_text(json.dumps(metadata))
        return instant


def _with_meta_columns(frame, instant, partition, file_id):
    return frame.select(
        pl.lit(instant).alias("_hoodie_commit_time"),
        pl.format(f"{instant}_0_{{}}", pl.int_range(pl.len())).alias("_hoodie_commit_seqno"),
        pl.col("id").cast(pl.String).alias("_hoodie_record_key"),
        pl.lit(partition).alias("_hoodie_partition_path"),
        pl.lit(file_id).alias("_hoodie_file_name"),
        pl.all(),
    )


def _avro(schema, name="made"):
    def record(fields, name):
        return {"type": "record", "name": name, "fields": [field(*each) for each in fields.items()]}

    def field(name, dtype):
        kind = record(dtype.to_schema(), name) if dtype == pl.Struct else AVRO_TYPES[dtype]
        return {"name": name, "type": ["null", kind], "default": None}

    return json.dumps(record(schema, name))


def _varint(number):
    number, encoded = (number << 1) ^ (number >> 63), bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def _avro_value(value):
    """The second branch of a union with null, as a long, a double or a string."""
    if isinstance(value, str):
        return b"\x02" + _varint(len(value.encode())) + value.encode()
    return b"\x02" + (_varint(value) if isinstance(value, int) else struct.pack("<d", value))


def _log_block(rows, instant):
    def sized(data):
        return struct.pack(">i", len(data)) + data

    records = (sized(b"".join(map(_avro_value, row))) for row in rows.iter_rows())
    content = struct.pack(">ii", 3, rows.height) + b"".join(records)
    # Format 1, an Avro block, and a header of two entries: 0 is the instant and 2 the schema.
    block = struct.pack(">iiii", 1, 3, 2, 0) + sized(instant.encode())
    block += struct.pack(">i", 2) + sized(_avro(rows.schema).encode())
    block += struct.pack(">q", len(content)) + content + struct.pack(">i", 0)
    block = b"#HUDI#" + struct.pack(">q", len(block) + 8) + block
    return block + struct.pack(">q", len(block))
