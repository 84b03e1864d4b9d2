"""Ray Data on a real local cluster, whose workers have no credentials in their environment."""

import os
import signal
import threading
import time
from datetime import date, datetime
from decimal import Decimal
from unittest.mock import Mock

import polars as pl
import pytest
from manual import make_orders
from polars.testing import assert_frame_equal
from ray_cluster import local_cluster, ray

import polars_maxstorage as ms
from polars_maxstorage.ray import read_maxstorage, write_maxstorage
from polars_maxstorage.testing import Emulator

pytestmark = pytest.mark.slow

ROWS = 4000
SECRET = "a-secret-of-the-ray-tests"


@pytest.fixture(scope="module", autouse=True)
def logs():
    with local_cluster(cpus=2) as folder:
        yield folder


@pytest.fixture
def service():
    """Has the ids below `ROWS` in `events`, over two days, and an empty `copy`."""
    with Emulator(access_key_secret=SECRET) as running:
        running.execute("CREATE TABLE events (id BIGINT, note STRING) PARTITIONED BY (ds STRING)")
        running.execute("CREATE TABLE copy (id BIGINT)")
        frame = pl.DataFrame({"id": range(ROWS)}).with_columns(note=pl.format("note {}", "id"))
        running.insert("events", frame[:1000], {"ds": "1"})
        running.insert("events", frame[1000:], {"ds": "2"})
        yield running


@pytest.fixture
def keys(service):
    return {"storage_options": service.storage_options}


def collect(dataset):
    return pl.concat(pl.DataFrame(ray.get(block)) for block in dataset.to_arrow_refs()).sort("id")


def copied(service):
    return sorted(service.rows("copy")["id"])


def test_explicit_keys_reach_workers_with_an_empty_environment_and_no_log(service, keys, logs):
    names = ray.get(ray.remote(lambda: list(os.environ)).remote())
    assert not [name for name in names if name.startswith(("ODPS_", "ALIBABA_CLOUD_ACCESS"))]
    dataset = read_maxstorage("events", override_num_blocks=4, **keys)
    result = write_maxstorage(
        dataset, "other", create_if_not_exists=True, partition_by="ds", **keys
    )
    assert (result.rows, result.partitions) == (ROWS, ["ds=1", "ds=2"])
    assert_frame_equal(service.rows("other").sort("id"), service.rows("events"))
    assert len(service.requests("TableCommitWriteSession")) == 1
    texts = [file.read_bytes() for file in logs.rglob("*") if file.is_file()]
    assert any(b"MaxStorage" in text for text in texts)
    assert not any(SECRET.encode() in text for text in [*texts, repr(dataset).encode()])


def test_a_table_and_a_provider_bring_their_credentials(service):
    options = service.storage_options
    secrets = {name: options.pop(name) for name in ("access_key_id", "access_key_secret")}
    table = ms.Table("events", storage_options=options, credential_provider=lambda: (secrets, None))
    assert collect(read_maxstorage(table)).height == ROWS


def test_keys_in_the_environment_stay_on_the_driver(emulator):
    make_orders()
    with pytest.raises(ms.AuthenticationError):
        read_maxstorage("orders").materialize()


def test_one_snapshot_with_everything_pushed_down(service, keys):
    test = (pl.col("ds") == "2") & (pl.col("id") % 2 == 0) & (pl.col("id") < 1010)
    dataset = read_maxstorage("events", columns=["ID"], filter=test, **keys)
    service.insert("events", pl.DataFrame({"id": [-2], "note": ["late"]}), {"ds": "2"})
    assert collect(dataset).to_dict(as_series=False) == {"id": list(range(1000, 1010, 2))}
    assert dataset.count() == 5
    (session,) = service.requests("TableCreateReadSession")
    assert session.body["RequiredDataColumns"] == ["id"]
    assert session.body["RequiredPartitions"] == ["ds=2"]
    assert "1010" in session.body["FilterPredicate"]


