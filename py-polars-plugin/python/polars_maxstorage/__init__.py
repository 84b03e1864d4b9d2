"""A Polars IO plugin for Alibaba MaxCompute, over its Storage API.

Example:
    >>> orders = ms.scan_maxstorage("orders")
    >>> totals = orders.group_by("city").agg(pl.col("amount").sum())
    >>> ms.sink_maxstorage(totals, "totals", create_if_not_exists=True).rows
    2
"""

from polars_maxstorage._blobs import fetch_blobs
from polars_maxstorage._connection import (
    CredentialProvider,
    TransferOptions,
    set_process_connections,
)
from polars_maxstorage._native import __version__
from polars_maxstorage._options import ScanOptions, SinkOptions, TableOptions
from polars_maxstorage._plan import ScanPlan
from polars_maxstorage._scan import execute_sql, scan_maxstorage, scan_maxstorage_query
from polars_maxstorage._sink import MaxStorageNamespace, WriteResult, sink_maxstorage
from polars_maxstorage._stream_writer import StreamWriter
from polars_maxstorage._table import Table, TableInfo
from polars_maxstorage._write_session import Receipt, WriteSession
from polars_maxstorage.errors import (
    AuthenticationError,
    CommitOutcomeUnknownError,
    ConfigurationError,
    InvalidValueError,
    MaxStorageError,
    NotFoundError,
    PartialCommitError,
    PermissionDeniedError,
    ProtocolError,
    ScanTooLargeError,
    SchemaMismatchError,
    ServiceError,
    SessionExpiredError,
    SqlError,
    TableChangedError,
    ThrottledError,
    TransportError,
    UnsupportedError,
)

__all__ = [
    "AuthenticationError",
    "CommitOutcomeUnknownError",
    "ConfigurationError",
    "CredentialProvider",
    "InvalidValueError",
    "MaxStorageError",
    "MaxStorageNamespace",
    "NotFoundError",
    "PartialCommitError",
    "PermissionDeniedError",
    "ProtocolError",
    "Receipt",
    "ScanOptions",
    "ScanPlan",
    "ScanTooLargeError",
    "SchemaMismatchError",
    "ServiceError",
    "SessionExpiredError",
    "SinkOptions",
    "SqlError",
    "StreamWriter",
    "Table",
    "TableChangedError",
    "TableInfo",
    "TableOptions",
    "ThrottledError",
    "TransferOptions",
    "TransportError",
    "UnsupportedError",
    "WriteResult",
    "WriteSession",
    "__version__",
    "execute_sql",
    "fetch_blobs",
    "scan_maxstorage",
    "scan_maxstorage_query",
    "set_process_connections",
    "sink_maxstorage",
]
