"""One exception for each thing that a caller can react to.

A wrong argument is a plain `ValueError` or `TypeError`.

Example:
    >>> try:
    ...     ms.scan_maxstorage("no_such_table")
    ... except ms.NotFoundError as error:
    ...     print(error.code, error.table)
    NoSuchTable demo.no_such_table
"""

from __future__ import annotations

from collections.abc import Sequence


class MaxStorageError(Exception):
    """The base of all errors of this package.

    Attributes:
        code: The service's error code, such as `NoSuchTable`.
        request_id: The id by which the service's support finds the request.
        table: The table that was in use.
    """

    code: str | None = None
    request_id: str | None = None
    table: str | None = None


class ConfigurationError(MaxStorageError):
    """A setting is missing, or names something that cannot be used."""


class AuthenticationError(MaxStorageError):
    """There are no credentials, or the service did not accept them."""


class PermissionDeniedError(MaxStorageError):
    """The identity is known, but lacks a right."""


class NotFoundError(MaxStorageError):
    """The project, table or partition does not exist."""


class UnsupportedError(MaxStorageError):
    """The table or type cannot be used in this way."""


class SchemaMismatchError(MaxStorageError, ValueError):
    """The frame's columns do not match the table's. The message lists every difference."""


class InvalidValueError(MaxStorageError, ValueError):
    """A value cannot be read or written exactly."""


class ScanTooLargeError(MaxStorageError):
    """The scan would exceed `max_scan_bytes`. Nothing was downloaded."""


class ThrottledError(MaxStorageError):
    """The service kept asking us to slow down."""


class TransportError(MaxStorageError):
    """The connection kept failing or timing out."""


class ProtocolError(MaxStorageError):
    """The replies were cut short or made no sense."""


class ServiceError(MaxStorageError):
    """The service reported a failure that has no class of its own; see `code`."""


class SessionExpiredError(MaxStorageError):
    """The session is gone. Run the job again."""


class TableChangedError(MaxStorageError):
    """The table changed while it was in use. Run the job again."""


class SqlError(MaxStorageError):
    """A SQL statement failed."""


class CommitOutcomeUnknownError(MaxStorageError):
    """A commit or a streaming write got no answer. Look at the table before writing again."""


class PartialCommitError(MaxStorageError):
    """A write with one commit for each partition stopped part of the way.

    Attributes:
        committed: The partitions that hold the new rows, as `a=1/b=2`.
        unknown: Those that hold either the old rows or the new ones.
        not_committed: Those that are as they were.
    """

    committed: Sequence[str] = ()
    unknown: Sequence[str] = ()
    not_committed: Sequence[str] = ()


def _from_native(
    kind: str,
    message: str,
    code: str | None,
    request_id: str | None,
    table: str | None,
    outcomes: tuple[list[str], list[str], list[str]] | None,
) -> MaxStorageError:
    # The classes are named after the kinds, but for one that would hide a built-in.
    name = "TransportError" if kind == "Connection" else f"{kind}Error"
    error: MaxStorageError = globals().get(name, MaxStorageError)(message)
    error.code, error.request_id, error.table = code, request_id, table
    if isinstance(error, PartialCommitError) and outcomes:
        error.committed, error.unknown, error.not_committed = outcomes
    return error
