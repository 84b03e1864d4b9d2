//! Loads into ClickZetta.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use polars_maxstorage::clickzetta::{LoadOptions, Loader};
use pyo3::prelude::*;

use crate::arrow_data::Batches;
use crate::convert::{from_keywords, to_json};
use crate::waiting::{Watch, lock, wait};

#[pyclass(frozen)]
pub struct ClickZettaLoader {
    loader: Mutex<Loader>,
    watch: Watch,
}

#[pymethods]
impl ClickZettaLoader {
    #[new]
    fn new(
        py: Python<'_>,
        url: &str,
        table: &str,
        frame: Batches,
        options: &str,
    ) -> PyResult<Self> {
        let options: LoadOptions = from_keywords(options)?;
        let shows_progress = options.progress;
        let loader = wait(py, Loader::start(url, table, frame.schema(), options))?;
        Ok(Self {
            watch: Watch::showing(loader.progress(), shows_progress),
            loader: Mutex::new(loader),
        })
    }

    fn expect_rows(&self, rows: u64) {
        if let Some(progress) = &self.watch.shown {
            progress.expect_rows(rows);
        }
    }

    fn write(&self, py: Python<'_>, frame: Batches) -> PyResult<()> {
        let write = |batch| self.watch.wait(lock(&self.loader).write(batch));
        py.detach(|| frame.0.into_iter().try_for_each(write))
    }

    fn commit(&self, py: Python<'_>) -> PyResult<String> {
        let result = py.detach(|| self.watch.wait(lock(&self.loader).commit()))?;
        self.watch.draw(true)?;
        to_json(&result)
    }

    /// Also stops a write that another thread is waiting in. A second Ctrl-C ends the clean-up.
    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.watch.interrupted.store(true, Relaxed);
        py.detach(|| Watch::default().wait(lock(&self.loader).abort()))
    }
}
