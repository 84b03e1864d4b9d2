//! The client and its tables.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use arrow::array::RecordBatch;
use polars_maxstorage::{
    self as core, Credentials, Error, ErrorKind, Identity, Settings, SinkOptions, StreamOptions,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

use crate::arrow_data::{Batch, Batches, unusable};
use crate::convert::{OrRaise, from_json, from_keywords, patched, to_json};
use crate::read::{PartitionList, Scan, ScanPlan};
use crate::waiting::wait;
use crate::write::{StreamWriter, WriteSession, Writer};

type Pairs = Vec<(String, String)>;

/// A Python callable that passes to its argument either storage options and an expiry in seconds
/// since 1970, or the text of a failure.
struct Provider(Py<PyAny>);

impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<credential_provider>")
    }
}

type Answer = Result<(Pairs, Option<f64>), String>;

impl Provider {
    /// Runs on a thread of Python's own. At shutdown Python unwinds a thread that wants the GIL,
    /// which would abort the process if it had our frames.
    fn start(&self, py: Python<'_>) -> PyResult<mpsc::Receiver<Answer>> {
        let (sender, answers) = mpsc::channel();
        let reply = PyCFunction::new_closure(py, None, None, move |arguments, _| {
            let answer = match arguments.extract::<(String,)>() {
                Ok((failure,)) => Err(failure),
                Err(_) => arguments
                    .extract()
                    .map_err(|error: PyErr| error.to_string()),
            };
            sender.send(answer).is_ok()
        })?;
        let threads = py.import("_thread")?;
        threads.call_method1("start_new_thread", (&self.0, (reply,)))?;
        Ok(answers)
    }
}

impl core::CredentialProvider for Provider {
    fn credentials(&self) -> core::Result<Credentials> {
        let failed = |cause: String| {
            Error::new(
                ErrorKind::Authentication,
                format!("the credential_provider failed: {cause}"),
            )
        };
        let started = Python::try_attach(|py| self.start(py).ok()).flatten();
        let (pairs, expiry) = (started.and_then(|answers| answers.recv().ok()))
            .unwrap_or(Err("Python cannot start a thread for it".into()))
            .map_err(failed)?;
        let identity =
            Settings::from_options(pairs).and_then(|settings| Identity::from_settings(&settings));
        let since_epoch = expiry.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(Credentials {
            identity: (identity.map_err(|error| failed(error.to_string()))?)
                .ok_or_else(|| failed("it gave no access_key_id and access_key_secret".into()))?,
            expires_at: since_epoch.and_then(|elapsed| SystemTime::UNIX_EPOCH.checked_add(elapsed)),
        })
    }
}

#[pyclass(frozen)]
pub struct Client(core::Client);

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python<'_>, options: Pairs, provider: Option<Py<PyAny>>) -> PyResult<Self> {
        let mut settings = Settings::from_options(options).or_raise()?;
        settings.credential_provider = provider.map(|callable| Arc::new(Provider(callable)) as _);
        py.detach(|| core::Client::new(settings))
            .map(Self)
            .or_raise()
    }

    fn public_options(&self) -> Vec<(&'static str, String)> {
        self.0.settings().public_options()
    }

    /// The access key's id, or `None` for a bearer token.
    fn identity(&self, py: Python<'_>) -> PyResult<Option<String>> {
        Ok(match wait(py, self.0.credentials())?.identity {
            Identity::AccessKey { id, .. } => Some(id),
            Identity::Bearer(_) => None,
        })
    }

    fn tunnel_endpoint(&self, py: Python<'_>, project: &str) -> PyResult<String> {
        wait(py, self.0.tunnel_endpoint(project))
    }

    fn table(&self, name: &str) -> PyResult<Table> {
        self.0.table(name).map(Table).or_raise()
    }

    fn execute(&self, py: Python<'_>, sql: &str, hints: BTreeMap<String, String>) -> PyResult<()> {
        wait(py, self.0.execute(sql, &hints))
    }

    fn scan_query(
        &self,
        py: Python<'_>,
        sql: &str,
        hints: BTreeMap<String, String>,
        options: &str,
    ) -> PyResult<Scan> {
        wait(py, self.0.scan_query(sql, &hints, from_keywords(options)?)).map(Scan)
    }

    fn restore_scan(&self, definition: &str, changes: &str) -> PyResult<Scan> {
        let mut definition: core::ScanDefinition = from_json(definition)?;
        *definition.options_mut() = patched(definition.options_mut(), changes)?;
        Ok(Scan(definition.connect(&self.0)))
    }

    #[staticmethod]
    fn restore_plan(plan: &str) -> PyResult<ScanPlan> {
        from_json(plan).map(ScanPlan)
    }

    fn restore_write(&self, handle: &str, changes: &str) -> PyResult<WriteSession> {
        let mut handle: core::WriteHandle = from_json(handle)?;
        *handle.options_mut() = patched(handle.options_mut(), changes)?;
        Ok(WriteSession(handle.connect(&self.0)))
    }

    fn fetch_blobs(
        &self,
        py: Python<'_>,
        references: Batches,
        project: Option<&str>,
        max_connections: Option<usize>,
    ) -> PyResult<Batch> {
        let references = references.concatenated()?;
        let bytes = wait(
            py,
            self.0
                .fetch_blobs(references.column(0), project, max_connections),
        )?;
        RecordBatch::try_from_iter_with_nullable([("bytes", bytes, true)])
            .map(Batch)
            .map_err(unusable)
    }
}

