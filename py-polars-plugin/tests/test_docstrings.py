"""The examples in the package's docstrings run."""

import doctest
import importlib
import pkgutil

import polars as pl
import pytest

import polars_maxstorage as ms

# These have examples that their own tests run, since they need optional packages or servers.
OPTIONAL = {"ray", "torch", "hudi", "clickzetta"}
MODULES = [ms] + [
    importlib.import_module(f"{ms.__name__}.{module.name}")
    for module in pkgutil.iter_modules(ms.__path__)
    if module.name not in OPTIONAL
]
EXAMPLES = [
    test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda test: test.name)
def test_example(example, emulator):
    orders = pl.DataFrame(
        {
            "id": [1, 2, 3, 4],
            "city": ["Hangzhou", "Oslo"] * 2,
            "amount": [10.0, 20.0, 30.0, 40.0],
            "ds": ["20270101"] * 2 + ["20270102"] * 2,
        }
    )
    ms.sink_maxstorage(orders, "orders", create_if_not_exists=True, partition_by="ds")
    example.globs = {"ms": ms, "pl": pl, "emulator": emulator}
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
