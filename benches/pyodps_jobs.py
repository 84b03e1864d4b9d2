"""The same work through PyODPS, from or to a Polars frame."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import polars as pl
import pyarrow as pa
from odps import ODPS
from odps.maxstorage import MaxStorageClient, SplitMode, SplitOptions
from queries import QUERIES, Input

Settings = dict[str, Any]

# Its manual's examples: 256 MB splits with a thread each, four writers, no compression.
DOCUMENTED = {
    "read": {"threads": None, "split_mb": 256, "batch_rows": 4096, "codec": None},
    "write": {"threads": 4, "buffer_mb": 64, "batch_rows": 4096, "codec": None},
}
# The search for its best settings starts at the first value of each, and varies one at a time.
CHOICES = {
    "read": {
        "codec": ["zstd", "lz4", None],
        "threads": [32, 2, 4, 8, 16, 64, 96],
        "split_mb": [32, 2, 4, 10, 16, 64],
        "batch_rows": [20_000, 4096],
    },
    "write": {
        "codec": ["zstd", "lz4", None],
        "threads": [64, 2, 4, 8, 16, 32, 96],
        "buffer_mb": [4, 2, 8, 16, 64],
        "batch_rows": [20_000, 4096, 120_000],
    },
}
SMALLEST_SIZE_SPLIT_MB = 10
PARTITIONS_PER_STREAM = 16
UPSERT = 85


class PyOdps:
    def __init__(self, options: dict[str, str], settings: Settings) -> None:
        self.settings = settings
        self.entry = ODPS(
            options["access_key_id"],
            options["access_key_secret"],
            project=options["project"],
            endpoint=options["endpoint"],
        )
        self.client = MaxStorageClient(self.entry)

    def query(self, name: str, tables: list[str], row_bytes: float) -> pl.DataFrame:
        if name == "head" or self.settings.get("preview"):
            limit = 10 if name == "head" else 1000
            return _frame(list(self.client.preview_table(tables[0], limit=limit)))
        if name == "len":
            split = SplitOptions(split_mode=SplitMode.ROW_OFFSET)
            session = self.client.create_table_read_session(tables[0], split_options=split)
            return pl.select(len=pl.lit(session.record_count, pl.get_index_type()))
        query = QUERIES[name]
        with ThreadPoolExecutor() as pool:
            reads = pool.map(lambda *one: self._read(*one, row_bytes), tables, query.inputs)
            return query.run(*(frame.lazy() for frame in reads)).collect()

    def _read(self, table: str, wanted: Input, row_bytes: float) -> pl.DataFrame:
        size = self.settings["split_mb"] << 20
        split = SplitOptions(split_number=max(size, SMALLEST_SIZE_SPLIT_MB << 20))
        if size < split.split_number and not wanted.filter:
            split = SplitOptions(SplitMode.ROW_OFFSET, split_number=int(size / row_bytes))
        session = self.client.create_table_read_session(
            table, columns=wanted.columns, filter_predicate=wanted.filter, split_options=split
        )

        def read(split: object) -> pl.DataFrame | None:
            with session.open_arrow_reader(
                split,
                max_batch_rows=self.settings["batch_rows"],
                compress_algo=self.settings["codec"],
            ) as reader:
                batches = list(reader)
            return _frame(batches) if batches else None

        with ThreadPoolExecutor(self.settings["threads"] or len(session.splits)) as pool:
            return pl.concat(part for part in pool.map(read, session.splits) if part is not None)

    def write(self, frame: pl.DataFrame, table: str, mode: str) -> None:
        threads = min(self.settings["threads"], -(-frame.height // 1000))
        if mode == "upsert":
            marked = frame.with_columns(__operation=pl.lit(UPSERT, pl.Int8))
            shares = _share(marked, pl.col("id") % threads)
        elif mode == "dynamic":
            streams = max(threads, -(-frame["ds"].n_unique() // PARTITIONS_PER_STREAM))
            shares = _share(frame, pl.col("ds").cast(pl.Int32) % streams)
        else:
            shares = list(frame.iter_slices(-(-frame.height // threads)))
        session = self.client.create_table_write_session(table, overwrite=mode == "overwrite")
        oldest = pl.CompatLevel.oldest()
        schema = pa.schema(
            _narrow(f) for f in shares[0].clear().to_arrow(compat_level=oldest).schema
        )

        def write(index: int) -> None:
            with session.open_arrow_writer(
                f"stream-{index}",
                buffer_size=self.settings["buffer_mb"] << 20,
                compress_algo=self.settings["codec"],
            ) as writer:
                for part in shares[index].iter_slices(self.settings["batch_rows"]):
                    writer.write_batch(part.to_arrow(compat_level=oldest).cast(schema))

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(write, range(len(shares))))
        session.commit()


def _frame(batches: list[pa.RecordBatch]) -> pl.DataFrame:
    return pl.DataFrame(pa.Table.from_batches(batches).to_reader())


def _share(frame: pl.DataFrame, key: pl.Expr) -> list[pl.DataFrame]:
    return frame.with_columns(_share=key).partition_by("_share", include_key=False)


def _narrow(field: pa.Field) -> pa.Field:
    """The service takes only 32-bit offsets."""
    kind = field.type
    if pa.types.is_large_string(kind):
        kind = pa.string()
    elif pa.types.is_large_list(kind):
        kind = pa.list_(_narrow(kind.value_field).with_name("element"))
    elif pa.types.is_struct(kind):
        kind = pa.struct([_narrow(member) for member in kind])
    return field.with_type(kind)
