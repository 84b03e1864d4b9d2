"""`sink_clickzetta` when things go wrong: never twice, no files left, no secrets shown."""

import json
import math
import os
import signal
import socket
import threading
import traceback

import polars as pl
import pyarrow as pa
import pytest
from clickzetta_server import PASSWORD, Server, garble, lose_reply, lose_request, refuse, status
from harness import QUICK, UNCHANGED, child, eventually, ids

import polars_maxstorage as ms
from polars_maxstorage.clickzetta import sink_clickzetta

pytestmark = pytest.mark.slow

ROWS = list(range(300))
CALLS = ["login", "show", "describe", "download", "put", "upload", "commit", "poll", "remove"]
MISHAPS = {
    "lost request": lose_request,
    "lost reply": lose_reply,
    "gateway error after the effect": garble(502, b"<html>Bad Gateway</html>"),
    "throttled": refuse(429),
}


@pytest.fixture
def server():
    with Server() as running:
        running.create("ids", {"id": "bigint"})
        yield running


def sink(server, frame=None, url=None, limits=None, **options):
    """Loads `ROWS` in three files."""
    options |= {"file_size": 800, "storage_options": QUICK | (limits or {})}
    frame = ids(len(ROWS)) if frame is None else frame
    return sink_clickzetta(frame, "ids", url=url or server.url, **options)


def state(server):
    """The table's values, and the number of files in its volume."""
    table = server.tables["public.ids"]
    return sorted(table.rows["id"].to_pylist()), len(table.volume)


def commit_ids(server):
    return {request.job_id for request in server.seen("commit")}


def code(number, state="FAILED"):
    return status(state, f"CZLH-{number}", "as scripted")


def put_answer(server, **answer):
    rows = pa.table({"result": [json.dumps(answer)]})
    return {**status("SUCCEED"), "resultSet": server.result_set(rows)}


@pytest.mark.parametrize("mishap", MISHAPS)
@pytest.mark.parametrize("call", CALLS)
def test_a_mishap_at_any_call_loads_once(server, call, mishap):
    server.results_by_url, server.polls["commit"] = True, 1
    server.inject(call, MISHAPS[mishap], MISHAPS[mishap])
    result = sink(server)
    assert state(server) == (ROWS, 0)
    assert commit_ids(server) == {result.job_id}
    assert server.seen(call)


@pytest.mark.parametrize(
    ("fault", "submits"),
    [
        (lose_reply, 1),
        (garble(200, b'{"stat'), 1),
        (garble(200, code(60022)), 1),
        (garble(500, code(60005)), 1),
        (garble(200, code(60007)), 1),
        (garble(200, status("FAILED", "", "CZLH-60007: it exists")), 1),
        (garble(500, code(12345)), 1),
        (garble(200, code(60023)), 2),
        (refuse(200, code(60023)), 2),
        (refuse(503, code(60015)), 2),
        (refuse(200, code(60022)), 2),
        (lose_request, 2),
    ],
)
def test_a_doubtful_commit_keeps_its_id(server, fault, submits):
    server.inject("commit", fault)
    result = sink(server)
    assert state(server) == (ROWS, 0)
    assert [request.job_id for request in server.seen("commit")] == [result.job_id] * submits


def test_a_commit_is_sent_again_only_after_two_denials(server):
    server.inject("commit", lose_request)
    sink(server)
    calls = [request.call for request in server.requests]
    assert calls[-5:] == ["commit", "poll", "poll", "commit", "remove"]


def test_a_commit_that_arrives_after_its_repeat_does_not_load_twice(server):
    held = []
    server.inject("commit", held.append)
    sink(server)
    assert held[0]()[1]["status"]["errorCode"] == "CZLH-60007"
    assert state(server) == (ROWS, 0)


@pytest.mark.parametrize("polls", [0, 4])
def test_only_a_request_to_run_again_gets_a_new_id(server, polls):
    server.polls["commit"] = polls
    server.outcomes["commit"].append(code(57015))
    result = sink(server)
    assert state(server) == (ROWS, 0)
    assert len(commit_ids(server)) == 2
    assert result.job_id == server.seen("commit")[-1].job_id


@pytest.mark.parametrize("fault", [lose_request, refuse(403), refuse(200, code(60022))])
def test_a_commit_without_an_answer_is_unknown_and_left_alone(server, fault):
    server.polls["commit"] = math.inf
    server.inject("commit", lose_reply)
    server.inject("poll", *[fault] * 20)
    with pytest.raises(ms.CommitOutcomeUnknownError) as raised:
        sink(server, limits={"max_retries": 2})
    (commit,) = server.seen("commit")
    assert raised.value.request_id == commit.job_id
    assert f"Look up job {commit.job_id}" in str(raised.value)
    assert (state(server), server.seen("cancel")) == (([], 3), [])


