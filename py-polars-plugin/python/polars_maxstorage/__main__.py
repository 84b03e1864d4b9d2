"""`python -m polars_maxstorage check [table]`: find the step at which a set-up fails."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator

import polars_maxstorage as ms
from polars_maxstorage._connection import Connection


def _steps(table: str | None, options: dict[str, str]) -> Iterator[str]:
    """Yields the name of each step before it runs, and what it found afterwards."""
    yield "settings"
    client = Connection(options).client
    settings = dict(client.public_options())
    # Without a table, any name serves to settle the project.
    project = client.table(table or "any").name.split(".")[0]
    yield f"endpoint {settings['endpoint']}, project {project}"

    yield "credentials"
    key = client.identity()
    yield "a bearer token" if key is None else f"the access key {key[:4]}..."

    quota = settings.get("quota_name")
    yield "discovery and quota" if quota else "discovery"
    yield f"tunnel {client.tunnel_endpoint(project)}" + (f", quota {quota}" if quota else "")

    if not quota:
        yield "quota"
        yield 'none is named; if reads are refused, set QUOTA_NAME, for instance to "pay-as-you-go"'

    if table is not None:
        yield "table"
        scan = ms.scan_maxstorage(table, storage_options=options, time_unit="us")
        names = scan.collect_schema().names()
        yield f"{len(names)} columns"

        yield "read"
        yield f"{scan.select(names[0]).head(1).collect().height} of 1 row"


def check(table: str | None, options: dict[str, str]) -> int:
    steps = _steps(table, options)
    for step in steps:
        try:
            print(f"ok      {step}: {next(steps)}", flush=True)
        except Exception as error:
            print(f"FAILED  {step}: {error}")
            return 1
    if table is None:
        print("Name a table to check a read as well.")
    return 0


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE")
    return key, value


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m polars_maxstorage")
    command = parser.add_subparsers(required=True, dest="command").add_parser(
        "check", help="walk through settings, credentials, discovery, quota and a one-row read"
    )
    command.add_argument("table", nargs="?", help="a table to read one row of")
    command.add_argument(
        "-o",
        "--option",
        type=_option,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a storage option, in place of the environment's",
    )
    arguments = parser.parse_args()
    return check(arguments.table, dict(arguments.option))


if __name__ == "__main__":
    sys.exit(main())
