"""MaxCompute on loopback, for trying this package and for testing pipelines without an account."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_maxstorage import _native
from polars_maxstorage._frames import exportable, to_frame
from polars_maxstorage._options import partition_pairs

_SERVER_OPTIONS = ("port", "project", "access_key_id", "access_key_secret")


@dataclass(frozen=True)
class Request:
    """A request that the emulator has received.

    Attributes:
        action: A Storage API action such as `TableRead`, or a REST call such as `GetTable`.
        query: The query parameters.
        body: The JSON body, or the text of a SQL statement.
        route_token: The route token that it carried.
        signature: `v2`, `v4` or `bearer`.
        status: The HTTP status; 0 if there was no reply.
        bytes_in: The length of its body.
        bytes_out: The bytes of the reply that were sent.
        rows: The rows that were read or written.
        fault: The injected fault that struck it.

    Example:
        >>> _ = ms.scan_maxstorage("orders").select("id").collect()
        >>> emulator.requests("TableCreateReadSession")[-1].body["RequiredDataColumns"]
        ['id']
    """

    action: str
    query: dict[str, str]
    body: Any
    route_token: str | None
    signature: str
    status: int
    bytes_in: int
    bytes_out: int
    rows: int
    fault: str | None


class Emulator:
    """A strict stand-in for the service, with its tables in memory. It stops when closed.

    Args:
        **settings: `port`, `project`, `access_key_id`, `access_key_secret`, and the behaviour
            settings of the manual, such as `latency_ms`, `bytes_per_second` and `filtering`.

    Example:
        >>> from polars_maxstorage.testing import Emulator
        >>> with Emulator(latency_ms=1) as other:
        ...     other.execute("CREATE TABLE ids (id BIGINT)")
        ...     ms.Table("ids", storage_options=other.storage_options).count_rows()
        0
    """

    def __init__(self, **settings: Any) -> None:
        options = {name: settings.pop(name) for name in _SERVER_OPTIONS if name in settings}
        self._running: _native.Emulator | None = _native.Emulator(
            json.dumps(options), json.dumps(settings)
        )
        self._storage_options = dict(self._running.storage_options())

    def __enter__(self) -> Emulator:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop serving, and forget all tables."""
        self._running = None

    @property
    def _server(self) -> _native.Emulator:
        if self._running is None:
            raise ValueError("the emulator is closed")
        return self._running

    @property
    def storage_options(self) -> dict[str, str]:
        """The `endpoint`, `project`, `access_key_id` and `access_key_secret` that reach it."""
        return dict(self._storage_options)

    @property
    def endpoint(self) -> str:
        """The URL to give a client as its ODPS endpoint."""
        return self._storage_options["endpoint"]

    def execute(self, sql: str) -> None:
        """Run SQL, without a request."""
        self._server.execute(sql)

    def insert(
        self, table: str, frame: pl.DataFrame, partition: Mapping[str, object] | None = None
    ) -> None:
        """Commit the data columns of `frame`, in table order, without the limits of a write."""
        self._server.insert(table, partition_pairs(partition or {}), exportable(frame))

    def rows(self, table: str) -> pl.DataFrame:
        """The committed rows as they go over the wire, with partition columns last."""
        return to_frame(self._server.rows(table))

    def register_query(self, sql: str, result: pl.DataFrame) -> None:
        """Make `result` the answer to a statement."""
        self._server.register_query(sql, exportable(result))

    def behaviour(self) -> dict[str, Any]:
        """The behaviour settings in force."""
        return dict(json.loads(self._server.behaviour()))

    def configure(self, **behaviour: Any) -> None:
        """Change some behaviour settings, for requests that arrive from now on."""
        self._server.configure(json.dumps(behaviour))

    def add_credentials(self, **grant: Any) -> None:
        """Accept `access_key_id` with `access_key_secret` and perhaps `security_token`, or a
        `bearer_token`, for ever or for `valid_for_ms`."""
        self._server.add_credentials(json.dumps(grant))

    def inject(
        self,
        kind: str,
        action: str | None = None,
        *,
        after_effect: bool = False,
        skip: int = 0,
        times: int = 1,
        probability: float | None = None,
        seed: int = 0,
        **details: Any,
    ) -> None:
        """Arm a fault. `details` are those of its kind, such as `ms` for a `stall`.

        Example:
            >>> emulator.inject("cut_body", "TableRead", fraction=0.5)
            >>> ms.scan_maxstorage("orders").collect().height
            4
        """
        fault = {
            "kind": {kind: details} if details else kind,
            "action": action,
            "after_effect": after_effect,
            "skip": skip,
            "times": times,
            "probability": probability,
            "seed": seed,
        }
        self._server.inject(json.dumps(fault))

    def clear_faults(self) -> None:
        """Disarm every fault."""
        self._server.clear_faults()

    def expire_sessions(self) -> None:
        """Expire every read and write session."""
        self._server.expire_sessions()

    def open_write_sessions(self) -> int:
        """The number of write sessions that are not committed, aborted or expired."""
        return self._server.open_write_sessions()

    def requests(self, action: str | None = None) -> list[Request]:
        """The latest requests in order of arrival; all, or those of one action."""
        records = json.loads(self._server.requests())
        return [Request(**record) for record in records if action in (None, record["action"])]

    def clear_requests(self) -> None:
        """Empty the log of requests, and reset `peak_concurrency`."""
        self._server.clear_requests()

    def peak_concurrency(self) -> int:
        """The most requests that were in flight at once."""
        return self._server.peak_concurrency()


def main() -> int:
    """The command `maxstorage-emulator`."""
    # The server handles Ctrl-C, and Python must not raise it afterwards.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_emulator(["maxstorage-emulator", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
