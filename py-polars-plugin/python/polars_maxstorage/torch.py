"""A MaxCompute table as a PyTorch dataset. Install `polars-maxstorage[torch]`.

Example:
    >>> from torch.utils.data import DataLoader
    >>> from polars_maxstorage.torch import MaxStorageDataset
    >>> dataset = MaxStorageDataset("orders", columns=["amount"], batch_size=2)
    >>> [batch["amount"].tolist() for batch in DataLoader(dataset, batch_size=None)]
    [[10.0, 20.0], [30.0, 40.0]]
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

try:
    import torch
    from torch import distributed
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'this module needs PyTorch: pip install "polars-maxstorage[torch]"', name=error.name
    ) from error

from polars_maxstorage._connection import TransferOptions
from polars_maxstorage._epoch import Batching, read_batches
from polars_maxstorage._names import TableLike
from polars_maxstorage._options import check_keywords
from polars_maxstorage._plan import ScanPlan
from polars_maxstorage._workers import Access, check_positive, open_table, pieces

__all__ = ["MaxStorageDataset"]

_PIECE_BYTES = 64 << 20
_WORKER_CONNECTIONS = 8
_MOST_WORKERS = 1024


class MaxStorageDataset(IterableDataset):  # type: ignore[misc]
    """Batches of one snapshot, shared among ranks and their workers. All ranks take equal steps.

    Give it to `DataLoader(dataset, batch_size=None)`, and with workers also
    `multiprocessing_context="spawn"`. In a process group every rank must make it at the same point.

    Args:
        source: A table, as for `scan_maxstorage`, or a `ScanPlan`.
        batch_size: The rows in a step. Without `drop_last`, the last steps have fewer.
        columns: The columns to read.
        filter: The rows to keep. Unless it only chooses partitions, a first pass counts them.
        shuffle: Whether to shuffle pieces of 64 MiB, and the rows in each; see `set_epoch`.
        seed: For shuffling; the same on all ranks.
        drop_last: Whether to leave out the rows that do not fill a step on every rank.
        transform: Makes a batch from a DataFrame. By default it is a dict of columns: tensors
            for numbers and booleans, and lists for the others.
        rank: With `world_size`, in place of those of the process group.
        world_size: The number of ranks.
        **options: See `ScanOptions`. `max_connections` is for each worker; 8 by default.

    Example:
        >>> plan = ms.Table("orders").plan_scan(columns=["id"])
        >>> second = MaxStorageDataset(plan, batch_size=2, rank=1, world_size=2)
        >>> len(second), list(second)
        (1, [{'id': tensor([3, 4])}])
    """

    def __init__(
        self,
        source: TableLike | ScanPlan,
        *,
        batch_size: int = 1024,
        columns: Sequence[str] | None = None,
        filter: pl.Expr | None = None,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        transform: Callable[[pl.DataFrame], Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        check_positive(batch_size=batch_size, world_size=world_size)
        in_group = distributed.is_available() and distributed.is_initialized()
        if rank is None and world_size is None:
            rank = distributed.get_rank() if in_group else 0
            world_size = distributed.get_world_size() if in_group else 1
        if rank is None or world_size is None or not 0 <= rank < world_size:
            raise ValueError(f"there is no rank {rank} of {world_size}; give both, counting from 0")
        transfer = {"max_connections": options.get("max_connections") or _WORKER_CONNECTIONS}

        if isinstance(source, ScanPlan):
            if columns is not None or filter is not None:
                raise ValueError("a ScanPlan has its columns and filter; give them to plan_scan")
            given = check_keywords(options, TransferOptions)
            self._access = Access.of(source._connection.updated(given), **given | transfer)
            self._plan, self._counts = self._counted(source)
        elif world_size > 1 and not in_group:
            raise ValueError(
                "the ranks must read one snapshot: call torch.distributed.init_process_group "
                "first, or give each rank the same ScanPlan, from Table.plan_scan"
            )
        else:
            table, rest = open_table(source, options)
            self._access = Access.of(table._connection, **transfer)

            def plan() -> tuple[ScanPlan, list[int]]:
                return self._counted(table.plan_scan(columns=columns, filter=filter, **rest))

            self._plan, self._counts = _from_rank_0(plan) if world_size > 1 else plan()

        self._batching = Batching(batch_size, drop_last, world_size)
        self._rank, self._seed = rank, seed if shuffle else None
        self._transform = transform or _to_tensors
        self._steps_done, self._process = 0, os.getpid()
        # Shared memory, since workers that persist between epochs keep their copy of this object.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._workers = torch.zeros((), dtype=torch.int64).share_memory_()
        self._resume_at = torch.zeros(_MOST_WORKERS, dtype=torch.int64).share_memory_()
        self._batching.steps(sum(self._counts))  # Fails now if they cannot be equal.

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _process=os.getpid())

    def __len__(self) -> int:
        return self._batching.steps(sum(self._counts))

    def __iter__(self) -> Iterator[Any]:
        if self._process != os.getpid():
            raise RuntimeError(
                "Polars cannot run in a forked worker: "
                'give the DataLoader multiprocessing_context="spawn"'
            )
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 0)
        done = int(self._resume_at[worker])
        if done and max(workers, 1) != max(int(self._workers), 1):
            raise ValueError(f"the state was saved with num_workers={int(self._workers)}; use that")
        self._resume_at[worker], self._steps_done = 0, done
        self._workers.fill_(workers)
        bounds = self._batching.bounds(sum(self._counts), self._rank, worker, workers or 1, done)
        seed = None if self._seed is None else (self._seed, int(self._epoch))
        for frame in read_batches(self._piece, self._counts, bounds, seed):
            self._steps_done += 1
            yield self._transform(frame)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. Call it on every rank, before each epoch.

        Example:
            >>> MaxStorageDataset("orders", shuffle=True).set_epoch(1)
        """
        if epoch != int(self._epoch):
            self._resume_at.zero_()
            self._steps_done = 0
        self._epoch.fill_(epoch)

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """The position in the epoch, without secrets. It is the same on every rank.

        Args:
            steps_done: The batches of this epoch that the loop has used, counting those before a
                resume. It is needed with workers, which read ahead of the loop.

        Example:
            >>> dataset = MaxStorageDataset("orders", columns=["id"], batch_size=3)
            >>> first, state = next(iter(dataset)), dataset.state_dict()
            >>> resumed = MaxStorageDataset("orders", columns=["id"], batch_size=3)
            >>> resumed.load_state_dict(state)
            >>> list(resumed)
            [{'id': tensor([4])}]
        """
        if steps_done is None and int(self._workers):
            raise ValueError("workers read ahead of the loop, so call state_dict(steps_done)")
        done = self._steps_done if steps_done is None else steps_done
        if not 0 <= done <= len(self):
            raise ValueError(f"steps_done counts the {len(self)} steps of one epoch, not {done}")
        return {
            "epoch": int(self._epoch),
            "steps_done": done,
            "workers": int(self._workers),
            "settings": self._settings(),
            "session": self._plan.__getstate__()["_plan"],
            "counts": list(self._counts),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue from `state`, in the same snapshot; see `state_dict`.

        Raises:
            SessionExpiredError: The snapshot's session is gone. Start the epoch again.
        """
        if state["settings"] != self._settings():
            raise ValueError(f"the state is for {state['settings']}, not {self._settings()}")
        plan = copy.copy(self._plan)
        plan.__setstate__(plan.__getstate__() | {"_plan": state["session"]})
        # An expired session fails here, and not in a worker.
        plan.shard(0, 1, **self._access.options).head(1).collect()
        self._plan, self._counts = plan, list(state["counts"])
        self._epoch.fill_(state["epoch"])
        self._workers.fill_(state["workers"])
        self._resume_at.fill_(state["steps_done"])
        self._steps_done = state["steps_done"]

    def _settings(self) -> dict[str, Any]:
        return {**vars(self._batching), "seed": self._seed, "columns": self._plan.schema.names()}

    def _piece(self, index: int) -> pl.DataFrame:
        return self._plan.shard(index, len(self._counts), **self._access.options).collect()

    def _counted(self, plan: ScanPlan) -> tuple[ScanPlan, list[int]]:
        """The plan, and the rows in each of its pieces."""
        count, rows = pieces(plan.estimated_bytes, _PIECE_BYTES), plan.rows
        if rows is not None:
            return plan, [rows * (at + 1) // count - rows * at // count for at in range(count)]
        shards = (plan.shard(at, count, **self._access.options) for at in range(count))
        return plan, [shard.select(pl.len()).collect().item() for shard in shards]


def _from_rank_0(make: Callable[[], Any]) -> Any:
    """What `make` returns on rank 0. Its error is raised everywhere, so that no rank hangs."""
    outcome: list[Any] = [None]
    if distributed.get_rank() == 0:
        try:
            outcome = [make()]
        except Exception as error:
            outcome = [error]
    distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def _to_tensors(frame: pl.DataFrame) -> dict[str, Any]:
    def convert(column: pl.Series) -> Any:
        if not (column.dtype.is_integer() or column.dtype.is_float() or column.dtype == pl.Boolean):
            return column.to_list()
        if column.has_nulls():
            raise ValueError(
                f"the column {column.name!r} has nulls, which a tensor cannot hold; "
                "leave them out with filter, or fill them in transform"
            )
        return torch.from_numpy(column.to_numpy(writable=True))

    return {column.name: convert(column) for column in frame}
