//! Writers and write sessions.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use polars_maxstorage::{self as core, Call, Receipt};
use pyo3::prelude::*;

use crate::arrow_data::Batches;
use crate::convert::{OrRaise, from_json, to_json};
use crate::waiting::{Watch, lock, wait};

const ABANDON_PATIENCE: Duration = Duration::from_millis(300);

#[pyclass(frozen)]
pub struct Writer {
    writer: Mutex<core::TableWriter>,
    watch: Watch,
}

impl Writer {
    pub fn new(writer: core::TableWriter, shows_progress: bool) -> Self {
        Self {
            watch: Watch::showing(writer.progress(), shows_progress),
            writer: Mutex::new(writer),
        }
    }

    fn finish<T: serde::Serialize + Send>(
        &self,
        py: Python<'_>,
        end: fn(&mut core::TableWriter) -> Call<'_, T>,
    ) -> PyResult<String> {
        let outcome = py.detach(|| self.watch.wait(end(&mut lock(&self.writer))))?;
        self.watch.draw(true)?;
        to_json(&outcome)
    }
}

#[pymethods]
impl Writer {
    fn expect_rows(&self, py: Python<'_>, rows: u64) {
        py.detach(|| lock(&self.writer).progress().expect_rows(rows));
    }

    fn write(&self, py: Python<'_>, frame: Batches) -> PyResult<()> {
        py.detach(|| {
            let mut writer = lock(&self.writer);
            frame
                .0
                .into_iter()
                .try_for_each(|batch| self.watch.wait(writer.write(batch)))
        })
    }

    fn commit(&self, py: Python<'_>) -> PyResult<String> {
        self.finish(py, core::TableWriter::commit)
    }

    fn close(&self, py: Python<'_>) -> PyResult<String> {
        self.finish(py, core::TableWriter::close)
    }

    /// Also stops a write that another thread is waiting in.
    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.watch.interrupted.store(true, Relaxed);
        py.detach(|| lock(&self.writer).abort().wait()).or_raise()
    }
}

#[pyclass(frozen)]
pub struct WriteSession(pub core::WriteSession);

#[pymethods]
impl WriteSession {
    #[getter]
    fn id(&self) -> &str {
        self.0.id()
    }

    fn handle(&self) -> PyResult<String> {
        to_json(self.0.handle())
    }

    fn writer(
        &self,
        py: Python<'_>,
        schema: Batches,
        task: &str,
        version: Option<u64>,
    ) -> PyResult<Writer> {
        let shows_progress = self.0.handle().clone().options_mut().progress;
        Ok(Writer::new(
            wait(py, self.0.writer(schema.schema(), task, version))?,
            shows_progress,
        ))
    }

    fn empty_receipt(&self, py: Python<'_>, task: &str, version: Option<u64>) -> PyResult<String> {
        to_json(&wait(py, self.0.empty_receipt(task, version))?)
    }

    fn closed_streams(&self, py: Python<'_>) -> PyResult<Vec<(String, u64)>> {
        let streams = wait(py, self.0.closed_streams())?;
        Ok(streams
            .into_iter()
            .map(|stream| (stream.id, stream.version))
            .collect())
    }

    fn commit(&self, py: Python<'_>, receipts: Vec<String>) -> PyResult<String> {
        let receipts = receipts
            .iter()
            .map(|json| from_json(json))
            .collect::<PyResult<Vec<Receipt>>>()?;
        to_json(&wait(py, self.0.commit(&receipts))?)
    }

    fn commit_closed_streams(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, self.0.commit_closed_streams())
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, self.0.abort())
    }

    /// An abort that is not waited for long, for a job that is failing or being interrupted.
    fn abandon(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.abort().wait_for(ABANDON_PATIENCE).map(drop))
            .or_raise()
    }
}

#[pyclass(frozen)]
pub struct StreamWriter {
    writer: core::StreamWriter,
    watch: Watch,
}

impl StreamWriter {
    pub fn new(writer: core::StreamWriter, shows_progress: bool) -> Self {
        Self {
            watch: Watch::showing(writer.progress(), shows_progress),
            writer,
        }
    }
}

#[pymethods]
impl StreamWriter {
    /// The rows and bytes that the service has accepted.
    fn totals(&self) -> (u64, u64) {
        (
            self.writer.progress().rows(),
            self.writer.progress().bytes(),
        )
    }

    fn write(&self, py: Python<'_>, frames: Vec<Batches>) -> PyResult<()> {
        let batches = frames.into_iter().flat_map(|frame| frame.0).collect();
        py.detach(|| self.watch.wait(self.writer.write(batches)))
    }

    fn flush_in_background(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, self.writer.flush_in_background())
    }

    fn flush(&self, py: Python<'_>, is_last: bool) -> PyResult<String> {
        let result = py.detach(|| self.watch.wait(self.writer.flush()))?;
        self.watch.draw(is_last)?;
        to_json(&result)
    }
}