def test_a_commit_that_was_seen_and_then_forgotten_is_not_sent_again(server):
    server.polls["commit"] = 1
    server.inject("poll", lambda answer: answer() and server.jobs.clear())
    with pytest.raises(ms.CommitOutcomeUnknownError):
        sink(server, limits={"max_retries": 3})
    assert (state(server)[0], len(server.seen("commit"))) == (ROWS, 1)


def test_a_commit_that_outlasts_the_timeout_is_unknown(server):
    server.polls["commit"] = math.inf
    with pytest.raises(ms.CommitOutcomeUnknownError, match="raise session_timeout"):
        sink(server, limits={"session_timeout": 0.05})


@pytest.mark.parametrize("polls", [0, 1])
@pytest.mark.parametrize(
    ("outcome", "error"),
    [
        (code(60010), ms.SqlError),
        (status("CANCELLED"), ms.SqlError),
        (status("FAILED", "CZLH-42000", "NoPermission: no INSERT"), ms.PermissionDeniedError),
    ],
)
def test_a_failed_commit_removes_its_files(server, outcome, error, polls):
    server.polls["commit"] = polls
    server.outcomes["commit"].append(outcome)
    with pytest.raises(error, match=UNCHANGED) as raised:
        sink(server, mode="upsert", record_keys="id")
    assert raised.value.table == "public.ids"
    assert (state(server), len(server.seen("commit"))) == (([], 0), 1)


@pytest.mark.parametrize(
    ("call", "fault", "error"),
    [
        ("put", refuse(403), ms.PermissionDeniedError),
        ("upload", refuse(403), ms.PermissionDeniedError),
        ("upload", lose_reply, ms.TransportError),
        ("commit", refuse(200, code(60015)), ms.ThrottledError),
        ("commit", refuse(400, code(42000)), ms.SqlError),
    ],
)
def test_a_lasting_failure_removes_the_files(server, call, fault, error):
    server.inject(call, *[None] * (call != "commit"), *[fault] * 50)
    with pytest.raises(error, match=UNCHANGED):
        sink(server, limits={"max_retries": 1})
    assert state(server) == ([], 0)
    assert server.seen("remove") or not server.seen("upload")


def test_the_clean_up_waits_for_an_upload_on_the_wire_and_spares_other_files(server):
    server.tables["public.ids"].volume["other/part-0.parquet"] = b""
    refused, landed = threading.Event(), threading.Event()

    def late(answer):
        refused.wait(60)
        threading.Event().wait(0.2)
        reply = answer()
        landed.set()
        return reply

    server.inject("upload", late, lambda _: refused.set() or (403, b""))
    with pytest.raises(ms.PermissionDeniedError):
        sink(server)
    assert landed.wait(60)
    assert state(server) == ([], 1)


def test_a_query_that_fails_midway_commits_nothing(server):
    def source(*query):
        for _ in range(200):
            yield ids(1000)
            if server.seen("upload"):
                break
            threading.Event().wait(0.05)
        raise OSError("the source broke")

    frame = pl.io.plugins.register_io_source(source, schema={"id": pl.Int64})
    with pytest.raises(Exception, match="the source broke"):
        sink(server, frame)
    assert server.seen("upload")
    assert state(server) == ([], 0)


def test_a_dropped_loader_removes_its_files(server):
    loader = ms._native.ClickZettaLoader(server.url, "ids", ids(0), '{"file_size": 800}')
    loader.write(ids(300))
    eventually(lambda: state(server) == ([], 3))
    del loader
    eventually(lambda: state(server) == ([], 0))


def test_a_failed_clean_up_hides_neither_a_success_nor_the_first_error(server):
    server.inject("remove", *[refuse(403)] * 2)
    assert sink(server).rows == len(ROWS)
    server.outcomes["commit"].append(code(60010))
    with pytest.raises(ms.SqlError, match="Files may be left in") as raised:
        sink(server)
    folder = next(iter(server.tables["public.ids"].volume)).split("/")[0]
    assert folder in str(raised.value)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    ("moment", "cancel", "last_words", "files"),
    [
        ("upload", None, "KeyboardInterrupt", 0),
        ("poll", None, "KeyboardInterrupt", 0),
        ("poll", "too late", "had been committed", 0),
        ("poll", "unheard", "CommitOutcomeUnknownError", 1),
    ],
)
def test_ctrl_c_says_what_became_of_the_load(server, moment, cancel, last_words, files):
    def finish_first(answer):
        server.jobs[commit_ids(server).pop()].polls_left = 0
        return 200, {}

    server.polls["commit"] = math.inf
    if moment == "upload":
        server.inject("upload", *[garble(429)] * 1000)
    elif cancel == "too late":
        server.inject("cancel", finish_first)
    elif cancel == "unheard":
        server.inject("cancel", *[lose_request] * 20)
    limits = {"max_retries": 250 if moment == "upload" else 1}
    code = f"""
        from polars_maxstorage.clickzetta import sink_clickzetta
        frame = pl.LazyFrame({{"id": [1]}})
        sink_clickzetta(frame, "ids", url={server.url!r}, storage_options={limits})
    """
    with child(code) as process:
        eventually(lambda: server.seen(moment) or process.poll() is not None, seconds=60)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert last_words in errors.rpartition("Traceback")[2]
    assert state(server) == ([1] * (cancel == "too late"), files)


