"""No secret is shown, stored or passed on."""

import pickle
import traceback

import polars as pl
import pytest
from harness import QUICK, ids, make_ids, web_server

import polars_maxstorage as ms

KEY = {"access_key_id": "id", "access_key_secret": "hunter2-key", "security_token": "hunter2-sts"}
BEARER = {"bearer_token": "hunter2-bearer"}


@pytest.fixture(params=["key", "bearer", "provider"])
def options(request, emulator):
    make_ids(emulator, 3)
    emulator.add_credentials(**KEY, **BEARER)
    if request.param == "provider":
        return {"storage_options": QUICK, "credential_provider": lambda: (KEY, None)}
    return {"storage_options": {**QUICK, **(KEY if request.param == "key" else BEARER)}}


def test_reprs_plans_and_pickles(options):
    table = ms.Table("ids", **options)
    frames = [
        ms.scan_maxstorage("ids", **options).filter(pl.col("id") > 0),
        ms.scan_maxstorage_query("SELECT id FROM ids", **options),
        table.plan_scan().shard(0, 1, **options),
    ]
    with table.begin_write(**options) as session:
        values = [table, table.plan_scan(), session, session.write(ids(1), task=0), *frames]
        for value in values:
            assert b"hunter2" not in pickle.dumps(value) + repr(value).encode()
    for frame in frames:
        assert "hunter2" not in frame.explain() + frame.explain(optimized=False)
        # The copy takes the credentials of the environment.
        assert pickle.loads(pickle.dumps(frame)).collect().equals(frame.collect())


def test_logs_and_errors_even_if_the_service_echoes_a_token(emulator, options, monkeypatch, capfd):
    monkeypatch.setenv("POLARS_VERBOSE", "1")
    token = options["storage_options"].get("bearer_token", KEY["security_token"])
    echo = {"status": 500, "code": "InternalServerError", "message": f"bad token {token}"}
    emulator.inject("status", "TableCreateWriteSession", times=1000, **echo)
    with pytest.raises(ms.ServiceError) as failure:
        ids(1).maxstorage.sink("ids", **options)
    shown, logged = "".join(traceback.format_exception(failure.value)), capfd.readouterr().err
    for text in (shown, logged):
        assert "bad token ***" in text
        assert "hunter2" not in text


@pytest.mark.parametrize("action", ["GetTable", "TableWrite"])
def test_a_redirect_is_not_followed(emulator, options, action):
    visits = []
    with web_server(lambda request: (visits.append(request), (200, {}, ""))[1]) as elsewhere:
        emulator.inject("redirect", action, times=2, location=elsewhere)
        with pytest.raises(ms.ConfigurationError, match="Redirects are not followed"):
            ids(1).maxstorage.sink("ids", **options)
    assert visits == []
