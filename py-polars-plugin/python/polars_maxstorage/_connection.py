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
        compression: The codec on the wire. By default zstd, or lz4 for a write that has more
            than 12 connections for each core.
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
        options = _given(storage_options)
        if _pyodps.is_entry(provider):
            options = _laid_over(_given(_pyodps.settings(provider)), options)
            provider = _pyodps.CredentialReader(provider)
        elif _is_auto(provider):
            provider = None
        elif not callable(provider):
            raise TypeError('credential_provider must be "auto", a callable, or an ODPS object')
        self._options, self._provider = options, provider
        adapted = None if provider is None else _Adapted(provider)
        self.client = _native.Client(_as_text(options), adapted)

    def updated(self, arguments: MutableMapping[str, Any]) -> Connection:
        """Takes the connection's arguments out of `arguments`, and lays them over these."""
        given = _given(arguments.pop("storage_options", None))
        provider = arguments.pop("credential_provider", "auto")
        if not given and _is_auto(provider):
            return self
        inherited = dict(self.client.public_options())
        if _is_auto(provider) and given.keys().isdisjoint(_CREDENTIALS):
            inherited, provider = {**self._options, **inherited}, self._provider
        return Connection(_laid_over(inherited, given), provider)

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (dict(self.client.public_options()),)

    def __deepcopy__(self, memo: object) -> Connection:
        return self


_CREDENTIALS = ("access_key_id", "access_key_secret", "security_token", "bearer_token")


def connect(arguments: MutableMapping[str, Any], entry: Any = None) -> Connection:
    """Takes `storage_options` and `credential_provider` out of `arguments`. What they leave open
    comes from `entry`, a PyODPS `ODPS` object, before the environment."""
    if entry is not None:
        return Connection(None, entry).updated(arguments)
    options = arguments.pop("storage_options", None)
    return Connection(options, arguments.pop("credential_provider", "auto"))


def _is_auto(provider: object) -> bool:
    return provider is None or (isinstance(provider, str) and provider.strip().lower() == "auto")


def _given(options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise TypeError("storage_options must be a dict")
    pairs = (options or {}).items()
    return {str(key).strip().lower(): value for key, value in pairs if value is not None}


def _laid_over(base: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The tunnel and the region of one endpoint do not carry over to another."""
    moved = given.get("endpoint", base.get("endpoint")) != base.get("endpoint")
    dropped = ("tunnel_endpoint", "region") if moved else ()
    return {**{key: value for key, value in base.items() if key not in dropped}, **given}


class _Adapted:
    """A user's provider, in the plain types that the native module reads."""

    def __init__(self, provider: CredentialProvider) -> None:
        self._provider = provider

    def __call__(self, reply: Callable[..., object]) -> None:
        try:
            reply(*self._ask())
        except BaseException as error:
            reply(f"{type(error).__name__}: {error}")

    def _ask(self) -> tuple[list[tuple[str, str]], float | None]:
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
