"""Storage API requests without this package's client, signed by the vendor's."""

import json
import os
from functools import cache

import pyarrow as pa
import pytest
import requests
from odps import accounts

from polars_maxstorage._connection import Connection


@cache
def settings():
    return dict(Connection(None).client.public_options())


def is_emulator(endpoint):
    reply = requests.get(endpoint, timeout=30, allow_redirects=False)
    return reply.headers.get("server") == "maxstorage-emulator"


def _account():
    names = ("ACCESS_KEY_ID", "ACCESS_KEY_SECRET", "SECURITY_TOKEN")
    key_id, secret, token = (os.getenv(f"ALIBABA_CLOUD_{name}", "").strip() for name in names)
    if account := accounts.from_environments():
        return account
    if not (key_id and secret):
        pytest.skip("single requests need a key or a bearer token in the environment")
    return (
        accounts.StsAccount(key_id, secret, token)
        if token
        else accounts.CloudAccount(key_id, secret)
    )


class Wire:
    def __init__(self, new_table):
        self._account, self._route = _account(), {}
        self.table = new_table()
        client = Connection(None).client
        self._tunnel = client.tunnel_endpoint(settings()["project"]).rstrip("/")

    def send(self, action, body=None, headers=(), version=2, **query):
        """One request. `body` is JSON, or the bytes of an Arrow stream."""
        project, *schema, table = self.table.name.split(".")
        target = f"projects.{project}.schemas.{schema[0] if schema else 'default'}.tables.{table}"
        is_arrow = isinstance(body, bytes)
        content_type = "application/octet-stream" if is_arrow else "application/json; charset=utf-8"
        request = requests.Request(
            "POST",
            f"{self._tunnel}/api/storage/v{version}",
            params={"Action": action, "Target": target, "quotaName": settings().get("quota_name")}
            | query,
            headers={"Content-Type": content_type, **self._route, **dict(headers)},
            data=body if is_arrow else json.dumps(body or {}),
        ).prepare()
        self._account.sign_request(request, self._tunnel)
        with requests.Session() as session:
            options = session.merge_environment_settings(request.url, {}, None, None, None)
            reply = session.send(request, timeout=120, allow_redirects=False, **options)
        if token := reply.headers.get("x-odps-max-storage-route-token"):
            self._route = {"x-odps-max-storage-route-token": token}
        return reply

    def call(self, action, body=None, headers=(), **query):
        reply = self.send(action, body, headers, **query)
        assert reply.ok, f"{action}: {reply.status_code} {reply.text}"
        return reply

    def read_session(self, **fields):
        """A session over row ranges that is ready. It names no column unless `fields` do."""
        split = {"SplitMode": "RowOffset", "SplitUnit": "ByteSize", "SplitNumber": 256 << 20}
        session = self.call("TableCreateReadSession", {"SplitOptions": split, **fields}).json()
        # This waits until it is ready.
        self.table.plan_scan(session_id=session["SessionId"], columns=["id"])
        query = {"SessionId": session["SessionId"], "session_refresh": "false"}
        return self.call("TableGetReadSession", **query).json()

    def read(self, session, offset, count):
        body = {"MaxBatchRows": 4096, "DataFormat": {"Type": "Arrow", "Version": "V5"}}
        query = {"SessionId": session["SessionId"], "Offset": offset, "Count": count}
        return self.call("TableRead", body, {"Accept-Encoding": "identity"}, **query).content

    def write_session(self):
        body = {"PartialPartitionSpec": "", "Flags": {}}
        return self.call("TableCreateWriteSession", body).json()["SessionId"]

    def stream(self, session_id, name="s-0", version=1, exactly_once=True):
        return Stream(self, session_id, name, version, exactly_once)

    def commit(self, *streams):
        body = {
            "StreamIds": [stream.query["StreamId"] for stream in streams],
            "StreamVersions": [stream.query["StreamVersion"] for stream in streams],
        }
        self.call("TableCommitWriteSession", body, SessionId=streams[0].query["SessionId"])


class Stream:
    def __init__(self, wire, session_id, name, version, exactly_once):
        identity = {"StreamId": name, "StreamVersion": version}
        self._wire, self.query = wire, {"SessionId": session_id, **identity}
        self._body = {**identity, "ExactlyOnceMode": exactly_once}
        created = wire.call("TableCreateWriteStream", self._body, SessionId=session_id)
        self.token = created.json().get("AccessToken")

    def write(self, ids, offset=None):
        batch, body = pa.record_batch({"id": pa.array(ids, pa.int64())}), pa.BufferOutputStream()
        with pa.ipc.new_stream(body, batch.schema) as writer:
            writer.write(batch)
        headers = {"x-odps-max-storage-write-access-token": self.token} if self.token else {}
        query = {**self.query, "Count": len(ids), "RowOffset": offset}
        return self._wire.send("TableWrite", body.getvalue().to_pybytes(), headers, **query)

    def describe(self):
        query = {**self.query, "ExactlyOnceMode": "true"}
        return self._wire.call("TableGetWriteStream", self._body, **query).json()

    def close(self):
        self._wire.call("TableCloseWriteStream", self.query, SessionId=self.query["SessionId"])
        return self
