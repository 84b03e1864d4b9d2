"""Credentials that are found on the machine. Every source is a file or a loopback mock."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest
from harness import make_ids, web_server

import polars_maxstorage as ms

pytestmark = pytest.mark.slow

KEY = {"access_key_id": "STS.id", "access_key_secret": "sts-secret", "security_token": "sts-token"}
ISSUED = {
    "AccessKeyId": "STS.id",
    "AccessKeySecret": "sts-secret",
    "SecurityToken": "sts-token",
    "Expiration": "2100-01-01T00:00:00Z",
}


@pytest.fixture(autouse=True)
def variables(emulator, monkeypatch, tmp_path):
    """Leaves `KEY` and a bearer token as the only ways in, and sets variables."""
    make_ids(emulator, 3)
    emulator.add_credentials(**KEY, bearer_token="bearer-token")
    monkeypatch.delenv("ALIBABA_CLOUD_ACCESS_KEY_ID")
    monkeypatch.delenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))

    def set_variables(prefix="ALIBABA_CLOUD", **values):
        for name, value in values.items():
            monkeypatch.setenv(f"{prefix}_{name}", str(value))

    return set_variables


def count():
    return ms.Table("ids").count_rows()


def saved(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def test_alibabas_variables(variables):
    variables(ACCESS_KEY_ID="STS.id", ACCESS_KEY_SECRET="sts-secret", SECURITY_TOKEN="sts-token")
    assert count() == 3


def test_the_oss_variables_are_another_identity(variables):
    variables("OSS", ACCESS_KEY_ID="STS.id", ACCESS_KEY_SECRET="sts-secret")
    with pytest.raises(ms.AuthenticationError, match="no credentials were found"):
        count()


def test_pyodps_variables_come_first(variables):
    variables(ACCESS_KEY_ID="other", ACCESS_KEY_SECRET="other")
    variables("ODPS_STS", ACCESS_KEY_ID="STS.id", ACCESS_KEY_SECRET="sts-secret", TOKEN="sts-token")
    assert count() == 3


def test_a_bearer_token(emulator, variables, tmp_path):
    variables("ODPS", BEARER_TOKEN="bearer-token")
    assert count() == 3
    file = saved(tmp_path / "token", "\ufeffbearer-token\r\n")
    variables("ODPS", BEARER_TOKEN="stale", BEARER_TOKEN_FILE=file)
    assert count() == 3
    assert {request.signature for request in emulator.requests()} == {"bearer"}


def test_an_sts_file_is_read_again_when_its_token_is_refused(emulator, variables, tmp_path):
    account = {name[0].lower() + name[1:]: value for name, value in ISSUED.items()}
    variables("ODPS", STS_ACCOUNT_FILE=saved(tmp_path / "sts", "\ufeff" + json.dumps(account)))
    table = ms.Table("ids")
    assert table.count_rows() == 3
    emulator.add_credentials(**KEY, valid_for_ms=0)
    emulator.add_credentials(**{**KEY, "security_token": "new-token"})
    saved(tmp_path / "sts", json.dumps({**account, "securityToken": "new-token"}))
    assert table.count_rows() == 3


def test_a_broken_file_is_named_and_not_quoted(variables, tmp_path):
    variables("ODPS", STS_ACCOUNT_FILE=saved(tmp_path / "sts", '"sts-secret"'))
    with pytest.raises(ms.AuthenticationError, match="ODPS_STS_ACCOUNT_FILE") as failure:
        count()
    assert "sts-secret" not in str(failure.value)


def test_the_cli_profile(variables, tmp_path):
    key = {"access_key_id": "STS.id", "access_key_secret": "sts-secret", "sts_token": "sts-token"}
    profiles = [
        {"name": "work", "mode": "StsToken", **key},
        {"name": "role", "mode": "RamRoleArn", **key},
    ]
    saved(tmp_path / ".aliyun/config.json", json.dumps({"current": "work", "profiles": profiles}))
    with pytest.raises(ms.AuthenticationError):
        count()
    variables(CLI_PROFILE_DISABLED="false")
    assert count() == 3
    variables(PROFILE="role")
    with pytest.raises(ms.AuthenticationError, match="AK or StsToken"):
        count()


def test_the_credentials_file(variables, tmp_path):
    lines = "".join(f"{name} = {value}\r\n" for name, value in KEY.items())
    variables(CREDENTIALS_FILE=saved(tmp_path / "keys.ini", f"[default]\r\ntype = sts\r\n{lines}"))
    assert count() == 3


def use_oidc(variables, tmp_path, url):
    variables(STS_ENDPOINT=url)
    token_file = saved(tmp_path / "oidc", "oidc-token\n")
    variables(ROLE_ARN="acs:role", OIDC_PROVIDER_ARN="acs:provider", OIDC_TOKEN_FILE=token_file)


def test_an_oidc_role(variables, tmp_path):
    queries = []

    def sts(request):
        queries.append(parse_qs(urlsplit(request.path).query))
        return 200, {}, json.dumps({"Credentials": ISSUED})

    with web_server(sts) as url:
        use_oidc(variables, tmp_path, url)
        assert ms.scan_maxstorage("ids", split_rows=1).collect().height == 3
    assert [(query["RoleArn"], query["OIDCToken"]) for query in queries] == [
        (["acs:role"], ["oidc-token"])
    ]


@pytest.mark.parametrize("is_gateway", [False, True])
def test_a_refused_role_neither_shows_its_token_nor_falls_through(variables, tmp_path, is_gateway):
    def refuse(request):
        refusal = json.dumps({"Code": "AuthenticationFail.OIDCToken.Expired", "Message": "old"})
        return 400, {}, f"<html>cannot get {request.path}</html>" if is_gateway else refusal

    with web_server(refuse) as url, web_server(lambda _: (200, {}, json.dumps(ISSUED))) as other:
        use_oidc(variables, tmp_path, url)
        variables(CREDENTIALS_URI=other)
        with pytest.raises(ms.AuthenticationError, match=r"OIDC role.*400") as failure:
            count()
    assert "oidc-token" not in str(failure.value)
    assert ("OIDCToken.Expired" in str(failure.value)) != is_gateway


def test_the_instance_role(variables):
    def metadata(request):
        if request.command == "PUT":
            return 200, {}, "session"
        assert request.headers["x-aliyun-ecs-metadata-token"] == "session"
        role = request.path.removeprefix("/latest/meta-data/ram/security-credentials/")
        body = {"": "loader", "loader": json.dumps({"Code": "Success", **ISSUED})}.get(role)
        return (200, {}, body) if body else (404, {}, "")

    with web_server(metadata) as url:
        # The look-up is switched on only once it points to the mock.
        variables(ECS_METADATA_SERVICE_ENDPOINT=url)
        variables(ECS_METADATA_DISABLED="false")
        assert count() == 3
        variables(ECS_METADATA="mistyped")
        with pytest.raises(ms.AuthenticationError, match=r"instance role.*not found"):
            count()


def test_a_credentials_uri(variables):
    with web_server(lambda _: (200, {}, json.dumps(ISSUED))) as url:
        variables(CREDENTIALS_URI=url)
        assert count() == 3
