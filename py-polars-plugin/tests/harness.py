"""What the tests of writes, faults and credentials share."""

import http.client
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import polars as pl

QUICK = {"retry_delay": 0.001}
UNCHANGED = "Nothing was committed"
# A background job inherits an ignored SIGINT. Polars chains to the handler that it finds.
PRELUDE = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
import polars as pl, polars_maxstorage as ms
"""


def ids(count, start=0):
    return pl.DataFrame({"id": range(start, start + count)}, schema={"id": pl.Int64})


def make_ids(emulator, count=0):
    """The table `ids`, with one BIGINT column that counts from 0."""
    emulator.execute("CREATE TABLE ids (id BIGINT)")
    if count:
        emulator.insert("ids", ids(count))


def stored(emulator, table="ids"):
    """The committed rows in order: values for a table of one column, else tuples."""
    rows = emulator.rows(table).sort(pl.all())
    return rows.to_series().to_list() if rows.width == 1 else rows.rows()


def struck(emulator):
    return [request for request in emulator.requests() if request.fault]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


@contextmanager
def child(code):
    """A Python process that runs `code` with `pl` and `ms` imported. It is killed on leaving."""
    program = PRELUDE + textwrap.dedent(code)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-u", "-c", program], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def run_child(code):
    """The standard output and error of a `child` that succeeds."""
    with child(code) as process:
        output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return output, errors


@contextmanager
def web_server(answer, tls=None):
    """The URL of a loopback server. `answer(request)` gives status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, body = answer(self)
            body = body.encode() if isinstance(body, str) else body
            self.send_response_only(status)
            for name, value in {**headers, "content-length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = respond

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forwarding_to(emulator):
    """An `answer` for a `web_server` that passes itself off as the service and its tunnel."""

    def forward(request):
        with closing(http.client.HTTPConnection(urlsplit(emulator.endpoint).netloc)) as upstream:
            upstream.request(request.command, request.path, request.body, dict(request.headers))
            reply = upstream.getresponse()
            body = reply.read()
        headers = {k: v for k, v in reply.getheaders() if k not in ("content-length", "server")}
        return reply.status, headers, request.headers["host"] if "/tunnel" in request.path else body

    return forward
