"""Runs the examples of an optional module, once its own tests have set the scene."""

import doctest

import polars as pl
from test_examples import BLOCK, ROOT

import polars_maxstorage as ms


def run_docstrings(module):
    """Every public item must have an example."""
    examples = {test.name: test for test in doctest.DocTestFinder().find(module) if test.examples}
    assert {f"{module.__name__}.{name}" for name in module.__all__} <= set(examples)
    for example in examples.values():
        example.globs = {**vars(module), "ms": ms, "pl": pl}
        assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


def run_page(page, need):
    """Runs the page's blocks that need nothing, and those marked `# needs: <need>`."""
    blocks = BLOCK.findall((ROOT / "docs" / page).read_text(encoding="utf-8"))
    marker, names = f"# needs: {need}\n", {"__name__": "__page__"}
    assert any(code.startswith(marker) for code in blocks)
    for code in blocks:
        if code.startswith(marker) or not code.startswith("# needs:"):
            exec(compile(code, page, "exec"), names)


def make_orders():
    """The table that the docstrings speak of, in the emulator that the environment points to."""
    orders = pl.DataFrame(
        {
            "id": [1, 2, 3, 4],
            "city": ["Hangzhou", "Oslo"] * 2,
            "amount": [10.0, 20.0, 30.0, 40.0],
            "ds": ["20270101"] * 2 + ["20270102"] * 2,
        }
    )
    ms.sink_maxstorage(orders, "orders", create_if_not_exists=True, partition_by="ds")
