"""`MaxStorageDataset`. PyTorch is a large download, so only `make test-torch` installs it."""

import io
import json
import os
import subprocess
import sys
from itertools import chain, islice

import polars as pl
import pytest
from manual import make_orders, run_docstrings, run_page

import polars_maxstorage as ms
from polars_maxstorage.testing import Emulator

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader  # noqa: E402

import polars_maxstorage.torch  # noqa: E402
from polars_maxstorage.torch import MaxStorageDataset  # noqa: E402

pytestmark = pytest.mark.slow

SPAWN = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "spawn", "timeout": 200}


@pytest.fixture
def service(monkeypatch):
    """Has the ids 0 to 32 in partitions of 13 and 20 rows, which are read in several pieces."""
    monkeypatch.setattr(polars_maxstorage.torch, "_PIECE_BYTES", 100)
    with Emulator(access_key_secret="a-secret-of-the-torch-tests") as running:
        running.execute("CREATE TABLE samples (id BIGINT, x FLOAT) PARTITIONED BY (ds STRING)")
        frame = pl.DataFrame({"id": range(33)}).with_columns(x=pl.col("id").cast(pl.Float32))
        running.insert("samples", frame[:13], {"ds": "1"})
        running.insert("samples", frame[13:], {"ds": "2"})
        yield running


@pytest.fixture
def samples(service):
    """With explicit keys: the environment has none."""
    return ms.Table("samples", storage_options=service.storage_options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return sorted(chain(*batches))


def on_two_ranks(plan, **arguments):
    return [ids(MaxStorageDataset(plan, rank=r, world_size=2, **arguments)) for r in range(2)]


def test_unequal_partitions_give_equal_steps(samples):
    first, second = on_two_ranks(samples.plan_scan(), batch_size=4, drop_last=True)
    assert [len(batch) for batch in first] == [len(batch) for batch in second] == [4] * 4
    assert len(set(flat(first + second))) == 32
    first, second = on_two_ranks(samples.plan_scan(), batch_size=4)
    assert (len(first), len(second), flat(first + second)) == (5, 5, list(range(33)))


def test_a_row_filter_gives_equal_steps_too(samples):
    plan = samples.plan_scan(columns=["id"], filter=pl.col("x") >= 21)
    first, second = on_two_ranks(plan, batch_size=4, shuffle=True)
    assert (len(first), len(second), flat(first + second)) == (2, 2, list(range(21, 33)))


def test_batches_are_tensors_and_lists_or_what_transform_makes(samples, service):
    batch = next(iter(MaxStorageDataset(samples, batch_size=2)))
    assert (batch["id"].dtype, batch["x"].dtype) == (torch.int64, torch.float32)
    assert batch["ds"] == ["1", "1"]
    service.insert(
        "samples",
        pl.DataFrame({"id": [None], "x": [0.0]}).cast({"id": pl.Int64, "x": pl.Float32}),
        {"ds": "3"},
    )
    with pytest.raises(ValueError, match="'id' has nulls"):
        list(MaxStorageDataset(samples))
    assert list(MaxStorageDataset(samples, batch_size=20, transform=len)) == [20, 14]
    assert list(MaxStorageDataset(samples, filter=pl.col("ds") == "9")) == []


def test_each_epoch_has_its_own_order_of_one_snapshot(samples, service):
    dataset = MaxStorageDataset(samples, batch_size=4, shuffle=True)
    first = ids(dataset)
    service.execute("ALTER TABLE samples ADD PARTITION (ds='3')")
    service.insert("samples", service.rows("samples").drop("ds"), {"ds": "3"})
    assert ids(dataset) == first
    dataset.set_epoch(1)
    assert ids(dataset) != first
    assert flat(ids(dataset)) == flat(first) == list(range(33))


def test_resuming_from_a_checkpoint(samples, service):
    def make():
        return MaxStorageDataset(samples, batch_size=4, shuffle=True, seed=7)

    dataset, checkpoint = make(), io.BytesIO()
    dataset.set_epoch(3)
    whole = ids(dataset)
    assert ids(islice(dataset, 5)) == whole[:5]
    torch.save(dataset.state_dict(), checkpoint)
    assert service.storage_options["access_key_secret"].encode() not in checkpoint.getvalue()
    state = torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True)

    service.insert("samples", service.rows("samples").drop("ds"), {"ds": "0"})
    resumed = make()
    resumed.load_state_dict(state)
    resumed.set_epoch(3)
    assert ids(resumed) == whole[5:]
    assert ids(resumed) == whole
    with pytest.raises(ValueError, match="the state is for"):
        MaxStorageDataset(samples, batch_size=5, shuffle=True, seed=7).load_state_dict(state)
    service.expire_sessions()
    with pytest.raises(ms.SessionExpiredError):
        make().load_state_dict(state)


def test_spawned_workers_give_each_row_once_shuffle_and_resume(samples):
    assert ms.scan_maxstorage(samples).collect().height == 33
    dataset = MaxStorageDataset(samples, batch_size=4, shuffle=True)
    loader = DataLoader(dataset, persistent_workers=True, **SPAWN)
    first = ids(loader)
    assert (len(loader), flat(first)) == (len(first), list(range(33)))
    with pytest.raises(ValueError, match="steps_done"):
        dataset.state_dict()
    state = dataset.state_dict(steps_done=3)
    dataset.set_epoch(1)
    assert ids(loader) != first

    dataset.load_state_dict(state)
    with pytest.raises(ValueError, match="num_workers=2"):
        ids(dataset)
    assert ids(loader) == first[3:]
    assert ids(loader) == first


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_forked_workers_fail_at_once_with_advice(samples):
    assert ms.scan_maxstorage(samples).collect().height == 33
    loader = DataLoader(MaxStorageDataset(samples), **SPAWN | {"multiprocessing_context": "fork"})
    with pytest.raises(RuntimeError, match='multiprocessing_context="spawn"'):
        list(loader)


RANK = """
import json, sys, torch.distributed, polars_maxstorage as ms
from polars_maxstorage.torch import MaxStorageDataset

rank, store, options = json.loads(sys.argv[1])
torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
try:
    MaxStorageDataset("missing", storage_options=options)
except ms.NotFoundError:
    dataset = MaxStorageDataset("samples", batch_size=4, shuffle=True, storage_options=options)
    print([batch["id"].tolist() for batch in dataset])
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_a_process_group_shares_one_session_and_its_errors(service, tmp_path):
    def start(rank):
        arguments = json.dumps([rank, (tmp_path / "store").as_uri(), service.storage_options])
        loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        command = [sys.executable, "-c", RANK, arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | loopback)

    outputs = [process.communicate()[0] for process in [start(0), start(1)]]
    first, second = (json.loads(output.splitlines()[-1]) for output in outputs)
    assert (len(first), len(second), flat(first + second)) == (5, 5, list(range(33)))
    assert len(service.requests("TableCreateReadSession")) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rank": 0, "world_size": 2}, "one snapshot"),
        ({"rank": 2, "world_size": 2}, "no rank 2 of 2"),
        ({"rank": 1}, "give both"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_wrong_arguments(samples, arguments, message):
    with pytest.raises(ValueError, match=message):
        MaxStorageDataset(samples, **arguments)


def test_the_examples_run(emulator):
    make_orders()
    run_docstrings(polars_maxstorage.torch)
    run_page("scaling-out.md", "torch")
