//! A fixed sequence of rows: the snapshot of a table, its changes, or the result of a query.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};

use super::cells;
use super::chunk::Chunk;
use super::definition::Column;
use super::partition::PartitionKey;
use crate::emulator::refusal::Outcome;
use crate::emulator::sql::predicate::Predicate;

/// Rows of one partition that were stored together, like a file of the service.
pub(in crate::emulator) struct Segment {
    pub partition: PartitionKey,
    pub rows: Chunk,
    /// The position of its first row in the relation.
    pub start: usize,
}

impl Segment {
    pub fn end(&self) -> usize {
        self.start + self.rows.len()
    }
}

pub(in crate::emulator) struct Filter {
    pub predicate: Predicate,
    /// Rows are kept or skipped in blocks of this many. `None` filters exactly.
    pub block_rows: Option<usize>,
}

pub(in crate::emulator) struct Relation {
    /// The stored columns, then the partition columns.
    pub columns: Vec<Column>,
    pub stored_columns: usize,
    pub segments: Vec<Segment>,
}

impl Relation {
    pub fn new(mut columns: Vec<Column>, partition_columns: &[Column]) -> Self {
        let stored_columns = columns.len();
        columns.extend_from_slice(partition_columns);
        Self {
            columns,
            stored_columns,
            segments: Vec::new(),
        }
    }

    pub fn push(&mut self, partition: PartitionKey, rows: Chunk) {
        if rows.len() > 0 {
            self.segments.push(Segment {
                partition,
                rows,
                start: self.len(),
            });
        }
    }

    pub fn len(&self) -> usize {
        self.segments.last().map_or(0, Segment::end)
    }

    pub fn select(&self, columns: &[usize]) -> Vec<Column> {
        columns
            .iter()
            .map(|index| self.columns[*index].clone())
            .collect()
    }

    /// The uncompressed size of some columns of a segment.
    pub fn bytes(&self, segment: &Segment, columns: &[usize]) -> usize {
        let size = |index: &usize| match index.checked_sub(self.stored_columns) {
            Some(level) => (segment.partition[level].len() + size_of::<i32>()) * segment.rows.len(),
            None => segment
                .rows
                .column_bytes()
                .get(*index)
                .copied()
                .unwrap_or_default(),
        };
        columns.iter().map(size).sum()
    }

    /// The rows in `range` that pass the filter, with just `columns`.
    pub fn scan(
        &self,
        range: Range<usize>,
        columns: &[usize],
        filter: Option<&Filter>,
    ) -> Outcome<Vec<Chunk>> {
        let first = self
            .segments
            .partition_point(|segment| segment.end() <= range.start);
        let mut chunks = Vec::new();
        for segment in self.segments[first..]
            .iter()
            .take_while(|segment| segment.start < range.end)
        {
            let wanted = range.start.saturating_sub(segment.start)
                ..range.end.min(segment.end()) - segment.start;
            let project = |rows: Range<usize>| {
                let arrays = columns
                    .iter()
                    .map(|column| self.cells(segment, *column, &rows));
                arrays.collect::<Outcome<_>>().map(Chunk::new)
            };
            let Some(Filter {
                predicate,
                block_rows,
            }) = filter
            else {
                chunks.push(project(wanted)?);
                continue;
            };
            let matches = |rows: &Range<usize>| {
                predicate.evaluate(rows.len(), &|column| self.cells(segment, column, rows))
            };
            let Some(block_rows) = *block_rows else {
                let keep = matches(&wanted)?;
                chunks.push(project(wanted)?.filter(&keep)?);
                continue;
            };
            let mut runs: Vec<Range<usize>> = Vec::new();
            for start in (wanted.start - wanted.start % block_rows..wanted.end).step_by(block_rows)
            {
                let block = start..start.saturating_add(block_rows).min(segment.rows.len());
                if matches(&block)?.true_count() == 0 {
                    continue;
                }
                let kept = block.start.max(wanted.start)..block.end.min(wanted.end);
                match runs.last_mut() {
                    Some(run) if run.end == kept.start => run.end = kept.end,
                    _ => runs.push(kept),
                }
            }
            for run in runs {
                chunks.push(project(run)?);
            }
        }
        Ok(chunks)
    }

    fn cells(&self, segment: &Segment, index: usize, rows: &Range<usize>) -> Outcome<ArrayRef> {
        let kind = &self.columns[index].kind;
        if let Some(level) = index.checked_sub(self.stored_columns) {
            let repeated = std::iter::repeat_n(&segment.partition[level], rows.len());
            return cells::to_stored(
                &(Arc::new(StringArray::from_iter_values(repeated)) as ArrayRef),
                kind,
            );
        }
        match segment.rows.arrays().get(index) {
            Some(array) => Ok(array.slice(rows.start, rows.len())),
            None => cells::nulls(kind, rows.len()),
        }
    }
}

/// The rows of `chunks` that lie in `range`, counting across all of them.
pub(in crate::emulator) fn window(chunks: Vec<Chunk>, range: Range<usize>) -> Vec<Chunk> {
    let mut position = 0;
    let cut = |chunk: Chunk| {
        let from = range.start.saturating_sub(position);
        let to = range.end.saturating_sub(position).min(chunk.len());
        position += chunk.len();
        (from < to).then(|| chunk.slice(from, to - from))
    };
    chunks.into_iter().filter_map(cut).collect()
}
