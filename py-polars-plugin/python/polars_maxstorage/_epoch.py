"""An epoch of training: the table's pieces in a row, cut into the steps of ranks and workers."""

from __future__ import annotations

import random
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, pairwise

import polars as pl


@dataclass(frozen=True)
class Batching:
    batch_size: int
    drop_last: bool
    world_size: int

    def steps(self, rows: int) -> int:
        full, rest = divmod(rows, self.batch_size * self.world_size)
        steps = full + (rest > 0 and not self.drop_last)
        if rows < steps * self.world_size:
            raise ValueError(
                f"{rows} rows cannot give {self.world_size} ranks equal steps without an empty "
                "batch; use drop_last=True or a larger batch_size"
            )
        return steps

    def bounds(self, rows: int, rank: int, worker: int, workers: int, done: int) -> Sequence[int]:
        """The bounds of the batches that are left for a worker, after `done` steps of its rank.

        A rank's rows are one run, cut into a lane for each worker. A loader asks its workers in
        turn, so step `s` comes from lane `s % workers`; after a resume it starts with worker 0.
        """
        steps = self.steps(rows)
        first, last = (rows * at // self.world_size for at in (rank, rank + 1))
        lane = (done + worker) % workers
        start = lane * (steps // workers) + min(lane, steps % workers)
        end = start + len(range(lane, steps, workers))
        # The last batches shrink so that each has a row.
        return [
            min(first + batch * self.batch_size, last - (steps - batch))
            for batch in range(start + len(range(lane, done, workers)), end + 1)
        ]


def read_batches(
    read: Callable[[int], pl.DataFrame],
    counts: Sequence[int],
    bounds: Sequence[int],
    seed: tuple[int, int] | None,
) -> Iterator[pl.DataFrame]:
    """The rows between `bounds`, where piece `i` is `read(i)` and has `counts[i]` rows."""
    if len(bounds) < 2:
        return
    order = [piece for piece, count in enumerate(counts) if count]
    if seed is not None:
        random.Random(str(seed)).shuffle(order)
    starts = [0, *accumulate(counts[piece] for piece in order)]
    first, last = (bisect_right(starts, row) - 1 for row in (bounds[0], bounds[-1] - 1))

    def load(piece: int) -> pl.DataFrame:
        frame = read(piece)
        if seed is None:
            return frame
        piece_seed = random.Random(str((seed, piece))).getrandbits(32)
        return frame.sample(fraction=1, shuffle=True, seed=piece_seed)

    frames = _one_ahead(load, order[first : last + 1])
    held = next(frames).slice(bounds[0] - starts[first])
    for start, end in pairwise(bounds):
        while held.height < end - start:
            held = pl.concat([held, next(frames)])
        yield held.head(end - start)
        held = held.slice(end - start)


def _one_ahead(load: Callable[[int], pl.DataFrame], pieces: list[int]) -> Iterator[pl.DataFrame]:
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(load, pieces[0])
        for piece in pieces[1:]:
            frame, coming = coming.result(), pool.submit(load, piece)
            yield frame
        yield coming.result()
