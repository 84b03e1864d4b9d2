"""The emulator in a process of its own, with the benchmark's tables."""

from __future__ import annotations

import os
from multiprocessing import get_context
from multiprocessing.managers import BaseManager
from typing import Any
from unittest.mock import patch

import polars as pl
import tables
from workloads import HUGE, UNMETERED

import polars_maxstorage as ms
from polars_maxstorage.testing import Emulator

TARGET = "target"


class Server:
    def __init__(self) -> None:
        self._emulator = Emulator(benchmark=True)
        self._options = {"storage_options": self._emulator.storage_options}
        self._loaded: set[str] = set()

    def storage_options(self) -> dict[str, str]:
        return self._emulator.storage_options

    def keep_only(self, sources: list[str]) -> None:
        for name in self._loaded - set(sources):
            self._emulator.execute(f"DROP TABLE {name}")
        for name in set(sources) - self._loaded:
            self._load(name)
        self._loaded = set(sources)

    def _load(self, name: str) -> None:
        source = "lineitem" if name == HUGE else name
        self._create(name, source)
        frame = tables.load(source)
        if "ds" in frame.columns:
            for (ds,), rows in frame.partition_by("ds", as_dict=True, include_key=False).items():
                self._emulator.insert(name, rows, {"ds": ds})
            return
        for _ in range(10 if name == HUGE else 1):
            for rows in frame.iter_slices(tables.CHUNK_ROWS):
                self._emulator.insert(name, rows)

    def _create(self, name: str, like: str) -> None:
        self._emulator.configure(**UNMETERED)
        self._emulator.execute(f"DROP TABLE IF EXISTS {name}")
        empty = pl.DataFrame(schema=pl.read_parquet_schema(tables.path(like)))
        shape: dict[str, Any] = {"partition_by": "ds"} if "ds" in empty.columns else {}
        if like == "keyed":
            shape = {"primary_key": "id", "mode": "upsert"}
        ms.sink_maxstorage(empty, name, create_if_not_exists=True, **shape, **self._options)

    def prepare(self, like: str, behaviour: dict[str, Any], fault: dict[str, Any] | None) -> None:
        """Gets ready for one run, with an empty target."""
        self._create(TARGET, "lineitem" if like == HUGE else like)
        self._emulator.configure(**behaviour)
        self._emulator.clear_faults()
        self._emulator.clear_requests()
        if fault:
            self._emulator.inject(**fault)

    def request_count(self) -> int:
        return len(self._emulator.requests())

    def rows_written(self) -> int:
        return sum(int(r.query["Count"]) for r in self._emulator.requests("TableWrite"))

    def target_fingerprint(self) -> list[int]:
        return tables.fingerprint(self._emulator.rows(TARGET))


class _Manager(BaseManager):
    pass


_Manager.register("Server", Server)


def start() -> Any:
    manager = _Manager(ctx=get_context("spawn"))
    # The server keeps the memory that it frees, so that its page faults are not measured.
    with patch.dict(os.environ, MIMALLOC_PURGE_DELAY="10000"):
        manager.start()
    return manager.Server()  # type: ignore[attr-defined]
