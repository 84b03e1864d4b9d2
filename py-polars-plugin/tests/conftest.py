import os

import pytest

from polars_maxstorage.testing import Emulator

# Tests, and the processes that they start, reach nothing but loopback.
AMBIENT = {
    name: value
    for name, value in os.environ.items()
    if name.startswith(("ODPS_", "PYODPS_", "ALIBABA_CLOUD_", "QUOTA_NAME"))
}
for name in AMBIENT:
    del os.environ[name]
os.environ["ALIBABA_CLOUD_ECS_METADATA_DISABLED"] = "true"
os.environ["ALIBABA_CLOUD_CLI_PROFILE_DISABLED"] = "true"
os.environ["ALIBABA_CLOUD_CREDENTIALS_FILE"] = os.devnull


@pytest.fixture
def emulator(monkeypatch):
    """An emulator that the environment points to, so that calls need no storage_options."""
    with Emulator() as running:
        options = running.storage_options
        monkeypatch.setenv("ODPS_ENDPOINT", options["endpoint"])
        monkeypatch.setenv("ODPS_PROJECT_NAME", options["project"])
        monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", options["access_key_id"])
        monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", options["access_key_secret"])
        yield running
