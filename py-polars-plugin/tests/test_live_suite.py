"""The live tests run, clean up, and claim nothing when they meet the emulator."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import forwarding_to, web_server

pytestmark = pytest.mark.slow


def run_live(*arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "live", *arguments]
    outcome = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    report = outcome.stdout.partition("assumptions about the protocol")[2]
    verdicts = re.findall(r"^(confirmed|NOT CONFIRMED|not verified) +(.*)", report, re.MULTILINE)
    return outcome, verdicts


def test_against_the_emulator_nothing_is_verified(emulator, monkeypatch):
    monkeypatch.setenv("QUOTA_NAME", "pay-as-you-go")
    outcome, verdicts = run_live()
    assert outcome.returncode == 0, outcome.stdout
    assert "skipped" not in outcome.stdout
    assert len(verdicts) > 30
    assert {verdict for verdict, _ in verdicts} == {"not verified"}
    statements = "\n".join(request.body for request in emulator.requests("SubmitSql"))
    created = set(re.findall(r"CREATE TABLE.*?(maxstorage_live_\w+)", statements))
    assert created == set(re.findall(r"DROP TABLE IF EXISTS (\w+)", statements))


def test_a_service_that_differs_is_reported(emulator, monkeypatch):
    emulator.configure(exactly_once=False)
    # The proxy hides that this is the emulator.
    with web_server(forwarding_to(emulator)) as url:
        monkeypatch.setenv("ODPS_ENDPOINT", f"{url}/api")
        outcome, verdicts = run_live("-k", "exactly_once or repeated_commit")
    assert outcome.returncode == 1
    assert [verdict for verdict, _ in verdicts[:2]] == ["NOT CONFIRMED", "confirmed"]


def test_without_an_endpoint_nothing_runs():
    outcome, _ = run_live()
    assert outcome.returncode == pytest.ExitCode.USAGE_ERROR
    assert "set ODPS_ENDPOINT" in outcome.stdout + outcome.stderr
