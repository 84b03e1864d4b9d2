"""The expression that turns BLOB references into bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_maxstorage._connection import Connection
from polars_maxstorage._frames import to_frame


def fetch_blobs(
    references: str | pl.Expr,
    *,
    storage_options: Mapping[str, Any] | None = None,
    credential_provider: Any = "auto",
    max_connections: int | None = None,
) -> pl.Expr:
    """The bytes behind the references of a BLOB column. Null stays null.

    They are fetched in parallel, checked against their checksums, and only for the rows that
    survive the query's filters. The other arguments are those of `TransferOptions`.

    Example:
        >>> photos = pl.DataFrame({"label": ["cat", "dog"], "image": [b"meow", b"woof"]})
        >>> as_blob = {"column_types": {"image": "blob"}}
        >>> _ = photos.maxstorage.sink("photos", create_if_not_exists=True, table_options=as_blob)
        >>> cats = ms.scan_maxstorage("photos").filter(label="cat")
        >>> cats.select(ms.fetch_blobs("image")).collect().item()
        b'meow'
    """
    fetch = _Fetch(Connection(storage_options, credential_provider), max_connections)
    expr = pl.col(references) if isinstance(references, str) else references
    return expr.map_batches(fetch, return_dtype=pl.Binary, is_elementwise=True)


@dataclass(frozen=True)
class _Fetch:
    connection: Connection
    max_connections: int | None

    def __call__(self, references: pl.Series) -> pl.Series:
        client = self.connection.client
        blobs = client.fetch_blobs(references.to_frame(), None, self.max_connections)
        return to_frame(blobs).to_series().alias(references.name)
