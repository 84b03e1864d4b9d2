"""Taking PyODPS's objects as arguments, without importing it."""

from __future__ import annotations

import time
from typing import Any

# PyODPS does not tell when temporary credentials expire, so they are read again this often.
_REREAD_SECONDS = 600


def is_entry(value: object) -> bool:
    """Whether `value` is an `odps.ODPS`."""
    return all(hasattr(value, name) for name in ("account", "endpoint", "get_table"))


def is_table(value: object) -> bool:
    return hasattr(type(value), "full_table_name")


def entry_of(table: Any) -> Any:
    return table.project.odps


def settings(entry: Any) -> dict[str, str | None]:
    return {
        "endpoint": entry.endpoint,
        "tunnel_endpoint": entry.tunnel_endpoint,
        "project": entry.project,
        "schema": entry._schema,  # The public property may ask the service.
        "region": entry.region_name,
        "quota_name": entry.quota_name,
        "namespace": entry.namespace,
    }


class CredentialReader:
    """A credential provider over the account of an `ODPS` object."""

    def __init__(self, entry: Any) -> None:
        self._entry, self._was_read = entry, False

    def __call__(self) -> tuple[dict[str, str | None], float]:
        account = self._entry.account
        self._renew(account)
        if hasattr(account, "secret_access_key"):
            options = {
                "access_key_id": account.access_id,
                "access_key_secret": account.secret_access_key,
                "security_token": getattr(account, "sts_token", None),
            }
        elif hasattr(account, "token") and not hasattr(account, "access_id"):
            options = {"bearer_token": account.token}
        else:
            raise TypeError(f"a {type(account).__name__} holds neither a key nor a bearer token")
        return options, time.time() + _REREAD_SECONDS

    def _renew(self, account: Any) -> None:
        force, self._was_read = self._was_read, True
        if hasattr(account, "_refresh_credential"):
            account._refresh_credential()
        elif hasattr(account, "reload"):
            token = getattr(account, "token", None)
            account.reload(force)
            # PyODPS forgets a bearer token that it has no source for.
            if token is not None and account.token is None:
                account.token = token
