//! A run of rows in stored form.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array};
use arrow::compute;

use super::cells;
use super::definition::Column;
use crate::emulator::refusal::Outcome;

/// Immutable, and cheap to clone. It lacks the columns that were added after it was written.
#[derive(Clone)]
pub(in crate::emulator) struct Chunk(Arc<Contents>);

struct Contents {
    arrays: Vec<ArrayRef>,
    bytes: OnceLock<Vec<usize>>,
}

impl Chunk {
    pub fn new(arrays: Vec<ArrayRef>) -> Self {
        Self(Arc::new(Contents {
            arrays,
            bytes: OnceLock::new(),
        }))
    }

    pub fn concat(chunks: &[Self], columns: &[Column]) -> Outcome<Self> {
        let join = |(index, column): (usize, &Column)| {
            let arrays = chunks
                .iter()
                .map(|chunk| chunk.array_or_nulls(index, column));
            let arrays = arrays.collect::<Outcome<Vec<_>>>()?;
            if arrays.is_empty() {
                return cells::nulls(&column.kind, 0);
            }
            Ok(compute::concat(
                &arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
            )?)
        };
        columns
            .iter()
            .enumerate()
            .map(join)
            .collect::<Outcome<_>>()
            .map(Self::new)
    }

    pub fn len(&self) -> usize {
        self.arrays().first().map_or(0, |array| array.len())
    }

    pub fn arrays(&self) -> &[ArrayRef] {
        &self.0.arrays
    }

    pub fn array_or_nulls(&self, index: usize, column: &Column) -> Outcome<ArrayRef> {
        match self.arrays().get(index) {
            Some(array) => Ok(array.clone()),
            None => cells::nulls(&column.kind, self.len()),
        }
    }

    /// The uncompressed size of each column.
    pub fn column_bytes(&self) -> &[usize] {
        let size = |array: &ArrayRef| array.to_data().get_slice_memory_size().unwrap_or_default();
        self.0
            .bytes
            .get_or_init(|| self.arrays().iter().map(size).collect())
    }

    pub fn slice(&self, offset: usize, length: usize) -> Self {
        Self::new(
            self.arrays()
                .iter()
                .map(|array| array.slice(offset, length))
                .collect(),
        )
    }

    pub fn take(&self, rows: impl IntoIterator<Item = usize>) -> Outcome<Self> {
        let rows = UInt64Array::from_iter_values(rows.into_iter().map(|row| row as u64));
        Ok(Self::new(compute::take_arrays(self.arrays(), &rows, None)?))
    }

    pub fn filter(&self, keep: &BooleanArray) -> Outcome<Self> {
        let arrays = self
            .arrays()
            .iter()
            .map(|array| compute::filter(array, keep));
        Ok(Self::new(arrays.collect::<Result<_, _>>()?))
    }
}
