"""Credentials that the caller gives: keys, a provider, or a PyODPS object."""

import time
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
from harness import QUICK, UNCHANGED, ids, make_ids, run_child, stored
from odps import ODPS, accounts

import polars_maxstorage as ms

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def table(emulator, monkeypatch):
    make_ids(emulator, 64)
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", "must not be used")


class Vault:
    """A provider whose first token lasts `seconds`, and whose later ones last."""

    def __init__(self, emulator, seconds=3600):
        self.emulator, self.seconds, self.issued = emulator, seconds, []

    def __call__(self):
        seconds = 3600 if self.issued else self.seconds
        key = {"access_key_id": "STS.id", "access_key_secret": "sts-secret"}
        key["security_token"] = f"token-{len(self.issued)}"
        self.emulator.add_credentials(**key, valid_for_ms=seconds * 1000)
        self.issued.append(key)
        return key, time.time() + seconds

    def revoke(self):
        self.emulator.add_credentials(**self.issued[-1], valid_for_ms=0)


def refusals(emulator):
    return [request for request in emulator.requests() if request.status in (401, 403)]


def test_a_short_token_is_renewed_once_ahead_of_use(emulator):
    for_scan, for_write = Vault(emulator, seconds=2), Vault(emulator, seconds=2)
    scan = ms.scan_maxstorage("ids", credential_provider=for_scan, split_rows=4, max_connections=8)
    session = ms.Table("ids", credential_provider=for_write).begin_write()
    receipt = session.write(ids(1, 64), task=0)
    time.sleep(2.1)
    emulator.clear_requests()
    assert scan.collect().height == 64
    assert session.commit([receipt]).rows == 1
    assert (len(for_scan.issued), len(for_write.issued), refusals(emulator)) == (2, 2, [])


def test_a_token_that_many_connections_find_expired_is_renewed_once(emulator):
    vault = Vault(emulator)
    plan = ms.Table("ids", credential_provider=vault).plan_scan(split_rows=4)
    emulator.configure(latency_ms=400)
    vault.revoke()
    assert plan.shard(0, 1).collect().height == 64
    assert len(refusals(emulator)) > 1
    assert len(vault.issued) == 2


@pytest.mark.parametrize("action", ["TableWrite", "TableCommitWriteSession"])
def test_a_token_that_expires_in_a_write(emulator, action):
    vault = Vault(emulator)
    emulator.inject("expire_token", action)
    ids(1, 64).maxstorage.sink("ids", credential_provider=vault)
    assert (stored(emulator), len(vault.issued)) == (list(range(65)), 2)


def test_a_fixed_token_that_has_expired_names_the_provider(emulator):
    vault = Vault(emulator)
    session = ms.Table("ids", storage_options=vault()[0]).begin_write()
    vault.revoke()
    with pytest.raises(ms.AuthenticationError, match=r"credential_provider.*No commit was sent"):
        session.commit([])


def test_a_provider_that_fails_at_the_commit_leaves_no_doubt(emulator):
    vault = Vault(emulator)
    emulator.inject("expire_token", "TableCommitWriteSession")
    with pytest.raises(ms.AuthenticationError, match=f"ZeroDivisionError.*{UNCHANGED}"):
        ids(1).maxstorage.sink(
            "ids", credential_provider=lambda: 1 / 0 if vault.issued else vault()
        )
    assert len(stored(emulator)) == 64


@pytest.mark.parametrize("expiry", [None, 2**40, datetime.now(timezone.utc) + timedelta(days=1)])
def test_forms_of_expiry(emulator, expiry):
    emulator.add_credentials(bearer_token="bearer-token")
    answers = [({"bearer_token": "bearer-token"}, expiry)]
    assert ms.scan_maxstorage("ids", credential_provider=answers.pop).collect().height == 64


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"access_key_secret": "hunter22"}, "must return"),
        (({}, None), "gave no access_key_id"),
        (({"access_key_secret": "hunter22"}, None), "together with"),
        (({"aws_secret_access_key": "hunter22"}, None), "unknown storage option"),
        (({"bearer_token": "hunter22"}, "tomorrow"), "number"),
    ],
)
def test_a_wrong_answer_is_explained(answer, words):
    with pytest.raises(ms.AuthenticationError, match=words) as failure:
        ms.scan_maxstorage("ids", credential_provider=lambda: answer)
    assert "hunter22" not in str(failure.value)


def test_a_provider_that_hangs_holds_up_neither_the_call_nor_the_exit():
    output, _ = run_child("""
        import time

        def provider():
            while True:
                time.sleep(0.001)

        table = ms.Table("ids", storage_options={"read_timeout": 0.1}, credential_provider=provider)
        try:
            table.info()
        except ms.AuthenticationError as error:
            print(error)
    """)
    assert "no answer within read_timeout" in output


def test_a_table_keeps_its_credentials_under_other_settings(emulator):
    for own in (
        {"storage_options": Vault(emulator)()[0]},
        {"credential_provider": Vault(emulator)},
    ):
        table = ms.Table("ids", **own)
        scan = ms.scan_maxstorage(table, storage_options=QUICK, credential_provider=None)
        assert scan.collect().height == 64


@pytest.fixture
def entry(emulator, monkeypatch):
    """Makes `ODPS` objects, which alone know the endpoint and the project."""
    monkeypatch.delenv("ODPS_ENDPOINT")
    monkeypatch.delenv("ODPS_PROJECT_NAME")
    where = {"project": "demo", "endpoint": emulator.endpoint, "overwrite_global": False}
    return lambda account, **settings: ODPS(account=account, **where, **settings)


def test_an_odps_object_gives_settings_and_key(emulator, entry):
    key = [emulator.storage_options[name] for name in ("access_key_id", "access_key_secret")]
    odps = entry(accounts.CloudAccount(*key), quota_name="reserved")
    assert ms.Table("ids", credential_provider=odps).count_rows() == 64
    assert emulator.requests("TableCreateReadSession")[0].query["quotaName"] == "reserved"
    table = odps.get_table("ids")
    assert ms.scan_maxstorage(table, storage_options=QUICK).maxstorage.sink(table).rows == 64
    assert ms.Table(table, credential_provider=Vault(emulator)).count_rows() == 128


def test_temporary_pyodps_accounts_work_and_stay_as_they_were(emulator, entry):
    emulator.add_credentials(bearer_token="bearer-token")
    bearer = accounts.BearerTokenAccount("bearer-token")
    for account in (accounts.StsAccount(*Vault(emulator)()[0].values()), bearer):
        table = ms.Table("ids", credential_provider=entry(account))
        emulator.inject("expire_token", "TableCreateReadSession")
        assert table.count_rows() == 64
    assert bearer.token == "bearer-token"


def test_a_pyodps_account_is_renewed(emulator, entry):
    def get_credential():
        key_id = f"STS.{time.monotonic_ns()}"
        emulator.add_credentials(access_key_id=key_id, access_key_secret="s", security_token="t")
        return SimpleNamespace(
            get_access_key_id=lambda: key_id,
            get_access_key_secret=lambda: "s",
            get_security_token=lambda: "t",
        )

    account = accounts.CredentialProviderAccount(SimpleNamespace(get_credential=get_credential))
    table = ms.Table("ids", credential_provider=entry(account))
    table.info()
    expired = {"access_key_id": account.access_id, "access_key_secret": "s", "security_token": "t"}
    emulator.add_credentials(**expired, valid_for_ms=0)
    assert table.count_rows() == 64
