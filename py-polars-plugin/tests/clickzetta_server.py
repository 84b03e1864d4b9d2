"""ClickZetta on loopback: login, jobs and presigned storage, strict about every request.

A fault is a function of the step that would answer a request. It returns a reply, or `None` to
close the connection without one.
"""

import base64
import contextlib
import json
import re
import secrets
import socket
import sys
import threading
from collections import defaultdict, deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
from clickzetta_sql import LOAD_HINTS, JobFailure, Table, Violation, names_in, parse, require

INSTANCE, WORKSPACE, CLUSTER, USER, PASSWORD = "acme", "sales", "etl", "ann", "s3cret-pass"
RESULT_HINTS = {
    "cz.sql.adhoc.result.type": "embedded",
    "cz.sql.adhoc.default.format": "ARROW",
    "cz.sql.job.result.file.presigned.url.enabled": "true",
    "cz.sql.job.result.file.presigned.url.ttl": "3600",
}
FIXED_FIELDS = {
    "virtualCluster": CLUSTER,
    "type": "SQL_JOB",
    "jobName": "SQL_JOB",
    "requestMode": "HYBRID",
    "jobConfig": {},
    "priority": 0,
    "priorityString": "NORMAL",
}
OTHER_FIELDS = {"jobId", "hybridPollingTimeout", "sqlJob", "clientContext"}
CALLS = {
    "/clickzetta-portal/user/loginSingle": "login",
    "/lh/getJob": "poll",
    "/lh/cancelJob": "cancel",
}
COMMITS = ("copy", "merge", "truncate")
WAITING_STATES = ("RUNNING", "RESUMING_CLUSTER", "QUEUEING", "SETUP")


def status(state, code="", message=""):
    return {"status": {"state": state, "errorCode": code, "errorMessage": message, "message": ""}}


def lose_request(answer):
    return None


def lose_reply(answer):
    answer()


def refuse(http_status, body=b""):
    """The request has no effect."""
    return lambda answer: (http_status, body)


def garble(http_status, body=b""):
    """The request takes effect, and this comes back."""
    return lambda answer: answer() and (http_status, body)


@dataclass
class Request:
    call: str
    """login, show, describe, put, upload, commit, remove, poll, cancel or download."""
    headers: dict
    body: object

    @property
    def sql(self):
        return self.body["jobDesc"]["sqlJob"]["query"][0]

    @property
    def job_id(self):
        return self.body["jobDesc"]["jobId"]["id"]


@dataclass
class Job:
    request: Request
    polls_left: float
    reply: dict | None = None


