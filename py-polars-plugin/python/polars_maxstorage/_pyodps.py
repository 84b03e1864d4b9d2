"""Taking PyODPS's objects as arguments, without importing it."""

from __future__ import annotations

import time
from collections.abc import Callable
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


def credential_provider(entry: Any) -> Callable[[], tuple[dict[str, str | None], float]]:
    def provide() -> tuple[dict[str, str | None], float]:
        account = entry.account
        if hasattr(account, "_refresh_credential"):
            account._refresh_credential()
        elif hasattr(account, "reload"):
            account.reload(True)
        if hasattr(account, "access_id"):
            options = {
                "access_key_id": account.access_id,
                "access_key_secret": account.secret_access_key,
                "security_token": getattr(account, "sts_token", None),
            }
        else:
            options = {"bearer_token": account.token}
        return options, time.time() + _REREAD_SECONDS

    return provide
