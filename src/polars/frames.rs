//! A scan as a sequence of filtered frames.

use polars::prelude::*;

use super::filter::{column_names, partition_test, prune, transcribe};
use super::interop::batch_to_frame;
use crate::error::Result;
use crate::read::{Batches, Query, Scan, Slice};

/// What [`scan_maxstorage_batches`](super::scan_maxstorage_batches) is to give.
#[derive(Clone, Debug, Default)]
pub struct FrameQuery {
    /// The columns, in this order; all if `None`.
    pub columns: Option<Vec<String>>,
    /// The rows by position, before the filter.
    pub slice: Option<Slice>,
    /// The rows to keep. It must decide on each row by itself.
    pub filter: Option<Expr>,
}

/// The frames of a scan, in a stable order and in bounded memory. Dropping it stops the downloads.
pub struct Frames {
    batches: Batches,
    /// Applied to each frame, on the thread that asks for it: our threads must not wait for Polars.
    pub(super) casts: Vec<Expr>,
    filter: Option<Expr>,
    columns: Vec<PlSmallStr>,
    shows_progress: bool,
}

impl Scan {
    /// `pushed` are conjuncts that the filter of `query` implies, in the form that Polars gives a scan.
    pub(super) fn frames(&self, query: FrameQuery, pushed: &[Expr]) -> Result<Frames> {
        let all = || {
            self.schema()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect()
        };
        let columns: Vec<String> = query.columns.unwrap_or_else(all);
        let mut needed = columns.clone();
        for name in query.filter.iter().flat_map(column_names) {
            if !needed.iter().any(|present| present == name) {
                needed.push(name.to_owned());
            }
        }
        let mut request = self.pushdown(if query.slice.is_none() { pushed } else { &[] })?;
        (request.columns, request.slice) = (Some(needed), query.slice);
        Ok(Frames {
            batches: self.read(request)?,
            casts: Vec::new(),
            filter: query.filter,
            columns: columns.into_iter().map(Into::into).collect(),
            shows_progress: self.options().progress,
        })
    }

    fn pushdown(&self, conjuncts: &[Expr]) -> Result<Query> {
        let mut query = Query::default();
        if conjuncts.is_empty() {
            return Ok(query);
        }
        let predicate = query.predicate.insert(transcribe(conjuncts));
        let keys = self.prunable_columns();
        let tests: Vec<Expr> = conjuncts
            .iter()
            .filter_map(|conjunct| partition_test(conjunct, &keys, 0))
            .collect();
        if !tests.is_empty() {
            prune(
                query.partitions.insert(self.partitions(predicate).wait()?),
                tests,
            )?;
        }
        Ok(query)
    }
}

impl Frames {
    /// The rows read and the bytes downloaded so far.
    pub fn progress(&self) -> &Arc<crate::Progress> {
        self.batches.progress()
    }

    /// The frame without rows.
    pub(super) fn empty(&self) -> Result<DataFrame> {
        self.finish(&arrow::array::RecordBatch::new_empty(
            self.batches.schema().clone(),
        ))
    }

    fn finish(&self, batch: &arrow::array::RecordBatch) -> Result<DataFrame> {
        let mut frame = batch_to_frame(batch)?;
        if self.filter.is_some() || !self.casts.is_empty() {
            let cast = frame.lazy().with_columns(&self.casts);
            frame = self
                .filter
                .iter()
                .cloned()
                .fold(cast, LazyFrame::filter)
                .collect()?;
        }
        let columns = self.columns.iter().map(|name| frame.column(name).cloned());
        Ok(DataFrame::new(
            frame.height(),
            columns.collect::<PolarsResult<_>>()?,
        )?)
    }
}

impl Iterator for Frames {
    type Item = Result<DataFrame>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let batch = self.batches.next();
            super::draw(
                self.shows_progress.then(|| &**self.progress()),
                batch.is_none(),
            );
            match batch?.and_then(|batch| self.finish(&batch)) {
                Ok(frame) if frame.height() == 0 => {}
                outcome => return Some(outcome),
            }
        }
    }
}