class Server:
    def __init__(self, keep_uploads=True):
        self.password, self.prefix = PASSWORD, ""
        self.tables, self.jobs, self.tokens = {}, {}, set()
        self.requests, self.violations = [], []
        self.polls = defaultdict(int)
        """For each call, the polls after which its job runs."""
        self.outcomes = defaultdict(deque)
        """For each call, replies that its next jobs end with, in place of running."""
        self.results_by_url = False
        self.presigned = {}
        self._keep_uploads = keep_uploads
        self._faults = defaultdict(deque)
        self._lock = threading.RLock()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.host = f"127.0.0.1:{self._http.server_port}"
        self.url = (
            f"clickzetta://{USER}:{PASSWORD}@{INSTANCE}.{self.host}/{WORKSPACE}"
            f"?virtualcluster={CLUSTER}&protocol=http"
        )
        self.login = {
            "service": self.host,
            "protocol": "http",
            "instance": INSTANCE,
            "workspace": WORKSPACE,
            "schema": "public",
            "vcluster": CLUSTER,
            "username": USER,
            "password": PASSWORD,
        }
        """The same, as the vendor's client takes it. From a URL, its loader drops the port."""

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._http.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        assert not self.violations, self.violations

    def create(self, name, columns, **definition):
        self.tables[name if "." in name else f"public.{name}"] = Table(columns, **definition)
        return self.tables[name if "." in name else f"public.{name}"]

    def inject(self, call, *faults):
        """The next requests of this call meet these faults, one each. `None` is no fault."""
        self._faults[call].extend(faults)

    def seen(self, call):
        return [request for request in self.requests if request.call == call]

    def issue_token(self):
        self.tokens.add(token := f"token-{secrets.token_hex(8)}")
        return token

    def serve(self, method, path, headers, body):
        try:
            request = self._classify(method, path, headers, body)
            with self._lock:
                kept = self._keep_uploads or request.call != "upload"
                self.requests.append(request if kept else Request("upload", headers, None))
                fault = self._faults[request.call].popleft() if self._faults[request.call] else None

            def answer():
                with self._lock:
                    return self._answer(request, path)

            return fault(answer) if fault else answer()
        except Exception as error:
            self.violations.append(repr(error))
            return 400, {"message": repr(error)}

    def _classify(self, method, path, headers, body):
        if path.startswith("/storage/"):
            require(not {"x-clickzetta-token", "content-type"} & set(headers), headers)
            return Request({"PUT": "upload", "GET": "download"}[method], headers, body)
        require(method == "POST" and path.startswith(self.prefix), path)
        require(headers["content-type"] == "application/json" and headers["requestid"], headers)
        request = Request(CALLS.get(path.removeprefix(self.prefix)), headers, json.loads(body))
        if path == f"{self.prefix}/lh/submitJob":
            kind, _ = parse(request.sql)
            request.call = "commit" if kind in COMMITS else kind
        require(request.call, path)
        return request

    def _answer(self, request, path):
        if request.call == "login":
            return 200, self._log_in(**request.body)
        if request.call == "download":
            return 200, self.presigned[path]
        if request.call == "upload":
            require(request.headers["x-ms-blob-type"] == "BlockBlob", request.headers)
            table, name = self.presigned[path]
            table.volume[name] = request.body
            return 201, b""
        require(request.headers["instancename"] == INSTANCE, request.headers)
        if request.headers["x-clickzetta-token"] not in self.tokens:
            return 401, {"message": f"Illegal token {request.headers['x-clickzetta-token']}"}
        step = {"poll": self._poll, "cancel": self._cancel}.get(request.call, self._submit)
        return 200, step(request)

    def _log_in(self, username, password, instanceName):
        if instanceName != INSTANCE:
            return {"code": 500, "msg": "没有这样的元素"}
        if (username, password) != (USER, self.password):
            return {"code": "8001", "message": f"wrong password {password} for {username}"}
        return {"code": 0, "data": {"token": self.issue_token()}}

    def _submit(self, request):
        job = request.body["jobDesc"]
        require(set(job) - {"jobTimeoutMs"} == {*FIXED_FIELDS, *OTHER_FIELDS}, set(job))
        require(job.items() >= FIXED_FIELDS.items(), job)
        require(0 <= job["hybridPollingTimeout"] <= 60, job)
        require(len(job["sqlJob"]["query"]) == 1 and request.sql.endswith("\n;"), job)
        require(job["sqlJob"]["defaultNamespace"][0] == WORKSPACE, job)
        require(json.loads(job["clientContext"]["contextJson"])["vc"] == CLUSTER, job)
        hints = RESULT_HINTS | (LOAD_HINTS if request.call in ("put", "commit") else {})
        require(job["sqlJob"]["sqlConfig"]["hint"].items() >= hints.items(), job)
        if known := self._job(job["jobId"]):
            require(known.request.sql == request.sql, "one id for two statements")
            return status("FAILED", "CZLH-60007", "the job exists")
        self.jobs[request.job_id] = Job(request, self.polls[request.call])
        return self._advance(self.jobs[request.job_id])

    def _poll(self, request):
        reference = request.body["get_result_request"]["job_id"]
        fields = {"account": {"user_id": 0}, "job_id": reference, "offset": 0, "user_agent": ""}
        require(request.body == {"get_result_request": fields, "user_agent": ""}, request.body)
        job = self._job(reference)
        return self._advance(job) if job else status("FAILED", "CZLH-60005", "no such job")

    def _cancel(self, request):
        fields = {"account": {"user_id": 0}, "user_agent": "", "force": False}
        require(request.body == {"job_id": request.body["job_id"], **fields}, request.body)
        if job := self._job(request.body["job_id"]):
            job.reply = job.reply or status("CANCELLED")
        return {}

    def _job(self, reference):
        require(re.fullmatch(r"20\d{23}", reference["id"]), reference)
        expected = {"id": reference["id"], "workspace": WORKSPACE, "instance_id": 100}
        require(reference == expected, reference)
        return self.jobs.get(reference["id"])

    def _advance(self, job):
        if not job.reply and job.polls_left > 0:
            job.polls_left -= 1
            return status(WAITING_STATES[int(min(job.polls_left, 3))])
        if not job.reply:
            scripted = self.outcomes[job.request.call]
            job.reply = scripted.popleft() if scripted else self._run(job.request.sql)
        return job.reply

    def _run(self, sql):
        kind, parts = parse(sql)
        name = ".".join(names_in(parts["table"]))
        if kind == "put":
            parts["presign"] = lambda table, path: self._presign((table, path))
        try:
            if name not in self.tables:
                raise JobFailure(f"Semantic analysis exception - table or view not found - {name}")
            rows = getattr(self.tables[name], kind)(**parts)
        except JobFailure as failure:
            return status("FAILED", "CZLH-42000", str(failure))
        return {**status("SUCCEED"), "resultSet": {} if rows is None else self.result_set(rows)}

    def result_set(self, rows):
        text = {"category": "STRING", "nullable": True}
        fields = [{"name": name, "type": text} for name in rows.column_names]
        result = {"metadata": {"fields": fields, "format": "ARROW", "timeZone": "UTC"}}
        streams = [_stream(part) for part in rows.to_batches(max_chunksize=3)]
        if self.results_by_url:
            return result | {"location": {"presignedUrls": [self._presign(s) for s in streams]}}
        return result | {"data": {"data": [base64.b64encode(s).decode() for s in streams]}}

    def _presign(self, content):
        path = f"/storage/{len(self.presigned)}?Expires=1&Signature=sig%2B{secrets.token_hex(8)}"
        self.presigned[path] = content
        return f"http://{self.host}{path}"


def _stream(batch):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write(batch)
    return sink.getvalue().to_pybytes()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.connections = set()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):
            self.owner.violations.append(repr(sys.exc_info()[1]))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        super().handle()

    def exchange(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        if self.command != "GET" and "content-length" not in headers:
            raise Violation("a body has no Content-Length")
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        is_whole = len(body) == length
        reply = is_whole and self.server.owner.serve(self.command, self.path, headers, body)
        if not reply:
            self.close_connection = True
            return
        content = reply[1] if isinstance(reply[1], bytes) else json.dumps(reply[1]).encode()
        self.send_response(reply[0])
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = exchange

    def log_message(self, *arguments):
        pass
