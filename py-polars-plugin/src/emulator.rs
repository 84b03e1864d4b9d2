//! The emulator.

use polars_maxstorage::emulator as core;
use pyo3::prelude::*;

use crate::arrow_data::{Batch, Batches};
use crate::convert::{OrRaise, from_keywords, patched, to_json};

#[pyclass(frozen)]
pub struct Emulator(core::Emulator);

#[pymethods]
impl Emulator {
    #[new]
    fn new(options: &str, behaviour: &str) -> PyResult<Self> {
        let options = core::EmulatorOptions {
            behaviour: from_keywords(behaviour)?,
            ..from_keywords(options)?
        };
        core::Emulator::start(options).map(Self).or_raise()
    }

    fn storage_options(&self) -> Vec<(String, String)> {
        self.0.storage_options()
    }

    fn execute(&self, py: Python<'_>, sql: &str) -> PyResult<()> {
        py.detach(|| self.0.execute(sql)).or_raise()
    }

    fn insert(
        &self,
        py: Python<'_>,
        table: &str,
        partition: Vec<(String, String)>,
        frame: Batches,
    ) -> PyResult<()> {
        let batch = frame.concatenated()?;
        py.detach(|| self.0.insert(table, &partition, batch))
            .or_raise()
    }

    fn rows(&self, py: Python<'_>, table: &str) -> PyResult<Batch> {
        py.detach(|| self.0.rows(table)).map(Batch).or_raise()
    }

    fn register_query(&self, sql: &str, result: Batches) -> PyResult<()> {
        result
            .concatenated()
            .map(|batch| self.0.register_query(sql, batch))
    }

    fn behaviour(&self) -> PyResult<String> {
        to_json(&self.0.behaviour())
    }

    fn configure(&self, changes: &str) -> PyResult<()> {
        patched(&self.0.behaviour(), changes).map(|behaviour| self.0.configure(behaviour))
    }

    fn add_credentials(&self, grant: &str) -> PyResult<()> {
        from_keywords(grant).map(|grant| self.0.add_credentials(grant))
    }

    fn inject(&self, fault: &str) -> PyResult<()> {
        let fault: core::Fault = from_keywords(fault)?;
        fault.check().map(|()| self.0.inject(fault)).or_raise()
    }

    fn clear_faults(&self) {
        self.0.clear_faults();
    }

    fn expire_sessions(&self) {
        self.0.expire_sessions();
    }

    fn open_write_sessions(&self) -> usize {
        self.0.open_write_sessions()
    }

    fn requests(&self) -> PyResult<String> {
        to_json(&self.0.requests())
    }

    fn clear_requests(&self) {
        self.0.clear_requests();
    }

    fn peak_concurrency(&self) -> usize {
        self.0.peak_concurrency()
    }
}

/// Runs the command `maxstorage-emulator`, and returns its exit status.
#[pyfunction]
pub fn run_emulator(py: Python<'_>, arguments: Vec<String>) -> i32 {
    py.detach(|| core::run_cli(arguments))
}
