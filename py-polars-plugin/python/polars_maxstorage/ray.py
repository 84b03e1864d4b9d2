"""MaxCompute tables as Ray datasets. Install `polars-maxstorage[ray]`.

Example:
    >>> from polars_maxstorage.ray import read_maxstorage, write_maxstorage
    >>> write_maxstorage(read_maxstorage("orders"), "copy", create_if_not_exists=True).rows
    4
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import polars as pl

try:
    import pyarrow as pa
    import ray
    from ray.data import Dataset, Datasink, Datasource, ReadTask, TaskPoolStrategy
    from ray.data.block import BlockAccessor, BlockMetadata
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'this module needs Ray Data: pip install "polars-maxstorage[ray]"', name=error.name
    ) from error

from polars_maxstorage._names import TableLike
from polars_maxstorage._options import ScanOptions, SinkOptions
from polars_maxstorage._plan import ScanPlan
from polars_maxstorage._sink import WriteResult
from polars_maxstorage._table import Table
from polars_maxstorage._workers import Access, check_positive, open_table, pieces
from polars_maxstorage._write_session import Receipt, WriteSession
from polars_maxstorage.errors import MaxStorageError

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["read_maxstorage", "write_maxstorage"]

# Half of a tenant's 1,000 requests, so that a read can feed a write.
_JOB_CONNECTIONS = 500
_TASK_CONNECTIONS = 32
_BLOCK_BYTES = 128 << 20


def read_maxstorage(
    source: TableLike,
    *,
    columns: Sequence[str] | None = None,
    filter: pl.Expr | None = None,
    concurrency: int | None = None,
    override_num_blocks: int | None = None,
    ray_remote_args: dict[str, Any] | None = None,
    **options: Unpack[ScanOptions],
) -> Dataset:
    """A dataset over one snapshot of a table: the read session that this call opens.

    Credentials that are given here go to the tasks; otherwise each finds them where it runs.

    Args:
        source: `table`, `project.table` or `project.schema.table`; a `Table`; or a PyODPS table.
        columns: The columns to read. A later `select_columns` narrows the download too.
        filter: A Polars expression, which prunes partitions and blocks, and then rows.
        concurrency: The most tasks at once. By default at least the cluster's CPUs.
        override_num_blocks: The number of tasks, in place of one for each 128 MiB.
        ray_remote_args: For `ray.remote` in the tasks.
        **options: See `ScanOptions`. `max_connections` is for all tasks together; 500 by default.

    Example:
        >>> large = read_maxstorage("orders", columns=["id"], filter=pl.col("amount") > 25)
        >>> sorted(row["id"] for row in large.take_all())
        [3, 4]
    """
    check_positive(override_num_blocks=override_num_blocks)
    table, rest = open_table(source, options)
    cap, tasks = _limits(table, concurrency)
    plan = table.plan_scan(columns=columns, filter=filter, **rest)
    busy_cpus = min(tasks, _cpus(), plan.split_count)
    wanted = override_num_blocks or max(pieces(plan.estimated_bytes, _BLOCK_BYTES), busy_cpus)
    blocks = _shard_count(plan, wanted)
    tasks = min(tasks, blocks)
    return ray.data.read_datasource(
        _MaxStorageDatasource(plan, _share(table, cap, tasks)),
        compute=TaskPoolStrategy(tasks),
        override_num_blocks=blocks,
        ray_remote_args=ray_remote_args,
    )


def write_maxstorage(
    dataset: Dataset,
    target: TableLike,
    *,
    concurrency: int | None = None,
    ray_remote_args: dict[str, Any] | None = None,
    **options: Unpack[SinkOptions],
) -> WriteResult:
    """Run `dataset` into a table, with one commit after all tasks have succeeded.

    A task that Ray runs again replaces its earlier rows. Upserts, deletes and dynamic overwrites
    are refused. Credentials that are given here go to the tasks.

    Args:
        dataset: The rows.
        target: `table`, `project.table` or `project.schema.table`; a `Table`; or a PyODPS table.
        concurrency: The most tasks at once. By default at least the cluster's CPUs.
        ray_remote_args: For `ray.remote` in the tasks.
        **options: See `SinkOptions`. `max_connections` is for all tasks together; 500 by default.

    Example:
        >>> import ray
        >>> write_maxstorage(ray.data.range(1000), "numbers", create_if_not_exists=True).rows
        1000
    """
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"expected a Ray Dataset, not {type(dataset).__name__}; "
            "a Polars frame is written with sink_maxstorage"
        )
    table, rest = open_table(target, options)
    cap, tasks = _limits(table, concurrency)
    schema = _schema_of(dataset) if rest.get("create_if_not_exists") else None
    # Ray does not tell a sink about Ctrl-C.
    with table.begin_write(schema=schema, **rest) as session, warnings.catch_warnings():
        # The number of tasks is a cap, so it does not matter if there are fewer blocks.
        warnings.filterwarnings("ignore", "The maximum number of concurrent tasks for '.*Write'")
        sink = _MaxStorageDatasink(session, _share(table, cap, tasks))
        dataset.write_datasink(sink, concurrency=tasks, ray_remote_args=ray_remote_args)
    return sink.result


class _MaxStorageDatasource(Datasource):  # type: ignore[misc]
    def __init__(self, plan: ScanPlan, access: Access) -> None:
        super().__init__()
        self._plan, self._access = plan, access
        self._projection_map: dict[str, str] | None = None

    def get_name(self) -> str:
        return "MaxStorage"

    def supports_projection_pushdown(self) -> bool:
        return True

    def estimate_inmemory_data_size(self) -> int | None:
        return self._plan.estimated_bytes

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        plan, wanted = self._plan, self.get_projection_map()
        # To count rows Ray asks for no columns, but a block of none has no rows.
        columns = plan.schema.names() if wanted is None else [*wanted] or plan.schema.names()[:1]
        schema = pl.DataFrame(schema=plan.schema)[columns].to_arrow().schema
        count = _shard_count(plan, parallelism)
        size = plan.estimated_bytes and plan.estimated_bytes // count + 1

        def task(index: int) -> ReadTask:
            total = plan.rows
            rows = total and total * (index + 1) // count - total * index // count
            read = partial(_read, plan, self._access, columns, index, count, per_task_row_limit)
            metadata = BlockMetadata(rows, size, input_files=None, exec_stats=None)
            return ReadTask(read, metadata, schema, per_task_row_limit)

        return [task(index) for index in range(count)]


def _shard_count(plan: ScanPlan, wanted: int) -> int:
    return max(1, min(wanted, plan.split_count if plan.rows is None else plan.rows))


def _read(
    plan: ScanPlan, access: Access, columns: list[str], index: int, count: int, limit: int | None
) -> Iterator[pa.Table]:
    # Block by block, and not by `collect_batches`, which can end quietly after a failure.
    blocks = pieces(plan.estimated_bytes, _BLOCK_BYTES * count)
    for block in range(index * blocks, (index + 1) * blocks):
        rows = plan.shard(block, count * blocks, **access.options)
        rows = rows.select(pl.selectors.by_name(columns))
        yield (rows if limit is None else rows.head(limit)).collect().to_arrow()


class _MaxStorageDatasink(Datasink[list[Receipt]]):  # type: ignore[misc]
    result: WriteResult

    def __init__(self, session: WriteSession, access: Access) -> None:
        self._session, self._access = session, access

    def write(self, blocks: Iterable[Any], ctx: Any) -> list[Receipt]:
        session = self._session.connect(**self._access.options)
        accessors = map(BlockAccessor.for_block, blocks)
        frames = (pl.DataFrame(block.to_arrow()) for block in accessors if block.num_rows())
        # Ray infers types for each block, while a writer takes one schema.
        runs = enumerate(groupby(frames, key=lambda frame: frame.schema))
        receipts = [session.write(run, task=f"{ctx.task_idx}.{at}") for at, (_, run) in runs]
        return receipts or [session.write([], task=f"{ctx.task_idx}.0")]

    def on_write_complete(self, write_result: Any) -> None:
        receipts = [receipt for task in write_result.write_returns for receipt in task]
        self.result = self._session.commit(receipts)

    def on_write_failed(self, error: Exception) -> None:
        # The first error is the one to report.
        with suppress(MaxStorageError, ValueError):
            self._session.abort()


def _cpus() -> int:
    if not ray.is_initialized():
        ray.init()
    return int(ray.cluster_resources().get("CPU", 0))


def _limits(table: Table, concurrency: int | None) -> tuple[int, int]:
    """The job's most connections, and its most tasks at once, which a cluster may grow to run."""
    cap = table._defaults.get("max_connections")
    check_positive(max_connections=cap, concurrency=concurrency)
    cap = cap or _JOB_CONNECTIONS
    return cap, min(cap, concurrency or max(1, _cpus(), cap // _TASK_CONNECTIONS))


def _share(table: Table, cap: int, tasks: int) -> Access:
    return Access.of(table._connection, max_connections=min(cap // tasks, _TASK_CONNECTIONS))


def _schema_of(dataset: Dataset) -> pl.Schema | None:
    schema = getattr(dataset.schema(), "base_schema", None)
    if schema is not None and not isinstance(schema, pa.Schema):
        schema = dataset.take_batch(batch_size=1000, batch_format="pyarrow").schema
    return None if schema is None else pl.Schema(schema)
