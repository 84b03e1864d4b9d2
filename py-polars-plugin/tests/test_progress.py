"""`progress=True`."""

import io
import re
import sys

import pytest
from harness import ids, make_ids, stored

import polars_maxstorage as ms

FINISHED = r"\rdemo\.ids \[#{24}\] 5 rows, \d+ rows/s, [\d.]+ MB/s *\n$"


def stream(**options):
    with ms.Table("ids").stream_writer(**options) as writer:
        writer.write(ids(5))


def task(**options):
    with ms.Table("ids").begin_write(**options) as session:
        session.write(ids(5), task=0)


JOBS = {
    "scan": lambda **options: ms.scan_maxstorage("ids", **options).collect(),
    "sink": lambda **options: ids(5).maxstorage.sink("ids", **options),
    "lazy sink": lambda **options: ids(5).lazy().maxstorage.sink("ids", **options),
    "stream": stream,
    "task": task,
}


@pytest.mark.parametrize("job", JOBS)
def test_a_bar_goes_through_sys_stderr_which_a_notebook_shows(emulator, capsys, job):
    make_ids(emulator, 5)
    JOBS[job](progress=True)
    assert re.search(FINISHED, capsys.readouterr().err)
    JOBS[job]()
    assert capsys.readouterr().err == ""


def test_the_bar_moves_while_the_service_is_slow(emulator, capsys):
    make_ids(emulator)
    emulator.inject("stall", "TableWrite", ms=600)
    JOBS["sink"](progress=True)
    assert "] 0 rows" in capsys.readouterr().err


def test_a_closed_terminal_does_not_fail_the_write(emulator, monkeypatch):
    make_ids(emulator)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sys.stderr.close()
    JOBS["sink"](progress=True)
    assert len(stored(emulator)) == 5
