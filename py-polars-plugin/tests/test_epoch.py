"""How an epoch is cut into steps. It needs no PyTorch."""

from itertools import chain, zip_longest

import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from polars_maxstorage._epoch import Batching, read_batches


def loaded(batching, counts, rank, workers, seed, done=0):
    """The batches of a rank, from its workers in turn."""

    def read(piece):
        start = sum(counts[:piece])
        return pl.DataFrame({"id": pl.int_range(start, start + counts[piece], eager=True)})

    lanes = [
        read_batches(read, counts, batching.bounds(sum(counts), rank, worker, workers, done), seed)
        for worker in range(workers)
    ]
    return [batch["id"].to_list() for batch in chain(*zip_longest(*lanes)) if batch is not None]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    counts=st.lists(st.integers(0, 25), min_size=1, max_size=5),
    batching=st.builds(Batching, st.integers(1, 7), st.booleans(), st.integers(1, 3)),
    workers=st.integers(1, 3),
    seed=st.sampled_from([None, (0, 1)]),
    done=st.integers(0, 6),
)
def test_equal_steps_each_row_once_and_an_exact_resume(counts, batching, workers, seed, done):
    rows, size, world = sum(counts), batching.batch_size, batching.world_size
    assume(batching.drop_last or rows >= -(-rows // (size * world)) * world)
    ranks = [loaded(batching, counts, rank, workers, seed) for rank in range(world)]
    assert {len(batches) for batches in ranks} == {batching.steps(rows)}
    sizes, seen = set(map(len, chain(*ranks))), sorted(chain(*chain(*ranks)))
    if batching.drop_last:
        assert sizes <= {size}
        assert len(seen) == len(set(seen)) > rows - size * world
    else:
        assert sizes <= set(range(1, size + 1))
        assert seen == list(range(rows))
    done = min(done, len(ranks[0]))
    assert loaded(batching, counts, 0, workers, seed, done) == ranks[0][done:]


def test_too_few_rows_for_equal_steps():
    with pytest.raises(ValueError, match="drop_last=True"):
        Batching(1, drop_last=False, world_size=2).steps(3)
