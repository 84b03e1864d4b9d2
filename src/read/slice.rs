//! A query's slice, over a known or an unknown number of rows.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};

use super::batches::BatchStream;

/// Rows by position, as Polars counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The first row; from the end if negative.
    pub offset: i64,
    /// How many rows; all the rest if `None`.
    pub length: Option<u64>,
}

impl Slice {
    /// The first `rows` rows.
    pub fn head(rows: u64) -> Self {
        Self {
            offset: 0,
            length: Some(rows),
        }
    }

    /// The part of `rows` that this slice takes.
    pub(super) fn within(self, rows: &Range<u64>) -> Range<u64> {
        let base = if self.offset < 0 {
            rows.end
        } else {
            rows.start
        };
        let start = i128::from(base) + i128::from(self.offset);
        let end = self
            .length
            .map_or(i128::MAX, |length| start + i128::from(length));
        let clamp = |row: i128| row.clamp(rows.start.into(), rows.end.into()) as u64;
        clamp(start)..clamp(end)
    }

    /// The most rows that the slice can take.
    pub(super) fn most_rows(self) -> u64 {
        let from_end = (self.offset < 0).then(|| self.offset.unsigned_abs());
        self.length
            .into_iter()
            .chain(from_end)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Slices rows whose number is not known in advance.
    pub(super) fn apply(self, mut batches: BatchStream) -> BatchStream {
        if self.offset >= 0 {
            return take_range(batches, self.within(&(0..u64::MAX)));
        }
        let tail = async move {
            let (mut kept, mut rows) = (VecDeque::<RecordBatch>::new(), 0);
            while let Some(batch) = batches.try_next().await? {
                rows += batch.num_rows() as u64;
                kept.push_back(batch);
                let needed = self.offset.unsigned_abs();
                while let Some(spare) =
                    kept.pop_front_if(|first| rows - first.num_rows() as u64 >= needed)
                {
                    rows -= spare.num_rows() as u64;
                }
            }
            Ok::<_, crate::Error>(take_range(
                stream::iter(kept).map(Ok).boxed(),
                self.within(&(0..rows)),
            ))
        };
        stream::once(tail).try_flatten().boxed()
    }
}

fn take_range(batches: BatchStream, wanted: Range<u64>) -> BatchStream {
    let step = move |(mut batches, seen): (BatchStream, u64)| async move {
        if seen >= wanted.end {
            return Ok(None);
        }
        Ok(batches.try_next().await?.map(|batch| {
            let rows = batch.num_rows() as u64;
            let [start, end] =
                [wanted.start, wanted.end].map(|row| row.saturating_sub(seen).min(rows) as usize);
            (batch.slice(start, end - start), (batches, seen + rows))
        }))
    };
    stream::try_unfold((batches, 0), step).boxed()
}
