//! Cutting the incoming batches into chunks of about one request's size.

use arrow::array::RecordBatch;

use crate::types::size::{batch_bytes, sampled_row_bytes};

/// Consecutive rows of the frame.
#[derive(Default)]
pub(crate) struct Chunk {
    pub batches: Vec<RecordBatch>,
    pub first_row: u64,
}

#[derive(Default)]
pub(crate) struct Chunker {
    open: Chunk,
    open_bytes: usize,
    rows: u64,
    /// From the latest batch.
    row_bytes: usize,
}

impl Chunker {
    /// Takes rows from the front of `rest` until a chunk has about `bytes`, or `rest` is empty.
    pub fn fill(&mut self, rest: &mut RecordBatch, bytes: usize) -> Option<Chunk> {
        // A sample is enough here: a chunk is measured exactly, and cut again, on the CPU pool.
        self.row_bytes = sampled_row_bytes(rest);
        let room = bytes
            .saturating_sub(self.open_bytes)
            .div_ceil(self.row_bytes)
            .max(1);
        let rows = room.min(rest.num_rows());
        self.open.batches.push(rest.slice(0, rows));
        *rest = rest.slice(rows, rest.num_rows() - rows);
        // Each batch has a cost of its own, however few rows it has.
        self.open_bytes += rows * self.row_bytes + rest.num_columns() * BYTES_PER_ARRAY;
        self.rows += rows as u64;
        (rows == room).then(|| self.take()).flatten()
    }

    /// About how many bytes are still to come, if there are `rows` in all.
    pub fn bytes_until(&self, rows: u64) -> usize {
        (rows.saturating_sub(self.rows) as usize).saturating_mul(self.row_bytes)
    }

    /// The rows that have not filled a chunk yet.
    pub fn take(&mut self) -> Option<Chunk> {
        let next = Chunk {
            batches: Vec::new(),
            first_row: self.rows,
        };
        self.open_bytes = 0;
        Some(std::mem::replace(&mut self.open, next)).filter(|chunk| !chunk.batches.is_empty())
    }
}

/// About what an Arrow array takes beside its data.
pub(super) const BYTES_PER_ARRAY: usize = 128;

/// `batch` in slices of at most `limit` bytes; a larger row stands alone.
pub(crate) fn within_limit(batch: &RecordBatch, limit: usize) -> Vec<RecordBatch> {
    let rows = batch.num_rows();
    if rows <= 1 || batch_bytes(batch, 0..rows) <= limit {
        return vec![batch.clone()];
    }
    let halves = [
        batch.slice(0, rows / 2),
        batch.slice(rows / 2, rows - rows / 2),
    ];
    halves
        .iter()
        .flat_map(|half| within_limit(half, limit))
        .collect()
}
