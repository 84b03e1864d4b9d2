"""Tests against the endpoint in the environment, and their report of the protocol's assumptions."""

import uuid

import pytest
from wire import Wire, is_emulator, settings

import polars_maxstorage as ms

HINTS = {"odps.sql.type.system.odps2": True, "odps.sql.decimal.odps2": True}
ON_EMULATOR = pytest.StashKey[bool]()
# For each test of an assumption: its text, its verdict, and the reason.
VERDICTS = {}
NOT_PROBED = {
    "An expired session says so, whatever its ExpirationTime": "it may take a day",
    "A repeated streaming write may double rows": "this package never repeats one",
    "A BatchCompatible block is repeated as a new attempt": "this package does not use that mode",
}


def pytest_configure(config):
    config.addinivalue_line("markers", "assumption(text): what this test confirms")


def pytest_sessionstart(session):
    try:
        session.config.stash[ON_EMULATOR] = is_emulator(settings()["endpoint"])
    except (ms.MaxStorageError, OSError) as error:
        pytest.exit(f"the live tests need a service: {error}", pytest.ExitCode.USAGE_ERROR)


def pytest_collection_modifyitems(items):
    for item in items:
        # A Delta table takes one commit a minute, and DDL may queue.
        item.add_marker(pytest.mark.timeout(1200))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    mark = item.get_closest_marker("assumption")
    if mark and (call.when == "call" or (call.when == "setup" and not report.passed)):
        reason = call.excinfo and str(call.excinfo.value).partition("\n")[0][:200]
        if report.skipped or call.when == "setup":
            verdict = "not verified"
        elif item.config.stash[ON_EMULATOR]:
            verdict, reason = "not verified", f"{report.outcome} on the emulator"
        else:
            verdict = "confirmed" if report.passed else "NOT CONFIRMED"
        VERDICTS[item.nodeid] = (mark.args[0], verdict, reason)
    return report


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("assumptions about the protocol")
    not_probed = [(text, "not verified", reason) for text, reason in NOT_PROBED.items()]
    for text, verdict, reason in [*VERDICTS.values(), *not_probed]:
        terminalreporter.line(f"{verdict:<14}{text}" + (f" ({reason})" if reason else ""))


@pytest.fixture
def new_name():
    """Makes table names that nobody else has, and drops those tables afterwards."""
    names = []

    def make():
        names.append(f"maxstorage_live_{uuid.uuid4().hex}")
        return names[-1]

    yield make
    for name in names:
        ms.execute_sql(f"DROP TABLE IF EXISTS {name}")


@pytest.fixture
def new_table(new_name):
    """Creates a table from what follows its name. It expires in a day if it cannot be dropped."""

    def create(definition="(id BIGINT)", hints=HINTS):
        name = new_name()
        ms.execute_sql(f"CREATE TABLE {name} {definition} LIFECYCLE 1", hints=hints)
        return ms.Table(name)

    return create


@pytest.fixture
def wire(new_table):
    """Single requests about a new table with one BIGINT column, `id`."""
    return Wire(new_table)