#[pyclass(frozen)]
pub struct Table(core::Table);

#[pymethods]
impl Table {
    #[getter]
    fn name(&self) -> String {
        self.0.name().to_string()
    }

    fn info(&self, py: Python<'_>) -> PyResult<String> {
        to_json(&wait(py, self.0.info())?)
    }

    fn partitions(&self, py: Python<'_>) -> PyResult<PartitionList> {
        wait(py, self.0.partitions()).map(PartitionList)
    }

    fn count_rows(&self, py: Python<'_>) -> PyResult<u64> {
        wait(py, self.0.count_rows())
    }

    fn latest_version(&self, py: Python<'_>) -> PyResult<u64> {
        wait(py, self.0.latest_version())
    }

    fn scan(&self, py: Python<'_>, options: &str) -> PyResult<Scan> {
        wait(py, self.0.scan(from_keywords(options)?)).map(Scan)
    }

    fn writer(&self, py: Python<'_>, schema: Batches, options: &str) -> PyResult<Writer> {
        let options: SinkOptions = from_keywords(options)?;
        let shows_progress = options.progress;
        Ok(Writer::new(
            wait(py, self.0.writer(schema.schema(), options))?,
            shows_progress,
        ))
    }

    fn begin_write(
        &self,
        py: Python<'_>,
        schema: Option<Batches>,
        options: &str,
    ) -> PyResult<WriteSession> {
        let schema = schema.as_ref().map(Batches::schema);
        let mut session = wait(py, self.0.begin_write(schema, from_keywords(options)?))?;
        // A copy in another process may be the one that commits.
        session.detach();
        Ok(WriteSession(session))
    }

    fn resume_write(&self, session_id: &str, options: &str) -> PyResult<WriteSession> {
        Ok(WriteSession(
            self.0.resume_write(session_id, from_keywords(options)?),
        ))
    }

    fn stream_writer(
        &self,
        py: Python<'_>,
        options: &str,
        auto_flush: bool,
        flush_interval: Option<f64>,
        realtime: bool,
    ) -> PyResult<StreamWriter> {
        let flush_interval = flush_interval.map(Duration::try_from_secs_f64).transpose();
        let options = StreamOptions {
            sink: from_keywords(options)?,
            flush_interval: flush_interval
                .map_err(|_| PyValueError::new_err("flush_interval must be positive"))?,
            auto_flush,
            realtime,
        };
        let shows_progress = options.sink.progress;
        Ok(StreamWriter::new(
            wait(py, self.0.stream_writer(options))?,
            shows_progress,
        ))
    }
}

#[pyfunction]
pub fn set_process_connections(cap: usize) -> PyResult<usize> {
    core::set_process_connections(cap).or_raise()
}
