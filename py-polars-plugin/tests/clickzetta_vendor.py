"""The vendor's unmodified client, in an environment of its own, since it caps pandas and protobuf.

Run as a program in that environment, this file carries out the loads that come on standard input.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VERSION = "1.0.31"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "polars-maxstorage"


def interpreter():
    """The environment's Python. The first call on a machine installs the client."""
    target = CACHE / f"clickzetta-{VERSION}-{sys.implementation.cache_tag}"
    python = Path("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not (target / python).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            new = Path(scratch, "venv")
            subprocess.run([sys.executable, "-m", "venv", new], check=True)
            install = ["-m", "pip", "install", "--quiet", f"clickzetta-connector=={VERSION}"]
            subprocess.run([new / python, *install], check=True)
            if not (target / python).exists():
                # What is there belongs to a Python that has been removed.
                if target.exists():
                    target.rename(Path(scratch, "stale"))
                new.rename(target)
    return target / python


def load(login, orders):
    """Runs each order (`table`, `rows` as an Arrow file, `options`), and gives their costs."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"TMPDIR": scratch, "PYTHONPATH": "", "no_proxy": "*"}
        done = subprocess.run(
            [interpreter(), __file__],
            input=json.dumps([login, orders]),
            stdout=subprocess.PIPE,
            env=environment,
            text=True,
            check=True,
        )
    return json.loads(done.stdout.splitlines()[-1])


def _confine(service):
    """The client makes up addresses of its own when it reconnects. It may reach only this one."""

    def check(event, arguments):
        if event in ("socket.connect", "socket.getaddrinfo"):
            host, port = (arguments[1] if event == "socket.connect" else arguments)[:2]
            if f"{host}:{port}" != service:
                raise RuntimeError(f"the client reached for {host}:{port}")

    sys.addaudithook(check)


def _carry_out(login, table, rows, options):
    import clickzetta
    import pyarrow as pa

    # Turning the rows into Python values is left out of the cost.
    source = pa.ipc.open_file(rows).read_all()
    columns = source.to_pydict(maps_as_pydicts="strict")

    wall, cpu = time.perf_counter(), time.process_time()
    connection = clickzetta.connect(**login)
    stream = connection.create_bulkload_stream(schema="public", table=table, **options)
    writer = stream.open_writer(0)
    for values in zip(*columns.values(), strict=True):
        row = writer.create_row()
        for name, value in zip(columns, values, strict=True):
            row.set_value(name, value)
        writer.write(row)
    writer.close()
    stream.commit()
    cost = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    stream.get_v2_stream().close()
    connection.close()
    return cost


if __name__ == "__main__":
    login, orders = json.load(sys.stdin)
    _confine(login["service"])
    print(json.dumps([_carry_out(login, **order) for order in orders]))
