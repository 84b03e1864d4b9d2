"""`python -m polars_maxstorage check` and `maxstorage-emulator`."""

import json
import os
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from harness import make_ids

import polars_maxstorage as ms
from polars_maxstorage.__main__ import main

pytestmark = pytest.mark.slow

EMULATOR = [sys.executable, "-m", "polars_maxstorage.testing"]


@pytest.fixture
def check(emulator, monkeypatch, capsys):
    make_ids(emulator, 3)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["polars_maxstorage", "check", *arguments])
        return main(), capsys.readouterr().out.splitlines()

    return run


def test_check_passes_every_step(emulator):
    make_ids(emulator, 3)
    command = [sys.executable, "-m", "polars_maxstorage", "check", "ids"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    steps = [line.split()[1].rstrip(":") for line in output.splitlines() if line.startswith("ok")]
    assert steps == ["settings", "credentials", "discovery", "quota", "table", "read"]
    assert output.endswith("1 of 1 row\n")
    assert emulator.storage_options["access_key_secret"] not in output


def test_check_without_a_table_asks_for_one(check):
    status, lines = check()
    assert (status, lines[-1]) == (0, "Name a table to check a read as well.")


@pytest.mark.parametrize(
    ("unset", "behaviour", "arguments", "step", "remedy"),
    [
        ("ODPS_ENDPOINT", {}, [], "settings", "set ODPS_ENDPOINT"),
        ("ALIBABA_CLOUD_ACCESS_KEY_ID", {}, [], "credentials", "set ALIBABA_CLOUD_ACCESS_KEY_ID"),
        (None, {}, ["-o", "access_key_id=a", "-o", "access_key_secret=b"], "discovery", "key"),
        (None, {"quotas": []}, ["-o", "quota_name=x"], "discovery and quota", "pay-as-you-go"),
        (None, {}, ["missing"], "table", "NoSuchTable"),
        (None, {"api_versions": []}, ["ids"], "read", "enable it in this region"),
    ],
)
def test_check_stops_at_the_step_that_fails(
    check, emulator, monkeypatch, unset, behaviour, arguments, step, remedy
):
    if unset:
        monkeypatch.delenv(unset)
    emulator.configure(**behaviour)
    status, lines = check(*arguments)
    assert status == 1
    assert lines[-1].startswith(f"FAILED  {step}: ")
    assert remedy in lines[-1]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_emulator_command_serves_until_it_is_stopped(stop):
    arguments = ["--project", "dw", "--execute", "CREATE TABLE t (id BIGINT)"]
    with subprocess.Popen([*EMULATOR, *arguments], stdout=subprocess.PIPE) as server:
        try:
            options = json.loads(server.stdout.readline())
            table = ms.Table("t", storage_options=options)
            assert (table.name, table.count_rows()) == ("dw.t", 0)
            server.send_signal(stop)
            assert server.wait(timeout=30) == 0
        finally:
            server.kill()


def test_the_emulator_command_explains_a_port_in_use(emulator):
    port = str(urlsplit(emulator.endpoint).port)
    outcome = subprocess.run(
        [*EMULATOR, "--port", port], capture_output=True, text=True, timeout=60
    )
    assert outcome.returncode == 1
    assert f"cannot listen on 127.0.0.1:{port}" in outcome.stderr