def test_a_refused_or_old_token_is_renewed(server):
    server.inject("commit", lambda answer: server.tokens.clear() or answer())
    sink(server)
    assert (state(server), len(server.seen("login"))) == ((ROWS, 0), 2)

    server.requests.clear()
    server.inject("describe", lambda answer: threading.Event().wait(0.1) or answer())
    sink(server, url=server.url + "&token_expire_time_ms=100")
    tokens = [server.seen(call)[0].headers["x-clickzetta-token"] for call in ("describe", "put")]
    assert tokens[0] != tokens[1]


def test_put_is_sent_again_when_the_service_says_continue(server):
    server.outcomes["put"].append(put_answer(server, status="CONTINUE"))
    sink(server)
    assert (state(server), len(server.seen("put"))) == ((ROWS, 0), 4)


def test_what_is_missing_is_named(server):
    with pytest.raises(ms.ConfigurationError, match='no instance "other"'):
        sink(server, url=server.url.replace("acme", "other"))
    server.tables.clear()
    with pytest.raises(ms.NotFoundError, match=r"not found - public\.ids"):
        sink(server)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = server.url.replace(server.host, f"127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(ms.TransportError, match="Check the host in url"):
            sink(server, url=url)


@pytest.mark.parametrize(
    "result",
    [
        {},
        [],
        {"data": {"data": ["not base64!"]}},
        {"data": {"data": ["/////xAAAAB0aGlzIGlzIG5vIGFycm93"]}},
        {"metadata": {"format": "TEXT"}},
        {"location": {"presignedUrls": ["not a url"]}},
    ],
)
def test_a_malformed_result_is_a_protocol_error(server, result):
    server.outcomes["describe"].append({**status("SUCCEED"), "resultSet": result})
    with pytest.raises(ms.ProtocolError):
        sink(server)


def everything_secret(server):
    urls = " ".join(f"<http://{server.host}{path}>" for path in server.presigned)
    return f"bad request: {PASSWORD} {server.tokens} {urls}"


def echoes(server):
    """Replies that quote every secret, wherever a reply has text."""

    def storage(text):
        return f"<Error><Code>{text}</Code><Message>{text}</Message></Error>".encode()

    signatures = " ".join(path.rpartition("=")[2] for path in server.presigned)
    text = everything_secret(server)
    return {
        "message": (400, {"message": text}),
        "page": (500, text.encode()),
        "status": (200, status("FAILED", text, text)),
        "state": (200, status(text[13:])),
        "storage": (403, storage(signatures)),
        "ticket": (200, put_answer(server, status="FAILED", error=text)),
        "odd ticket": (200, put_answer(server, status="SUCCESS", ticket=text)),
        "silence": None,
    }


@pytest.mark.parametrize(
    ("call", "echo"),
    [
        *[("login", echo) for echo in ("message", "page", "silence")],
        *[("commit", echo) for echo in ("message", "page", "status", "state", "silence")],
        *[("upload", echo) for echo in ("storage", "page", "silence")],
        *[("download", echo) for echo in ("storage", "silence")],
        *[("put", echo) for echo in ("ticket", "odd ticket")],
    ],
)
def test_no_secret_shows_in_an_error_or_a_log(server, call, echo, monkeypatch, capfd):
    monkeypatch.setenv("POLARS_VERBOSE", "1")
    server.results_by_url = True
    server.inject(call, *[lambda answer: echoes(server)[echo]] * 50)
    with pytest.raises(ms.MaxStorageError) as raised:
        sink(server, limits={"max_retries": 1})
    shown = "".join([*traceback.format_exception(raised.value), repr(vars(raised.value))])
    shown += capfd.readouterr().err
    for secret in [PASSWORD, *server.tokens, *(path[-16:] for path in server.presigned)]:
        assert secret not in shown


@pytest.mark.parametrize("login", ["ann:wr0ng%22pass@{}", "{}&magic_token=wr0ng-token"])
def test_a_refused_login_is_not_repeated_in_the_error(server, login):
    with pytest.raises(ms.AuthenticationError, match=r"\*\*\*.*Check the login") as raised:
        sink(server, url="clickzetta://" + login.format(server.url.partition("@")[2]))
    assert "wr0ng" not in str(raised.value)
    assert len(server.requests) <= 2