def test_rays_own_count_selection_and_limit_download_little(service, keys):
    def downloaded(dataset):
        service.clear_requests()
        dataset.materialize()
        return sum(request.bytes_out for request in service.requests("TableRead"))

    dataset = read_maxstorage("events", compression="uncompressed", override_num_blocks=3, **keys)
    assert (dataset.count(), dataset.schema().names) == (ROWS, ["id", "note", "ds"])
    assert not service.requests("TableRead")
    whole = downloaded(dataset)
    assert downloaded(dataset.select_columns(["id"])) < whole / 2
    assert downloaded(dataset.map(lambda row: row).limit(3)) < whole / 10
    kept = dataset.filter(expr=ray.data.expressions.col("id") < 2).select_columns(["note"])
    assert sorted(row["note"] for row in kept.take_all()) == ["note 0", "note 1"]


def test_types_survive_both_ways(service, keys):
    frame = pl.DataFrame(
        {
            "id": [1, 2],
            "text": ["杭州", None],
            "money": pl.Series([Decimal("1.25"), None], dtype=pl.Decimal(10, 2)),
            "day": [date(2027, 1, 1), None],
            "time": pl.Series([datetime(2027, 1, 1), None], dtype=pl.Datetime("ns", "UTC")),
            "nested": [[{"a": "x"}], None],
        }
    )
    ms.sink_maxstorage(frame, "typed", create_if_not_exists=True, **keys)
    write_maxstorage(read_maxstorage("typed", **keys), "again", create_if_not_exists=True, **keys)
    assert_frame_equal(service.rows("again").sort("id"), service.rows("typed"))


def test_blocks_of_pandas_of_other_types_and_of_no_rows(service, keys):
    def blocks(batch):
        import pandas as pd

        yield pd.DataFrame({"id": batch["id"], "note": "x"})

    def uneven(batch):
        import pyarrow as pa

        if (id := int(batch["id"][0])) < 2:
            yield pa.table({"id": [id], "note": [None if id else "y"]})

    new = {"create_if_not_exists": True, **keys}
    assert write_maxstorage(ray.data.range(2).map_batches(blocks), "notes", **new).rows == 2
    dataset = ray.data.range(4, override_num_blocks=4).map_batches(uneven, batch_size=None)
    assert write_maxstorage(dataset, "notes", **keys).rows == 2
    assert set(service.rows("notes").rows()) == {(0, "x"), (1, "x"), (0, "y"), (1, None)}


def test_no_rows(service, keys):
    nothing = read_maxstorage("events", columns=["id"], filter=pl.col("ds") == "9", **keys)
    assert (nothing.take_all(), nothing.schema().names) == ([], ["id"])
    service.insert("copy", pl.DataFrame({"id": [1]}))
    assert write_maxstorage(nothing, "copy", mode="overwrite", **keys).rows == 0
    assert copied(service) == []


def test_the_tasks_share_the_connections(service, keys):
    service.configure(latency_ms=100)
    options = {"max_connections": 8, "override_num_blocks": 4, "split_rows": 25, **keys}
    dataset = read_maxstorage("events", **options)
    service.clear_requests()
    assert collect(dataset).height == ROWS
    assert 2 <= service.peak_concurrency() <= 8
    service.clear_requests()
    numbers = ray.data.range(200_000, override_num_blocks=4)
    write_maxstorage(numbers, "copy", max_connections=8, buffer_size=1 << 15, **keys)
    assert 2 <= service.peak_concurrency() <= 8


