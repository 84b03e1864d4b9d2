"""Settings, discovery, versions and TLS, and the errors that a newcomer meets."""

import os
import socket
import ssl
import uuid
from datetime import timedelta

import pytest
import trustme
from harness import QUICK, forwarding_to, ids, make_ids, run_child, stored, web_server

import polars_maxstorage as ms
from polars_maxstorage.testing import Emulator

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def table(emulator):
    make_ids(emulator, 3)


@pytest.fixture
def quota():
    """A new name, since discoveries are remembered by quota and ports are reused."""
    return f"q{uuid.uuid4().hex}"


@pytest.fixture
def dead_address():
    """A loopback port that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def count(**options):
    return ms.Table("ids", storage_options={**QUICK, **options}).count_rows()


def storage_calls(emulator):
    return [request for request in emulator.requests() if "Action" in request.query]


@pytest.mark.parametrize("dress", [" {} ", '"{}"', "'{}'\r\n"])
def test_pasted_values_work_as_arguments_and_as_variables(emulator, monkeypatch, dress):
    options = {**emulator.storage_options, "endpoint": emulator.endpoint + "/", "project": "DEMO"}
    assert count(**{f" {key.upper()}": dress.format(value) for key, value in options.items()}) == 3
    for name in [name for name in os.environ if name.startswith(("ODPS_", "ALIBABA_CLOUD_ACC"))]:
        monkeypatch.setenv(name, dress.format(os.environ[name]))
    monkeypatch.setenv("ODPS_TUNNEL_ENDPOINT", dress.format(""))
    assert count() == 3


def test_numbers_can_be_text_floats_or_timedeltas(emulator):
    options = {"max_retries": "3", "max_buffer_bytes": 1e8, "api_version": "V2", "schema": None}
    assert count(read_timeout=timedelta(minutes=1), **options) == 3
    assert "WriteMode" not in storage_calls(emulator)[0].query


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"secret_access_key": "hunter22"}, ValueError, "the options are .*access_key_secret"),
        ({"access_key_secret": "hunter22"}, ValueError, "together with"),
        ({"access_key_secret": b"hunter22"}, TypeError, "must be a string"),
        ({"endpoint": "http://ann:hunter22@127.0.0.1/api"}, ValueError, "without user"),
        ({"read_timeout": 0}, ValueError, "positive number of seconds"),
        ({"read_timeout": float("inf")}, ValueError, "positive number of seconds"),
        ({"max_retries": -1}, ValueError, "whole number"),
        ({"api_version": 1}, ValueError, "between 2 and 3"),
        ({"namespace": "a\r\nx-injected: 1"}, ValueError, "line break"),
        ({"project": "demo/../other"}, ValueError, "only letters"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secret(emulator, options, kind, words):
    with pytest.raises(kind, match=words) as failure:
        count(**options)
    assert "hunter22" not in str(failure.value)
    assert not emulator.requests()


@pytest.mark.parametrize(
    ("missing", "kind"),
    [
        (["ODPS_ENDPOINT"], ms.ConfigurationError),
        (["ODPS_PROJECT_NAME"], ms.ConfigurationError),
        (["ALIBABA_CLOUD_ACCESS_KEY_SECRET"], ms.AuthenticationError),
        (
            ["ALIBABA_CLOUD_ACCESS_KEY_ID", "ALIBABA_CLOUD_ACCESS_KEY_SECRET"],
            ms.AuthenticationError,
        ),
    ],
)
def test_a_missing_setting_names_its_variable(emulator, monkeypatch, missing, kind):
    for name in missing:
        monkeypatch.delenv(name)
    with pytest.raises(kind, match=f"[sS]et {missing[0]}"):
        ms.scan_maxstorage("ids")
    assert not emulator.requests()


def test_a_wrong_key_is_not_retried(emulator):
    with pytest.raises(ms.AuthenticationError, match="Check the access key"):
        count(**{**emulator.storage_options, "access_key_secret": "mistyped"})
    assert len(emulator.requests("GetTable")) <= 1


def test_an_endpoint_without_its_path_says_so(emulator):
    with pytest.raises(ms.NotFoundError, match="end in /api"):
        ms.scan_maxstorage("ids", storage_options={"endpoint": emulator.endpoint[:-4]})


@pytest.mark.parametrize("setting", ["endpoint", "tunnel_endpoint"])
def test_an_address_that_has_never_answered_is_given_up_soon(dead_address, setting):
    # In a new process, since this one may have heard from that port before.
    output, _ = run_child(f"""
        try:
            ms.Table("ids", storage_options={{{setting!r}: {dead_address!r}}}).count_rows()
        except ms.TransportError as error:
            print(error)
    """)
    assert "reachable only inside that VPC" in output
    assert "gave up after 11 tries" not in output


def test_the_tunnel_of_one_endpoint_is_not_used_for_another(emulator, monkeypatch):
    tunnel = emulator.endpoint.removesuffix("/api")
    table = ms.Table("ids", storage_options={"tunnel_endpoint": tunnel})
    monkeypatch.setenv("ODPS_TUNNEL_ENDPOINT", tunnel)
    with Emulator() as other:
        make_ids(other)
        for target in ("ids", table):
            ids(1).maxstorage.sink(target, storage_options=other.storage_options)
        assert stored(other) == [0, 0]
    assert not emulator.requests()


def test_the_quota_goes_with_discovery_and_every_call(emulator, monkeypatch, quota):
    quota += " &杭+州"
    emulator.configure(quotas=[quota])
    monkeypatch.setenv("QUOTA_NAME", quota)
    assert ms.scan_maxstorage("ids").maxstorage.sink("ids").rows == 3
    assert {call.query["quotaName"] for call in storage_calls(emulator)} == {quota}
    discoveries = emulator.requests("GetTunnel")
    assert discoveries[0].query["quota"] == discoveries[0].query["quotaName"] == quota
    count()
    assert emulator.requests("GetTunnel") == discoveries


def test_a_stated_tunnel_needs_no_discovery(emulator, quota):
    assert count(tunnel_endpoint=emulator.endpoint.removesuffix("/api"), quota_name=quota) == 3
    assert not emulator.requests("GetTunnel")


def test_a_quota_that_is_not_granted_names_the_metered_one(emulator, quota):
    emulator.configure(quotas=["pay-as-you-go"])
    with pytest.raises(ms.ConfigurationError, match=r"quota_name.*pay-as-you-go"):
        count(quota_name=quota)


def test_a_view_names_the_way_to_read_it(emulator):
    emulator.execute("CREATE VIEW v AS SELECT id FROM ids")
    with pytest.raises(ms.UnsupportedError, match="scan_maxstorage_query"):
        ms.scan_maxstorage("v")
    with pytest.raises(ms.UnsupportedError, match=r"(?i)view"):
        ids(1).maxstorage.sink("v")


@pytest.mark.parametrize(
    ("options", "takes_v4", "signatures"),
    [
        ({}, True, {"v2"}),
        ({"region": "CN-Hangzhou"}, True, {"v4"}),
        ({"region": "cn-hangzhou"}, False, {"v2"}),
        ({"region": "cn-hangzhou", "signature_version": 2}, True, {"v2"}),
    ],
)
def test_signatures(emulator, options, takes_v4, signatures):
    emulator.configure(signature_v4=takes_v4)
    assert count(**options) == 3
    assert {call.signature for call in emulator.requests() if call.status == 200} == signatures


def test_version_2_is_used_where_3_is_missing(emulator):
    emulator.configure(api_versions=[2])
    assert ms.scan_maxstorage("ids").maxstorage.sink("ids").rows == 3
    assert stored(emulator) == [0, 0, 1, 1, 2, 2]
    with pytest.raises(ms.UnsupportedError, match=r"version 3.*Leave api_version unset"):
        count(api_version=3)
    emulator.configure(api_versions=[])
    with pytest.raises(ms.UnsupportedError, match=r"127.0.0.1.*3 or 2.*enable it in this region"):
        count()


def test_route_tokens_are_echoed_and_replaced(emulator):
    ms.scan_maxstorage("ids").collect()
    ids(300).maxstorage.sink("ids", buffer_size=800, max_connections=1)
    assert all(call.route_token for call in storage_calls(emulator) if "SessionId" in call.query)
    tokens = [write.route_token for write in emulator.requests("TableWrite")]
    assert len(set(tokens)) == len(tokens) > 1


def test_a_session_is_polled_until_it_is_ready_but_not_for_ever(emulator):
    emulator.configure(session_polls=3)
    assert count() == 3
    assert len(emulator.requests("TableGetReadSession")) == 3
    emulator.configure(session_polls=10**6)
    with pytest.raises(ms.ServiceError, match="raise session_timeout"):
        count(session_timeout=0.05)


def test_tls_needs_a_trusted_certificate(emulator, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with web_server(forwarding_to(emulator), tls=context) as url:
        monkeypatch.setenv("ODPS_ENDPOINT", url.removeprefix("https://") + "/api")
        with pytest.raises(ms.TransportError, match=r"certificate.*SSL_CERT_FILE"):
            count()
        assert not emulator.requests()
        # A process reads the trusted certificates once.
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        run_child("ms.scan_maxstorage('ids').maxstorage.sink('ids')")
    assert stored(emulator) == [0, 0, 1, 1, 2, 2]
