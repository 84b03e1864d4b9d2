"""Races us and PyODPS on the same work, and prints the tables of the manual. Linux only."""

from __future__ import annotations

import argparse
import json
import mmap
import re
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

import polars as pl
import report
import server
import tables
from pyodps_jobs import CHOICES, DOCUMENTED
from queries import QUERIES
from workloads import HUGE, METERED, RACES, STREAMING, Workload

HERE = Path(__file__).parent
TUNED_FILE = HERE / "pyodps_tuned.json"
MEMORY_RUNS = 3
Measures = dict[str, float]


class Bench:
    def __init__(self, rust: Path | None) -> None:
        self.server, self.rust = server.start(), rust
        self.options = self.server.storage_options()

    def run(
        self,
        work: Workload,
        contender: str,
        settings: Any,
        *,
        checked: bool = False,
        repeats: int = 1,
        warm_bytes: int = mmap.PAGESIZE,
    ) -> tuple[Measures, Any]:
        """One run in a new process: what it took, and if `checked` its result's fingerprint."""
        # PyODPS unwraps only whole bodies. We get what the vendor's Java and C++ clients expect.
        whole = work.whole_body or contender == "pyodps"
        behaviour = {**work.link, "read_compression": "whole_body" if whole else "buffers"}
        self.server.prepare(work.sources[0], behaviour, work.fault)
        if contender == "rust":
            job = {"all": "read", "overwrite": "write"}.get(work.job, work.job)
            codec = settings.get("compression", "default")
            command = [self.rust, job, json.dumps(self.options), work.sources[0], server.TARGET]
            command += [codec, str(100 * repeats)]
        else:
            order = {
                "contender": contender,
                "job": work.job,
                "sources": work.sources,
                "target": server.TARGET,
                "storage_options": self.options,
                "settings": settings,
                "repeats": repeats,
                "row_bytes": _row_bytes(work),
                "checked": checked,
            }
            command = [sys.executable, HERE / "worker.py", json.dumps(order)]
        measures, *result = map(json.loads, _run_when_ready(command, warm_bytes))
        return {**measures, "requests": self.server.request_count()}, next(iter(result), None)

    def measure(self, work: Workload, contenders: dict[str, tuple[str, Any]], runs: int) -> Any:
        """Each contender's medians. A first run warms the server, and its result is checked."""
        expected = _expected(work)
        warm_bytes = {}
        for label, (contender, settings) in contenders.items():
            first, result = self.run(work, contender, settings, checked=True)
            if (result or self.server.target_fingerprint()) != expected:
                raise SystemExit(f"{work.name}: {label} gave a wrong result")
            warm_bytes[label] = _warm_bytes(first)
        taken: dict[str, list[Measures]] = {label: [] for label in contenders}
        # In turns, since the machine's speed drifts.
        for turn in range(runs):
            for label, who in contenders.items():
                # Its documented recipe waits on the link, and always takes the same long time.
                if turn == 0 or label != "documented" or work.link != METERED:
                    taken[label].append(self.run(work, *who, warm_bytes=warm_bytes[label])[0])
        return {label: _medians(all_runs) for label, all_runs in taken.items()}

    def tune(self, work: Workload) -> dict[str, Any]:
        """PyODPS's best settings, by varying one at a time."""
        choices = CHOICES[work.direction]
        best = {name: values[0] for name, values in choices.items()}
        if work.link != METERED:
            best |= {"codec": None, "threads": 4}

        def seconds(settings: dict[str, Any]) -> float:
            first = self.run(work, "pyodps", settings)[0]
            second = self.run(work, "pyodps", settings, warm_bytes=_warm_bytes(first))[0]
            return min(first["wall"], second["wall"])

        fastest = seconds(best)
        for name, values in choices.items():
            for path in _paths(values, best[name]):
                for value in path:
                    trial = {**best, name: value}
                    if (taken := seconds(trial)) >= fastest:
                        break
                    best, fastest = trial, taken
        return best

    def memory(self, name: str, contender: str, job: str, repeats: int) -> Measures:
        is_scan = job in ("aggregate", "to_parquet", "iterate")
        work = Workload(name, job, (HUGE if is_scan and repeats > 1 else "lineitem",))
        self.server.keep_only(list(work.sources))
        if job == "from_one_parquet":
            tables.one_large_file(repeats)
        measures, result = self.run(work, contender, {}, checked=True, repeats=repeats)
        rows = pl.scan_parquet(tables.path("lineitem")).select(pl.len()).collect().item() * repeats
        count = pl.select(len=pl.lit(rows, pl.get_index_type()))
        is_right = {
            "aggregate": lambda: result == _expected(Workload(name, job)),
            "to_nowhere": lambda: result == tables.fingerprint(count),
            "to_parquet": lambda: result == tables.fingerprint(count),
            "iterate": lambda: result == rows,
            "stream": lambda: self.server.rows_written() == 6_000_000 * repeats,
        }.get(job, lambda: self.server.rows_written() == rows)
        if not is_right():
            raise SystemExit(f"{name} gave a wrong result")
        return measures


