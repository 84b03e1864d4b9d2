"""A folder as a read-only S3 bucket on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape


@contextmanager
def serve_bucket(folder):
    """Gives the storage options that reach it, and the list of what has been asked for."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(unquote(self.path))
            url = urlsplit(self.path)
            file = folder / unquote(url.path).removeprefix("/lake").lstrip("/")
            if "list-type" in url.query:
                self.reply(200, _listing(folder, parse_qs(url.query)["prefix"][0]))
            elif not file.is_file():
                self.reply(404, b"")
            elif wanted := self.headers["Range"]:
                data, (first, last) = file.read_bytes(), wanted.removeprefix("bytes=").split("-")
                start = int(first) if first else max(len(data) - int(last), 0)
                part = data[start : int(last) + 1 if first and last else None]
                self.reply(206, part, f"bytes {start}-{start + len(part) - 1}/{len(data)}")
            else:
                self.reply(200, file.read_bytes())

        do_HEAD = do_GET

        def reply(self, status, body, content_range=None):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
            self.send_header("ETag", '"1"')
            if content_range:
                self.send_header("Content-Range", content_range)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *details):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {
            "aws_endpoint": f"http://127.0.0.1:{server.server_port}",
            "aws_allow_http": True,
            "aws_region": "local",
            "aws_access_key_id": "key",
            "aws_secret_access_key": "secret",
        }
        try:
            yield options, requests
        finally:
            server.shutdown()


def _listing(folder, prefix):
    def entry(path):
        key = escape(path.relative_to(folder).as_posix())
        if path.is_dir():
            return f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>"
        details = (
            f"<Size>{path.stat().st_size}</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
        )
        return f"<Contents><Key>{key}</Key>{details}</Contents>"

    entries = "".join(sorted(map(entry, (folder / prefix).glob("*"))))
    return f"<ListBucketResult>{entries}</ListBucketResult>".encode()