def dying_once(service, action, marker):
    """Options under which the first worker is killed while its second `action` is under way."""
    options, driver = service.storage_options, os.getpid()
    secrets = {name: options.pop(name) for name in ("access_key_id", "access_key_secret")}
    # The held request outlives the test, so the worker cannot finish before it is killed.
    service.inject("stall", action, skip=1, ms=200_000)

    def provider():
        if os.getpid() != driver and not marker.exists():
            marker.write_text(str(os.getpid()))
        return secrets, None

    def kill():
        while len(service.requests(action)) < 2:
            time.sleep(0.01)
        os.kill(int(marker.read_text()), signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()
    return {"storage_options": options, "credential_provider": provider, "max_connections": 1}


def test_a_worker_killed_mid_read(service, tmp_path):
    options = dying_once(service, "TableRead", tmp_path / "pid")
    dataset = read_maxstorage("events", split_rows=500, override_num_blocks=2, **options)
    assert collect(dataset)["id"].to_list() == list(range(ROWS))
    offsets = [request.query["Offset"] for request in service.requests("TableRead")]
    assert offsets.count(offsets[0]) == 2
    assert len(service.requests("TableCreateReadSession")) == 1


def test_a_worker_killed_mid_write(service, tmp_path):
    options = dying_once(service, "TableWrite", tmp_path / "pid")
    numbers = ray.data.range(100_000, override_num_blocks=2)
    assert write_maxstorage(numbers, "copy", buffer_size=1 << 16, **options).rows == 100_000
    assert copied(service) == list(range(100_000))
    assert sum(request.rows for request in service.requests("TableWrite")) > 100_000


def test_a_worker_killed_between_closing_its_stream_and_returning(service, keys, tmp_path):
    marker = tmp_path / "killed"

    def arm(batch):
        """Runs in the writing task, with which Ray fuses it."""
        write = ms.WriteSession.write

        def write_and_die(*arguments, **options):
            assert write(*arguments, **options).streams
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

        if batch["id"][0] == 0 and not marker.exists():
            ms.WriteSession.write = write_and_die
        return batch

    numbers = ray.data.range(ROWS, override_num_blocks=2).materialize()
    dataset = numbers.map_batches(arm, batch_size=None, compute=ray.data.TaskPoolStrategy(1))
    assert write_maxstorage(dataset, "copy", concurrency=1, **keys).rows == ROWS
    assert marker.exists()
    assert sum(request.rows for request in service.requests("TableWrite")) == ROWS * 1.5
    assert copied(service) == list(range(ROWS))


def test_a_failed_task_commits_nothing(service, keys):
    def spoil_the_last(batch):
        return batch if batch["id"][0] < 3 else {"id": ["text"]}

    service.insert("copy", pl.DataFrame({"id": [7]}))
    dataset = ray.data.range(4, override_num_blocks=4).map_batches(spoil_the_last, batch_size=None)
    with pytest.raises(ms.SchemaMismatchError, match="id"):
        write_maxstorage(dataset, "copy", mode="overwrite", **keys)
    assert (copied(service), service.open_write_sessions()) == ([7], 0)


def test_an_interrupt_aborts_the_session(service, keys, monkeypatch):
    monkeypatch.setattr(ray.data.Dataset, "write_datasink", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        write_maxstorage(ray.data.range(1), "copy", **keys)
    assert (len(service.requests("TableCreateWriteSession")), service.open_write_sessions()) == (
        1,
        0,
    )


def test_an_expired_session_is_an_error(service, keys):
    dataset = read_maxstorage("events", **keys)
    service.expire_sessions()
    with pytest.raises(ms.SessionExpiredError):
        dataset.materialize()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "upsert"}, "cannot upsert"),
        ({"mode": "overwrite", "partition_overwrite": "dynamic"}, "dynamically"),
        ({"max_connections": 0}, "max_connections"),
        ({"concurrency": -1}, "concurrency"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_task(service, keys, options, message):
    with pytest.raises(ValueError, match=message):
        write_maxstorage(ray.data.range(1), "events", **options, **keys)
    assert not service.requests("TableCreateWriteSession")


def test_a_frame_is_no_dataset(keys):
    with pytest.raises(TypeError, match="sink_maxstorage"):
        write_maxstorage(pl.DataFrame(), "copy", **keys)
