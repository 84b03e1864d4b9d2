"""Settings and credentials, as the arguments that every call shares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias, TypedDict

from polars_maxstorage import _native, _pyodps

CredentialProvider: TypeAlias = Callable[[], tuple[Mapping[str, Any], int | float | None]]
"""Returns storage options that hold credentials, and their expiry in seconds since 1970."""


class TransferOptions(TypedDict, total=False):
    """The keyword arguments that every scan and write takes.

    Attributes:
        storage_options: `endpoint`, `project`, `access_key_id`, `access_key_secret` and the
            other settings. What is not given comes from the environment.
        credential_provider: `"auto"`, a `CredentialProvider`, or a PyODPS `ODPS` object, which
            also gives its endpoint, project and quota.
        compression: The codec on the wire. By default zstd for scans and lz4 for writes.
        max_connections: The most requests that this call has in flight.
        progress: Whether to show a bar with rows and rate on standard error.

    Example:
        >>> ms.scan_maxstorage("orders", compression="lz4", max_connections=8).collect().height
        4
    """

    storage_options: Mapping[str, Any] | None
    credential_provider: CredentialProvider | Literal["auto"] | Any
    compression: Literal["zstd", "lz4", "uncompressed"] | None
    max_connections: int | None
    progress: bool


class Connection:
    """A client. Its pickle holds the settings, and finds credentials where it is loaded."""

    def __init__(self, storage_options: Mapping[str, Any] | None, provider: Any = "auto") -> None:
        if not isinstance(storage_options, Mapping | None):
            raise TypeError("storage_options must be a dict")
        options = dict(storage_options or {})
        if _pyodps.is_entry(provider):
            options = {**_pyodps.settings(provider), **options}
            provider = _pyodps.credential_provider(provider)
        elif provider is None or (isinstance(provider, str) and provider.strip().lower() == "auto"):
            provider = None
        elif not callable(provider):
            raise TypeError('credential_provider must be "auto", a callable, or an ODPS object')
        self._options, self._provider = options, provider
        self.client = _native.Client(_as_text(options), provider and _Adapted(provider))

    def updated(self, arguments: MutableMapping[str, Any]) -> Connection:
        """Takes the connection's arguments out of `arguments`, and lays them over these."""
        options = arguments.pop("storage_options", None)
        provider = arguments.pop("credential_provider", "auto")
        if options is None and provider == "auto":
            return self
        given = {str(key).strip().lower(): value for key, value in dict(options or {}).items()}
        has_keys = provider != "auto" or any(key in given for key in _CREDENTIALS)
        own = self._options if not has_keys else {}
        inherited = {**own, **dict(self.client.public_options())}
        return Connection({**inherited, **given}, provider if has_keys else self._provider)

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (dict(self.client.public_options()),)

    def __deepcopy__(self, memo: object) -> Connection:
        return self


_CREDENTIALS = ("access_key_id", "access_key_secret", "security_token", "bearer_token")


def connect(arguments: MutableMapping[str, Any], fallback_provider: Any = "auto") -> Connection:
    """Takes `storage_options` and `credential_provider` out of `arguments`."""
    options = arguments.pop("storage_options", None)
    provider = arguments.pop("credential_provider", "auto")
    return Connection(
        options, fallback_provider if provider == "auto" and not options else provider
    )


class _Adapted:
    """A user's provider, in the plain types that the native module reads."""

    def __init__(self, provider: CredentialProvider) -> None:
        self._provider = provider

    def __call__(self) -> tuple[list[tuple[str, str]], float | None]:
        answer: object = self._provider()
        if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[0], Mapping)):
            raise TypeError("it must return (a dict of storage options, the expiry or None)")
        options, expiry = answer
        return _as_text(options), expiry.timestamp() if isinstance(expiry, datetime) else expiry


def _as_text(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    def text(key: str, value: object) -> str:
        if isinstance(value, timedelta):
            return str(value.total_seconds())
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise TypeError(f"the storage option {key!r} must be a string or a number")
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return [(str(key), text(key, value)) for key, value in options.items() if value is not None]


def set_process_connections(cap: int) -> int:
    """Cap the requests that all scans and sinks of this process have in flight together.

    The default is 256, or `POLARS_MAXSTORAGE_MAX_CONNECTIONS`. Returns the previous cap.

    Example:
        >>> before = ms.set_process_connections(100)
        >>> ms.set_process_connections(before)
        100
    """
    if cap < 0:
        raise ValueError(f"the process's connections must be positive, not {cap}")
    return _native.set_process_connections(cap)
