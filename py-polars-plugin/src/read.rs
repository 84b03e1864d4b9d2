//! Scans, plans and their batches.

use std::sync::Mutex;

use arrow::array::RecordBatch;
use polars_maxstorage::{self as core, Call, Predicate, Query, Slice};
use pyo3::prelude::*;

use crate::arrow_data::Batch;
use crate::convert::{OrRaise, to_json};
use crate::waiting::{STEP, Watch, lock, wait};

/// A filter that is too deep or too odd to be read is only not pushed.
fn predicate_of(json: &str) -> Predicate {
    serde_json::from_str(json).unwrap_or_default()
}

fn query(
    columns: Option<Vec<String>>,
    predicate: Option<&str>,
    partitions: Option<&PartitionList>,
) -> Query {
    Query {
        columns,
        slice: None,
        predicate: predicate.map(predicate_of),
        partitions: partitions.map(|list| list.0.clone()),
    }
}

#[pyclass(frozen)]
pub struct Scan(pub core::Scan);

#[pymethods]
impl Scan {
    #[getter]
    fn label(&self) -> &str {
        self.0.label()
    }

    fn definition(&self) -> PyResult<String> {
        to_json(self.0.definition())
    }

    fn empty(&self) -> Batch {
        Batch(RecordBatch::new_empty(self.0.schema()))
    }

    fn column_name(&self, typed: &str, option: &str) -> PyResult<&str> {
        self.0.column_name(typed, option).or_raise()
    }

    fn prunable_columns(&self) -> Vec<&str> {
        self.0.prunable_columns()
    }

    fn partitions(&self, predicate: &str) -> Listing {
        let (scan, predicate) = (self.0.clone(), predicate_of(predicate));
        Listing(Mutex::new(Call::new(async move {
            scan.partitions(&predicate).await
        })))
    }

    fn count_rows(&self, py: Python<'_>) -> PyResult<u64> {
        wait(py, self.0.count_rows())
    }

    fn read(
        &self,
        columns: Option<Vec<String>>,
        slice: Option<(i64, Option<u64>)>,
        predicate: Option<&str>,
        partitions: Option<&PartitionList>,
    ) -> PyResult<Batches> {
        let query = Query {
            slice: slice.map(|(offset, length)| Slice { offset, length }),
            ..query(columns, predicate, partitions)
        };
        Ok(self.watched(self.0.read(query).or_raise()?))
    }

    fn preview(&self, rows: u32, columns: Option<Vec<String>>) -> PyResult<Batches> {
        Ok(self.watched(self.0.preview(rows, columns).or_raise()?))
    }

    fn plan(
        &self,
        py: Python<'_>,
        columns: Option<Vec<String>>,
        predicate: Option<&str>,
        partitions: Option<&PartitionList>,
    ) -> PyResult<ScanPlan> {
        wait(py, self.0.plan(query(columns, predicate, partitions))).map(ScanPlan)
    }
}

impl Scan {
    fn watched(&self, batches: core::Batches) -> Batches {
        Batches {
            watch: Watch::showing(batches.progress(), self.0.options().progress),
            empty: RecordBatch::new_empty(batches.schema().clone()),
            batches: Mutex::new(Some(batches)),
        }
    }
}

/// An iterator that gives a batch without rows whenever it has waited a while: only between
/// batches does Polars notice Ctrl-C.
#[pyclass(frozen)]
pub struct Batches {
    batches: Mutex<Option<core::Batches>>,
    empty: RecordBatch,
    watch: Watch,
}

#[pymethods]
impl Batches {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Batch>> {
        let next = py.detach(|| match lock(&self.batches).as_mut() {
            Some(batches) => batches.next_batch().wait_for(STEP),
            None => Err(core::Error::new(
                core::ErrorKind::Cancelled,
                "the scan was stopped",
            )),
        });
        let next = next.or_raise()?.unwrap_or_else(|| Some(self.empty.clone()));
        self.watch.draw(next.is_none())?;
        Ok(next.map(Batch))
    }

    /// Stops the downloads.
    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(lock(&self.batches).take()));
    }
}

/// A listing of partitions that is under way.
#[pyclass(frozen)]
pub struct Listing(Mutex<Call<'static, core::PartitionList>>);

#[pymethods]
impl Listing {
    /// Waits a while for the list.
    fn poll(&self, py: Python<'_>) -> PyResult<Option<PartitionList>> {
        Ok(py
            .detach(|| lock(&self.0).wait_for(STEP))
            .or_raise()?
            .map(PartitionList))
    }
}

#[pyclass(frozen)]
pub struct PartitionList(pub core::PartitionList);

#[pymethods]
impl PartitionList {
    fn values(&self) -> PyResult<Batch> {
        self.0.values().map(Batch).or_raise()
    }

    fn with_statistics(&self) -> PyResult<Batch> {
        self.0.with_statistics().map(Batch).or_raise()
    }

    fn keep(&self, mask: Vec<bool>) -> Self {
        let mut list = self.0.clone();
        list.retain(mask);
        Self(list)
    }
}

#[pyclass(frozen)]
pub struct ScanPlan(pub core::ScanPlan);

#[pymethods]
impl ScanPlan {
    #[getter]
    fn session_id(&self) -> Option<&str> {
        self.0.session_id()
    }

    #[getter]
    fn rows(&self) -> Option<u64> {
        self.0.rows()
    }

    #[getter]
    fn estimated_bytes(&self) -> Option<u64> {
        self.0.estimated_bytes()
    }

    #[getter]
    fn split_count(&self) -> u64 {
        self.0.split_count()
    }

    fn to_json(&self) -> PyResult<String> {
        to_json(&self.0)
    }

    fn shard(&self, index: u64, count: u64) -> PyResult<String> {
        to_json(&self.0.shard(index, count).or_raise()?)
    }

    fn split(&self, index: u64) -> PyResult<String> {
        to_json(&self.0.split(index).or_raise()?)
    }
}
