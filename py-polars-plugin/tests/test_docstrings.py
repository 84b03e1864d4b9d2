"""The examples in the package's docstrings run."""

import doctest
import importlib
import pkgutil

import polars as pl
import pytest
from manual import make_orders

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
    make_orders()
    example.globs = {"ms": ms, "pl": pl, "emulator": emulator}
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
