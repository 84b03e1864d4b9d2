"""What the adapters for Ray and PyTorch share: how their workers reach and cut a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from polars_maxstorage._connection import Connection, TransferOptions
from polars_maxstorage._names import TableLike
from polars_maxstorage._table import Table


@dataclass(frozen=True)
class Access:
    """The credentials that the caller gave. Unlike a plan, it takes them along when pickled."""

    options: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, connection: Connection, **transfer: Any) -> Access:
        given = {
            "storage_options": connection._options,
            "credential_provider": connection._provider or "auto",
        }
        return cls(given | transfer | {"progress": False})


def open_table(name: TableLike, options: Mapping[str, Any]) -> tuple[Table, dict[str, Any]]:
    """The table under the options of `TransferOptions`, and the other options."""
    shared = {key: options[key] for key in TransferOptions.__annotations__ if key in options}
    return Table(name, **shared), {key: options[key] for key in options if key not in shared}


def pieces(size: int | None, most_bytes: int) -> int:
    return max(1, -(-(size or 0) // most_bytes))


def check_positive(**arguments: int | None) -> None:
    for name, value in arguments.items():
        if value is not None and (not isinstance(value, int) or value < 1):
            raise ValueError(f"{name} must be a whole number from 1, not {value!r}")
