"""A local Ray cluster that contacts nothing but loopback. Import this before Ray."""

import atexit
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

# Otherwise Ray finds its address through a socket towards a public name server, and listens there.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["ALIBABA_CLOUD_ECS_METADATA_DISABLED"] = "true"

import ray
from ray._private import ray_constants

# One for the process, since Ray keeps its token there. Short, since Ray's sockets are in it too.
HOME = tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
atexit.register(HOME.cleanup)
# Without this file Ray asks the clouds' metadata services where it runs, even with its usage
# statistics off.
Path(HOME.name, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")


@contextmanager
def local_cluster(cpus, store_bytes=2 << 30):
    """Gives the folder of its logs."""
    assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before this module"
    with mock.patch.dict(os.environ, HOME=HOME.name):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=0,
            resources={"TPU": 0},
            object_store_memory=store_bytes,
            include_dashboard=False,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=HOME.name,
            # A loaded machine must not look like a dead node.
            _system_config={"health_check_failure_threshold": 1000},
        )
    ray.data.DataContext.get_current().enable_progress_bars = False
    try:
        yield Path(HOME.name, "session_latest/logs")
    finally:
        ray.shutdown()
