"""One state of a table, opened through hudi-rs."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import polars as pl
from hudi import HudiFileSlice, HudiTable

from polars_maxstorage._hudi.query import Query, read_options
from polars_maxstorage.errors import MaxStorageError, NotFoundError, UnsupportedError

_PUBLIC_OPTION = re.compile(r"^hoodie\.|(region|endpoint|endpoint_url|allow_http|_request|_name)$")


class Snapshot:
    """hudi-rs reads the timeline once, so all listings of this object see the same commits."""

    def __init__(
        self, uri: str | os.PathLike[str], query: Query, options: Mapping[str, Any] | None
    ) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError("storage_options must be a dict")
        self.location = _location(uri)
        self._options = {
            str(key).strip().lower(): str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in (options or {}).items()
            if value is not None
        }
        self._read_optimized = query.read_optimized
        with self.errors():
            self._table = HudiTable(self.location, self._options)
            self.properties: dict[str, str] = self._table.hudi_options()
            self.has_meta_columns = self.flag("hoodie.populate.meta.fields") is not False
            self.schema = pl.Schema(self._table.get_schema_with_meta_fields())
            self.start, self._end = query.instants(self._table.timezone)
            self.options = read_options(self.start, self._end, query.read_optimized)
            if self._end is not None:
                self._check_files_remain(self._end)
            if self.start is not None:
                self._check_changes_remain(self.start)

    def __reduce__(self) -> tuple[Any, ...]:
        end = self._end
        if end is None and self.start is None and self._commits:
            end = self._table.get_timeline().get_latest_commit_timestamp()
        public = {key: value for key, value in self._options.items() if _PUBLIC_OPTION.search(key)}
        return Snapshot, (self.location, Query(self.start, end, self._read_optimized), public)

    def flag(self, name: str) -> bool | None:
        value = self.properties.get(name)
        return None if value is None else value.lower() == "true"

    def slices(self, filters: Sequence[tuple[str, str, str]] = ()) -> list[HudiFileSlice]:
        """The file slices, in an order that is the same each time."""
        with self.errors():
            listed = self._table.get_file_slices(self.options.with_filters(list(filters)))
        # A read-optimized query has nothing to read in a file group of logs alone.
        found = [each for each in listed if each.base_file_name or each.has_log_files()]
        return sorted(found, key=lambda each: (each.partition_path, each.file_id))

    def reader(self) -> Any:
        with self.errors():
            return self._table.create_file_group_reader_with_options(self.options)

    def scan_base_files(self, slices: Sequence[HudiFileSlice], **arguments: Any) -> pl.LazyFrame:
        store = {k: v for k, v in self._options.items() if not k.startswith("hoodie.")}
        return pl.scan_parquet(
            [f"{self.location}/{each.base_file_relative_path()}" for each in slices],
            glob=False,
            hive_partitioning=False,
            storage_options=store if store and "://" in self.location else None,
            # As in hudi-rs, credentials are left to the object store's own chain.
            credential_provider=None,
            **arguments,
        )

    @contextmanager
    def errors(self) -> Iterator[None]:
        """hudi-rs has one class of error, which it does not export."""
        try:
            yield
        except Exception as error:
            if type(error).__name__ != "HudiCoreError":
                raise
            translated = _translate(str(error).removeprefix("Error in Hudi core: "), self.location)
            translated.table = self.location
            raise translated from None

    @cached_property
    def _commits(self) -> list[Any]:
        timeline = self._table.get_timeline()
        commits = timeline.get_completed_commits() + timeline.get_completed_deltacommits()
        return sorted(commits + timeline.get_completed_replacecommits(), key=lambda c: c.timestamp)

    def _slices_as_of(self, end: str | None) -> list[HudiFileSlice]:
        return list(self._table.get_file_slices(read_options(None, end, read_optimized=False)))

    def _check_files_remain(self, end: str) -> None:
        """hudi-rs leaves out, in silence, a file group whose old files have been cleaned away."""
        if self.start is None and self._commits and end < self._commits[0].timestamp:
            raise NotFoundError(
                f"{self.location} has no state as of {end}: "
                f"its timeline starts at {self._commits[0].timestamp}"
            )
        needed, written = set(), set()
        for commit in (commit for commit in self._commits if commit.timestamp > end):
            metadata = json.loads(self._table.get_timeline().get_instant_metadata_in_json(commit))
            for partition, files in (metadata.get("partitionToWriteStats") or {}).items():
                for file in files:
                    written.add((partition, file["fileId"]))
                    if "0" < (file.get("prevCommit") or "") <= end:
                        needed.add((partition, file["fileId"]))
            for partition, ids in (metadata.get("partitionToReplaceFileIds") or {}).items():
                needed |= {(partition, file_id) for file_id in ids} - written
        if needed and needed - {(s.partition_path, s.file_id) for s in self._slices_as_of(end)}:
            raise NotFoundError(
                f"files that {self.location} had at {end} have been cleaned away; "
                "choose a later time"
            )

    def _check_changes_remain(self, start: str) -> None:
        """hudi-rs leaves out the changes of archived commits, and needs each row's commit time."""
        if not self.has_meta_columns:
            raise UnsupportedError(
                f"{self.location} does not record when its rows changed "
                "(hoodie.populate.meta.fields is false); read all of it instead"
            )
        if not self._commits or start >= (first := self._commits[0].timestamp):
            return
        slices = self._slices_as_of(self._end)
        is_archived = any(each.creation_instant_time < first for each in slices)
        if not is_archived and (files := list(filter(has_parquet_base, slices))):
            time = {"_hoodie_commit_time": pl.String}
            times = self.scan_base_files(files, schema=time, extra_columns="ignore")
            is_archived = not times.filter(pl.first() < first).head(1).collect().is_empty()
        if is_archived:
            raise NotFoundError(
                f"the commits of {self.location} before {first} have been archived; start there or "
                "later, or scan it with meta_columns=True and filter on _hoodie_commit_time"
            )


def has_parquet_base(file_slice: HudiFileSlice) -> bool:
    return bool(file_slice.base_file_name.endswith(".parquet"))


def _location(uri: str | os.PathLike[str]) -> str:
    text = os.fspath(uri)
    if not text.strip():
        raise ValueError("the uri is empty; give the folder that holds .hoodie")
    if text.lower().startswith("file:"):
        text = url2pathname(urlsplit(text).path)
    return text.strip().rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text))


def _translate(message: str, location: str) -> MaxStorageError:
    if "hoodie.properties" in message and re.search("not found|Not a directory", message):
        return NotFoundError(
            f"{location} is no Hudi table: it has no .hoodie/hoodie.properties. "
            "Give the table's own folder, not a partition or a file"
        )
    if version := re.search(r"support table version.*Found: (\d+)", message):
        return UnsupportedError(
            f"{location} has Hudi table version {version[1]}, and only 6, 8 and 9 can be read "
            "(those that Hudi 0.14 to 1.1 write)"
        )
    kind = (
        UnsupportedError if re.search("Only support|[Uu]nsupported", message) else MaxStorageError
    )
    return kind(f"cannot read the Hudi table {location}: {message}")