def _medians(runs: list[Measures]) -> Measures:
    return {key: median(run[key] for run in runs) for key in runs[0]}


def _warm_bytes(earlier: Measures) -> int:
    return 2 * int(earlier["peak"])


def _run_when_ready(command: list[Any], warm_bytes: int) -> list[str]:
    """The output of a contender, which says when it is set up and then waits for a line."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as contender:
        contender.stdout.readline()
        # A virtual machine may have given its free memory back, and getting it again can take
        # longer than the job. So each contender starts with memory that has just been used.
        with mmap.mmap(-1, warm_bytes, mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_HUGEPAGE)
            memory[:: mmap.PAGESIZE] = bytes(warm_bytes // mmap.PAGESIZE)
        output = contender.communicate("\n")[0]
    if contender.returncode:
        raise subprocess.CalledProcessError(contender.returncode, command)
    return output.splitlines()


def _paths(values: list[Any], current: Any) -> list[list[Any]]:
    """The other choices, in runs that are followed while they help: numbers upwards and down."""
    if not isinstance(current, int):
        return [[value] for value in values if value != current]
    ordered = sorted(values)
    at = ordered.index(current)
    return [ordered[at + 1 :], ordered[:at][::-1]]


def _scan(name: str) -> pl.LazyFrame:
    return pl.scan_parquet([tables.path("lineitem")] * 10 if name == HUGE else tables.path(name))


def _expected(work: Workload) -> list[int]:
    query = QUERIES.get(work.job, QUERIES["all"])
    return tables.fingerprint(query.run(*map(_scan, work.sources)))


def _row_bytes(work: Workload) -> float:
    columns = QUERIES.get(work.job, QUERIES["all"]).inputs[0].columns
    sample = _scan(work.sources[0]).select(columns or pl.all()).head(1000).collect()
    return sample.estimated_size() / sample.height


def _rust_program() -> Path:
    command = [
        "cargo",
        "bench",
        "--locked",
        "--bench",
        "rust_api",
        "--no-run",
        "--message-format=json",
    ]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    built = (json.loads(line).get("executable") for line in output.splitlines())
    return Path(next(path for path in built if path and "rust_api" in path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each contender")
    parser.add_argument("--tune", action="store_true", help="search PyODPS's settings again")
    parser.add_argument("--without", nargs="*", default=[], choices=["rust", "tuned", "documented"])
    parser.add_argument("--chart", type=Path, help="where to draw the chart, as SVG")
    arguments = parser.parse_args()

    bench = Bench(None if "rust" in arguments.without else _rust_program())
    tuned = json.loads(TUNED_FILE.read_text())
    races = {}
    for work in RACES:
        if not re.search(arguments.only, work.name):
            continue
        bench.server.keep_only(list(work.sources))
        if work.shortest is None and arguments.tune:
            tuned[work.name] = bench.tune(work)
            rows = (f"  {json.dumps(name)}: {json.dumps(best)}" for name, best in tuned.items())
            TUNED_FILE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
        best = tuned.get(work.name) if work.shortest is None else work.shortest
        contenders = {"ours": ("ours", work.settings), "tuned": ("pyodps", best)}
        if work.headline:
            contenders["rust"] = ("rust", work.settings)
            contenders["documented"] = ("pyodps", DOCUMENTED[work.direction])
        chosen = {label: who for label, who in contenders.items() if label not in arguments.without}
        races[work.name] = bench.measure(work, chosen, arguments.runs)
        print(report.race_row(work.name, races[work.name]), file=sys.stderr, flush=True)

    memory = {}
    for name, contender, job in STREAMING:
        if re.search(arguments.only, name) and contender not in arguments.without:
            runs = range(min(arguments.runs, MEMORY_RUNS))
            memory[name] = [
                _medians([bench.memory(name, contender, job, repeats) for _ in runs])
                for repeats in (1, 10)
            ]
            print(report.memory_row(name, memory[name]), file=sys.stderr, flush=True)

    print(report.tables(races, memory))
    if arguments.chart:
        report.draw(races, arguments.chart)


if __name__ == "__main__":
    main()
