"""The example programs, and the code in the README and the manual, run."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]
    if BLOCK.search(page.read_text())
]
# Their own tests run these blocks, on a cluster or server that they set up.
RUN_ELSEWHERE = {"ray", "hudi", "clickzetta"}


def output_of(example):
    command = [sys.executable, ROOT / "examples" / example]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


@pytest.mark.slow
def test_the_demo_answers_from_parallel_splits():
    output = output_of("flights.py")
    assert "Wrote 336,776 rows into 12 partitions" in output
    assert re.search(r"B6\s+.\s+2941\s", output)
    assert "partitions  10 of 12" in output
    assert int(re.search(r"in (\d+) parallel", output)[1]) > 1


def test_replaying_changes_gives_the_same_copy():
    output = output_of("keep_in_step.py")
    assert "third run: 2 changes, replayed\nfourth run: 0 changes" in output
    assert "the copy holds [(1, 10), (2, 21)]" in output


@pytest.mark.slow
def test_a_bad_last_line_commits_nothing():
    output = output_of("bulk_load.py")
    assert "loaded 2,000,000 rows" in output
    assert "with a bad last line" in output
    assert "that table has 0 rows" in output


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, emulator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # PyODPS reads only replies that are compressed as a whole.
    emulator.configure(read_compression="whole_body")
    names, ran = {"__name__": "__page__"}, 0
    for code in BLOCK.findall(page.read_text(encoding="utf-8")):
        need = re.match(r"# needs: (\w+)", code)
        if not need or (need[1] not in RUN_ELSEWHERE and importlib.util.find_spec(need[1])):
            exec(compile(code, page.name, "exec"), names)
            ran += 1
    if not ran:
        pytest.skip("all its code needs an optional module")
