"""The examples for Ray, on a cluster whose workers inherit the environment as a user's would."""

import pytest
from manual import make_orders, run_docstrings, run_page
from ray_cluster import local_cluster

pytestmark = pytest.mark.slow


def test_the_examples_run(emulator):
    import polars_maxstorage.ray

    make_orders()
    with local_cluster(cpus=2):
        run_docstrings(polars_maxstorage.ray)
        run_page("scaling-out.md", "ray")
